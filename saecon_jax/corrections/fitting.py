"""Fitting a corrector, and measuring it on rows that it was not fitted to."""

from typing import NamedTuple

import numpy as np

from saecon_jax.corrections.adaptation import (
    Adapter,
    DomainTest,
    LogProbs,
    cross_validate_adapter,
    fit_adapter,
    fit_domain_test,
)
from saecon_jax.corrections.corrector import Corrector
from saecon_jax.corrections.memory import LabelMemory, Probabilities, fit_memory
from saecon_jax.corrections.patterns import Kind
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.corrections.selection import is_significant_gain
from saecon_jax.ragged import Indices

_FOLD_COUNT = 5
_MAX_UNLABELED_ROWS = 2000
_MIN_ADAPTATION_ROWS = 25


class CorrectorFit(NamedTuple):
    """A corrector and its cross-validation.

    Attributes:
        corrector: The corrector. It has an adapter only if that is a significant gain.
        held_out_probs: Each labeled row's probabilities, fitted without the labels of its text.
        is_biased: Whether the rows were selected by their labels, as corrections are.
        correct_counts: The labeled rows that the classifier gets right, and `held_out_probs` does.
        domain_recall: The fraction of the labeled rows that pass the domain test when held out.
    """

    corrector: Corrector
    held_out_probs: Probabilities
    is_biased: bool
    correct_counts: tuple[int, int]
    domain_recall: float

    def __str__(self) -> str:
        (before, after), count = self.correct_counts, len(self.held_out_probs)
        if self.corrector.adapter is not None:
            effect = "adapt the predictions to their domain"
        else:
            effect = "apply to their own rows and to rows that say the same thing"
        caveat = "; on corrections, that is not the accuracy of other rows" * self.is_biased
        return (
            f"the labels {effect}. Cross-validation on the labeled rows: {before} of {count} "
            f"right without the labels, {after} with the other rows' labels{caveat}"
        )


def sample_rows(labels: Indices, seed: int) -> Indices:
    """Returns the labeled rows, and enough of the others to show what is typical of the file."""
    unlabeled = np.random.default_rng(seed).permutation(np.flatnonzero(labels < 0))
    return np.union1d(np.flatnonzero(labels >= 0), unlabeled[:_MAX_UNLABELED_ROWS])


def fit_corrector(
    rows: ScoredRows,
    labels: Indices,
    label_count: int,
    *,
    seed: int,
    adapt: bool = True,
    domain_only: bool = False,
) -> CorrectorFit:
    """Fits and cross-validates a corrector.

    Args:
        rows: The rows of `sample_rows`.
        labels: Their indices in `list_labels`, or -1.
        label_count: The length of `list_labels`.
        seed: The seed of the folds.
        adapt: Whether an adapter is tried.
        domain_only: Whether an adapter gets a domain test.
    """
    is_biased, labels = rows.detect_biased_selection(labels), rows.swap_labels(labels)
    labeled_ids = np.flatnonzero(labels >= 0)
    labeled, expected = rows.take(labeled_ids), labels[labeled_ids]
    texts, text_ids = np.unique(labeled.text_ids, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(texts))[text_ids] % _FOLD_COUNT
    memory = fit_memory(rows.patterns, rows.predictions, labels, label_count)
    adapter, adapted = None, labeled.log_probs
    if adapt and not is_biased:
        adapter, adapted = _select_adapter(labeled, expected, folds, memory)

    def fit_domain(rows: ScoredRows) -> DomainTest | None:
        return fit_domain_test(rows.patterns, rows.text_ids) if adapter and domain_only else None

    held_out, is_in_domain = np.zeros((len(expected), label_count)), np.ones(len(expected), bool)
    for fold in np.unique(folds):
        hidden = labeled.take(hidden_ids := np.flatnonzero(folds == fold))
        kept = rows.take(kept_ids := np.flatnonzero(~np.isin(rows.text_ids, hidden.text_ids)))
        fold_memory = fit_memory(kept.patterns, kept.predictions, labels[kept_ids], label_count)
        corrector = Corrector(fold_memory, domain_test=fit_domain(kept))
        held_out[hidden_ids] = corrector.combine(hidden, adapted[hidden_ids])
        if corrector.domain_test is not None:
            is_in_domain[hidden_ids] = corrector.domain_test.apply(hidden.patterns)
    before = _count_correct(labeled.log_probs, expected)
    after = _count_correct(labeled.swap_columns(held_out), expected)
    corrector = Corrector(memory, adapter, fit_domain(rows))
    return CorrectorFit(corrector, held_out, is_biased, (before, after), is_in_domain.mean())


def _select_adapter(
    rows: ScoredRows, labels: Indices, folds: Indices, memory: LabelMemory
) -> tuple[Adapter | None, LogProbs]:
    """Returns an adapter if it is a significant gain, and each row's out-of-fold output."""
    # The rows of a recurring error say nothing about the rest of the domain.
    ngrams = rows.patterns.filter(rows.patterns["kind"] >= Kind.NGRAM)
    mask = (labels < rows.log_probs.shape[1]) & ~memory.match(ngrams, rows.predictions)
    if mask.sum() < _MIN_ADAPTATION_ROWS or not np.ptp(folds[mask]):
        return None, rows.log_probs
    data, adapted = (
        (rows.log_probs[mask], rows.embeddings[mask], labels[mask]),
        rows.log_probs.copy(),
    )
    adapted[mask], gains = cross_validate_adapter(*data, folds[mask])
    is_more_accurate = _count_correct(adapted, labels) > _count_correct(rows.log_probs, labels)
    if is_more_accurate and is_significant_gain(gains):
        return fit_adapter(*data)[0], adapted
    return None, rows.log_probs


def _count_correct(scores: LogProbs, labels: Indices) -> int:
    return int(np.sum(scores.argmax(axis=1) == labels))
