"""Plots of load_results results. The paper's scores, where it has them, are black crosses."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.comparison.runs import load_results
from benchmarks.comparison.studies import Row
from benchmarks.comparison.tables import SCORES, get_scores

_NAMES = [name.replace("`", "") for name in SCORES]


def plot_table(rows: Sequence[Row], results_directory: Path, path: Path) -> None:
    """Draws a panel for each score, with a dot for each seed."""
    figure = Figure((11, 1.1 + 0.35 * len(rows)), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(_NAMES), sharey=True)):
        for index, row in enumerate(rows):
            values = get_scores(row.run, results_directory)[:, column]
            axes.plot(values, [-index] * len(values), "o", color="C0", label="each seed")
            axes.plot(row.paper[column] if row.paper else np.nan, -index, "kx", label="the paper")
        axes.set_yticks(-np.arange(len(rows)), [row.label.replace("`", "") for row in rows])
        axes.set(title=_NAMES[column], xlabel="%", ylim=(0.5 - len(rows), 0.5))
        axes.grid(alpha=0.3)
    figure.legend(handles=axes.lines[:2], loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def plot_sweep(
    panels: Mapping[str, Sequence[Row]], results_directory: Path, path: Path, *, timed: bool
) -> None:
    """Draws a panel for each setting and, if `timed`, one of the training time beside it."""
    figure = Figure((4 * len(panels) * (1 + timed), 3.6), layout="constrained")
    grid = figure.subplots(1, len(panels) * (1 + timed), squeeze=False).reshape(len(panels), -1)
    for (setting, rows), axes in zip(panels.items(), grid, strict=True):
        _plot_scores(axes[0], setting, rows, results_directory)
        if timed:
            runs = [load_results(row.run, results_directory) for row in rows]
            seconds = [sum(seeds[0]["epoch_seconds"]) if seeds else np.nan for seeds in runs]
            axes[1].bar([row.label for row in rows], seconds)
            axes[1].set(xlabel=setting, ylabel="training time, s")
    figure.legend(handles=grid[0, 0].lines[:5], loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=90)


def _plot_scores(axes: Axes, setting: str, rows: Sequence[Row], results_directory: Path) -> None:
    labels, missing = [row.label for row in rows], np.full(len(_NAMES), np.nan)
    means = [
        seeds.mean(0) if len(seeds := get_scores(row.run, results_directory)) else missing
        for row in rows
    ]
    axes.plot(labels, means, "o-", label=_NAMES)
    axes.plot(labels, [row.paper or missing for row in rows], "kx", label="the paper")
    axes.set(xlabel=setting, ylabel="%")
    axes.grid(alpha=0.3)
