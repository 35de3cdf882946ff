"""The bfloat16 kernels against float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from saecon_jax.encoder.attention import (
    compute_attention,
    compute_batch_invariant_attention,
    compute_fused_attention,
)
from saecon_jax.encoder.precision import dot_bfloat16, resolve_dtype
from saecon_jax.encoder.transformer import build_segment_mask
from tests.support import perturb_params

SCORES = np.random.default_rng(0).normal(size=(2, 70, 70)).astype(np.float32)
VALUES = np.random.default_rng(1).normal(size=(2, 70, 32)).astype(np.float32)


def compute_attention_at_offset(offset):
    padding = (offset, 58 - offset)
    scores = np.pad(SCORES, ((0, 0), padding, padding), constant_values=-1e30)
    values = np.pad(VALUES, ((0, 0), padding, (0, 0)))
    outputs = jax.jit(compute_batch_invariant_attention)(scores, values)
    return np.asarray(outputs)[:, offset : offset + 70]


def test_bfloat16_values_and_gradients_match_float32_to_two_digits():
    inputs = np.random.default_rng(0).normal(size=(32, 40)).astype(np.float32)

    def compute_leaves(dot_general):
        layer = perturb_params(nnx.Linear(40, 24, dot_general=dot_general, rngs=nnx.Rngs(0)))
        loss = jax.value_and_grad(lambda layer, inputs: (layer(inputs) ** 2).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(layer, inputs))

    leaves = map(compute_leaves, (dot_bfloat16, jax.lax.dot_general))
    for actual, expected in zip(*leaves, strict=True):
        assert actual.dtype == np.float32
        assert 0 < np.abs(actual - expected).max() < 0.01 * np.abs(expected).max()


def test_fused_attention_matches_float32_to_two_digits():
    heads = jax.random.normal(jax.random.key(0), (3, 2, 16, 4, 8))
    mask = build_segment_mask(np.arange(32).reshape(2, 16) // 5)
    fused = compute_fused_attention(*heads, mask, "xla")
    np.testing.assert_allclose(fused, compute_attention(*heads, mask), atol=0.03)


def test_batch_invariant_attention_matches_softmax():
    expected = jax.nn.softmax(SCORES) @ VALUES
    np.testing.assert_allclose(compute_attention_at_offset(0), expected, atol=1e-4)


@pytest.mark.parametrize("offset", [1, 13, 58])
def test_batch_invariant_attention_is_bitwise_equal_at_any_offset(offset):
    if resolve_dtype() != jnp.bfloat16:
        pytest.skip("this processor has other matmul kernels, and predicts in float32")
    np.testing.assert_array_equal(
        compute_attention_at_offset(offset), compute_attention_at_offset(0)
    )


@pytest.mark.parametrize(("precision", "expected"), [("auto", "float32"), ("bfloat16", "bfloat16")])
def test_default_matmul_precision_overrides_only_auto(precision, expected):
    with jax.default_matmul_precision("float32"):
        assert resolve_dtype(precision) == jnp.dtype(expected)
