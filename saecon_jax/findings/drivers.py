"""Rating drivers: the rating difference of reviews that criticize a theme, by least squares."""

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import sparse
from scipy.special import stdtrit

from saecon_jax.findings.reviews import ALL_PRODUCTS
from saecon_jax.ragged import Indices

MIN_COMPLAINTS = 10
"""The rated reviews that must criticize a theme, and that must not, for it to get an effect."""
MAX_REGRESSORS = 200

_MIN_REGRESSOR_REVIEWS = 3
_MIN_RESIDUAL_DEGREES = 10
_CHUNK_SIZE = 8192
_EFFECT_SCHEMA = pl.Schema(
    {"theme_id": pl.Int64}
    | dict.fromkeys(("rating_effect", "rating_effect_low", "rating_effect_high"), pl.Float64)
)


def estimate_drivers(reviews: pl.DataFrame, votes: pl.DataFrame) -> pl.DataFrame:
    """Regresses the rating on the praise and the criticism of all themes at once.

    There is one regression for each product, and one for `ALL_PRODUCTS` that has an intercept for
    each product.

    Args:
        reviews: `document`, `product_id` and a nullable `rating`.
        votes: The distinct `document`, `theme_id` and `is_positive` of the opinions.

    Returns:
        `product_id`, `theme_id`, and the criticism's `rating_effect` with the 95% interval
        `rating_effect_low` to `rating_effect_high`. A theme that cannot be estimated has no row.
    """
    rated = reviews.select("document", "product_id", "rating").drop_nulls().sort("document")
    votes = votes.select("document", "theme_id", "is_positive").join(rated, "document")
    subsets = {ALL_PRODUCTS: (rated, votes)}
    is_large = (pl.len().over("product_id") >= 2 * MIN_COMPLAINTS) & (
        pl.col("product_id") != ALL_PRODUCTS
    )
    product_votes = votes.partition_by("product_id", as_dict=True)
    for key, rows in rated.filter(is_large).partition_by("product_id", as_dict=True).items():
        subsets[key[0]] = rows, product_votes.get(key, votes.clear())
    return pl.concat(
        _estimate_effects(*subset).with_columns(product_id=pl.lit(product_id, pl.Int64))
        for product_id, subset in subsets.items()
    )


def _estimate_effects(rated: pl.DataFrame, votes: pl.DataFrame) -> pl.DataFrame:
    keys, count = ["theme_id", "is_positive"], pl.col("len")
    regressors = (
        votes.group_by(keys)
        .len()
        .filter(count >= _MIN_REGRESSOR_REVIEWS)
        .sort("len", *keys, descending=True)
        .head(MAX_REGRESSORS)
        .with_row_index("column")
    )
    smaller_count = pl.min_horizontal(count, len(rated) - count)
    is_reported = ~pl.col("is_positive") & (smaller_count >= MIN_COMPLAINTS)
    if regressors.filter(is_reported).is_empty():
        return _EFFECT_SCHEMA.to_frame()
    entries = votes.join(regressors, keys)
    row_ids = rated["document"].search_sorted(entries["document"]).to_numpy()
    design = sparse.csr_array(
        (np.ones(len(entries)), (row_ids, entries["column"].to_numpy())),
        shape=(len(rated), len(regressors)),
    )
    groups = np.unique(rated["product_id"].to_numpy(), return_inverse=True)[1]
    effects, errors = _fit_regression(design, rated["rating"].to_numpy(), groups)
    # A rare theme's variance is estimated from its own few reviews.
    degrees = regressors.select(smaller_count).to_series().to_numpy().astype(float) - 1
    radii = stdtrit(degrees, 0.975) * errors
    estimates = zip(
        list(_EFFECT_SCHEMA)[1:], (effects, effects - radii, effects + radii), strict=True
    )
    return (
        regressors.with_columns(pl.Series(name, values.round(3) + 0) for name, values in estimates)
        .filter(is_reported, np.isfinite(radii))
        .select(_EFFECT_SCHEMA.names())
    )


def _fit_regression(
    design: sparse.csr_array, ratings: Float[np.ndarray, " reviews"], groups: Indices
) -> tuple[Float[np.ndarray, " regressors"], Float[np.ndarray, " regressors"]]:
    """Returns the coefficients and standard errors, with an intercept for each of `groups`.

    The error is the larger of the classical one and HC3's, which is too small when a few reviews
    all have the same rating. It is NaN for a coefficient that collinearity leaves undetermined.
    """
    sizes = np.bincount(groups)
    averaging = sparse.csr_array((1 / sizes[groups], (groups, np.arange(len(groups)))))
    means = averaging @ design
    ratings = ratings - (averaging @ ratings)[groups]
    gram = (design.T @ design - means.T @ sparse.diags_array(sizes * 1.0) @ means).toarray()
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_nonzero = eigenvalues > 1e-9 * len(ratings)
    basis = eigenvectors[:, is_nonzero]
    inverse = basis / eigenvalues[is_nonzero] @ basis.T
    coefficients = inverse @ (design.T @ ratings)
    residuals = ratings - design @ coefficients + (means @ coefficients)[groups]

    robust_variances = np.zeros(len(coefficients))
    for start in range(0, len(ratings), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        centered = (design[rows] - means[groups[rows]]).toarray()
        influences = centered @ inverse
        leverages = (influences * centered).sum(axis=1) + 1 / sizes[groups[rows]]
        robust_variances += (residuals[rows] / np.maximum(1 - leverages, 1e-6)) ** 2 @ influences**2
    degrees = len(ratings) - len(sizes) - basis.shape[1]
    variances = np.maximum(
        robust_variances, residuals @ residuals / max(degrees, 1) * inverse.diagonal()
    )
    is_determined = np.isclose((basis**2).sum(axis=1), 1) & (degrees >= _MIN_RESIDUAL_DEGREES)
    return coefficients, np.where(is_determined, np.sqrt(variances), np.nan)
