"""Measures themes, as docs/themes.md reports them.

python -m benchmarks.themes purity hotel books
python -m benchmarks.themes coverage DIR...    # directories that `saecon mine` wrote
"""

import argparse
import json
import time
from collections import Counter
from functools import partial
from pathlib import Path

import polars as pl

from saecon_jax.cli.execution import run_command
from saecon_jax.themes.assignment import ThemeAssigner
from saecon_jax.themes.discovery import discover_themes
from saecon_jax.themes.examples import load_categorized_opinions
from saecon_jax.themes.naming import count_references
from saecon_jax.themes.theme_list import OTHER, OVERALL

TOP_THEME_COUNT = 30


def add_themes(
    opinions: pl.DataFrame, products: list[str], references: Counter[str] | None = None
) -> pl.DataFrame:
    """Discovers the themes of `opinions`, and assigns each row."""
    themes = discover_themes(
        opinions.group_by("aspect", "opinion").len("count"), products, references
    )
    return opinions.with_columns(theme=ThemeAssigner(themes)(opinions))


def compute_purity(rows: pl.DataFrame, *keys: str | pl.Expr) -> float:
    """Returns the fraction of rows that have the most frequent `category` of their group."""
    majorities = rows.group_by(*keys).agg(majority=pl.col("category").unique_counts().max())
    return majorities["majority"].sum() / len(rows)


def compute_shares(themes: pl.Series) -> dict[str, float]:
    """Returns the number of named themes, and the percentage of opinions in each kind of theme."""
    counts = themes.filter(~themes.is_in([OVERALL, OTHER])).unique_counts().sort(descending=True)
    overall_count = (themes == OVERALL).sum()
    return {
        "opinions": len(themes),
        "themes": len(counts),
        "overall": 100 * overall_count / len(themes),
        "other": 100 * (themes == OTHER).sum() / len(themes),
        "top named themes": 100 * counts.head(TOP_THEME_COUNT).sum() / len(themes),
        "top themes with overall": 100
        * (overall_count + counts.head(TOP_THEME_COUNT - 1).sum())
        / len(themes),
        "top named themes without verdicts": 100
        * counts.head(TOP_THEME_COUNT).sum()
        / (len(themes) - overall_count),
    }


def score_domain(domain: str) -> dict[str, float]:
    """Scores the opinions of a MEMD-ABSA domain that have an aspect or a phrase."""
    files = (f"memd/{domain}/{split}.json" for split in ("Train", "Dev"))
    all_rows = pl.concat(map(load_categorized_opinions, files))
    rows = add_themes(all_rows.filter(pl.coalesce("aspect", "opinion").is_not_null()), [])
    by_frequency = pl.struct(-pl.len().over("aspect").cast(pl.Int64), "aspect").rank("dense")
    return compute_shares(rows["theme"]) | {
        "opinions without spans": len(all_rows) - len(rows),
        "categories": rows["category"].n_unique(),
        "purity": 100 * compute_purity(rows, "theme"),
        "majority baseline": 100 * compute_purity(rows, pl.lit(0)),
        "aspect baseline": 100
        * compute_purity(rows, by_frequency.clip(upper_bound=rows["theme"].n_unique())),
    }


def score_directory(directory: str) -> dict[str, float | str]:
    """Groups the opinions about the product in a mined directory again, and scores the result."""
    aspects, documents = (
        pl.read_csv(Path(directory, f"{name}.csv"), infer_schema=False)
        for name in ("aspects", "documents")
    )
    products = documents["product"].drop_nulls().unique() if "product" in documents else []
    start_time = time.process_time()
    rows = add_themes(
        aspects.filter(subject="product"), list(products), count_references(documents["text"])
    )
    scores = compute_shares(rows["theme"]) | {"CPU seconds": time.process_time() - start_time}
    crowded = documents.filter(pl.col("text").str.contains(r"(?i)\bcrowded\b"))
    complaints = rows.filter(
        pl.col("prediction") == "negative", ~pl.col("theme").is_in([OVERALL, OTHER])
    )
    complaints = complaints.join(crowded, "document", "semi").unique(["document", "theme"])
    if complaints.is_empty():
        return {**scores}
    theme, count = complaints["theme"].sort().value_counts(sort=True).row(0)
    extracted = rows.filter(pl.col("opinion").str.contains("(?i)crowded"), prediction="negative")
    return scores | {
        "reviews that say crowded": len(crowded),
        "with that word in a complaint": 100
        * len(crowded.join(extracted, "document", "semi"))
        / len(crowded),
        "their main complaint": theme,
        "with that complaint": 100 * count / len(crowded),
    }


def main(measure: str, inputs: list[str]) -> None:
    """Prints a line of JSON for each input."""
    for name in inputs:
        scores = (score_domain if measure == "purity" else score_directory)(name)
        rounded = {k: round(v, 1) if isinstance(v, float) else v for k, v in scores.items()}
        print(name, json.dumps(rounded), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=["purity", "coverage"])
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a domain or a directory")
    raise SystemExit(run_command(partial(main, **vars(parser.parse_args()))))
