"""The order of a breakdown's values: ratings, prices, versions and dates ascend."""

import re
from collections.abc import Sequence

_NUMERIC = re.compile(r"(?i)[-+\u2212]?[v$€£]?[.,]?\d")
_NUMBER = re.compile(r"(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:e[-+]?\d+)?")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=[1-9]),(?=\d{3}(?!\d))|(?<=\d0),(?=\d{3}(?!\d))")
_DAY_FIRST_DATE = re.compile(r"^(\d\d?)\.(\d\d?)\.(20\d\d|19\d\d)\b")
_VERSION_COLUMN = re.compile(r"(?i)version|release|build|firmware")
_VERSION = re.compile(r"(?i)v\d|\d+\.\d+\.\d")
_FRACTION = re.compile(r"\d+\.(\d+)")


def sort_values(values: Sequence[str], column: str) -> list[str]:
    """Sorts `values` in ascending order if at least half of them start with a number.

    Args:
        values: The distinct values, most frequent first.
        column: Their column's name, which can tell the version 4.11 from the number 4.11.

    Returns:
        The numeric values in ascending order and then the others, or `values` in their own order.
    """
    numeric_values = [value for value in values if _NUMERIC.match(value)]
    if 2 * len(numeric_values) < len(values):
        return list(values)
    parse = _parse_version if _are_versions(numeric_values, column) else _parse_numbers
    return sorted(numeric_values, key=parse) + [v for v in values if v not in numeric_values]


def _are_versions(values: Sequence[str], column: str) -> bool:
    if _VERSION_COLUMN.search(column) or any(map(_VERSION.match, values)):
        return True
    # Decimals have either a fixed number of digits or no trailing zeros, unlike 4.9 and 4.10.
    fractions = [match[1] for value in values if (match := _FRACTION.fullmatch(value))]
    has_trailing_zero = any(re.fullmatch("[1-9]0", fraction) for fraction in fractions)
    return has_trailing_zero and any(len(fraction) == 1 for fraction in fractions)


def _parse_version(value: str) -> list[float]:
    return [float(part) for part in re.findall(r"\d+", _DAY_FIRST_DATE.sub(r"\3.\2.\1", value))]


def _parse_numbers(value: str) -> list[float]:
    """Only a leading hyphen is a minus sign, so that an ISO date gives year, month and day."""
    numbers = _NUMBER.findall(_THOUSANDS_SEPARATOR.sub("", value))
    first, *rest = (float(number.replace(",", ".")) for number in numbers)
    return [-first if value.startswith(("-", "\u2212")) else first, *rest]
