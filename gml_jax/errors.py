"""The package's exception, and validation of scalar arguments. Imports neither JAX nor NumPy."""

from numbers import Real
from typing import Any

_MAX_INT32 = 2**31 - 1


class GraphError(ValueError):
    """Raised for an invalid graph or setting. The message names the argument and its value."""


def validate_integer(name: str, value: object, minimum: int) -> int:
    """Returns `value` as an `int`. A whole float is accepted, and a bool is not."""
    number = _unwrap_scalar(value)
    if not (_is_number(number) and minimum <= number <= _MAX_INT32 and number % 1 == 0):
        raise GraphError(
            f"{name} is {number!r}; expected an integer from {minimum} to {_MAX_INT32:,}"
        )
    return int(number)


def validate_float(
    name: str, value: object, minimum: float, maximum: float, *, exclude_minimum: bool = False
) -> float:
    """Returns `value` as a `float`. NaN and bools are rejected."""
    number = _unwrap_scalar(value)
    is_in_range = _is_number(number) and minimum <= number <= maximum
    if not is_in_range or (exclude_minimum and number == minimum):
        interval = f"{'(' if exclude_minimum else '['}{minimum:g}, {maximum:g}]"
        raise GraphError(f"{name} is {number!r}; expected a number in {interval}")
    return float(number)


def validate_bool(name: str, value: object) -> bool:
    """Returns `value` as a `bool`. The integers 0 and 1 are accepted."""
    flag = _unwrap_scalar(value)
    if not (isinstance(flag, int) and flag in (0, 1)):
        raise GraphError(f"{name} is {flag!r}; expected True or False")
    return bool(flag)


def _unwrap_scalar(value: Any) -> Any:
    """Converts a NumPy or JAX scalar to a Python scalar, which is hashable and weakly typed."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
