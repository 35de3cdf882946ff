"""Choosing the classes of a sentiment model from the labels in a table."""

import difflib
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from saecon_jax.datasets.labeled import warn_skipped_rows
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import normalize_labels, require_column
from saecon_jax.io.table import Table
from saecon_jax.schema import SENTIMENT_LABELS, Task

MAX_CLASSES = 100
NOT_MENTIONED = "not_mentioned"


def infer_classes(
    table: Table, requested: Sequence[str] = (), min_count: int = 2
) -> tuple[list[str], list[str]]:
    """Returns the sorted classes, which are `requested` or else all labels, and the other labels.

    Raises:
        InputError: A rare label looks like a misspelling, a requested class has no row, or there
            are fewer than `min_count` or more than `MAX_CLASSES` classes.
    """
    require_column(table, "label")
    labels = normalize_labels(table.get_strings("label"))
    counts = dict(labels.drop_nulls().value_counts().iter_rows())
    if len(counts) > MAX_CLASSES:
        message = f"{len(counts)} distinct labels exceed {MAX_CLASSES}; check the label column"
        raise InputError(message, ErrorCode.LIMIT_EXCEEDED, "label", table.source)
    for label in labels.drop_nulls().unique(maintain_order=True):
        common = [other for other, count in counts.items() if count >= 3 * counts[label]]
        if label not in requested and (intended := _find_intended_label(label, common)):
            row = (labels == label).arg_true()[0]
            message = (
                f"unknown label {table.get_strings('label')[row]!r}; did you mean {intended!r}? "
                "If not, list your classes in `data.classes`"
            )
            raise InputError(message, ErrorCode.INVALID_VALUE, "label", table.format_location(row))
    if counts and (missing := sorted(set(requested) - counts.keys())):
        message = f"no row has the label {missing[0]!r}; the labels are {', '.join(sorted(counts))}"
        raise InputError(message, ErrorCode.INVALID_VALUE, "data.classes", table.source)
    classes = sorted(set(requested) or counts)
    if not counts or len(classes) < min_count:
        problem = f"every label is {classes[0]!r}" if counts else "no row has a label"
        message = f"{problem}; add labeled rows of two or more classes"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "label", table.source)
    return classes, sorted(counts.keys() - set(classes))


def _find_intended_label(label: str, common_labels: Sequence[str]) -> str | None:
    """`unhelpful` is not a misspelling of `helpful`, nor `3 stars` of `2 stars`."""
    if label in SENTIMENT_LABELS or any(map(str.isdigit, label)):
        return None
    known = (*SENTIMENT_LABELS, *common_labels)
    candidates = [name for name in known if name != label and abs(len(name) - len(label)) <= 1]
    return next(iter(difflib.get_close_matches(label, candidates, n=1, cutoff=0.8)), None)


def select_classes(learned: Sequence[str], requested: Sequence[str] | None) -> list[str]:
    """Returns the `requested` subset of a model's `learned` classes, in the model's order.

    Raises:
        InputError: A requested class is unknown, or there are fewer than two.
    """
    names = {name.strip().lower() for name in requested or learned}
    classes = [name for name in learned if name in names]
    if not 2 <= len(names) == len(classes):
        message = (
            f"`classes` is {', '.join(sorted(names))}; give two or more of {', '.join(learned)}"
        )
        raise InputError(message, ErrorCode.INVALID_VALUE, "classes")
    return classes


def drop_labels(table: Table, labels: Collection[str]) -> Table:
    """Returns `table` without the rows that have one of `labels`, and warns if there are any."""
    row_labels = normalize_labels(table.get_strings("label"))
    is_dropped = row_labels.is_in(list(labels)).fill_null(False).to_numpy()
    if is_dropped.any():
        reason = " or ".join(row_labels.filter(is_dropped).unique().sort())
        warn_skipped_rows(table, table.lines[is_dropped].tolist(), reason)
    return table.take(np.flatnonzero(~is_dropped))


def add_unmentioned_categories(table: Table, task: Task, seed: int) -> Table:
    """Adds, for each text, one category that it does not have, labeled `NOT_MENTIONED`.

    Raises:
        InputError: `task` has no categories.
    """
    if not task.has_category:
        message = "the table has no categories; train without `data.unmentioned`"
        raise InputError(message, ErrorCode.INVALID_CONFIG, "data.unmentioned", table.source)
    categories = table.get_strings("category").fill_null("").to_list()
    groups: dict[tuple, tuple[int, set[str]]] = {}
    keys = zip(table.get_strings("text"), table.get_strings("target"), strict=True)
    for row, key in enumerate(keys):
        groups.setdefault(key, (row, set()))[1].add(categories[row])
    random, all_categories = np.random.default_rng(seed), sorted(set(categories) - {""})
    added = {
        row: str(random.choice(absent))
        for row, present in groups.values()
        if (absent := [name for name in all_categories if name not in present])
    }
    labels = [*table.get_strings("label"), *[NOT_MENTIONED] * len(added)]
    return table.take([*range(len(table)), *added]).with_columns(
        category=pl.Series([*categories, *added.values()]), label=pl.Series(labels)
    )
