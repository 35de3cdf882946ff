"""Input rows as corrections read them: patterns, and the classifier's outputs."""

from itertools import starmap
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool

from saecon_jax.annotations import factorize_strings
from saecon_jax.corrections.adaptation import Embeddings, LogProbs
from saecon_jax.corrections.patterns import extract_patterns
from saecon_jax.corrections.selection import detect_biased_selection
from saecon_jax.ragged import Indices, Ragged
from saecon_jax.schema import SWAPPED_LABEL_INDEX, Task
from saecon_jax.text.matching import iterate_mentions


class ScoredRows(NamedTuple):
    """Rows with a prediction. Comparisons are in canonical order, so that (B, A) mirrors (A, B).

    Attributes:
        patterns: The result of `extract_patterns`.
        log_probs: The classifier's calibrated log probabilities.
        embeddings: Its embeddings, with a width of 0 if it has none.
        text_ids: A number for each distinct text.
        is_swapped: Whether the input had the entities in the other order.
    """

    patterns: Ragged
    log_probs: LogProbs
    embeddings: Embeddings
    text_ids: Indices
    is_swapped: Bool[np.ndarray, " rows"]

    @classmethod
    def from_examples(
        cls, examples: pl.DataFrame, task: Task, log_probs: LogProbs, embeddings: Embeddings | None
    ) -> "ScoredRows":
        """Reads `examples`, which has `EXAMPLE_SCHEMA`, and the classifier's outputs on it."""
        parts, is_swapped = [], np.zeros(len(examples), bool)
        for annotations, _ in iterate_mentions(examples, task):
            row_ids = annotations.relations["row_id"].to_numpy()
            annotations, is_swapped[row_ids] = annotations.canonicalize_pair_order()
            patterns = extract_patterns(annotations)
            parts.append((row_ids[patterns.row_ids], patterns["key"], patterns["kind"]))
        row_ids, keys, kinds = map(np.concatenate, zip(*parts, strict=True))
        rows = cls(
            Ragged.from_row_ids(row_ids, len(examples), key=keys, kind=kinds),
            log_probs,
            np.zeros((len(examples), 0)) if embeddings is None else embeddings.astype(np.float64),
            factorize_strings(examples["text"])[1],
            is_swapped,
        )
        return rows._replace(log_probs=rows.swap_columns(log_probs.astype(np.float64)))

    @property
    def predictions(self) -> Indices:
        """The classifier's class for each row."""
        return self.log_probs.argmax(axis=1)

    def take(self, indices: Indices) -> "ScoredRows":
        """Returns the given rows."""
        return ScoredRows(self.patterns.take(indices), *(array[indices] for array in self[1:]))

    def swap_columns(self, values: np.ndarray) -> np.ndarray:
        """Converts a value for each class between the input's order and the canonical one."""
        if not self.is_swapped.any():
            return values
        return np.where(self.is_swapped[:, None], values[:, SWAPPED_LABEL_INDEX], values)

    def detect_biased_selection(self, labels: Indices) -> bool:
        """Tests the input's `labels` in both orders, since a class can be selected in either."""
        labels = np.where(labels < self.log_probs.shape[1], labels, -1)
        probabilities = np.exp(self.log_probs)
        orders = (
            (probabilities, self.swap_labels(labels)),
            (self.swap_columns(probabilities), labels),
        )
        return any(starmap(detect_biased_selection, orders))

    def swap_labels(self, labels: Indices) -> Indices:
        """Converts labels, or -1, between the input's order and the canonical one."""
        return np.where(self.is_swapped & np.isin(labels, (0, 1)), 1 - labels, labels)
