"""Calibration of the marginals on the leave-one-out predictions of the observed labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, softmax

_MIN_LABEL_COUNT = 20
_LOG_TEMPERATURES = np.linspace(-1.8, 1.8, 37)
_LOG_TEMPERATURE_DEVIATION = 0.4
_OUTLIER_RATES = np.linspace(0, 0.8, 81)
_MEAN_OUTLIER_RATE = 0.1
_HIDDEN_OUTLIER_RATIO, _MAX_HIDDEN_OUTLIER_RATE = 2, 0.06
"""A label returns to its own prediction through loops, which hides most of the outliers."""


class Calibration(NamedTuple):
    """The map `(1 - smoothing) * softmax(logits / temperature) + smoothing / classes`."""

    temperature: float = 1.0
    smoothing: float = 0.0

    def calibrate_logits(
        self, logits: Float[np.ndarray, "*batch classes"]
    ) -> Float[np.ndarray, "*batch classes"]:
        """Returns the logits of the calibrated probabilities. The order of the classes is kept."""
        logits = logits / self.temperature
        if not self.smoothing:
            return logits
        uniform = self.smoothing / logits.shape[-1]
        return np.log((1 - self.smoothing) * softmax(logits, axis=-1) + uniform)


def fit_calibration(
    logits: Float[np.ndarray, "rows classes"],
    labels: Int[np.ndarray, " rows"],
    label_weight: float,
    noise_fraction: float,
    loop_weight: float = 0.0,
) -> Calibration:
    """Fits a temperature and an outlier rate, as posterior means on a grid.

    An outlier is a label that is independent of its logits. Either the label is wrong, which is no
    reason for a lower confidence, or the model is.

    Args:
        logits: The logits of each observed variable, computed without its label.
        labels: The observed labels.
        label_weight: The weight of each label in the likelihood, from 0 to 1.
        noise_fraction: The fraction of the outliers that are attributed to wrong labels.
        loop_weight: The weight of the outliers that loops hide, from 0 for a tree to 1.

    Returns:
        The calibration. It is the identity if the labels' total weight is below 20.
    """
    if label_weight * len(labels) < _MIN_LABEL_COUNT:
        return Calibration()
    # Wrong labels bias the weights toward zero, so where they are assumed, the priors are wider.
    log_posterior = np.subtract.outer(
        -0.5 * (_LOG_TEMPERATURES / _LOG_TEMPERATURE_DEVIATION / (1 + noise_fraction)) ** 2,
        _OUTLIER_RATES / _MEAN_OUTLIER_RATE / (1 + 2 * noise_fraction),
    )
    rates = _OUTLIER_RATES[:, None]
    for index, temperature in enumerate(np.exp(_LOG_TEMPERATURES)):
        log_probabilities = log_softmax(logits / temperature, axis=1)[
            np.arange(len(labels)), labels
        ]
        likelihoods = (1 - rates) * np.exp(log_probabilities) + rates / logits.shape[1]
        log_posterior[index] += label_weight * np.log(likelihoods + 1e-30).sum(axis=1)
    posterior = softmax(log_posterior)
    temperature = np.exp(posterior.sum(axis=1) @ _LOG_TEMPERATURES)
    outlier_rate = posterior.sum(axis=0) @ _OUTLIER_RATES
    smoothing = float((1 - noise_fraction) * outlier_rate)
    smoothing += loop_weight * min(_HIDDEN_OUTLIER_RATIO * smoothing, _MAX_HIDDEN_OUTLIER_RATE)
    return Calibration(float(temperature), smoothing)
