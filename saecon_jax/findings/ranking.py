"""Ranks entities by their wins over each other (Bradley and Terry, 1952)."""

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, log_expit

from saecon_jax.ragged import Indices

Z_95 = 1.959964
"""The 97.5th percentile of the standard normal distribution."""
PRIOR_DEVIATION = 2.0
"""The standard deviation of each score's normal prior, which keeps an unbeaten entity finite."""

_MAX_INVERSE_SIZE = 2000
"""In a larger group, an interval takes the other entities' scores as known."""


def rank_entities(contests: pl.DataFrame) -> pl.DataFrame:
    """Returns the ranking of `contests`, which has a `winner` and a `loser` in each row.

    A group is a connected component. Scores are log odds against the group's mean, with 95%
    intervals, and are not comparable between groups.
    """
    names = pl.concat([contests["winner"], contests["loser"]]).unique().sort()
    winners, losers = (names.search_sorted(contests[c]).to_numpy() for c in ("winner", "loser"))
    rows, count = np.arange(len(contests)), len(names)
    design = sparse.csr_array(
        (np.repeat([1.0, -1.0], len(rows)), (np.tile(rows, 2), np.concatenate([winners, losers]))),
        shape=(len(rows), count),
    )
    scores, errors, groups = np.zeros(count), np.zeros(count), np.zeros(count, int)
    if count:
        groups = connected_components(design.T @ design, directed=False)[1]
        scores = _fit_scores(design)
        errors = _compute_standard_errors(design, scores, groups)
    ranking = pl.DataFrame(
        {
            "group": groups,
            "entity": names,
            "score": scores.round(3) + 0,  # Adding 0 turns -0.0 into 0.0.
            "low": (scores - Z_95 * errors).round(3),
            "high": (scores + Z_95 * errors).round(3),
            "wins": np.bincount(winners, minlength=count),
            "losses": np.bincount(losers, minlength=count),
        }
    )
    group_order = pl.struct(-pl.col("wins").sum().over("group"), "group").rank("dense")
    rank = pl.col("score").rank("min", descending=True).over("group").cast(pl.Int64)
    return (
        ranking.with_columns(group=group_order.cast(pl.Int64))
        .select("group", rank.alias("rank"), pl.exclude("group"))
        .sort("group", "rank", "entity")
    )


def _fit_scores(design: sparse.csr_array) -> Float[np.ndarray, " entities"]:
    def compute_loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        margins, prior_gradient = design @ scores, scores / PRIOR_DEVIATION**2
        loss = prior_gradient @ scores / 2 - log_expit(margins).sum()
        return loss, prior_gradient - design.T @ expit(-margins)

    initial, options = np.zeros(design.shape[1]), {"ftol": 0, "gtol": 1e-8}
    return minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options).x


def _compute_standard_errors(
    design: sparse.csr_array, scores: Float[np.ndarray, " entities"], groups: Indices
) -> Float[np.ndarray, " entities"]:
    """Uses the Laplace approximation, less the variance of the shift that a group shares."""
    probabilities = expit(design @ scores)
    hessian = design.T @ sparse.diags_array(probabilities * (1 - probabilities)) @ design
    hessian = (hessian + sparse.eye_array(len(scores)) / PRIOR_DEVIATION**2).tocsr()
    variances = 1 / hessian.diagonal()
    for members in np.split(np.argsort(groups), np.bincount(groups).cumsum()[:-1]):
        if len(members) <= _MAX_INVERSE_SIZE:
            covariance = np.linalg.inv(hessian[members][:, members].toarray())
            variances[members] = covariance.diagonal() - PRIOR_DEVIATION**2 / len(members)
    return np.sqrt(variances)
