"""Matrix products in bfloat16 with float32 accumulation, and where they are faster."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from saecon_jax.config.training import Precision


def resolve_dtype(precision: Precision = "auto") -> DTypeLike:
    """Returns the matmul dtype for `precision`.

    `auto` is bfloat16 on accelerators and on CPUs with AVX512-BF16, unless
    `jax_default_matmul_precision` asks for float32.
    """
    if precision == "auto":
        is_exact = jax.config.values["jax_default_matmul_precision"] in ("float32", "highest")
        is_faster = jax.default_backend() != "cpu" or _has_cpu_bfloat16()
        precision = "bfloat16" if is_faster and not is_exact else "float32"
    return jnp.dtype(precision)


@cache
def _has_cpu_bfloat16() -> bool:
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()


def dot_bfloat16(
    inputs: Float[Array, "rows inner"], kernel: Float[Array, "inner columns"], *_: Any, **__: Any
) -> Float[Array, "rows columns"]:
    """Computes `inputs @ kernel` to two or three digits, as the `dot_general` of a linear layer."""
    return _multiply_with_vjp(inputs, kernel)


def _multiply(left: Array, right: Array) -> Array:
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _transpose(matrix: Array) -> Array:
    """Materializes the transpose. If it is fused into the product, a CPU has no bfloat16 kernel."""
    return with_layout_constraint(matrix.astype(jnp.bfloat16).T, Layout((0, 1)))


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _multiply(inputs, kernel), (inputs, kernel)


def _backward(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    inputs, kernel = residuals
    return _multiply(gradient, _transpose(kernel)), _multiply(_transpose(inputs), gradient)


_multiply_with_vjp = jax.custom_vjp(_multiply)
_multiply_with_vjp.defvjp(_forward, _backward)
