"""Stored predictions to Markdown tables, with paired tests against the classifier."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from scipy.stats import binomtest

from benchmarks.sentiment import systems
from benchmarks.sentiment.experiments import BASELINES, CATEGORIES, EXPERIMENTS, TERMS

_RESAMPLE_COUNT = 10_000


def print_tables(predictions: pl.DataFrame, seeds: Sequence[int]) -> None:
    """Cells are accuracy / macro-F1 in percent, as means over the seeds that are stored."""
    parts = predictions.filter(pl.col("seed").is_in(seeds)).partition_by("table", as_dict=True)
    default = [*systems.DEFAULT, *systems.NO_FALLBACK]
    binary = [*default, *systems.ALTERNATIVES, *systems.UNSUPERVISED]
    baselines = dict.fromkeys(name for names in BASELINES.values() for name in names)
    paper = ["paper's graph", *systems.ABLATIONS, *systems.SENSITIVITY]
    for title, table, names, datasets in [
        ("Three classes", "three-class", default, None),
        ("Terms", "binary", binary, TERMS),
        ("Categories", "binary", binary, CATEGORIES),
        ("Ablations and k", "binary", paper, TERMS),
        ("Baselines", "binary", ["classifier", *baselines], list(BASELINES)),
        ("200 training labels", "few-labels", default, None),
        ("200 labels of a new domain", "new-domain", default, None),
    ]:
        if (part := parts.get((table,))) is not None:
            part = part.filter(seed=0) if title == "Baselines" else part
            print(f"\n### {title}\n")
            _print_table(part, names, datasets or EXPERIMENTS[table][1])
    for (table,), part in parts.items():
        format_part = _format_shuffling if table == "shuffled" else _format_summary
        print(f"\n{table}: {format_part(part)}")


def _print_table(part: pl.DataFrame, names: Sequence[str], datasets: Sequence[str]) -> None:
    cells = part.partition_by("system", "dataset", as_dict=True)
    formatted = {
        key: "{:.1f} / {:.1f}".format(*_compute_scores(cell)) for key, cell in cells.items()
    }
    _print_row(["", *datasets])
    _print_row(["---"] * (len(datasets) + 1))
    for name in names:
        if any(row := [formatted.get((name, dataset), "") for dataset in datasets]):
            _print_row([name, *row])
    for baseline_name in ("classifier", "average") if "default graph" in names else ():
        pairs = [
            (cells.get(("default graph", name)), cells.get((baseline_name, name)))
            for name in datasets
        ]
        tests = [
            "" if system is None else _run_paired_test(system, baseline)
            for system, baseline in pairs
        ]
        _print_row([f"graph minus {baseline_name}: macro-F1 (p)", *tests])


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|")


def _count_confusions(cell: pl.DataFrame) -> np.ndarray:
    """Counts by review, seed, label and prediction. The last column is missing predictions."""
    classes = cell["label"].unique().sort().to_list()
    indices = [cell[name].rank("dense").to_numpy() - 1 for name in ("group", "seed")]
    indices += [
        cell[name].replace_strict(classes, range(len(classes)), default=len(classes)).to_numpy()
        for name in ("label", "prediction")
    ]
    counts = np.zeros((indices[0].max() + 1, indices[1].max() + 1, len(classes), len(classes) + 1))
    np.add.at(counts, tuple(indices), 1)
    return counts


def _compute_accuracy_and_f1(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    correct = confusion.diagonal(axis1=-2, axis2=-1)
    actual, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)[..., :-1]
    accuracy = correct.sum(axis=-1) / actual.sum(axis=-1)
    return 100 * accuracy.mean(axis=-1), 200 * (correct / (actual + predicted)).mean(axis=(-2, -1))


def _compute_scores(cell: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return _compute_accuracy_and_f1(_count_confusions(cell).sum(axis=0))


def _run_paired_test(system: pl.DataFrame, baseline: pl.DataFrame) -> str:
    """Runs a two-sided paired bootstrap over reviews, or over sentences where those are unknown."""
    counts = _count_confusions(system), _count_confusions(baseline)
    groups = len(counts[0])
    draws = np.random.default_rng(0).multinomial(groups, [1 / groups] * groups, _RESAMPLE_COUNT)
    gains = np.subtract(*(_compute_accuracy_and_f1(np.tensordot(draws, x, 1))[1] for x in counts))
    p = min(2 * min(np.mean(gains <= 0), np.mean(gains >= 0)), 1)
    gain = _compute_scores(system)[1] - _compute_scores(baseline)[1]
    return f"{gain:+.1f} ({'<0.001' if p < 0.001 else f'{p:.3f}'})"


def _format_summary(part: pl.DataFrame) -> str:
    """Formats the means over all runs, and McNemar's exact test on each run."""
    runs = part.partition_by("system", "dataset", "seed", as_dict=True)
    run_keys = [key[1:] for key in runs if key[0] == "default graph"]
    gains = []
    for name in ("default graph", "average"):
        differences = [
            np.subtract(
                _compute_scores(runs[name, *key]), _compute_scores(runs["classifier", *key])
            )
            for key in run_keys
        ]
        gains.append(
            "{} {:+.2f} accuracy and {:+.2f} macro-F1".format(name, *np.mean(differences, axis=0))
        )
    used_count = better = worse = 0
    for key in run_keys:
        system, baseline = (
            _get_correct_mask(runs[name, *key]) for name in ("default graph", "classifier")
        )
        won, lost = np.sum(system & ~baseline), np.sum(baseline & ~system)
        used_count += runs["default graph", *key]["used_graph"][0]
        if won + lost and binomtest(won, won + lost).pvalue < 0.05:
            better, worse = better + (won > lost), worse + (lost > won)
    mixed = [
        _get_correct_mask(part.filter("mixed", system=name)).mean()
        for name in ("classifier", "default graph")
    ]
    return (
        f"over the classifier, {'; '.join(gains)}. Of {len(run_keys)} runs the graph was used in "
        f"{used_count}, significantly better in {better} and worse in {worse}. On sentences of "
        f"mixed polarity the classifier has {mixed[0]:.1%} and the graph {mixed[1]:.1%}."
    )


def _get_correct_mask(predictions: pl.DataFrame) -> np.ndarray:
    return predictions["label"].eq_missing(predictions["prediction"]).to_numpy()


def _format_shuffling(part: pl.DataFrame) -> str:
    true, shuffled = (
        part.filter(system=name).select("prediction", "classifier") for name in ("true", "shuffled")
    )
    changed = (true != shuffled).sum_horizontal().sum()
    return f"shuffling the test labels changed {changed} of {2 * len(true)} predictions."
