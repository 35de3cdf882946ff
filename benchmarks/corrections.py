"""Measures what labels do to the other rows, for each way of selecting the labeled ones.

SAECON_DATA=directory python -m benchmarks.corrections [safety] [recurring] [label-next]

The models that are fitted here are for this measurement only.
"""

import argparse
import logging
import os
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

import saecon_jax
from saecon_jax.annotations import Annotations, factorize_strings
from saecon_jax.cli.execution import run_command
from saecon_jax.datasets.catalog import REVIEW_FILES
from saecon_jax.datasets.reviews import read_triplets
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.postprocessing import Predictions
from saecon_jax.io.inputs import open_table
from saecon_jax.models.fine_tuning import MultiTaskConfig
from saecon_jax.schema import Task
from saecon_jax.training.correction import score_table, should_fine_tune, train_corrector

SEEDS, LABEL_COUNTS = range(5), (10, 60, 200)
SELECTIONS = ("errors", "least confident", "one class", "one topic", "random", "half errors")
OTHER_DOMAINS = {
    "MAMS": "product aspects",
    "laptops": "MAMS",
    "SentiHood": "MAMS",
    "product aspects": "MAMS",
    "Pixie": "cameras",
}


class CachingPipeline(Pipeline):
    """Runs the network once for each relation, since no run here changes it."""

    def __init__(self, name: str) -> None:
        super().__init__(saecon_jax.load(name).model)
        self._cache: dict[tuple, Predictions] = {}

    def classify(self, annotations: Annotations, task: Task) -> Predictions:
        texts = annotations.texts["text"].gather(annotations.text_ids)
        keys = list(
            zip(texts, *annotations.get_mentions().hash_rows().reshape(-1, 2).T, strict=True)
        )
        if missing := [index for index, key in enumerate(keys) if key not in self._cache]:
            predictions = super().classify(annotations.take(np.array(missing)), task)
            self._cache |= {keys[i]: predictions.take([n]) for n, i in enumerate(missing)}
        columns = zip(*map(self._cache.__getitem__, keys), strict=True)
        return Predictions(*(None if c[0] is None else np.concatenate(c) for c in columns))


def load_rows(name: str) -> pl.DataFrame:
    """Returns a dev set. The laptops have none of this size, so they are the training rows."""
    unseen = Path(os.environ.get("SAECON_DATA", "")) / "unseen"
    match name:
        case "MAMS":
            return saecon_jax.load_dataset("mams", "dev")
        case "laptops":
            return saecon_jax.load_dataset("laptops14", "train")
        case "Pixie":
            return saecon_jax.load_dataset("pixie", "test")
        case "SentiHood":
            rows = saecon_jax.load_dataset("sentihood", "train")
            rows = rows.filter(pl.col("label").n_unique().over("text", "target") == 1)
            return rows.select("text", "label", aspect="target").unique(maintain_order=True)
        case "product aspects":
            return pl.read_csv(unseen / "product-aspects.csv")
        case "cameras":
            return pl.read_csv(unseen / "camera-comparisons.csv")
    files = [file for file in REVIEW_FILES if file.startswith("dmaste/") and "dev" in file]
    return pl.DataFrame(
        {"text": review.text, "label": opinion.sentiment}
        | {
            column + suffix: span and value
            for column, span in (("aspect", opinion.aspect), ("opinion", opinion.phrase))
            for suffix, value in zip(
                ("", "_start", "_end"),
                (review.text[slice(*span)], *span) if span else (None,) * 3,
                strict=True,
            )
        }
        for review in (review for file in files for review in read_triplets(file))
        for opinion in review.opinions
        if opinion.phrase
    )


def select_rows(
    rows: pl.DataFrame, selection: str, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Splits `rows` in half by text. Returns up to `count` indices of one half, and the other."""
    random, text_ids = np.random.default_rng(seed), factorize_strings(rows["text"])[1]
    is_pool = (random.random(len(rows)) < 0.5)[text_ids]
    indices = random.permutation(np.flatnonzero(is_pool))
    pool = rows[indices]
    is_error = (pool["truth"] != pool["initial"]).to_numpy()
    match selection:
        case "errors":
            indices = indices[is_error]
        case "least confident":
            indices = indices[pool["initial_confidence"].arg_sort()]
        case "one class":
            classes = rows["truth"].unique().sort()
            indices = indices[(pool["truth"] == classes[seed % len(classes)]).to_numpy()]
        case "one topic":  # Only one set has products, so these are the texts nearest to one.
            vectors = TfidfVectorizer(stop_words="english").fit_transform(pool["text"])
            indices = indices[np.argsort(-(vectors @ vectors[0].toarray()[0]), kind="stable")]
        case "half errors":
            indices = np.append(indices[is_error][: count // 2], indices[~is_error])
    return indices[:count], np.flatnonzero(~is_pool)


def label_rows(rows: pl.DataFrame, indices: np.ndarray) -> pl.DataFrame:
    """Returns `rows` with the true label on the given ones."""
    return rows.with_columns(label=pl.when(pl.row_index().is_in(indices.tolist())).then("truth"))


def compute_gain(rows: pl.DataFrame, predictions: pl.Series) -> float:
    """Returns the change in accuracy, in points."""
    return 100 * ((predictions == rows["truth"]).mean() - (rows["initial"] == rows["truth"]).mean())


class Benchmark:
    """The two commands on one built-in model."""

    def __init__(self, model: str) -> None:
        self._pipeline = CachingPipeline(model)
        self.load = cache(self._load)

    def infer(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the results of `gml-infer`."""
        return saecon_jax.label_aspects(rows, saecon_jax.Predictor(self._pipeline)).results

    def train(self, rows: pl.DataFrame) -> Callable[[pl.DataFrame], pl.Series]:
        """Runs the steps of `train`, without writing the unchanged network."""
        pipeline, (table, task) = copy(self._pipeline), open_table(rows, self._pipeline.tasks)
        pipeline.model = model = copy(pipeline.model)
        model.correctors, model.config = {}, MultiTaskConfig()
        scored = score_table(pipeline, table, task)
        assert not should_fine_tune(model.config, scored)
        train_corrector(model, task, scored, [], is_fine_tuned=False)
        return lambda other: saecon_jax.Predictor(pipeline).predict(other)["prediction"]

    def measure_safety(self) -> Iterator[dict]:
        """Yields the gains of each run on the other half, and on another domain."""
        for name, selection, count, seed in product(OTHER_DOMAINS, SELECTIONS, LABEL_COUNTS, SEEDS):
            rows, other = self.load(name), self.load(OTHER_DOMAINS[name])
            indices, scored = select_rows(rows, selection, count, seed)
            labeled = label_rows(rows, indices)
            gains = {
                "gml-infer": compute_gain(rows[scored], self.infer(labeled)["prediction"][scored])
            }
            for command, table in (("train", labeled), ("train, labels only", labeled[indices])):
                predict = self.train(table)
                gains[command] = compute_gain(rows[scored], predict(rows[scored]))
                gains[f"{command}: other domain"] = compute_gain(other, predict(other))
            yield {"set": name, "selection": selection, "labels": count, **gains}

    def measure_recurring(self) -> Iterator[dict]:
        """Declares each opinion with a word neutral, and yields the gains from 60 corrections."""
        for word, seed in product(("love", "easy", "perfect", "well"), SEEDS):
            has_word = pl.col("opinion").str.contains(f"(?i){word}") & (
                pl.col("initial") != "neutral"
            )
            rows = self.load("DMASTE").with_columns(
                has_word=has_word,
                truth=pl.when(has_word).then(pl.lit("neutral")).otherwise("truth"),
            )
            indices = np.random.default_rng(seed).permutation(rows["has_word"].arg_true())
            labeled, rest = label_rows(rows, indices[:60]), (~rows["has_word"]).arg_true()
            results = {
                "gml-infer": self.infer(labeled)["prediction"],
                "train": self.train(labeled)(rows),
                "train, labels only": self.train(labeled[indices[:60]])(rows),
            }
            gains = {}
            for command, predictions in results.items():
                for suffix, part in (("", indices[60:]), (": other rows", rest)):
                    gains[command + suffix] = compute_gain(rows[part], predictions[part])
            yield {"set": f"{word}, {len(indices)} rows", **gains}

    def measure_label_next(self) -> Iterator[dict]:
        """Yields the gain on a whole file from 60 labels, by `label_next` and at random."""
        for name, seed in product(OTHER_DOMAINS, SEEDS):
            rows = self.load(name).sample(fraction=0.5, seed=seed)
            orders = {
                "label_next": self.infer(rows)["label_next"].arg_sort().to_numpy(),
                "random": np.random.default_rng(seed).permutation(len(rows)),
            }
            gains = {}
            for key, order in orders.items():
                predictions = self.infer(label_rows(rows, order[:60]))["prediction"]
                gains[key] = compute_gain(rows, predictions)
            yield {"set": name, **gains}

    def _load(self, name: str) -> pl.DataFrame:
        rows = load_rows(name).rename({"label": "truth"})
        results = saecon_jax.Predictor(self._pipeline).predict(rows)
        initial = {"initial": results["prediction"], "initial_confidence": results["confidence"]}
        return rows.with_columns(**initial).drop_nulls("initial")


def main(model: str, parts: list[str]) -> None:
    """Prints each part as CSV, with the mean over the seeds."""
    logging.getLogger("saecon_jax").setLevel(logging.ERROR)
    benchmark = Benchmark(model)
    for part in parts:
        runs = pl.DataFrame(getattr(benchmark, f"measure_{part.replace('-', '_')}")())
        keys = [name for name in ("set", "selection", "labels") if name in runs.columns]
        print(
            runs.group_by(keys, maintain_order=True).mean().write_csv(float_precision=2), flush=True
        )


if __name__ == "__main__":
    names = ["safety", "recurring", "label-next"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", choices=names, default=[], help="by default, all")
    parser.add_argument("--model", default="fast", help="a joint model")
    arguments = parser.parse_args()
    raise SystemExit(run_command(partial(main, arguments.model, arguments.parts or names)))
