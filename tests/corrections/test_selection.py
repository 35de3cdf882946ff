"""Telling corrections from labels that are safe to learn from."""

import numpy as np
import pytest

from saecon_jax.corrections.selection import detect_biased_selection


def count_detections(select_rows, *, has_neutral):
    """Labels are drawn from the probabilities or, as in a new domain, are never neutral."""
    count = 0
    for seed in range(50):
        rng = np.random.default_rng(seed)
        probabilities = rng.dirichlet([0.3] * 3, 1000)
        true_probs = probabilities * np.array([[1, has_neutral, 1]]) + 1e-12
        truth = rng.multinomial(1, true_probs / true_probs.sum(axis=1, keepdims=True)).argmax(1)
        indices, labels = select_rows(probabilities, truth)[:100], np.full(1000, -1)
        labels[indices] = truth[indices]
        count += detect_biased_selection(probabilities, labels)
    return count


@pytest.mark.parametrize("has_neutral", [True, False])
@pytest.mark.parametrize(
    "select_rows",
    [lambda _, truth: np.arange(len(truth)), lambda probs, _: probs.max(axis=1).argsort()],
    ids=["random", "least confident"],
)
def test_selection_that_ignores_the_labels_passes(select_rows, has_neutral):
    assert count_detections(select_rows, has_neutral=has_neutral) <= 5


@pytest.mark.parametrize("has_neutral", [True, False])
@pytest.mark.parametrize(
    "select_rows",
    [
        lambda probs, truth: np.flatnonzero(probs.argmax(axis=1) != truth),
        lambda _, truth: np.flatnonzero(truth == 0),
    ],
    ids=["errors", "one class"],
)
def test_selection_by_label_is_detected(select_rows, has_neutral):
    assert count_detections(select_rows, has_neutral=has_neutral) == 50
