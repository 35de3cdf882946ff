"""Reads the two opinion tables, with the user's corrections, into compact frames."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from saecon_jax.findings.quotes import QuoteStore
from saecon_jax.findings.tables import find_indices, get_cells, get_documents, get_numbers
from saecon_jax.io.inputs import normalize_labels, read_labels, unify_spellings
from saecon_jax.io.table import Table
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, SUBJECTS
from saecon_jax.text.keys import collapse_whitespace
from saecon_jax.themes.theme_list import OTHER, OVERALL

GENERAL_THEMES = (OVERALL, OTHER)
"""They name no subject, so they are never a complaint, a strength, a driver or a trend."""

_PRODUCT_REFERENCE = r"(?i)^(it|its|this|these|you|your)\b"


class Opinions(NamedTuple):
    """The rows of `aspects.csv` that are opinions about the product.

    Attributes:
        frame: `quote_id`, `hash`, `length`, `document`, `theme`, `is_positive` (null if neutral),
            `aspect_name`, `phrase` (a hash of the aspect and opinion) and `confidence`.
    """

    frame: pl.DataFrame
    notes: list[str]


def read_opinions(tables: Iterable[Table], quotes: QuoteStore) -> Opinions:
    """Reads the aspects table. A `label` replaces the prediction, and `none` removes the row.

    Args:
        tables: At least one chunk.
        quotes: Receives the sentences.

    Returns:
        The opinions. Without a `theme` column, each aspect name is a theme.

    Raises:
        InputError: A label, a subject or a document number is invalid.
    """
    frames, notes = [], []
    for table in tables:
        has_themes = table.has_column("theme")
        extra_classes = [c[2:] for c in table.frame.columns if c.startswith("p_")]
        labels = _read_corrected(table, [*SENTIMENT_LABELS, "none", *extra_classes])
        names = get_cells(table, "aspect_name")
        phrases = names.fill_null("") + "|" + get_cells(table, "opinion").fill_null("")
        frame = quotes.add_sentences(table, "aspect", "opinion").with_columns(
            document=get_documents(table),
            theme=get_cells(table, "theme") if has_themes else names,
            is_positive=pl.when(labels.is_in(["positive", "negative"])).then(labels == "positive"),
            aspect_name=names,
            phrase=phrases.str.to_lowercase().hash(),
            confidence=_read_confidences(table),
        )
        frames.append(frame.filter((labels != "none") & _is_about_product(table)))
    if not has_themes:
        notes.append(
            "aspects.csv has no column 'theme', so each aspect name is a theme. To group them, add "
            "that column, or mine the reviews again."
        )
    return Opinions(pl.concat(frames), notes)


def read_comparisons(tables: Iterable[Table], quotes: QuoteStore) -> pl.DataFrame:
    """Reads the comparisons table. A `label` replaces the prediction, and `none` removes the row.

    Args:
        tables: At least one chunk.
        quotes: Receives the sentences.

    Returns:
        `quote_id`, `hash`, `length`, `document`, `theme`, `is_a_better`, `confidence`, and for
        each side `name_`, and `is_self_`: whether it is unstated or a reference such as "this app".

    Raises:
        InputError: A label or a document number is invalid.
    """
    frames = []
    for table in tables:
        labels = _read_corrected(table, COMPARISON_LABELS)
        columns = {"document": get_documents(table), "theme": get_cells(table, "theme")}
        for side in "ab":
            columns[f"name_{side}"] = names = get_cells(table, f"name_{side}")
            is_reference = get_cells(table, f"entity_{side}").str.contains(_PRODUCT_REFERENCE)
            columns[f"is_self_{side}"] = names.is_null() & is_reference.fill_null(True)
        frame = quotes.add_sentences(table, "entity_a", "entity_b")
        frame = frame.with_columns(
            **columns, is_a_better=labels == "better", confidence=_read_confidences(table)
        )
        frames.append(frame.filter(labels.is_in(["better", "worse"])))
    return pl.concat(frames)


def index_themes(*frames: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """Merges themes that differ only in case or spacing. A blank theme is `other`.

    Returns:
        `theme_id`, which is the row index, `theme` and `is_general`, the most frequent first; and
        `frames` with `theme_id` instead of `theme`.
    """
    names = collapse_whitespace(pl.concat(frame["theme"] for frame in frames))
    names = unify_spellings(names.fill_null(OTHER)).alias("theme")
    themes = (
        names.value_counts()
        .sort("count", "theme", descending=[True, False])
        .select(
            "theme",
            theme_id=pl.int_range(pl.len()),
            is_general=pl.col("theme").str.to_lowercase().is_in(GENERAL_THEMES),
        )
    )
    ids = find_indices(names, themes["theme"])
    indexed = []
    for frame in frames:
        indexed.append(frame.drop("theme").with_columns(theme_id=ids[: len(frame)]))
        ids = ids[len(frame) :]
    return themes, indexed


def _read_corrected(table: Table, classes: Sequence[str]) -> pl.Series:
    """Returns each row's label, or else its prediction."""
    read_labels(table, list(dict.fromkeys(classes)))  # Rejects an unknown label.
    return normalize_labels(get_cells(table, "label").fill_null(get_cells(table, "prediction")))


def _read_confidences(table: Table) -> pl.Series:
    is_labeled = get_cells(table, "label").is_not_null()
    return get_numbers(table, "confidence").set(is_labeled, 1.0).cast(pl.Float32)


def _is_about_product(table: Table) -> pl.Series:
    subjects = normalize_labels(get_cells(table, "subject")).fill_null("product")
    if (is_unknown := ~subjects.is_in(SUBJECTS)).any():
        row = is_unknown.arg_true()[0]
        message = f"unknown subject {subjects[row]!r}; use {' or '.join(SUBJECTS)}"
        raise table.build_error(row, message, "subject")
    return subjects == "product"
