"""Group factors: the class distribution of a review, a star rating or a product.

A group's distribution is estimated from its members' scores and labels, so no label is needed to
find that one star implies `negative`. A row's own text is excluded from its group's estimate.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from saecon_jax.ragged import Indices

_PSEUDO_COUNTS = (512.0, 128.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0)
"""The candidates for the number of texts with the marginal distribution that smooth a group."""
_MIN_LOG_LIKELIHOOD_GAIN = 2.0

ClassValues = Float[np.ndarray, "rows classes"]


class GroupFactor(NamedTuple):
    """One grouping's term in each row's log probabilities.

    Attributes:
        logits: The term.
        weight: The weight of one other text against the marginal distribution, from 0 to 0.5.
    """

    logits: ClassValues
    weight: float


def fit_group_factors(
    groupings: Mapping[str, Indices], probabilities: ClassValues, texts: Indices
) -> dict[str, GroupFactor]:
    """Fits each grouping to the residual of the preceding ones, so that similar ones count once.

    Args:
        groupings: Each row's group or -1, by name.
        probabilities: Each row's class distribution.
        texts: Each row's text id.
    """
    probabilities = probabilities.astype(np.float64)  # The sums run over millions of rows.
    row_count, class_count = probabilities.shape
    marginal = (probabilities.sum(axis=0) + 0.5) / (row_count + 0.5 * class_count)

    def compute_log_likelihood(prior: ClassValues) -> float:
        return np.log(np.einsum("rk,rk,k->r", probabilities, prior, 1 / marginal)).sum()

    prior, factors = np.tile(marginal, (row_count, 1)), {}
    for name, groups in groupings.items():
        observed, expected = (sum_other_texts(groups, texts, p) for p in (probabilities, prior))
        best_prior, weight = prior, 0.0
        best_likelihood = compute_log_likelihood(prior) + _MIN_LOG_LIKELIHOOD_GAIN
        for count in _PSEUDO_COUNTS:
            candidate = prior * (observed + count * marginal) / (expected + count * marginal)
            candidate /= candidate.sum(axis=1, keepdims=True)
            if (likelihood := compute_log_likelihood(candidate)) > best_likelihood:
                best_prior, best_likelihood, weight = candidate, likelihood, 1 / (1 + count)
        factors[name], prior = GroupFactor(np.log(best_prior / prior), weight), best_prior
    return factors


def sum_other_texts(groups: Indices, texts: Indices, probabilities: ClassValues) -> ClassValues:
    """Returns, for each row, the sum of the mean `probabilities` of its group's other texts."""
    keys = (groups + 1) * (texts.max(initial=0) + 1) + texts
    _, text_ids, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    sums = [
        np.bincount(groups + 1, column)[groups + 1] - np.bincount(text_ids, column)[text_ids]
        for column in probabilities.T / sizes[text_ids]
    ]
    return np.maximum(np.transpose(sums), 0.0) * (groups >= 0)[:, None]
