"""Tests of what labeled rows can show: whether they are biased, and whether a gain is chance."""

import numpy as np
from jaxtyping import Float

from saecon_jax.ragged import Indices

_MIN_ROW_Z_SCORE, _MIN_LABEL_Z_SCORE = 2.5, 3.0
_MAX_ERROR_RATE = 0.8
_MIN_GAIN_Z_SCORE = 1.65
_MIN_DOUBTFUL_COVERAGE = 0.4
"""If this fraction of the least confident rows is labeled, confidence explains the selection."""


def detect_biased_selection(
    probabilities: Float[np.ndarray, "rows classes"], labels: Indices
) -> bool:
    """Returns whether weights that are fitted to the labeled rows would mislead on the others.

    In a random sample of a new domain, the labels surprise the classifier, but the rows are
    typical. Corrections, or the rows of one class, are both surprising and atypical. Selecting
    the least confident rows does not depend on their labels.

    Args:
        probabilities: The classifier's calibrated probabilities.
        labels: Each row's class index, or -1.
    """
    is_labeled, predictions = labels >= 0, probabilities.argmax(axis=1)
    if not is_labeled.any():
        return False
    one_hot, confidences = np.eye(probabilities.shape[1]), probabilities.max(axis=1)
    is_correct = (predictions == labels)[is_labeled]

    if np.ptp(labels[is_labeled]) == 0 or 1 - is_correct.mean() > _MAX_ERROR_RATE:
        return True
    if is_labeled.all():
        return False

    observed = np.column_stack([is_correct, one_hot[labels[is_labeled]]])
    expected = np.column_stack([confidences, probabilities])[is_labeled]
    deviations = np.sqrt((expected * (1 - expected)).sum(axis=0) + 1)
    label_z_scores = (observed - expected).sum(axis=0) / deviations

    features = np.column_stack([np.log(1.01 - confidences), one_hot[predictions]])
    differences = features[is_labeled].mean(axis=0) - features[~is_labeled].mean(axis=0)
    variances = features.var(axis=0) * (1 / is_labeled.sum() + 1 / (~is_labeled).sum())
    row_z_scores = differences / np.sqrt(variances + 1e-12)

    is_surprising = np.abs(label_z_scores).max() > _MIN_LABEL_Z_SCORE
    is_doubtful = confidences <= np.median(confidences[is_labeled])
    is_by_confidence = is_labeled[is_doubtful].mean() > _MIN_DOUBTFUL_COVERAGE
    is_atypical = np.abs(row_z_scores).max() > _MIN_ROW_Z_SCORE and not is_by_confidence
    return bool(is_surprising and is_atypical)


def is_significant_gain(gains: Float[np.ndarray, " rows"]) -> bool:
    """Returns whether the mean of paired `gains` is positive, in a one-sided test at 5%."""
    return bool(gains.mean() * np.sqrt(len(gains)) > _MIN_GAIN_Z_SCORE * gains.std())
