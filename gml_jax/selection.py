"""Top-k selection and prefix sums in linear time, in forms that XLA runs quickly on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

_MAX_SORTED_SIZE = 2048
"""Up to this k, `jax.lax.top_k` is faster. It also sorts the result, which no caller needs."""


def select_top_k(
    scores: Float[Array, " items"],
    is_eligible: Bool[Array, " items"],
    size: int,
    count: Int[Array, ""],
) -> tuple[Int[Array, " size"], Bool[Array, " size"]]:
    """Returns the indices of the top `count` eligible scores, padded to `size`, and their mask.

    Of equal scores, the one with the lower index is selected.
    """
    scores = jnp.where(is_eligible, jnp.fmax(scores, jnp.finfo(scores.dtype).min), -jnp.inf)
    count = jnp.minimum(jnp.minimum(count, size), is_eligible.sum()).astype(jnp.int32)
    valid_mask = jnp.arange(size) < count
    if size <= _MAX_SORTED_SIZE:
        return jax.lax.top_k(scores, size)[1], valid_mask

    keys = _to_descending_keys(scores)
    threshold = _find_kth_smallest(keys, count)
    # The keys below the threshold come first, so the tied keys fill only the remaining positions.
    is_selected = jnp.concatenate([keys < threshold, keys == threshold])
    return find_true_indices(is_selected, size) % len(keys), valid_mask


def find_true_indices(mask: Bool[Array, " items"], size: int) -> Int[Array, " size"]:
    """Computes `jnp.flatnonzero(mask, size=size)`."""
    positions = jnp.where(mask, compute_prefix_sums(mask.astype(jnp.int32)) - 1, size)
    items = jnp.arange(len(mask), dtype=jnp.int32)
    indices = jnp.zeros(size, jnp.int32)
    return indices.at[positions].set(items, mode="drop", wrap_negative_indices=False)


@jax.jit
def compute_prefix_sums(values: Int[Array, " items"]) -> Int[Array, " items"]:
    """Computes `jnp.cumsum`. On a CPU, a scalar loop is one kernel instead of ten, and faster."""

    def scan_values(values: Array) -> Array:
        zero = jnp.zeros((), values.dtype)
        return jax.lax.scan(lambda total, value: (total + value,) * 2, zero, values)[1]

    return jax.lax.platform_dependent(values, cpu=scan_values, default=jax.lax.cumsum)


def _to_descending_keys(scores: Float[Array, " items"]) -> UInt32[Array, " items"]:
    """Returns integers whose ascending order is the descending order of `scores`."""
    bits = jax.lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.uint32)
    return jnp.where(jnp.signbit(scores), bits, bits ^ 0x7FFFFFFF)


def _find_kth_smallest(keys: UInt32[Array, " items"], k: Int[Array, ""]) -> UInt32[Array, ""]:
    """Computes `sort(keys)[k - 1]` by bisection, from the most significant bit."""

    def select_bit(index: Array, prefix: Array) -> Array:
        candidate = prefix | jnp.uint32(2**31) >> index.astype(jnp.uint32)
        return jnp.where(jnp.sum(keys < candidate) < k, candidate, prefix)

    return jax.lax.fori_loop(0, 32, select_bit, jnp.uint32(0))
