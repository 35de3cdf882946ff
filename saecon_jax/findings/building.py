"""Builds the public tables and the report from the mined tables."""

import logging
import tempfile
from pathlib import Path

import polars as pl

from saecon_jax.findings.competitors import UNNAMED_PRODUCT
from saecon_jax.findings.quotes import QuoteStore
from saecon_jax.findings.report import render_report
from saecon_jax.findings.results import Findings
from saecon_jax.findings.reviews import ALL_PRODUCTS
from saecon_jax.findings.settings import RunSettings
from saecon_jax.findings.summary import KEYS, Summary, summarize_tables
from saecon_jax.findings.tables import ReadTable

_log = logging.getLogger(__name__)

_COUNTS = ("review_count", "positive_count", "negative_count")
_BREAKDOWN_SCHEMA = pl.Schema(
    dict.fromkeys(("column", "value", "theme"), pl.String) | dict.fromkeys(_COUNTS, pl.Int64)
)


def build_findings(read_table: ReadTable, settings: RunSettings) -> Findings:
    """Builds every summary, for both `mine` and `report`, and logs the notes as warnings.

    Args:
        read_table: Returns the chunks of a mined table.
        settings: The run's column choices.

    Returns:
        The summary tables and the report.

    Raises:
        InputError: A table is invalid.
    """
    with tempfile.TemporaryDirectory(prefix="saecon-") as directory:
        quotes = QuoteStore(Path(directory))
        summary = summarize_tables(read_table, settings, quotes)
        report = render_report(summary, quotes, settings.source)
    for note in summary.notes:
        _log.warning("%s", note)

    def add_names(frame: pl.DataFrame) -> pl.DataFrame:
        labels = pl.Series(summary.reviews.periods.labels, dtype=pl.String)
        names = [summary.products["product"].gather(frame["product_id"])]
        if "theme_id" in frame.columns:
            names.append(summary.themes["theme"].gather(frame["theme_id"]))
        if "period" in frame.columns:
            names.append(labels.gather(frame["period"]).alias("period"))
        return pl.DataFrame(names).hstack(frame.drop(*KEYS, "period", strict=False))

    totals = summary.products["total_count"].gather(summary.counts["product_id"])
    share = (pl.col("review_count") / totals).round_sig_figs(4).alias("review_share")
    counts = summary.counts.select(*KEYS, *_COUNTS, share, "^rating_effect.*$")
    is_total = pl.col("product_id") == ALL_PRODUCTS
    periods = summary.period_counts.join(summary.period_totals, ["product_id", "period"])
    trends, rating_trends = (
        add_names(frame).rename({"period": "since"}).with_columns(pl.col("^share_.*$").round(4))
        for frame in (summary.trends, summary.rating_trends)
    )
    return Findings(
        themes=add_names(counts.filter(~is_total | (len(summary.products) == 1))),
        theme_totals=add_names(counts.filter(is_total)).drop("product"),
        trends=trends,
        rating_trends=rating_trends,
        periods=add_names(periods.sort(*KEYS, "period")),
        competitors=summary.competitors.with_columns(
            pl.col("product").replace(UNNAMED_PRODUCT, None)
        ),
        ranking=summary.ranking,
        breakdowns=_name_breakdowns(summary),
        duplicates=summary.reviews.duplicates,
        notes=summary.notes,
        report=report,
    )


def _name_breakdowns(summary: Summary) -> pl.DataFrame:
    frames = (
        counts.with_columns(
            column=pl.lit(breakdown.column),
            value=pl.Series(breakdown.values, dtype=pl.String).gather(counts["value_id"]),
            theme=summary.themes["theme"].gather(counts["theme_id"]),
        ).select(_BREAKDOWN_SCHEMA.names())
        for breakdown, counts in zip(
            summary.reviews.breakdowns, summary.breakdown_counts, strict=True
        )
    )
    return pl.concat([_BREAKDOWN_SCHEMA.to_frame(), *frames])
