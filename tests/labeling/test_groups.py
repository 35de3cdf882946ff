"""Group factors, and the ranking of rows to label next."""

import numpy as np
import pytest
from scipy.special import softmax

from saecon_jax.labeling.groups import fit_group_factors, sum_other_texts
from saecon_jax.labeling.results import rank_for_labeling

EXPECTED_ERRORS = np.array([0.01, 0.45, 0.44, 0.4])


@pytest.fixture(scope="module")
def fitted():
    """Labels, noisy logits, and the factors of an informative column, its copy, and noise."""
    random, row_count = np.random.default_rng(0), 2000
    labels = random.integers(2, size=row_count)
    logits = (2 * labels - 1 + random.normal(size=row_count))[:, None] * [-1, 1]
    stars = np.where(random.random(row_count) < 0.9, labels, 1 - labels)
    columns = {"stars": stars, "copy": stars, "noise": random.integers(50, size=row_count)}
    return labels, logits, fit_group_factors(columns, softmax(logits, axis=1), np.arange(row_count))


def test_sum_of_other_texts_matches_a_loop():
    random = np.random.default_rng(0)
    groups, texts = random.integers(-1, 4, 60), random.integers(20, size=60)
    probabilities = random.dirichlet([1] * 3, 60)
    expected = np.zeros_like(probabilities)
    for row in np.flatnonzero(groups >= 0):
        for text in set(texts[groups == groups[row]]) - {texts[row]}:
            expected[row] += probabilities[(groups == groups[row]) & (texts == text)].mean(axis=0)
    np.testing.assert_allclose(sum_other_texts(groups, texts, probabilities), expected, atol=1e-12)


def test_informative_column_raises_accuracy_without_labels(fitted):
    labels, logits, factors = fitted
    baseline = np.mean(logits.argmax(axis=1) == labels)
    assert np.mean((logits + factors["stars"].logits).argmax(axis=1) == labels) > baseline + 0.05


def test_duplicate_column_adds_nothing(fitted):
    assert np.abs(fitted[2]["copy"].logits).max() < 0.05


def test_noise_column_has_zero_weight(fitted):
    assert fitted[2]["noise"].weight == 0


def test_aspects_of_one_text_are_not_evidence_for_each_other():
    texts = np.arange(400) // 4
    probabilities = np.eye(2)[texts % 2] * 0.8 + 0.1
    assert not fit_group_factors({"review": texts}, probabilities, texts)["review"].logits.any()


def test_uncertain_rows_rank_first():
    assert rank_for_labeling(EXPECTED_ERRORS, np.zeros((0, 2), int)).tolist() == [4, 1, 2, 3]


def test_neighbor_of_a_higher_ranked_row_is_demoted():
    assert rank_for_labeling(EXPECTED_ERRORS, np.array([[1, 2]])).tolist() == [4, 1, 3, 2]
