"""Aggregates the three mined tables into every figure of the summaries."""

from dataclasses import dataclass

import polars as pl

from saecon_jax.findings.competitors import (
    UNNAMED_PRODUCT,
    resolve_contests,
    summarize_competitors,
)
from saecon_jax.findings.drivers import estimate_drivers
from saecon_jax.findings.notes import format_count
from saecon_jax.findings.opinions import index_themes, read_comparisons, read_opinions
from saecon_jax.findings.quotes import QuoteStore
from saecon_jax.findings.ranking import rank_entities
from saecon_jax.findings.reviews import Reviews, add_totals, read_reviews
from saecon_jax.findings.settings import RunSettings
from saecon_jax.findings.tables import ReadTable
from saecon_jax.findings.trends import detect_rating_trends, detect_trends
from saecon_jax.themes.theme_list import OVERALL

KEYS = ["product_id", "theme_id"]


@dataclass(frozen=True)
class Summary:
    """Figures by `product_id` and `theme_id`, which index `products` and `themes`.

    Attributes:
        opinions: The positive and negative opinions that count, with their `product_id`.
        contests: The comparisons that count, with their `winner` and `loser`.
        counts: The reviews that mention, praise and criticize each theme, and its rating effect.
        period_totals: The `total_count` of reviews in each product and `period`.
        period_counts: The `negative_count` of each product, theme and `period`.
        breakdown_counts: For each breakdown, the counts by `value_id` and `theme_id`.
    """

    reviews: Reviews
    products: pl.DataFrame
    themes: pl.DataFrame
    opinions: pl.DataFrame
    contests: pl.DataFrame
    counts: pl.DataFrame
    period_totals: pl.DataFrame
    period_counts: pl.DataFrame
    trends: pl.DataFrame
    rating_trends: pl.DataFrame
    competitors: pl.DataFrame
    ranking: pl.DataFrame
    breakdown_counts: list[pl.DataFrame]
    notes: list[str]


def summarize_tables(read_table: ReadTable, settings: RunSettings, quotes: QuoteStore) -> Summary:
    """Reads each table once. A review counts once for each theme that it praises or criticizes.

    Args:
        read_table: Returns the chunks of a table.
        settings: The run's column choices.
        quotes: Receives the sentences.

    Returns:
        The figures.

    Raises:
        InputError: A table is invalid.
    """
    comparisons = read_comparisons(read_table("comparisons"), quotes)
    names = pl.concat([comparisons["name_a"], comparisons["name_b"].alias("name_a")]).unique()
    reviews = read_reviews(read_table("documents"), settings, names)
    opinions, opinion_notes = read_opinions(read_table("aspects"), quotes)
    notes = reviews.notes + opinion_notes
    documents = pl.concat([opinions["document"], comparisons["document"]])
    if unknown_count := int((~documents.is_in(reviews.documents.implode())).sum()):
        notes.append(
            f"{format_count(unknown_count, 'row')} of aspects.csv and comparisons.csv left out: "
            "documents.csv has no such document."
        )
    product_ids = reviews.frame["document", "product_id"]
    themes, (opinions, comparisons) = index_themes(
        *(
            rows.join(product_ids, "document", maintain_order="left")
            for rows in (opinions, comparisons)
        )
    )
    contests = resolve_contests(comparisons, reviews, opinions["aspect_name"], settings)
    named = contests.frame.filter(pl.all_horizontal(pl.col("winner", "loser") != UNNAMED_PRODUCT))

    votes = opinions["document", "product_id", "theme_id", "is_positive"].unique()
    mentions = votes.group_by("document", *KEYS).agg(
        positive_count=pl.col("is_positive").any(), negative_count=(~pl.col("is_positive")).any()
    )
    mentions = mentions.join(reviews.frame.drop("product_id", "rating", "date"), "document")
    # A general verdict restates the rating, so adjusting for it would hide the themes' effects.
    overall = themes.filter(pl.col("theme").str.to_lowercase() == OVERALL)
    general = themes.filter("is_general")
    regressors = votes.drop_nulls("is_positive").join(overall, "theme_id", "anti")
    drivers = estimate_drivers(reviews.frame, regressors).join(general, "theme_id", "anti")
    counts = _count_reviews(add_totals(mentions.select(*KEYS, "^.*_count$")), KEYS)

    dated = add_totals(reviews.frame["product_id", "period"].drop_nulls())
    period_totals = dated.group_by("product_id", "period").agg(total_count=pl.len().cast(pl.Int64))
    complaints = add_totals(mentions.filter("negative_count")[*KEYS, "period"].drop_nulls())
    period_counts = complaints.group_by(*KEYS, "period").agg(negative_count=pl.len().cast(pl.Int64))
    return Summary(
        reviews,
        contests.products,
        themes,
        opinions.drop("aspect_name").drop_nulls("is_positive"),
        contests.frame,
        counts.join(drivers, KEYS, "left", maintain_order="left"),
        period_totals,
        period_counts,
        detect_trends(period_totals, period_counts.join(general, "theme_id", "anti")),
        detect_rating_trends(reviews.frame),
        summarize_competitors(contests, reviews, themes),
        rank_entities(named["winner", "loser", "hash"].unique().sort("winner", "loser")),
        [
            _count_reviews(mentions.rename({f"by_{index}": "value_id"}), ["value_id", "theme_id"])
            for index in range(len(reviews.breakdowns))
        ],
        notes + contests.notes,
    )


def _count_reviews(mentions: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Counts by a group and a theme, and sorts each group's themes by their complaints."""
    sums = pl.col("positive_count", "negative_count").sum().cast(pl.Int64)
    counts = mentions.group_by(keys).agg(pl.len().cast(pl.Int64).alias("review_count"), sums)
    order = keys[0], -pl.col("negative_count"), -pl.col("review_count"), keys[1]
    return counts.drop_nulls(keys).sort(order)
