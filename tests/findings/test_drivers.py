import numpy as np
import polars as pl
import pytest

from saecon_jax.findings.drivers import MIN_COMPLAINTS, estimate_drivers

EFFECTS = np.array([-1.2, -0.5, 0.0, -0.8])


def generate_reviews(seed, review_count):
    """Theme 2 has no effect, but accompanies theme 0. Theme 3 is rare, and its ratings noisier."""
    random = np.random.default_rng(seed)
    complaints = random.random((review_count, 4)) < [0.3, 0.2, 0.1, 0.07]
    complaints[:, 2] |= complaints[:, 0] & (random.random(review_count) < 0.7)
    noise = (1 - random.exponential(1, review_count)) * (0.5 + 0.5 * complaints[:, 3])
    return complaints, 4.5 + complaints @ EFFECTS + noise


def estimate(complaints, ratings, product_ids=0):
    reviews = pl.DataFrame(
        {"document": range(len(ratings)), "product_id": product_ids, "rating": ratings}
    )
    documents, theme_ids = np.nonzero(complaints)
    votes = pl.DataFrame({"document": documents, "theme_id": theme_ids, "is_positive": False})
    return estimate_drivers(reviews.cast({"product_id": pl.Int64}), votes).sort(
        "product_id", "theme_id"
    )


def test_known_effects_are_recovered_despite_correlated_themes():
    effects = estimate(*generate_reviews(0, 20_000))["rating_effect"]
    np.testing.assert_allclose(effects, EFFECTS, atol=0.06)


def test_intervals_cover_the_known_effects():
    # Each product gets a regression of its own, so 250 products are 250 replications.
    product_ids = np.repeat(np.arange(1, 251), 300)
    rows = estimate(*generate_reviews(1, len(product_ids)), product_ids).filter(
        pl.col("product_id") > 0
    )
    truth = pl.Series(EFFECTS).gather(rows["theme_id"])
    is_covered = (pl.col("rating_effect_low") <= truth) & (truth <= pl.col("rating_effect_high"))
    coverages = rows.with_columns(covered=is_covered).group_by("theme_id").mean()["covered"]
    assert len(coverages) == len(EFFECTS)
    assert coverages.min() >= 0.91
    assert 0.94 <= coverages.mean() <= 0.985


def test_pooled_effect_is_adjusted_for_the_product():
    random = np.random.default_rng(2)
    product_ids = random.integers(1, 3, 4000)
    complaints = random.random((4000, 1)) < 0.4 * product_ids[:, None] - 0.3
    ratings = 6.0 - 2 * product_ids + random.normal(0, 0.3, 4000)
    assert estimate(complaints, ratings, product_ids)["rating_effect"][0] == pytest.approx(
        0, abs=0.05
    )


def test_collinear_and_rare_themes_get_no_effect():
    complaints, ratings = generate_reviews(3, 500)
    complaints[:, 2], complaints[:, 3] = complaints[:, 1], np.arange(500) < MIN_COMPLAINTS - 1
    assert estimate(complaints, ratings)["theme_id"].to_list() == [0]
