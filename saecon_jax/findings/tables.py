"""The mined tables as chunks, and typed access to cells that a spreadsheet may have changed."""

from collections.abc import Callable, Iterable

import polars as pl

from saecon_jax.io.delimited import unescape_formulas
from saecon_jax.io.table import Table
from saecon_jax.io.values import to_strings

ReadTable = Callable[[str], Iterable[Table]]
"""Returns one or more chunks of `aspects`, `comparisons` or `documents`."""


def get_cells(table: Table, column: str | None) -> pl.Series:
    """Returns a column as trimmed text. Blank cells, and all of a missing column, are null."""
    if column is not None and column not in table.frame.columns:
        column = table.find_column(column)
    if column is None:
        return pl.Series(dtype=pl.String).clear(len(table))
    # A workbook that was saved from one of our CSV files keeps its escapes.
    return unescape_formulas(to_strings(table.frame[column])).str.strip_chars().replace("", None)


def find_indices(values: pl.Series, distinct_values: pl.Series) -> pl.Series:
    """Returns each value's index in `distinct_values`, or null if it is not there."""
    indices = distinct_values.alias("value").to_frame().with_columns(index=pl.int_range(pl.len()))
    return (
        values.alias("value")
        .to_frame()
        .join(indices, "value", "left", maintain_order="left")["index"]
    )


def get_numbers(table: Table, column: str) -> pl.Series:
    """Returns a column as floats, with null for a cell that is not a number."""
    return get_cells(table, column).str.replace(",", ".").cast(pl.Float64, strict=False)


def get_documents(table: Table) -> pl.Series:
    """Returns the `document` column, or raises an `InputError` for a cell that is no integer."""
    numbers = get_numbers(table, "document")
    if (is_invalid := (~numbers.is_between(0, 2**53) | (numbers % 1 != 0)).fill_null(True)).any():
        row = is_invalid.arg_true()[0]
        cell = get_cells(table, "document")[row] or ""
        message = f"document is {cell!r}; write the review's number in documents.csv"
        raise table.build_error(row, message, "document")
    return numbers.cast(pl.Int64)
