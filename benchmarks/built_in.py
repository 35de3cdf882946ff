"""Scores a model that has a tagger, as docs/models.md reports it.

SAECON_DATA=directory python benchmarks/built_in.py fast accurate
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import polars as pl

import saecon_jax
from saecon_jax.cli.execution import run_command
from saecon_jax.datasets.catalog import download_corpus_file, get_dataset
from saecon_jax.io.semeval import read_sentences_with_terms

_DEV_FILES = ("camera-comparisons", "product-aspects")
_DISTRACTORS = (", and the parking was wonderful.", ", and the parking was horrible.")


def compute_span_f1(predictor: saecon_jax.Predictor, dataset: str) -> float:
    """Scores every test sentence, even one without terms, and every term, including `conflict`."""
    path = download_corpus_file(get_dataset(dataset).test)
    texts, terms = zip(*read_sentences_with_terms(path), strict=True)
    expected = {(i, start, end) for i, spans in enumerate(terms, 1) for start, end, _ in spans}
    rows = predictor.mine(texts).aspects["document", "aspect_start", "aspect_end"].drop_nulls()
    predicted = set(rows.rows())
    return 2 * len(expected & predicted) / (len(expected) + len(predicted))


def compute_consistency(predictor: saecon_jax.Predictor, rows: pl.DataFrame) -> float:
    """Returns the fraction of predictions that do not depend on an added aspect's sentiment."""
    text = pl.col("text").str.strip_chars_end(".!? ")
    positive, negative = (predictor.predict(rows.with_columns(text=text + x)) for x in _DISTRACTORS)
    return positive["prediction"].eq(negative["prediction"]).fill_null(False).mean()


def score_model(predictor: saecon_jax.Predictor) -> dict[str, float]:
    """Returns every score, in percent."""
    scores, is_correct = {}, pl.col("prediction").eq_missing(pl.col("label"))
    for name in ("compsent19", "pixie", "mams"):
        scores[name] = predictor.evaluate(saecon_jax.load_dataset(name, "test"))["accuracy"]
    mixed = []
    for name in ("restaurants14", "laptops14"):
        rows = saecon_jax.load_dataset(name, "test")
        predictions = predictor.predict(rows)
        scores[name] = predictions.select(is_correct.mean()).item()
        scores[f"{name} spans"] = compute_span_f1(predictor, name)
        mixed.append(predictions.filter(pl.col("label").n_unique().over("text") > 1))
    scores["mixed sentences"] = pl.concat(mixed).select(is_correct.mean()).item()
    scores["laptops14 consistency"] = compute_consistency(predictor, rows)
    for name in _DEV_FILES:
        path = Path(os.environ.get("SAECON_DATA", "")) / "unseen" / f"{name}.csv"
        if path.is_file():
            scores[name] = predictor.evaluate(path)["accuracy"]
    return {name: round(100 * score, 2) for name, score in scores.items()}


def main(models: list[str]) -> None:
    """Prints a line of JSON for each model."""
    for name in models:
        print(name, json.dumps(score_model(saecon_jax.load(name))), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", metavar="MODEL", help="fast, accurate or a directory")
    raise SystemExit(run_command(partial(main, parser.parse_args().models)))
