"""Scores `saecon mine` end to end, with no lists, as docs/models.md reports it.

SAECON_DATA=directory python -m benchmarks.mining fast accurate
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from saecon_jax.cli import main as cli
from saecon_jax.cli.execution import run_command
from saecon_jax.datasets.opinions import Opinion
from saecon_jax.datasets.reviews import Review, read_model_labels, read_triplets
from saecon_jax.schema import Span

COMPARISON_LABEL_FILE = Path(__file__).parent / "labels" / "reviews.jsonl"
TRIPLET_FILES = {
    "dmaste dev": [f"dmaste/{domain}/dev.txt" for domain in ("book", "grocery", "pet", "toy")],
    "book test": ["dmaste/book/test.txt"],
    "grocery test": ["dmaste/grocery/test.txt"],
    "restaurants test": ["aste/14res/test_triplets.txt"],
    "laptops test": ["aste/14lap/test_triplets.txt"],
}

Row = dict[str, Any]


class MinedReview(NamedTuple):
    """A review's rows in `aspects.csv` and `comparisons.csv`."""

    aspects: list[Row]
    comparisons: list[Row]


class Side(NamedTuple):
    """A side of a comparison: its mention, if any, and whether it is the reviewed product."""

    span: Span | None
    is_product: bool


def mine_texts(model: str, texts: Sequence[str], products: Sequence[str] = ()) -> list[MinedReview]:
    """Runs the command on a file of `texts`, and reads its output files."""
    with tempfile.TemporaryDirectory() as directory:
        source, out = Path(directory) / "reviews.csv", Path(directory) / "out"
        pl.DataFrame({"text": texts} | ({"product": products} if products else {})).write_csv(
            source
        )
        if status := cli.main(["mine", str(source), "--out", str(out), "--model", model]):
            raise SystemExit(status)
        tables = (
            pl.read_csv(out / f"{name}.csv", infer_schema=False) for name in MinedReview._fields
        )
        return group_rows(len(texts), *tables)


def group_rows(review_count: int, *tables: pl.DataFrame) -> list[MinedReview]:
    """Groups the rows of the aspect and comparison tables by review."""
    mined = [MinedReview([], []) for _ in range(review_count)]
    for index, table in enumerate(tables):
        for row in table.iter_rows(named=True):
            mined[int(row["document"]) - 1][index].append(row)
    return mined


def get_span(row: Row, column: str) -> Span | None:
    """Returns the offsets of `column` in the whole review, or None if it is empty."""
    if row[f"{column}_start"] is None:
        return None
    return Span(int(row[f"{column}_start"]), int(row[f"{column}_end"])).shift(
        int(row["text_start"])
    )


def compute_scores[Item](
    reviews: Iterable[tuple[Sequence[Item], Sequence[Item]]], is_match: Callable[[Item, Item], bool]
) -> dict[str, float]:
    """Returns micro scores in percent, matching expected and predicted items one to one."""
    matched = expected_count = predicted_count = 0
    for expected, predicted in reviews:
        matches = np.array([is_match(a, b) for a in expected for b in predicted], int)
        matches = matches.reshape(len(expected), len(predicted))
        matched += int(matches[linear_sum_assignment(matches, maximize=True)].sum())
        expected_count, predicted_count = (
            expected_count + len(expected),
            predicted_count + len(predicted),
        )
    return {
        "precision": round(100 * matched / max(predicted_count, 1), 1),
        "recall": round(100 * matched / max(expected_count, 1), 1),
        "f1": round(200 * matched / max(expected_count + predicted_count, 1), 1),
    }


def score_opinions(reviews: Sequence[Review], mined: Sequence[MinedReview]) -> dict[str, float]:
    """Returns the aspect, opinion and exact triplet F1."""

    def overlaps(a: Span | None, b: Span | None) -> bool:
        return a.overlaps(b) if a and b else a == b

    def is_overlapping(a: Opinion, b: Opinion) -> bool:
        return a.sentiment == b.sentiment and all(map(overlaps, a[:2], b[:2]))

    def select_aspects(opinions: Sequence[Opinion]) -> list[Opinion]:
        polar = (o for o in opinions if o.aspect and o.sentiment != "neutral")
        return list({Opinion(o.aspect, None, o.sentiment) for o in polar})

    pairs = [
        (
            review.opinions,
            [Opinion(get_span(r, "aspect"), get_span(r, "opinion"), r["prediction"]) for r in rows],
        )
        for review, (rows, _) in zip(reviews, mined, strict=True)
    ]
    aspects = [(select_aspects(a), select_aspects(b)) for a, b in pairs]
    triplets = [(a, [opinion for opinion in b if opinion.phrase]) for a, b in pairs]
    return {
        "aspect": compute_scores(aspects, is_overlapping)["f1"],
        "opinion": compute_scores(triplets, is_overlapping)["f1"],
        "triplet": compute_scores(triplets, Opinion.__eq__)["f1"],
    }


def score_comparisons(
    reviews: Sequence[Review], products: Sequence[str | None], mined: Sequence[MinedReview]
) -> dict[str, float]:
    """A match has the same winner and loser: mentions that overlap, or the reviewed product.

    At least one of the mentions must overlap. A reported preference where the label is a tie is
    an error.
    """

    def is_match(expected: tuple[Side, Side], predicted: tuple[Side, Side]) -> bool:
        pairs = list(zip(expected, predicted, strict=True))
        overlaps = [bool(a.span and b.span and a.span.overlaps(b.span)) for a, b in pairs]
        is_product = [a.is_product and b.is_product for a, b in pairs]
        return any(overlaps) and bool(np.logical_or(overlaps, is_product).all())

    def build_sides(review: Review, product: str | None, *spans: Span | None) -> Any:
        names = ("".join(review.text[slice(*s)].lower().split()) if s else "" for s in spans)
        return tuple(
            Side(span, not span or (review.entities or {})[span] == "self" or name in key)
            for key in ["".join((product or "").lower().split())]
            for span, name in zip(spans, names, strict=True)
        )

    pairs = []
    for review, product, (_, rows) in zip(reviews, products, mined, strict=True):
        stated = (c for c in review.comparisons if c.label_probs.argmax() == 0)
        predicted = [
            tuple(
                Side(span := get_span(row, f"entity_{s}"), not span or row[f"name_{s}"] == product)
                for s in ("ab" if row["prediction"] == "better" else "ba")
            )
            for row in rows
        ]
        pairs.append(([build_sides(review, product, *c[:2]) for c in stated], predicted))
    return compute_scores(pairs, is_match)


def is_case_passed(case: Row, mined: MinedReview) -> bool:
    """Applies the three conditions of `cases/README.md`."""
    rows = [row for row in mined.aspects if row["subject"] == "product"]

    def get_sentiments(term: str) -> set[str]:
        return {row["prediction"] for row in rows if term.lower() in (row["aspect"] or "").lower()}

    def is_match(expected: Row, row: Row) -> bool:
        names = [row[f"name_{s}"] for s in ("ab" if row["prediction"] == "better" else "ba")]
        pairs = zip((expected["winner"], expected["loser"]), names, strict=True)
        return all(part.lower() in (name or "").lower() for part, name in pairs)

    comparisons = case["comparisons"], mined.comparisons
    return (
        all(get_sentiments(item["term"]) == {item["sentiment"]} for item in case["aspects"])
        and all(get_sentiments(term) <= {"neutral"} for term in case["absent_aspects"])
        and (not any(comparisons) or compute_scores([comparisons], is_match)["f1"] == 100)
    )


def score_model(model: str, data_directory: Path) -> dict[str, Any]:
    """Returns every score, in percent."""
    scores: dict[str, Any] = {}
    for name, files in TRIPLET_FILES.items():
        reviews = [review for file in files for review in read_triplets(file)]
        scores[name] = score_opinions(reviews, mine_texts(model, [r.text for r in reviews]))

    texts, products = map(
        list, pl.read_csv(data_directory / "reviews/reviews.csv")["text", "product"]
    )
    reviews = list(read_model_labels(COMPARISON_LABEL_FILE, texts))
    scores["comparisons"] = score_comparisons(reviews, products, mine_texts(model, texts, products))

    if (path := data_directory.parent / "cases/mining.jsonl").is_file():
        cases = list(map(json.loads, path.read_text().splitlines()))
        mined = mine_texts(model, *([case[key] for case in cases] for key in ("text", "product")))
        scores["cases"] = round(100 * np.mean(list(map(is_case_passed, cases, mined))), 1)
    return scores


def main(models: list[str]) -> None:
    """Prints a line of JSON for each model."""
    for name in models:
        print(name, json.dumps(score_model(name, Path(os.environ["SAECON_DATA"]))), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", metavar="MODEL", help="fast, accurate or a directory")
    raise SystemExit(run_command(partial(main, parser.parse_args().models)))
