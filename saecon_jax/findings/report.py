"""The report: one HTML page that embeds its data, its script and plotly.js."""

import base64
import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from plotly.offline import get_plotlyjs

from saecon_jax.findings import dates, drivers, trends
from saecon_jax.findings.notes import format_count
from saecon_jax.findings.overview import Row, build_overviews, select_rivals, select_top_themes
from saecon_jax.findings.quotes import QuoteStore, rank_quotes
from saecon_jax.findings.reviews import ALL_PRODUCTS
from saecon_jax.findings.summary import KEYS, Summary

MAX_REPORT_BYTES = 9_500_000
MAX_QUOTES = 25_000
MAX_PRODUCTS, MAX_THEMES, MAX_RIVALS = 100, 40, 12
MAX_NAME_LENGTH = 80

_MAX_THEMES_PER_VALUE = 4
_MAX_RANKED_GROUPS, _MAX_RANKED_ENTITIES, _MIN_GROUP_CONTESTS = 4, 12, 10
_TEMPLATES = Path(__file__).parent / "templates"
_QUOTES_PLACEHOLDER = "<quotes>"
"""Cannot occur in escaped text."""


def render_report(summary: Summary, quotes: QuoteStore, source: str | None) -> str:
    """Renders the page. It has as many quotes as fit in `MAX_REPORT_BYTES`.

    Args:
        summary: The figures.
        quotes: The sentences.
        source: The input's file name, for the title.

    Returns:
        The HTML, with all of the user's text escaped.
    """
    overviews = build_overviews(summary, MAX_PRODUCTS + 1)
    headlines = [
        row
        for overview in overviews
        for row in (
            *overview["complaints"],
            *overview["strengths"],
            *overview["changes"],
            overview["rival"],
        )
        if row is not None
    ]
    breakdowns = [_build_breakdown(summary, i) for i in range(len(summary.breakdown_counts))]
    candidates = _rank_candidates(summary).head(MAX_QUOTES)
    headline_ids = pl.Series("quote_id", [row["quote_id"] for row in headlines], pl.Int64)
    segments = quotes.read_segments(pl.concat([candidates["quote_id"], headline_ids]))
    scripts = get_plotlyjs(), (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    data = _build_chart_data(summary, headlines, candidates)
    page = _load_template().render(
        source=source,
        summary=summary,
        overviews=overviews,
        breakdowns=breakdowns,
        segments=segments,
        rating_unit=data["ratingUnit"],
        data=_encode_json(data),
        scripts={_hash_script(script): script for script in scripts},
    )
    budget, encoded_quotes = MAX_REPORT_BYTES - len(page.encode()), []
    for row in candidates.iter_rows(named=True):
        encoded = _encode_json(_build_quote(row, segments[row["quote_id"]]))
        if (budget := budget - len(encoded.encode()) - 1) < 0:
            break
        encoded_quotes.append(encoded)
    return page.replace(_QUOTES_PLACEHOLDER, ",".join(encoded_quotes), 1)


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "count_of": format_count,
        "shorten": _shorten_name,
        "shorten_list": _shorten_list,
        "flags": lambda note: re.sub(r"`(\w+)`", lambda m: f"--{m[1].replace('_', '-')}", note),
    }
    modules = {"dates": dates, "drivers": drivers, "trends": trends}
    return environment.get_template("report.html", globals=modules)


def _shorten_name(name: str | None) -> str | None:
    is_long = name is not None and len(name) > MAX_NAME_LENGTH
    return f"{name[:MAX_NAME_LENGTH]}\u2026" if name and is_long else name


def _shorten_list(labels: str | None) -> str | None:
    """Cuts a cell of `win_themes` or `loss_themes` after a whole label."""
    if labels is None or len(labels) <= MAX_NAME_LENGTH:
        return labels
    return labels[:MAX_NAME_LENGTH].rsplit("; ", 1)[0] + "; \u2026"


def _encode_json(value: object) -> str:
    """Escapes `<`, so that no text can end the script element that holds the JSON."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


def _hash_script(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _build_breakdown(summary: Summary, index: int) -> Row:
    breakdown = summary.reviews.breakdowns[index]
    counts = summary.breakdown_counts[index]
    rows = select_top_themes(counts, summary.themes, "value_id", _MAX_THEMES_PER_VALUE)
    totals = dict(summary.reviews.frame[f"by_{index}"].value_counts().rows())
    slices = [
        {
            "id": i,
            "value": value,
            "total_count": totals[i],
            "rows": rows.filter(value_id=i).to_dicts(),
        }
        for i, value in enumerate(breakdown.values)
        if i in totals
    ]
    return breakdown._asdict() | {"slices": slices}


def _rank_candidates(summary: Summary) -> pl.DataFrame:
    """Returns opinions and contests with their reviews' columns, in the order of embedding."""
    by_columns = [f"by_{index}" for index in range(len(summary.breakdown_counts))]
    reviews = summary.reviews.frame.drop("product_id")
    columns = "quote_id", "hash", "document", *KEYS
    side = "theme_id", "is_positive"
    # Products beyond the filter share one group, and rare themes come last, to bound the groups.
    opinions = summary.opinions.select(*columns, "is_positive").join(reviews, "document")
    opinions = opinions.with_columns(group=pl.col("product_id").clip(0, MAX_PRODUCTS + 1))
    groupings: dict[tuple[str, ...], int] = {
        side: 1,
        (*side, "group"): 2,
        (*side, "period"): 3,
        (*side, "group", "period"): 12,
    }
    opinions = rank_quotes(opinions, groupings | {(*side, column): 2 for column in by_columns})
    contests = summary.contests.select(*columns, "winner", "loser").join(reviews, "document")
    pair_rank = pl.struct(-pl.len().over("winner", "loser").cast(pl.Int64), "winner", "loser").rank(
        "dense"
    )
    contests = rank_quotes(contests, {("winner", "loser"): 1})
    parts = (
        opinions.head(8 * MAX_QUOTES).with_columns(
            pl.col("priority") + pl.col("theme_id") // MAX_THEMES
        ),
        contests.with_columns(pl.col("priority") + pair_rank // (10 * MAX_RIVALS)),
    )
    rows = pl.concat(parts, how="diagonal_relaxed").sort("priority", maintain_order=True)
    return rows.with_columns(
        product=summary.products["product"].gather(rows["product_id"]),
        by=pl.concat_list(by_columns) if by_columns else None,
    )


def _build_quote(row: Row, segments: list[str]) -> list[Any]:
    """Returns the fields that `report.js` unpacks."""
    rating = None if row["rating"] is None else f"rated {row['rating']:.3g}"
    details = f"#{row['document']}", _shorten_name(row["product"]), row["date"], rating
    citation = ", ".join(str(detail) for detail in details if detail)
    stance = row["is_positive"]
    if stance is None:
        stance = [_shorten_name(row["winner"]), _shorten_name(row["loser"])]
    return [
        row["product_id"],
        row["theme_id"],
        stance,
        row["period"],
        row["by"],
        citation,
        segments,
    ]


def _build_chart_data(summary: Summary, headlines: list[Row], candidates: pl.DataFrame) -> Row:
    """Returns the counts of the leading themes of each product that the filter offers."""
    is_shown = pl.col("product_id") <= MAX_PRODUCTS
    flagged = summary.trends.drop_nulls("trend").filter(is_shown)
    flagged = flagged.filter(pl.int_range(pl.len()).over("product_id") < MAX_THEMES)
    listed = [(row["product_id"], row["theme_id"]) for row in headlines if "theme_id" in row]
    listed_keys = pl.DataFrame(listed + flagged[KEYS].rows(), flagged[KEYS].schema, orient="row")
    counts = summary.counts.filter(
        is_shown,
        (pl.col("theme_id") < MAX_THEMES)
        | pl.struct(KEYS).is_in(listed_keys.to_struct().implode()),
    )
    period_count = len(summary.reviews.periods.labels)
    products: list[Row] = [
        {
            "name": _shorten_name(name),
            "entity": _shorten_name(entity),
            "total": total,
            "periodTotals": [0] * period_count,
            "series": {},
            "themes": counts.filter(product_id=index).drop("product_id").rows(),
            "trends": flagged.filter(product_id=index)["theme_id", "trend", "period"].rows(),
            "rivals": [
                [
                    _shorten_name(product),
                    _shorten_name(rival),
                    *numbers,
                    _shorten_list(won),
                    _shorten_list(lost),
                ]
                for product, rival, *numbers, won, lost in select_rivals(summary, index)
                .head(MAX_RIVALS)
                .rows()
            ],
        }
        for index, name, entity, total in summary.products.filter(is_shown)[
            "product_id", "product", "entity", "total_count"
        ].rows()
    ]
    for index, period, total in summary.period_totals.filter(is_shown).rows():
        products[index]["periodTotals"][period] = total
    series = summary.period_counts.join(counts, KEYS, "semi").sort(KEYS)
    for index, theme_id, period, count in series.rows():
        products[index]["series"].setdefault(theme_id, [0] * period_count)[period] = count

    theme_ids = pl.concat([counts["theme_id"], candidates["theme_id"]]).unique()
    themes = summary.themes.filter(pl.col("theme_id").is_in(theme_ids.implode()))
    ranking = (
        summary.ranking.filter(pl.col("group") <= _MAX_RANKED_GROUPS)
        .sort("group", -pl.col("wins") - pl.col("losses"), "rank", "entity")
        .filter(pl.int_range(pl.len()).over("group") < _MAX_RANKED_ENTITIES)
        .filter(
            (pl.col("group") == 1) | (pl.col("wins").sum().over("group") >= _MIN_GROUP_CONTESTS)
        )
        .sort("group", "rank", "entity")
    )
    is_five_star = (summary.reviews.frame["rating"].drop_nulls() <= 5).all()
    return {
        "products": products,
        "allProducts": ALL_PRODUCTS,
        "maxThemes": MAX_THEMES,
        "themes": {i: [_shorten_name(name), is_general] for name, i, is_general in themes.rows()},
        "periods": summary.reviews.periods.labels,
        "periodUnit": summary.reviews.periods.unit,
        "minPeriodReviews": dates.MIN_REVIEWS_PER_PERIOD,
        "ratingUnit": "stars" if is_five_star else "points",
        "ranking": [row | {"entity": _shorten_name(row["entity"])} for row in ranking.to_dicts()],
        "quoteCount": len(summary.opinions) + len(summary.contests),
    }
