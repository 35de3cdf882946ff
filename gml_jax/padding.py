"""Device arrays whose lengths are rounded up to buckets, so that graphs share compilations."""

import math

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

_MIN_BUCKET_SIZE = 64
_MAX_DOUBLING_SIZE = 1024
_BUCKETS_PER_DOUBLING = 8
_ALIGNMENT_BYTES = 64
"""The CPU backend uses a buffer with this alignment without copying it."""


def round_to_power_of_two(count: int) -> int:
    """Returns the smallest power of two that is at least `count` and 64, or 0 for 0."""
    return count and max(1 << (count - 1).bit_length(), _MIN_BUCKET_SIZE)


def round_to_bucket(count: int) -> int:
    """Rounds `count` up: to a power of two up to 1,024, and by less than an eighth above 8,192."""
    power = round_to_power_of_two(count)
    if power <= _MAX_DOUBLING_SIZE:
        return power
    step = max(power // (2 * _BUCKETS_PER_DOUBLING), _MAX_DOUBLING_SIZE)
    return -(-count // step) * step


def get_row_count(variable_count: int) -> int:
    """Returns the padded variable count. Padding edges and entries refer to the last row."""
    return round_to_bucket(variable_count + 1)


def to_device_array(
    values: ArrayLike | float | int, size: int | None = None, fill: int = 0
) -> Array:
    """Copies `values` to the device as bool, int32 or float32, even in JAX's 64-bit mode.

    If `size` is given, the first axis is padded to that length with `fill`.
    """
    values = np.asarray(values)
    dtype: np.dtype = np.dtype({"b": np.bool_, "i": np.int32, "f": np.float32}[values.dtype.kind])
    if size is None:
        return jax.device_put(values.astype(dtype, copy=False))
    shape = size, *values.shape[1:]
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES
    padded = buffer[start : start + byte_count].view(dtype).reshape(shape)
    padded[: len(values)], padded[len(values) :] = values, fill
    return jax.device_put(padded)


def to_variable_array(values: np.ndarray, fill: int = 0) -> Array:
    """Copies an array with a row for each variable to the device, and appends the padding rows."""
    return to_device_array(values, get_row_count(len(values)), fill)
