"""Correctors on a simulated classifier, whose errors are known."""

import numpy as np
import polars as pl
import pytest

from saecon_jax.corrections.corrector import Corrector
from saecon_jax.corrections.fitting import fit_corrector, sample_rows
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.schema import EXAMPLE_SCHEMA, Task

ROW_COUNT, NONE = 1200, 3


def simulate(seed, *, has_neutral=True, aspect="lid", recurring_count=0):
    """Returns rows of random words, and labels that are drawn from their probabilities."""
    random = np.random.default_rng(seed)
    words = random.zipf(1.3, (ROW_COUNT, 8)) % 300
    texts = [
        " ".join([aspect, *(f"{aspect}{n}" for n in row), f"n{i}"]) for i, row in enumerate(words)
    ]
    probabilities = random.dirichlet([0.3] * 3, ROW_COUNT).clip(1e-3)
    true_probs = probabilities * np.array([[1, has_neutral, 1]])
    truth = random.multinomial(1, true_probs / true_probs.sum(axis=1, keepdims=True)).argmax(1)
    texts[:recurring_count] = [text.replace("lid", "lid slaps") for text in texts[:recurring_count]]
    probabilities[:recurring_count], truth[:recurring_count] = [0.98, 0.01, 0.01], 2
    examples = pl.from_dicts([{"text": text, "name_a": aspect} for text in texts], EXAMPLE_SCHEMA)
    embeddings = random.normal(size=(ROW_COUNT, 4))
    return ScoredRows.from_examples(examples, Task.ASPECT, np.log(probabilities), embeddings), truth


def fit(rows, truth, indices, *, has_unlabeled=True, **options):
    labels = np.full(len(truth), -1)
    labels[indices] = truth[indices]
    sample = sample_rows(labels, seed=0) if has_unlabeled else indices
    return fit_corrector(rows.take(sample), labels[sample], 4, seed=0, **options)


def compute_gain(corrector, rows, truth, part=slice(600, None)):
    predictions = corrector.apply(rows).argmax(axis=1)
    return np.mean((predictions == truth)[part]) - np.mean((rows.predictions == truth)[part])


SELECTIONS = {
    "errors": lambda rows, truth: np.argsort(rows.predictions == truth, kind="stable"),
    "least confident": lambda rows, _: rows.log_probs.max(axis=1).argsort(),
    "one class": lambda _, truth: np.argsort(truth, kind="stable"),
    "random": lambda _, truth: np.arange(len(truth)),
    "half errors": lambda rows, truth: np.argsort(rows.predictions == truth)[np.r_[:30, -30:0]],
}


@pytest.mark.parametrize("has_unlabeled", [True, False])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_no_selection_harms_the_other_rows(selection, has_unlabeled):
    gains = []
    for seed in range(3):
        rows, truth = simulate(seed)
        indices = SELECTIONS[selection](rows.take(np.arange(600)), truth[:600])[:60]
        corrector = fit(rows, truth, indices, has_unlabeled=has_unlabeled).corrector
        gains.append(compute_gain(corrector, rows, truth))
    assert np.mean(gains) > -0.005


@pytest.mark.parametrize("has_unlabeled", [True, False])
def test_recurring_error_is_corrected_and_nothing_else(has_unlabeled):
    rows, truth = simulate(0, recurring_count=120)
    corrector = fit(rows, truth, np.r_[:60, 200:230], has_unlabeled=has_unlabeled).corrector
    assert compute_gain(corrector, rows, truth, slice(60, 120)) == 1
    assert compute_gain(corrector, rows, truth) == 0


def test_label_wins_on_its_own_row():
    rows, _ = simulate(0)
    labels = np.random.default_rng(0).integers(NONE + 1, size=ROW_COUNT)
    corrector = fit(rows, labels, np.arange(100)).corrector
    np.testing.assert_allclose(corrector.apply(rows)[:100], np.eye(4)[labels[:100]], atol=1e-9)


def test_random_labels_adapt_their_own_domain_only():
    rows, truth = simulate(0, has_neutral=False)
    corrector = fit(rows, truth, np.arange(100), domain_only=True).corrector
    assert compute_gain(corrector, rows, truth) > 0.1
    assert compute_gain(corrector, *simulate(1, aspect="jug")) == 0


def test_summary_counts_held_out_predictions():
    rows, truth = simulate(0)
    result = fit(rows, truth, np.flatnonzero(rows.predictions != truth)[:60])
    assert result.correct_counts == (0, 0)
    assert "not the accuracy of other rows" in str(result)


def test_arrays_restore_the_corrector():
    rows, truth = simulate(0, has_neutral=False)
    corrector = fit(rows, truth, np.arange(100), domain_only=True).corrector
    restored = Corrector.from_arrays(corrector.get_arrays())
    np.testing.assert_array_equal(restored.apply(rows), corrector.apply(rows))
