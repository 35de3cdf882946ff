"""From logits to calibrated probabilities, and from those to result columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from saecon_jax.numerics import log_softmax
from saecon_jax.ragged import Indices
from saecon_jax.schema import SENTIMENT_LABELS, SWAPPED_LABEL_INDEX, Task

_TEMPERATURE_PENALTY = 2.0


class Predictions(NamedTuple):
    """A model's predictions, with a row for each relation.

    Attributes:
        log_probs: The calibrated log probability of each class.
        entity_sentiments: For comparisons, the sentiment index of both entities, if available.
        embeddings: For nearest-neighbor search, if available.
    """

    log_probs: Float[np.ndarray, "relations classes"]
    entity_sentiments: Int[np.ndarray, "relations 2"] | None = None
    embeddings: Float[np.ndarray, "relations width"] | None = None

    def take(self, indices: Indices) -> "Predictions":
        """Returns the given rows."""
        return Predictions(*(None if array is None else array[indices] for array in self))  # type: ignore[arg-type]

    def swap_entities(self, mask: Bool[np.ndarray, " relations"]) -> "Predictions":
        """Returns the predictions that the comparisons in `mask` have with entities swapped."""
        if not mask.any():
            return self
        log_probs, sentiments, embeddings = self
        if sentiments is not None:
            sentiments = np.where(mask[:, None], sentiments[:, ::-1], sentiments)
        log_probs = np.where(mask[:, None], log_probs[:, SWAPPED_LABEL_INDEX], log_probs)
        return Predictions(log_probs, sentiments, embeddings)


def apply_temperature(
    logits: Float[np.ndarray, "rows classes"], temperature: float
) -> Float[np.ndarray, "rows classes"]:
    """Returns the log softmax of `logits / temperature`."""
    return log_softmax(logits.astype(np.float64) / temperature)


def fit_temperature(
    logits: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"]
) -> float:
    """Fits a temperature (Guo et al., 2017), with a prior at 1 in case all rows are correct."""
    from scipy.optimize import minimize_scalar  # Prediction need not wait 0.5 s for this import.

    def compute_loss(log_temperature: float) -> float:
        log_probs = apply_temperature(logits, np.exp(log_temperature))
        penalty = _TEMPERATURE_PENALTY * log_temperature**2
        return penalty - log_probs[np.arange(len(labels)), labels].sum()

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-2, 3)).x))


def build_prediction_columns(
    probabilities: Float[np.ndarray, "rows classes"], classes: Sequence[str]
) -> pl.DataFrame:
    """Returns `prediction`, `confidence`, and `p_<class>` for each class."""
    columns = probabilities.astype(np.float32).T
    return pl.DataFrame(
        {
            "prediction": pl.Series(classes).gather(probabilities.argmax(axis=1)),
            "confidence": columns.max(axis=0),
            **{f"p_{name}": column for name, column in zip(classes, columns, strict=True)},
        }
    )


def build_result_columns(
    predictions: Predictions,
    task: Task,
    classes: Sequence[str],
    mention_counts: Indices,
    examples: pl.DataFrame,
) -> pl.DataFrame:
    """Returns the columns of `predict` for rows that all have a prediction.

    Args:
        predictions: A row for each example.
        task: The examples' task.
        classes: The names of the probability columns.
        mention_counts: The number of mentions that were read in each example.
        examples: For comparisons, `name_a` and `name_b`, one of which becomes the `winner`.
    """
    results = build_prediction_columns(np.exp(predictions.log_probs), classes)
    results = results.with_columns(status=pl.lit("ok"), mentions=mention_counts.astype(np.int64))
    if task is not Task.COMPARISON:
        return results
    sentiments: list = [pl.lit(None, pl.String)] * 2
    if predictions.entity_sentiments is not None:
        sentiments = [
            pl.Series(SENTIMENT_LABELS).gather(s) for s in predictions.entity_sentiments.T
        ]
    winner = select_winners(examples)
    return results.with_columns(winner=winner, sentiment_a=sentiments[0], sentiment_b=sentiments[1])


def select_winners(examples: pl.DataFrame) -> pl.Expr:
    """Returns the `name_a` or `name_b` that `prediction` prefers. An unstated side is null."""
    is_better, is_worse = (pl.col("prediction") == label for label in ("better", "worse"))
    names = examples["name_a"].replace("", None), examples["name_b"]
    return pl.when(is_better).then(names[0]).when(is_worse).then(names[1])
