"""The wording of notes, which say what a summary leaves out and why."""

import polars as pl


def format_count(count: int, noun: str) -> str:
    """Returns `1 review` or `1,200 reviews`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_cells(cells: pl.Series, documents: pl.Series, mask: pl.Series) -> str:
    """Returns the count of the `cells` that `mask` selects, and the first one's location."""
    index = mask.arg_true()[0]
    return (
        f"{format_count(int(mask.sum()), 'value')} of the column {cells.name!r}, such as "
        f"{cells[index][:40]!r} in document {documents[index]},"
    )
