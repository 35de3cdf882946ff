"""Low-rank adapters (Hu et al., 2022)."""

from collections.abc import Mapping

import jax.numpy as jnp
from flax import nnx
from jaxtyping import ArrayLike


def add_adapters(module: nnx.Module, rank: int, *, rngs: nnx.Rngs) -> None:
    """Replaces each linear child of `module` by a `LoRALinear` whose update starts at zero."""
    for name, layer in sorted(vars(module).items()):
        if isinstance(layer, nnx.Linear):
            adapted = nnx.LoRALinear(
                layer.in_features,
                layer.out_features,
                lora_rank=rank,
                a_initializer=nnx.initializers.lecun_normal(),
                lora_param_type=nnx.Param,
                kernel_init=nnx.initializers.zeros,
                rngs=rngs,
            )
            adapted.kernel, adapted.bias = layer.kernel, layer.bias
            setattr(module, name, adapted)


def merge_adapters(params: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Adds each adapter's update to its kernel, which gives the same network without adapters."""
    merged = dict(params)
    for layer in [name.removesuffix("down") for name in params if name.endswith(".down")]:
        down, up = (jnp.asarray(merged.pop(layer + part), jnp.float32) for part in ("down", "up"))
        merged[layer + "kernel"] = down @ up + merged[layer + "kernel"]
    return merged
