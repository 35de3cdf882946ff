import numpy as np
import pytest
from sklearn import metrics

from saecon_jax.inference.metrics import (
    build_classification_report,
    compute_calibration_error,
    format_report,
)

CLASSES = ["better", "worse", "none"]


@pytest.mark.parametrize("seed", range(5))
def test_f1_scores_match_scikit_learn(seed):
    labels, predictions = np.random.default_rng(seed).choice(3, (2, 60), p=[0.3, 0.1, 0.6])
    report = build_classification_report(labels, predictions, CLASSES)
    by_class = metrics.f1_score(labels, predictions, labels=range(3), average=None)
    assert list(report["f1"].values()) == pytest.approx(by_class)
    for average in ("micro", "macro"):
        expected = metrics.f1_score(labels, predictions, average=average)
        assert report[f"{average}_f1"] == pytest.approx(expected)


def test_accuracy_interval_matches_a_bootstrap_over_rows():
    is_correct = np.arange(400) < 300
    report = build_classification_report(np.full(400, 2), np.where(is_correct, 2, 1), CLASSES)
    resampled = np.random.default_rng(1).choice(is_correct, (4000, 400)).mean(1)
    expected = np.quantile(resampled, [0.025, 0.975])
    assert report["accuracy_interval"] == pytest.approx(expected, abs=0.006)


def test_f1_intervals_match_a_bootstrap_over_rows():
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=[0.3, 0.15, 0.55])
    predictions = np.where(random.random(300) < 0.7, labels, random.choice(3, 300))
    report = build_classification_report(labels, predictions, CLASSES)
    rows = random.integers(300, size=(4000, 300))
    actual, predicted = (
        column[rows][..., None] == np.arange(3) for column in (labels, predictions)
    )
    f1 = 2 * (actual & predicted).sum(1) / (actual.sum(1) + predicted.sum(1))
    intervals = [*report["f1_interval"].values(), report["macro_f1_interval"]]
    expected = np.quantile(np.column_stack([f1, f1.mean(1)]), [0.025, 0.975], axis=0).T
    np.testing.assert_allclose(intervals, expected, atol=0.01)
    for low, high in intervals:
        assert f"{low:.2%} to {high:.2%}" in format_report(report)


def test_calibration_error_weights_each_bin_by_its_row_count():
    confidences = np.array([0.5] * 4 + [0.9] * 5 + [1.0])
    is_correct = np.array([1, 1, 1, 0, 1, 1, 1, 0, 0, 1], bool)
    expected = 0.4 * 0.25 + 0.5 * 0.3
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(expected)


def test_row_without_a_prediction_counts_as_wrong():
    report = build_classification_report(np.array([0, 0, 2]), np.array([0, -1, 2]), CLASSES)
    assert report["accuracy"] == 2 / 3
    assert report["f1"]["better"] == 2 / 3
    assert report["majority_baseline"] == 2 / 3
    assert "unanswered" in format_report(report)
