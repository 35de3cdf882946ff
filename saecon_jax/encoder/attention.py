"""Attention over packed rows: cuDNN's fused kernel where it is available, or plain products."""

from functools import cache
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from saecon_jax.runtime.devices import is_sharded

Heads = Float[Array, "rows length heads width"]
AttentionMask = Bool[Array, "rows 1 length length"]


def compute_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    mask: AttentionMask,
    *,
    dtype: DTypeLike = jnp.float32,
    is_training: bool = False,
) -> Heads:
    """Computes scaled dot-product attention. `dtype` is that of the surrounding matmuls."""
    is_bfloat16 = dtype == jnp.bfloat16
    if is_bfloat16 and not is_sharded(queries) and _supports_fusion(queries.shape):
        return compute_fused_attention(queries, keys, values, mask)
    queries, keys, values = (part.swapaxes(1, 2) for part in (queries, keys, values))
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    scores = jnp.where(mask, scores, jnp.finfo(scores.dtype).min)
    if is_bfloat16 and not is_training:
        return compute_batch_invariant_attention(scores, values).swapaxes(1, 2)
    return (jax.nn.softmax(scores) @ values).swapaxes(1, 2)


def compute_batch_invariant_attention(
    scores: Float[Array, "*heads length length"], values: Float[Array, "*heads length width"]
) -> Float[Array, "*heads length width"]:
    """Computes `softmax(scores) @ values`, with the same bits at any offset in the row.

    Rounding to bfloat16 amplifies a last-bit difference to the third digit. Integer weights sum
    exactly in any order, but have no gradient.
    """
    weights = jnp.round(jnp.exp(scores - scores.max(axis=-1, keepdims=True)) * 2**15)
    return weights @ values / weights.sum(axis=-1, keepdims=True)


def compute_fused_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    mask: AttentionMask,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Heads:
    """Computes attention in bfloat16, without materializing the scores."""
    query, key, value = (part.astype(jnp.bfloat16) for part in (queries, keys, values))
    outputs = jax.nn.dot_product_attention(
        query, key, value, mask=mask, implementation=implementation
    )
    return outputs.astype(values.dtype)


@cache
def _supports_fusion(shape: tuple[int, ...]) -> bool:
    """cuDNN supports only some GPUs and shapes, and reports the others by failing to compile."""
    if jax.default_backend() != "gpu":
        return False
    heads = jax.ShapeDtypeStruct(shape, jnp.float32)
    mask = jax.ShapeDtypeStruct((shape[0], 1, shape[1], shape[1]), bool)
    gradient = jax.grad(lambda x, mask: compute_fused_attention(x, x, x, mask).sum())
    try:
        jax.jit(gradient).lower(heads, mask).compile()
    except (RuntimeError, ValueError):
        return False
    return True
