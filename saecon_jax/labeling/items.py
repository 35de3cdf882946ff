"""The distinct rows of a table of aspects. Each usable item becomes one node of the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.io.inputs import read_examples
from saecon_jax.io.table import Table
from saecon_jax.ragged import Indices
from saecon_jax.schema import Task


class Items(NamedTuple):
    """Distinct rows, sorted by content so that the row order affects no random choice.

    Attributes:
        table: The first row of each item.
        examples: Those rows in `EXAMPLE_SCHEMA`.
        task: The task of all rows.
        labels: The most frequent label of each item's rows, or -1.
        first_rows: The index of each item's first row.
        row_items: The item of each row.
    """

    table: Table
    examples: pl.DataFrame
    task: Task
    labels: Indices
    first_rows: Indices
    row_items: Indices


def deduplicate_rows(
    table: Table, task: Task, labels: Indices, factors: Sequence[str] = (), *, min_words: int = 0
) -> Items:
    """Merges the rows that have the same example, `review_id` and values of `factors`.

    A labeled row of fewer than `min_words` words is not merged with the unlabeled ones.
    """
    examples = read_examples(table, task)
    keys = [get_column_keys(table, "review_id"), examples["text"]]
    keys += [get_column_keys(table, name) for name in task.columns]
    keys += examples.select("start_a", "end_a", "start_b", "end_b").cast(pl.String).get_columns()
    keys += [get_column_keys(table, name) for name in factors]
    if min_words and (labels >= 0).any():
        is_short = examples["text"].str.count_matches(r"\w+") < min_words
        keys.append((is_short & pl.Series(labels >= 0)).cast(pl.String))
    frame = pl.DataFrame({str(index): key.fill_null("") for index, key in enumerate(keys)})
    row_items = compute_group_ids(frame.to_struct())
    _, first_rows = np.unique(row_items, return_index=True)
    votes = np.zeros((len(first_rows), labels.max(initial=0) + 1), np.int32)
    np.add.at(votes, (row_items[labels >= 0], labels[labels >= 0]), 1)
    item_labels = np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
    return Items(
        table.take(first_rows), examples[first_rows], task, item_labels, first_rows, row_items
    )


def add_window_review_ids(table: Table) -> Table:
    """Adds a `review_id` to rows of `mine`, so that a long document's windows stay one review."""
    if table.has_column("review_id") or not all(map(table.has_column, ("text_start", "document"))):
        return table
    documents = table.get_strings("document")
    windowed_documents = documents.filter(table.get_numbers("text_start", invalid_value=0) > 0)
    review_ids = documents.set(~documents.is_in(windowed_documents.implode()), None)
    return table.with_columns(review_id=review_ids)


def get_column_keys(table: Table, column: str) -> pl.Series:
    """Returns a column as its values are compared: trimmed, lowercase, and null if blank."""
    return table.get_strings(column).str.strip_chars().str.to_lowercase().replace("", None)


def compute_group_ids(values: pl.Series) -> Indices:
    """Returns the index of each value among the sorted distinct values, or -1 for null."""
    return values.rank("dense").fill_null(0).to_numpy().astype(int) - 1
