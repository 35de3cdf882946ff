"""Classification metrics with bootstrap intervals, and their text report."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

_log = logging.getLogger(__name__)

UNANSWERED = "unanswered"

_RESAMPLES, _RESAMPLED_CELLS = 10_000, 10_000_000
_CALIBRATION_BINS = 15


def build_classification_report(
    labels: Int[np.ndarray, " rows"], predictions: Int[np.ndarray, " rows"], classes: Sequence[str]
) -> dict[str, Any]:
    """Returns the scores as fractions. A prediction of -1 means none, and counts as wrong.

    Each row has one label and one prediction, so micro-F1 equals accuracy.
    """
    confusion = np.zeros((len(classes), len(classes) + 1), dtype=int)
    np.add.at(confusion, (labels, predictions), 1)
    correct, actual = confusion.diagonal(), confusion.sum(1)
    accuracy, macro_f1, f1 = (score.tolist() for score in _compute_scores(confusion))
    accuracy_range, macro_range, f1_ranges = (
        np.quantile(scores, [0.025, 0.975], axis=0).T.tolist()
        for scores in _compute_scores(_resample(confusion))
    )
    return {
        "rows": len(labels),
        UNANSWERED: int(confusion[:, -1].sum()),
        "accuracy": accuracy,
        "accuracy_interval": accuracy_range,
        "micro_f1": accuracy,
        "macro_f1": macro_f1,
        "macro_f1_interval": macro_range,
        "majority_baseline": float(actual.max() / len(labels)),
        "f1": dict(zip(classes, f1, strict=True)),
        "f1_interval": dict(zip(classes, f1_ranges, strict=True)),
        "recall": dict(zip(classes, (correct / np.maximum(actual, 1)).tolist(), strict=True)),
        "confusion": {
            name: dict(zip([*classes, UNANSWERED], row, strict=True))
            for name, row in zip(classes, confusion.tolist(), strict=True)
        },
    }


def _compute_scores(
    confusion: Int[np.ndarray, "*batch classes columns"],
) -> tuple[
    Float[np.ndarray, "*batch"], Float[np.ndarray, "*batch"], Float[np.ndarray, "*batch classes"]
]:
    """Returns the accuracy, the macro-F1 over the classes that occur, and each class's F1."""
    correct, actual = confusion.diagonal(axis1=-2, axis2=-1), confusion.sum(-1)
    occurrences = actual + confusion.sum(-2)[..., :-1]
    f1 = 2 * correct / np.maximum(occurrences, 1)
    return correct.sum(-1) / actual.sum(-1), f1.mean(-1, where=occurrences > 0), f1


def _resample(
    confusion: Int[np.ndarray, "classes columns"],
) -> Int[np.ndarray, "resamples classes columns"]:
    """Bootstraps rows as multinomial counts, so that the cost does not grow with the rows."""
    rows = confusion.sum()
    count = min(_RESAMPLES, max(_RESAMPLED_CELLS // confusion.size, 100))
    counts = np.random.default_rng(0).multinomial(rows, confusion.ravel() / rows, count)
    return counts.reshape(-1, *confusion.shape)


def compute_calibration_error(
    confidences: Float[np.ndarray, " rows"], correct: Bool[np.ndarray, " rows"]
) -> float:
    """Returns the expected calibration error, over confidence bins of equal width."""
    bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - correct)).sum() / len(correct))


def score_log_probs(
    log_probs: Float[np.ndarray, "rows classes"],
    labels: Int[np.ndarray, " rows"],
    classes: Sequence[str],
) -> dict[str, Any]:
    """Returns the scores of the most probable classes, and the mean cross-entropy as `loss`."""
    loss = float(-log_probs[np.arange(len(labels)), labels].mean())
    return build_classification_report(labels, log_probs.argmax(axis=1), classes) | {"loss": loss}


def score_results(
    results: pl.DataFrame, labels: Int[np.ndarray, " rows"], classes: Sequence[str], source: str
) -> dict[str, Any]:
    """Returns the report of `evaluate` on the rows whose label is not -1.

    Args:
        results: The `prediction` and `confidence` of each row.
        labels: Each row's index in `classes`.
        classes: The class names.
        source: The table's name, for the warning about unlabeled rows.
    """
    if unlabeled_count := np.count_nonzero(labels < 0):
        _log.warning("%s: %d rows have no label and are not scored", source, unlabeled_count)
    results, labels = results.filter(labels >= 0), labels[labels >= 0]
    indices = results["prediction"].cast(pl.Enum(classes)).to_physical().cast(pl.Int64)
    predictions = indices.fill_null(-1).to_numpy()
    confidences, is_correct = results["confidence"].drop_nulls().to_numpy(), predictions == labels
    error = (
        compute_calibration_error(confidences, is_correct[predictions >= 0])
        if len(confidences)
        else None
    )
    return build_classification_report(labels, predictions, classes) | {"calibration_error": error}


def format_report(report: dict[str, Any]) -> str:
    """Formats a report as a text table, in percent."""

    def format_interval(interval: Sequence[float]) -> str:
        return "{:.2%} to {:.2%}".format(*interval)

    columns = [*report["f1"], *[UNANSWERED] * bool(report[UNANSWERED])]
    width = max(10, *(len(name) + 1 for name in columns))
    lines = [f"rows                 {report['rows']}"]
    for title, key in (("accuracy (micro-F1)", "accuracy"), ("macro-F1", "macro_f1")):
        interval = format_interval(report[f"{key}_interval"])
        lines.append(f"{title:<21}{report[key]:.2%}  (95% bootstrap interval {interval})")
    lines.append(f"majority baseline    {report['majority_baseline']:.2%}")
    if report.get("calibration_error") is not None:
        lines.append(f"calibration error    {report['calibration_error']:.3f}")
    lines += [
        "",
        f"{'label':<{width}}{'F1':>8}{'95% interval':>20}{'recall':>9} predicted:"
        + "".join(f" {column:>{width}}" for column in columns),
    ]
    intervals = {
        name: format_interval(interval) for name, interval in report["f1_interval"].items()
    }
    for name, row in report["confusion"].items():
        scores = f"{report['f1'][name]:>8.2%}{intervals[name]:>20}{report['recall'][name]:>9.2%}"
        counts = "".join(f" {row[column]:>{width}}" for column in columns)
        lines.append(f"{name:<{width}}{scores}{'':11}{counts}")
    return "\n".join(lines)
