"""A labeled table as annotations, with a record of the rows that cannot be used."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from saecon_jax.annotations import Annotations
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import read_examples, read_labels
from saecon_jax.io.table import Table
from saecon_jax.runtime.cache import hash_file
from saecon_jax.schema import COMPARISON_LABELS, Status, Task
from saecon_jax.text.preprocessing import Preprocessor

_log = logging.getLogger(__name__)


class LabeledData(NamedTuple):
    """Annotations with `label_probs`, and the table that their `row_id` indexes."""

    annotations: Annotations
    table: Table

    def get_rows(self) -> Table:
        """Returns the table row of each relation."""
        return self.table.take(self.annotations.relations["row_id"].to_numpy())


def read_labeled(
    table: Table, task: Task, classes: Sequence[str], preprocessor: Preprocessor
) -> tuple[LabeledData, dict[str, Any]]:
    """Prepares the rows that have a label, and warns of all rows that are skipped.

    Returns:
        The usable rows, and the table's entry in `ModelMetadata.data`.

    Raises:
        InputError: A label is not in `classes`, or no row is usable.
    """
    labels, examples = read_labels(table, classes, required=True), read_examples(table, task)
    labeled_ids = np.flatnonzero(labels >= 0)
    annotations, statuses = preprocessor.prepare(examples[labeled_ids], task)
    if not len(annotations):
        message = (
            f"no row is usable; check that each text contains its {' and '.join(task.columns)}"
        )
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, location=table.source)
    reasons = pl.repeat("no_label", len(table), eager=True).scatter(labeled_ids, statuses)
    skipped = {}
    for reason in reasons.filter(reasons != Status.OK.value).unique(maintain_order=True):
        lines = table.lines[(reasons == reason).to_numpy()]
        warn_skipped_rows(table, lines.tolist(), reason)
        skipped[reason] = len(lines)

    row_ids = labeled_ids[annotations.relations["row_id"].to_numpy()]
    relations = annotations.relations.with_columns(row_id=row_ids)
    annotations = Annotations(annotations.texts, annotations.spans, relations)
    content = examples.drop("is_implicit").with_columns(label=labels)
    file = Path(table.source)
    record = {
        "file": {"name": file.name, "sha256": hash_file(file)} if file.is_file() else None,
        "rows": len(annotations),
        "content_sha256": hashlib.sha256(content.write_csv().encode()).hexdigest(),
        "left_out": skipped,
    }
    label_probs = np.eye(len(classes))[labels[row_ids]]
    return LabeledData(annotations.with_label_probs(label_probs), table), record


def warn_skipped_rows(table: Table, lines: Sequence[int], reason: str) -> None:
    """Logs how many rows of `table` are not used, why, and the first of their lines."""
    shown = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
    _log.warning(
        "%s: %d of %d rows left out as %s (%s %s)",
        *(table.source, len(lines), len(table), reason, table.unit, shown),
    )


def require_two_classes(table: Table, classes: Sequence[str]) -> None:
    """Raises `InputError` unless `table` has valid labels of two or more `classes`."""
    labels = read_labels(table, classes, required=True)
    present = np.unique(labels[labels >= 0])
    if len(present) < 2:
        message = f"every label is {classes[present[0]]!r}; add rows of another class"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "label", table.source)


def apply_soft_labels(
    label_probs: Float[np.ndarray, "rows 3"], table: Table, weight: float
) -> Float[np.ndarray, "rows 3"]:
    """Moves `weight` of each comparison's label to its votes in `better_count` and the like.

    Votes whose winner is not the label are ignored, because that row has been corrected.

    Raises:
        InputError: A vote count is negative.
    """
    columns = [f"{label}_count" for label in COMPARISON_LABELS]
    if not weight or not all(map(table.has_column, columns)):
        return label_probs
    votes = np.column_stack([table.get_numbers(column).fill_null(0) for column in columns])
    for row, column in np.argwhere(votes < 0)[:1].tolist():
        message = f"{columns[column]} is {votes[row, column]:g}; a vote count cannot be negative"
        raise InputError(
            message, ErrorCode.INVALID_VALUE, columns[column], table.format_location(row)
        )
    label_votes = votes[np.arange(len(votes)), label_probs.argmax(axis=1)]
    is_usable = (label_votes > 0) & (label_votes == votes.max(axis=1))
    vote_probs = votes / np.where(is_usable, votes.sum(axis=1), 1)[:, None]
    return label_probs + weight * is_usable[:, None] * (vote_probs - label_probs)
