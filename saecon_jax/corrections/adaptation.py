"""Adapting to a domain: a logistic regression with the classifier's log odds as its offset."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from saecon_jax.corrections.patterns import (
    Hashes,
    Kind,
    count_keys,
    find_keys,
    load_reference_patterns,
)
from saecon_jax.numerics import log_softmax
from saecon_jax.ragged import Indices, Ragged

LogProbs = Float[np.ndarray, "rows classes"]
Embeddings = Float[np.ndarray, "rows width"]

_INTERCEPT_SCALE, _EMBEDDING_SCALE, _TEMPERATURE_SCALE, _SELECTION_SCALE = 2.0, 1.0, 0.3, 3.0
"""The standard deviations of the Gaussian priors."""
_UNSEEN_FREQUENCY, _PSEUDO_COUNT = 1e-3, 0.2
_MIN_LOG_RATIO = 1.0
"""The reference is made up, so a word that is only a little more frequent marks no domain."""
_MIN_DOMAIN_SCORE = 2.0


class Adapter(NamedTuple):
    """Maps log probabilities `x` to the logits `scale * x + embedding @ kernel + bias`."""

    scale: Float[np.ndarray, " 1"]
    kernel: Float[np.ndarray, "width classes"]
    bias: Float[np.ndarray, " classes"]

    def apply(self, log_probs: LogProbs, embeddings: Embeddings) -> LogProbs:
        """Returns the adapted log probabilities."""
        return log_softmax(self.scale * log_probs + embeddings @ self.kernel + self.bias)


class DomainTest(NamedTuple):
    """Keeps an adapter from changing other domains. In doubt, a row is not in the domain.

    Attributes:
        keys: The sorted context words of the domain.
        scores: How specific each is to the domain. Any other word scores -1.
    """

    keys: Hashes
    scores: Float[np.ndarray, " words"]

    def apply(self, patterns: Ragged) -> Bool[np.ndarray, " rows"]:
        """Returns whether each row is in the domain."""
        words = patterns.filter(patterns["kind"] == Kind.CONTEXT)
        scores = np.append(self.scores, -1)[find_keys(self.keys, words["key"])]
        return np.bincount(words.row_ids, scores, len(words)) > _MIN_DOMAIN_SCORE


def fit_adapter(
    log_probs: LogProbs, embeddings: Embeddings, labels: Indices, *, is_null: bool = False
) -> tuple[Adapter, float]:
    """Fits an adapter together with a selection effect: a shift of each predicted class's logit.

    Labeling errors more often than correct rows causes exactly that shift, so the adapter, which
    leaves it out, does not learn to contradict the classifier.

    Args:
        log_probs: The classifier's calibrated log probabilities on the labeled rows.
        embeddings: Their embeddings, which can have a width of 0.
        labels: Their labels.
        is_null: Fit only the scale and the selection effect, which change no prediction.

    Returns:
        The adapter and the selection effect.
    """
    from scipy.optimize import minimize  # Prediction need not wait 0.5 s for this import.

    mean, one_hot = embeddings.mean(axis=0), np.eye(log_probs.shape[1])
    norm = _EMBEDDING_SCALE / np.sqrt(embeddings.var(axis=0).sum() + 1e-9)
    features = np.column_stack([np.full(len(labels), _INTERCEPT_SCALE), (embeddings - mean) * norm])
    features *= not is_null
    shared = np.stack(
        [_TEMPERATURE_SCALE * log_probs, _SELECTION_SCALE * one_hot[log_probs.argmax(axis=1)]], -1
    )

    def compute_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        weights = params[2:].reshape(features.shape[1], -1)
        fitted = log_softmax(log_probs + shared @ params[:2] + features @ weights)
        errors = np.exp(fitted) - one_hot[labels]
        gradient = np.append(np.tensordot(errors, shared), features.T @ errors)
        return params @ params / 2 - np.sum(fitted * one_hot[labels]), gradient + params

    initial = np.zeros(2 + features.shape[1] * len(one_hot))
    params = minimize(compute_loss, initial, jac=True, method="L-BFGS-B").x
    weights = params[2:].reshape(features.shape[1], -1)
    kernel = weights[1:] * norm
    scale = np.maximum(1 + _TEMPERATURE_SCALE * params[:1], 0.1)
    adapter = Adapter(scale, kernel, _INTERCEPT_SCALE * weights[0] - mean @ kernel)
    return adapter, _SELECTION_SCALE * params[1]


def cross_validate_adapter(
    log_probs: LogProbs, embeddings: Embeddings, labels: Indices, folds: Indices
) -> tuple[LogProbs, Float[np.ndarray, " rows"]]:
    """Returns the out-of-fold log probabilities, and each row's gain in log likelihood."""
    adapted, gains = np.zeros_like(log_probs), np.zeros(len(labels))
    for fold in np.unique(folds):
        mask = folds == fold
        for sign, is_null in ((-1, True), (1, False)):
            fitted = log_probs[~mask], embeddings[~mask], labels[~mask]
            adapter, selection_effect = fit_adapter(*fitted, is_null=is_null)
            adapted[mask] = adapter.apply(log_probs[mask], embeddings[mask])
            selected = _add_selection_effect(adapted[mask], log_probs[mask], selection_effect)
            gains[mask] += sign * selected[np.arange(mask.sum()), labels[mask]]
    return adapted, gains


def recalibrate(log_probs: LogProbs, labels: Indices) -> LogProbs:
    """Returns the closest fit to `labels` that a temperature and the selection effect give."""
    embeddings = log_probs[:, :0]
    adapter, effect = fit_adapter(log_probs, embeddings, labels, is_null=True)
    return _add_selection_effect(adapter.apply(log_probs, embeddings), log_probs, effect)


def fit_domain_test(patterns: Ragged, text_ids: Indices) -> DomainTest:
    """Fits the test to the rows of a domain, counting each text once."""
    texts = patterns.take(np.unique(text_ids, return_index=True)[1])
    keys, counts = np.unique(texts["key"][texts["kind"] == Kind.CONTEXT], return_counts=True)
    reference = load_reference_patterns()
    frequencies = count_keys(keys, reference["key"]) / len(reference) + _UNSEEN_FREQUENCY
    log_ratios = np.log((counts + _PSEUDO_COUNT) / (len(texts) * frequencies + _PSEUDO_COUNT))
    return DomainTest(keys, np.maximum(log_ratios - _MIN_LOG_RATIO, 0))


def _add_selection_effect(adapted: LogProbs, log_probs: LogProbs, effect: float) -> LogProbs:
    return log_softmax(adapted + effect * np.eye(log_probs.shape[1])[log_probs.argmax(axis=1)])
