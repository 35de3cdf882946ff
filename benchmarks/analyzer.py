"""What SAECON's analyzer has learned, measured without any test file.

    python benchmarks/analyzer.py MODEL_DIR...

- Domain probe: the accuracy of logistic regression in separating the analyzer's vectors for
  CompSent-19's entities from those for restaurant aspects. Chance is 50%.
- Laptops: accuracy on the aspects of a domain that `saecon-paper` never trains on.
- Winner higher, lower: how often the preferred entity of a training row gets the more positive
  sentiment, and the less positive one.
"""

import argparse
from dataclasses import replace

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import saecon_jax
from saecon_jax.io.inputs import open_table, read_examples
from saecon_jax.schema import NO_TARGET, SENTIMENT_LABELS, Task

ROW_COUNT = 512


def sample_rows(dataset: str) -> pl.DataFrame:
    """Returns a fixed sample of the corpus's training rows."""
    return saecon_jax.load_dataset(dataset, "train").sample(ROW_COUNT, seed=0)


def embed_first_targets(predictor: saecon_jax.Predictor, rows: pl.DataFrame) -> np.ndarray:
    """Returns the analyzer's vector for each usable row's aspect or `entity_a`."""
    table, task = open_table(rows, [Task.COMPARISON, Task.ASPECT])
    annotations, _ = predictor.model.get_preprocessor(task).prepare(
        read_examples(table, task), task
    )
    aspects = annotations.relations.with_columns(
        task=pl.lit(Task.ASPECT.value), target_b=pl.lit(NO_TARGET, pl.Int64)
    )
    return predictor.pipeline.classify(
        replace(annotations, relations=aspects), Task.ASPECT
    ).embeddings


def score_analyzer(directory: str) -> dict[str, float]:
    """Returns the fractions that the module's docstring describes."""
    predictor, comparisons = saecon_jax.load(directory), sample_rows("compsent19")
    vectors = [
        embed_first_targets(predictor, x) for x in (comparisons, sample_rows("restaurants14"))
    ]
    domains = np.repeat([0, 1], list(map(len, vectors)))
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    preferences = comparisons.filter(pl.col("label") != "none")
    a, b = (pl.col(f"sentiment_{x}").cast(pl.Enum(SENTIMENT_LABELS)).to_physical() for x in "ab")
    sign = pl.when(pl.col("label") == "better").then(1).otherwise(-1)
    margins = predictor.predict(preferences).select(sign * (a.cast(int) - b.cast(int))).to_numpy()
    return {
        "domain probe": cross_val_score(probe, np.vstack(vectors), domains).mean(),
        "laptops": predictor.evaluate(sample_rows("laptops14"))["accuracy"],
        "winner higher": np.mean(margins > 0),
        "winner lower": np.mean(margins < 0),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    for directory in parser.parse_args().models:
        scores = score_analyzer(directory)
        print(directory, *(f"{name} {value:.1%}" for name, value in scores.items()), sep=" | ")
