"""Trends: whether a theme is criticized by a different share of the later reviews."""

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from saecon_jax.findings.reviews import ALL_PRODUCTS, add_totals

FALSE_ALARM_RATE = 0.01
"""Bounds the probability that anything is flagged in a run whose dates are unrelated to themes."""
MIN_COMPLAINTS = 5
MIN_REVIEWS = 20
"""On each side of a split."""

_KEYS = ["product_id", "theme_id"]
_EARLIER_FRACTIONS = (0.5, 0.75, 0.9)
"""The fractions of a product's reviews that precede each tested split."""


def detect_trends(totals: pl.DataFrame, complaints: pl.DataFrame) -> pl.DataFrame:
    """Compares earlier and later reviews by Fisher's exact test, with Bonferroni's correction.

    The tests of `ALL_PRODUCTS` share half of `FALSE_ALARM_RATE`, and those of single products the
    other half. Without the latter, the former have all of it.

    Args:
        totals: `product_id`, `period`, and the `total_count` of reviews.
        complaints: `product_id`, `theme_id`, `period` and `negative_count`.

    Returns:
        The most significant split of each tested `product_id` and `theme_id`: the first later
        `period`, the `negative_count_`, `review_count_` and `share_` both `before` and `after`,
        the corrected `p_value`, and `trend`: `rising`, `falling` or null.
    """
    count, before, after = map(pl.col, ("total_count", "review_count_before", "review_count_after"))
    boundaries = (
        totals.sort("product_id", "period")
        .with_columns(review_count_before=(count.cum_sum() - count).over("product_id"))
        .with_columns(review_count_after=count.sum().over("product_id") - before)
        .filter(before >= MIN_REVIEWS, after >= MIN_REVIEWS)
        .drop("total_count")
    )
    distances = ((before / (before + after) - fraction).abs() for fraction in _EARLIER_FRACTIONS)
    is_nearest = (pl.int_range(pl.len()) == distance.arg_min() for distance in distances)
    splits = boundaries.filter(pl.any_horizontal(is_nearest).over("product_id"))

    complaints = complaints.filter(pl.col("negative_count").sum().over(_KEYS) >= MIN_COMPLAINTS)
    is_total = pl.col("product_id") == ALL_PRODUCTS
    corrected = pl.col("p_value") * pl.len().over(is_total) * is_total.n_unique()
    tests = (
        _test_splits(splits, complaints)
        .with_columns(corrected.clip(0, 1).round_sig_figs(3))
        .unique(_KEYS, keep="first", maintain_order=True)
        .with_columns(pl.when(pl.col("p_value") < FALSE_ALARM_RATE).then("trend"))
    )
    # A flagged change is dated by all boundaries, since the tested ones only lie near it.
    flagged = tests.drop_nulls("trend")
    dated = (
        _test_splits(boundaries, complaints.join(flagged, _KEYS, "semi"))
        .join(flagged, [*_KEYS, "trend"], "semi", maintain_order="left")
        .unique(_KEYS, keep="first")
    )
    tests = tests.update(dated.drop("p_value"), on=_KEYS).sort("p_value", *_KEYS)
    return tests.select(*_KEYS, "period", "trend", "p_value", "^share_.*$", "^.*_count_.*$")


def detect_rating_trends(reviews: pl.DataFrame) -> pl.DataFrame:
    """Tests the share of low ratings, which can move although no single theme does.

    Args:
        reviews: `product_id`, and a nullable `period` and `rating`.

    Returns:
        The result of `detect_trends`, with `low_rating` instead of `theme_id`: the top of the
        lowest quarter of the ratings' range. `negative_count_` counts the ratings up to it.
    """
    rating, keys = pl.col("rating"), ["product_id", "period"]
    rows = add_totals(reviews.select(*keys, "rating").drop_nulls())
    low_rating = rows.select((3 * rating.min() + rating.max()) / 4).item()
    counts = rows.group_by(keys).agg(
        total_count=pl.len().cast(pl.Int64),
        negative_count=(rating <= pl.lit(low_rating, pl.Float64)).sum().cast(pl.Int64),
    )
    trends = detect_trends(
        counts.drop("negative_count"), counts.select(*keys, "negative_count", theme_id=0)
    )
    return trends.drop("theme_id").with_columns(low_rating=pl.lit(low_rating, pl.Float64))


def _test_splits(splits: pl.DataFrame, complaints: pl.DataFrame) -> pl.DataFrame:
    """Returns each split and theme with its direction `trend`, by uncorrected `p_value`."""
    negative, is_later = pl.col("negative_count"), pl.col("period_right") >= pl.col("period")
    tests = (
        splits.join(complaints, "product_id")
        .group_by(*splits.columns, "theme_id")
        .agg(
            negative_count_before=negative.filter(~is_later).sum(),
            negative_count_after=negative.filter(is_later).sum(),
        )
    )
    earlier, later, before, after = (
        tests[f"{name}_count_{side}"].to_numpy()
        for name in ("negative", "review")
        for side in ("before", "after")
    )
    parameters = before + after, earlier + later, after
    tail = np.minimum(hypergeom.cdf(later, *parameters), hypergeom.sf(later - 1, *parameters))
    is_rising = pl.col("share_after") > pl.col("share_before")
    return (
        tests.with_columns(
            share_before=earlier / before, share_after=later / after, p_value=2 * tail
        )
        .with_columns(trend=pl.when(is_rising).then(pl.lit("rising")).otherwise(pl.lit("falling")))
        .sort(
            "p_value",
            (pl.col("share_after") - pl.col("share_before")).abs().neg(),
            *_KEYS,
            "period",
        )
    )
