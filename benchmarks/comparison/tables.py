"""Stored results as Markdown tables, in percent and averaged over seeds."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.comparison.runs import Result, Run, load_results
from benchmarks.comparison.studies import Row
from saecon_jax.schema import COMPARISON_LABELS

SCORES = ["Micro-F1", *(f"F1 `{label}`" for label in COMPARISON_LABELS)]


def get_scores(run: Run | None, results_directory: Path) -> np.ndarray:
    """Returns `SCORES` on the run's main table, with a row for each finished seed."""
    reports = (
        [result[run.scored_on[0]] for result in load_results(run, results_directory)] if run else []
    )
    return 100 * np.array([[x["micro_f1"], *x["f1"].values()] for x in reports]).reshape(-1, 4)


def format_difference(run: Run, reference: Run, results_directory: Path) -> str:
    """Formats the difference in accuracy, with its 95% interval from a paired bootstrap."""
    correct, reference_correct = (
        [
            list(map(int, result[each.scored_on[0]]["correct"]))
            for result in load_results(each, results_directory)
        ]
        for each in (run, reference)
    )
    if run == reference or not reference_correct:
        return ""
    differences = 100 * (np.mean(correct, axis=0) - np.mean(reference_correct, axis=0))
    resampled = np.random.default_rng(0).choice(differences, (5000, len(differences))).mean(axis=1)
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(
        differences.mean(), *np.quantile(resampled, [0.025, 0.975])
    )


def format_scores(
    rows: Sequence[Row], results_directory: Path, *, with_differences: bool = True
) -> str:
    """Formats the scores, with the paper's in parentheses. Unmeasured rows are omitted."""
    lines = []
    for row in rows:
        if not len(measured := get_scores(row.run, results_directory)):
            continue
        published = [f" ({score:.2f})" for score in row.paper] if row.paper else [""] * 4
        cells = {"Model": row.label}
        for name, score, suffix in zip(SCORES, measured.mean(0), published, strict=True):
            cells[name] = f"{score:.2f}{suffix}"
        if with_differences:
            cells["Difference from row 1"] = format_difference(
                row.run, rows[0].run, results_directory
            )
        cells["Dev"] = _format_mean(
            load_results(row.run, results_directory), lambda result: result["dev"]["accuracy"]
        )
        cells["Seeds"] = str(len(measured))
        lines.append(cells)
    return _format_table(lines)


def format_other_domains(rows: Sequence[Row], results_directory: Path) -> str:
    """Formats each seed's micro-F1, the calibration error, and accuracy in other domains."""
    lines = []
    for row in rows:
        if not (results := load_results(row.run, results_directory)):
            continue
        cells = {
            "Model": row.label,
            "Micro-F1 by seed": ", ".join(
                f"{x:.2f}" for x in get_scores(row.run, results_directory)[:, 0]
            ),
        }
        cells["ECE"] = f"{np.mean([result['test']['calibration_error'] for result in results]):.3f}"
        for title, name in [
            ("Pixie val", "pixie-val"),
            ("Pixie train (dev)", "pixie-train"),
            ("Cameras (dev)", "cameras"),
        ]:
            if all(name in result for result in results):
                cells[title] = _format_mean(
                    results, lambda result, name=name: result[name]["accuracy"]
                )
        cells["Hardware"] = ", ".join(sorted({result["hardware"] for result in results}))
        lines.append(cells)
    return _format_table(lines)


def _format_mean(results: Sequence[Result], get_fraction: Callable[[Result], float]) -> str:
    return f"{100 * np.mean([get_fraction(result) for result in results]):.2f}"


def _format_table(lines: Sequence[dict[str, str]]) -> str:
    if not lines:
        return ""
    widest_first = sorted(lines, key=len, reverse=True)
    columns = list(dict.fromkeys(name for cells in widest_first for name in cells))
    columns = [name for name in columns if any(cells.get(name) for cells in lines)]
    body = [[cells.get(name, "") for name in columns] for cells in lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *body])
