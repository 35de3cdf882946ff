"""Indexed sums whose result is the same in every run.

An accelerator adds duplicate indices atomically, in any order, and floating-point addition is not
associative. So the engine has no floating-point scatter-add there, not even in a derivative.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_ACCUMULATOR_BITS = 62
_MIN_MAGNITUDE = 2.0**-60


def add_rows(
    operand: Float[Array, "rows columns"],
    indices: Int[Array, " updates"],
    updates: Float[Array, "updates columns"],
) -> Float[Array, "rows columns"]:
    """Computes `operand.at[indices].add(updates)`. An index that is out of bounds is dropped."""
    if not updates.size:
        return operand
    return jax.lax.platform_dependent(
        operand, indices, updates, cpu=_add_in_order, default=_add_in_fixed_point
    )


def _add_in_order(operand: Array, indices: Array, updates: Array) -> Array:
    return operand.at[indices].add(updates, mode="drop", wrap_negative_indices=False)


@jax.jit
def _add_in_fixed_point(operand: Array, indices: Array, updates: Array) -> Array:
    """Accumulates in int64, at the largest power-of-two scale at which no sum can overflow."""
    _, exponent = jnp.frexp(jnp.maximum(jnp.abs(updates).max(), _MIN_MAGNITUDE))
    shift = _ACCUMULATOR_BITS - len(updates).bit_length() - exponent
    scale = jax.lax.bitcast_convert_type((shift + 127) << 23, jnp.float32)  # Exactly 2**shift.
    with jax.enable_x64():
        integers = (updates * scale).astype(jnp.int64)
        sums = _add_in_order(jnp.zeros(operand.shape, jnp.int64), indices, integers)
        return operand + sums.astype(operand.dtype) / scale


def take_last_axis(
    table: Float[Array, "*batch columns"], indices: Int[Array, " selected"]
) -> Float[Array, "*batch #selected"]:
    """Computes `table[..., indices]`. A table of one column is returned as is, to be broadcast."""
    return table if table.shape[-1] == 1 else _take_last_axis(table, indices)


@jax.custom_jvp
def _take_last_axis(table: Array, indices: Array) -> Array:
    return jnp.take(table, indices, axis=-1, mode="clip")


@_take_last_axis.defjvp
def _differentiate_take(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Uses a matrix product, because the transpose of a gather is a scatter-add."""
    table, indices = primals
    one_hot = jax.nn.one_hot(indices, table.shape[-1], dtype=table.dtype, axis=0)
    return _take_last_axis(table, indices), tangents[0] @ one_hot
