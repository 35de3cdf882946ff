"""Spreading each label to the rows that say the same thing.

Similar rows rarely share an error, so similarity is no evidence. A pattern keeps its labels only if
they outweigh the unlabeled rows that have it, which a user may have read and left as they were.
That holds however the labeled rows were selected.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from saecon_jax.corrections.patterns import (
    Hashes,
    Kind,
    combine_hashes,
    count_keys,
    find_keys,
    load_reference_patterns,
)
from saecon_jax.ragged import Indices, Ragged

Probabilities = Float[np.ndarray, "rows classes"]

_PRIOR_COUNTS = np.array([0, 0.3, 0, 0.3, 3.0, 3.0])
"""By `Kind`, the number of labels that the classifier's prediction is worth."""
_MAX_ROW_WEIGHT = 0.5
"""The most labels that an unlabeled row is worth."""
_MIN_ENRICHMENT = 6.0
"""How many times more frequent a pattern must be among the corrections than in the file."""
_MIN_FILE_WEIGHT = 200.0
"""So one correction spreads by a phrase only if under 1 / 200 of a large file has it."""
_UNSEEN_FREQUENCIES, _UNSEEN_ROWS = np.array([0, 0, 0, 0, 0.03, 0.3]), 50
"""By `Kind`, a pattern's frequency until this many unlabeled rows have shown the true one."""


class LabelMemory(NamedTuple):
    """Patterns, each with a label distribution that is mixed into its rows' probabilities.

    Attributes:
        keys: The sorted patterns. A phrase or an n-gram is combined with the predicted class.
        label_probs: The distribution of each pattern's labels.
        weights: Its fraction of the mixture. Of a row's patterns, the heaviest one applies.
    """

    keys: Hashes
    label_probs: Float[np.ndarray, "patterns labels"]
    weights: Float[np.ndarray, " patterns"]

    def match(self, patterns: Ragged, predictions: Indices) -> Bool[np.ndarray, " rows"]:
        """Returns whether each row has a stored pattern."""
        indices = find_keys(self.keys, _condition_keys(patterns, predictions))
        return patterns.filter(indices >= 0).lengths > 0

    def apply(
        self, patterns: Ragged, predictions: Indices, probabilities: Probabilities
    ) -> Probabilities:
        """Returns corrected `probabilities`. `predictions` are the classifier's, not adapted."""
        indices = find_keys(self.keys, _condition_keys(patterns, predictions))
        row_ids, indices = patterns.row_ids[indices >= 0], indices[indices >= 0]
        order = np.lexsort((indices, -self.weights[indices], row_ids))
        row_ids, heaviest = np.unique(row_ids[order], return_index=True)
        indices, extra_count = indices[order][heaviest], self.label_count - probabilities.shape[1]
        result = np.pad(probabilities, ((0, 0), (0, extra_count)))
        result[row_ids] += self.weights[indices, None] * (
            self.label_probs[indices] - result[row_ids]
        )
        return result

    def merge(self, newer: "LabelMemory") -> "LabelMemory":
        """Returns the patterns of both memories. Where both have one, `newer` wins."""
        arrays = [np.concatenate(pair) for pair in zip(newer, self, strict=True)]
        _, indices = np.unique(arrays[0], return_index=True)
        return LabelMemory(*(array[indices] for array in arrays))

    @property
    def label_count(self) -> int:
        """The number of classes, including any that the classifier lacks."""
        return self.label_probs.shape[1]


def fit_memory(
    patterns: Ragged, predictions: Indices, labels: Indices, label_count: int
) -> LabelMemory:
    """Selects the patterns whose labels outweigh the classifier.

    Args:
        patterns: The patterns of the labeled rows, and of a sample of the others.
        predictions: The classifier's class for each row.
        labels: Each row's label, or -1.
        label_count: The number of possible labels.
    """
    patterns = patterns.filter(patterns["kind"] != Kind.CONTEXT)
    all_keys, all_labels = _condition_keys(patterns, predictions), labels[patterns.row_ids]
    is_labeled, is_correction = all_labels >= 0, (labels >= 0) & (labels != predictions)
    labeled = patterns.filter(is_labeled)
    keys, first, key_ids = np.unique(all_keys[is_labeled], return_index=True, return_inverse=True)
    kinds, row_ids = labeled["kind"][first], labeled.row_ids
    counts = np.zeros((len(keys), label_count))
    np.add.at(counts, (key_ids, labels[row_ids]), 1)
    totals, majorities, is_ngram = counts.sum(axis=1), counts.argmax(axis=1), kinds >= Kind.NGRAM

    background = _MIN_ENRICHMENT * is_correction.sum()
    file_weights = np.where(is_ngram, background, max(background, _MIN_FILE_WEIGHT))
    row_weights = np.minimum(file_weights / max(np.sum(labels < 0), 1), _MAX_ROW_WEIGHT)
    file_counts = count_keys(keys, all_keys[~is_labeled]) * (kinds >= Kind.SHORT_ROW)
    frequencies = _estimate_frequencies(labeled, labels, is_correction, label_count)
    priors = _PRIOR_COUNTS[kinds] + row_weights * file_counts
    priors += background * frequencies[first, majorities] * is_ngram

    is_selected = ~is_ngram & (totals > priors)
    supports = (labels[row_ids] == majorities[key_ids]) & is_correction[row_ids] & is_ngram[key_ids]
    thresholds = priors + totals - counts.max(axis=1)
    is_selected |= _cover_corrections(row_ids[supports], key_ids[supports], thresholds)
    label_probs, weights = counts / totals[:, None], totals / (totals + priors)
    return LabelMemory(keys[is_selected], label_probs[is_selected], weights[is_selected])


def _estimate_frequencies(
    labeled: Ragged, labels: Indices, is_correction: Bool[np.ndarray, " rows"], label_count: int
) -> Float[np.ndarray, "occurrences labels"]:
    """Estimates how common each pattern is, apart from the rows that were corrected to each label.

    The bundled sentences always count. The other labeled rows count while few rows are unlabeled.
    """
    (keys, key_ids), row_ids = np.unique(labeled["key"], return_inverse=True), labeled.row_ids
    other_counts = np.bincount(key_ids, minlength=len(keys))[:, None].repeat(label_count, axis=1)
    np.subtract.at(other_counts, (key_ids, labels[row_ids]), is_correction[row_ids])
    guesses = other_counts[key_ids] / max(int(np.sum(labels >= 0)), 1)
    guesses += _UNSEEN_FREQUENCIES[labeled["kind"], None]
    reference = load_reference_patterns()
    frequencies = count_keys(keys, reference["key"])[key_ids, None] / len(reference)
    return frequencies + guesses * _UNSEEN_ROWS / (_UNSEEN_ROWS + np.sum(labels < 0))


def _condition_keys(patterns: Ragged, predictions: Indices) -> Hashes:
    """A phrase or an n-gram corrects one prediction, so "not crowded" does not follow "crowded"."""
    is_conditional = patterns["kind"] >= Kind.PHRASE
    return combine_hashes(patterns["key"], (predictions[patterns.row_ids] + 1) * is_conditional)


def _cover_corrections(
    row_ids: Indices, key_ids: Indices, thresholds: Float[np.ndarray, " patterns"]
) -> Bool[np.ndarray, " patterns"]:
    """Greedily selects patterns that explain more than their threshold of unexplained rows."""
    is_selected = np.zeros(len(thresholds), bool)
    while len(row_ids):
        margins = np.bincount(key_ids, minlength=len(thresholds)) - thresholds
        if margins[best := margins.argmax()] <= 0:
            break
        is_selected[best] = True
        is_unexplained = ~np.isin(row_ids, row_ids[key_ids == best])
        row_ids, key_ids = row_ids[is_unexplained], key_ids[is_unexplained]
    return is_selected
