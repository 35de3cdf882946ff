"""The report's first screen: complaints, strengths, changes and the main rival, with quotes."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from saecon_jax.findings.quotes import select_headline_quotes
from saecon_jax.findings.reviews import ALL_PRODUCTS, add_totals
from saecon_jax.findings.summary import KEYS, Summary

MAX_HEADLINES, MAX_CHANGES = 5, 3

Row = dict[str, Any]


def select_top_themes(
    counts: pl.DataFrame, themes: pl.DataFrame, group: str, limit: int
) -> pl.DataFrame:
    """Returns the complaints and strengths of each `group`, which `is_positive` tells apart.

    Both are ranked by their count of reviews. A strength has more praise than criticism.
    """
    positive, negative = pl.col("positive_count"), pl.col("negative_count")
    counts = counts.join(themes.filter(~pl.col("is_general")), "theme_id")
    complaints = counts.filter(negative > 0).sort(-negative, positive, "theme_id")
    strengths = counts.filter(positive > negative).sort(-positive, negative, "theme_id")
    return pl.concat(
        rows.filter(pl.int_range(pl.len()).over(group) < limit).with_columns(is_positive=flag)
        for rows, flag in ((complaints, False), (strengths, True))
    )


def select_rivals(summary: Summary, product_id: int) -> pl.DataFrame:
    """Returns a product's rows of `competitors`. Those of all products list each pair once."""
    if product_id != ALL_PRODUCTS:
        return summary.competitors.filter(product=summary.products["entity"][product_id] or "")
    pair = pl.concat_list("product", "rival").list.sort()
    return summary.competitors.filter(pair.is_first_distinct())


def build_overviews(summary: Summary, product_count: int) -> list[Row]:
    """Returns the first screen of each of the first `product_count` rows of `summary.products`.

    Each of its `complaints`, `strengths`, `changes` and its `rival` has a `quote_id`.
    """
    is_shown = pl.col("product_id") < product_count
    headlines = select_top_themes(
        summary.counts.filter(is_shown), summary.themes, "product_id", MAX_HEADLINES
    )
    is_mixed = pl.col("is_positive").n_unique().over("document", "hash") > 1
    opinions = add_totals(summary.opinions.with_columns(is_mixed=is_mixed))
    headlines = _attach_quotes(headlines, opinions, [*KEYS, "is_positive"])

    changes = summary.trends.drop_nulls("trend").filter(is_shown)
    changes = changes.join(summary.themes, "theme_id", maintain_order="left")
    complaints = (
        opinions.filter(~pl.col("is_positive"))
        .join(changes.select(*KEYS, "trend", since="period"), KEYS)
        .join(summary.reviews.frame["document", "period"], "document")
        .filter((pl.col("period") >= pl.col("since")) == (pl.col("trend") == "rising"))
    )
    changes = _attach_quotes(changes, complaints, KEYS)

    overviews = []
    for product in summary.products.head(product_count).iter_rows(named=True):
        is_product = pl.col("product_id") == product["product_id"]
        rows = headlines.filter(is_product)
        overviews.append(
            product
            | {
                "complaints": rows.filter(is_positive=False).to_dicts(),
                "strengths": rows.filter(is_positive=True).to_dicts(),
                "changes": changes.filter(is_product).head(MAX_CHANGES).to_dicts(),
                "change_count": len(changes.filter(is_product)),
                "rating_changes": summary.rating_trends.filter(is_product)
                .drop_nulls("trend")
                .to_dicts(),
                "is_tested": not summary.trends.filter(is_product).is_empty(),
                "rival": _select_main_rival(summary, product["product_id"]),
            }
        )
    return overviews


def _attach_quotes(rows: pl.DataFrame, opinions: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    quotes = select_headline_quotes(opinions.join(rows, keys, "semi"), keys)
    return rows.join(quotes.select(*keys, "quote_id", "document"), keys, maintain_order="left")


def _select_main_rival(summary: Summary, product_id: int) -> Row | None:
    """Returns the rival to which the product loses most."""
    for row in select_rivals(summary, product_id).head(1).iter_rows(named=True):
        winner, loser = (row["rival"], row["product"])[:: 1 if row["losses"] else -1]
        contests = summary.contests.filter(winner=winner, loser=loser)
        quote = select_headline_quotes(contests.with_columns(phrase=0, is_mixed=False), ["winner"])
        return row | quote["quote_id", "document"].row(0, named=True)
    return None
