"""Finds a table's header by its expected column names, and names the columns."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.table import normalize_column_name

Layout = Sequence[str]
"""The columns that a table must have."""

MAX_TITLE_ROWS = 50
"""The maximum number of rows above the header."""

Row = Sequence[str | None]

_HINT_PREFIX = "; it needs "
_COMMON_COLUMNS = ("id", "review_id", "label", "product", "rating", "stars", "date", "title")
_VALUE_PATTERN = re.compile(r"^[-+]?\d[\d.,:/ -]*$|\s\S+[.!?]$")
"""A number, a date or a sentence, which are unlikely column names."""


class MissingColumnError(InputError):
    """A header lacks the column `parameter`."""

    def replace_hint(self, hint: str, parameter: str) -> InputError:
        """Returns the error with the caller's hint and parameter."""
        description = self.message.rpartition(_HINT_PREFIX)[0]
        return InputError(f"{description}; {hint}", self.code, parameter, self.location)


def validate_columns(source: object, names: Row, layouts: Sequence[Layout]) -> None:
    """Raises an `InputError` unless `names` includes all the columns of one of `layouts`."""
    if _find_missing_columns(names, layouts):
        raise build_header_error(source, [names], layouts)


def find_header_index(rows: Sequence[Row], layouts: Sequence[Layout]) -> int | None:
    """Returns the index of the first row that has a whole layout and is not data, or None."""
    for index, row in enumerate(rows):
        if not (_find_missing_columns(row, layouts) or _is_data_row(row, rows[:index], layouts)):
            return index
    return None


def build_header_error(
    source: object, rows: Sequence[Row], layouts: Sequence[Layout], prefix: str = ""
) -> InputError:
    """Builds the error for a table without a header, from the row that is closest to one."""
    expected = " or ".join(", ".join(layout) for layout in layouts)
    filled_rows = [cells for row in rows if (cells := _get_filled_cells(row))]
    candidates = [row for row in filled_rows if _find_missing_columns(row, layouts)]
    if not candidates:
        message = f"{prefix}the file is empty; it needs a header with {expected}"
        return InputError(message, ErrorCode.INSUFFICIENT_DATA, location=source)
    closest = min(
        candidates, key=lambda row: (len(_find_missing_columns(row, layouts)), len(row) == 1)
    )
    column = _find_missing_columns(closest, layouts)[0]
    names = ", ".join(repr(name[:40]) for name in closest[:20])
    message = f"{prefix}the header has no column {column!r} (found {names})"
    if len(candidates) < len(filled_rows):
        message += (
            f", and a later row with {column!r} is read as data "
            "(if that row is the header, delete the rows above it)"
        )
    message += _HINT_PREFIX + expected
    return MissingColumnError(message, ErrorCode.MISSING_COLUMN, column, source)


def name_columns(source: object, grid: pl.DataFrame, header: Sequence[str]) -> pl.DataFrame:
    """Names the columns of `grid`, and drops those that have neither a name nor a value."""
    columns: dict[str, pl.Series] = {}
    for position, (name, column) in enumerate(zip(header, grid, strict=True), start=1):
        if not name.strip() and column.is_null().all():
            continue
        name = name if name.strip() else f"column_{position}"
        if name in columns:
            message = f"the header has two columns named {name!r}; rename one"
            raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, name, source)
        columns[name] = column
    return pl.DataFrame(columns)


def _find_missing_columns(row: Row, layouts: Sequence[Layout]) -> list[str]:
    """Returns the columns that `row` lacks of the closest layout."""
    keys = {normalize_column_name(cell) for cell in row if cell}
    missing = ([n for n in layout if normalize_column_name(n) not in keys] for layout in layouts)
    return min(missing, key=len)


def _is_data_row(row: Row, rows_above: Sequence[Row], layouts: Sequence[Layout]) -> bool:
    """Returns whether `row` continues a table above it, and has a column's name only as a value."""
    cells = _get_filled_cells(row)
    known_keys = set(map(normalize_column_name, chain(_COMMON_COLUMNS, *layouts)))
    if len(known_keys.intersection(map(normalize_column_name, cells))) > 1:
        return False
    filled_above = [_get_filled_cells(above) for above in rows_above]
    adjacent_rows = list(takewhile(bool, reversed(filled_above)))
    if len(row) == 1:
        return len(adjacent_rows) > 1 and _contains_value(adjacent_rows[0])
    # A title is narrower than its header, or an empty row separates them.
    compared_rows = filled_above if _contains_value(cells) else adjacent_rows
    return any(len(above) >= max(len(cells), 2) for above in compared_rows)


def _contains_value(cells: Iterable[str]) -> bool:
    return any(_VALUE_PATTERN.search(cell.strip()) for cell in cells)


def _get_filled_cells(row: Row) -> list[str]:
    return [cell for cell in row if cell and cell.strip()]
