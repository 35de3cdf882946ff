"""Measures the tables and figures of docs/comparison-results.md.

    SAECON_DATA=directory python benchmarks/comparison --out out/comparison

It writes report.md and a plot for each study. A second call skips stored results, and resumes
an interrupted run. Calls for different runs or seeds may run concurrently.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

# Running the directory as a script does not put the checkout on the path.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.comparison import studies
from benchmarks.comparison.runs import measure_run
from benchmarks.comparison.tables import format_other_domains, format_scores
from saecon_jax.cli.execution import run_command


def main(arguments: argparse.Namespace) -> None:
    from benchmarks.comparison.plots import plot_sweep, plot_table  # Needs the `plots` extra.

    directory, tables = arguments.out, studies.list_tables(arguments.glove)
    sweeps = studies.list_sweeps(arguments.short)
    rows_by_study = tables | {
        name: [row for rows in panels.values() for row in rows] for name, panels in sweeps.items()
    }
    for name in arguments.studies:
        for run in filter(None, (row.run for row in rows_by_study[name])):
            if arguments.runs is None or run.name in arguments.runs:
                for seed in arguments.seeds:
                    if seed < run.seed_count:
                        measure_run(run, seed, directory)

    directory.mkdir(parents=True, exist_ok=True)
    parts, results = [], directory / "results"
    for name, rows in tables.items():
        parts += [f"## {name}", format_scores(rows, results)]
        parts += [format_other_domains(rows, results)] if name == "best" else []
        plot_table(rows, results, directory / f"{name}.png")
    for name, panels in sweeps.items():
        for setting, rows in panels.items():
            title = f"## {name}: {setting}" + " (a short run)" * arguments.short
            parts += [title, format_scores(rows, results, with_differences=False)]
        plot_sweep(panels, results, directory / f"{name}.png", timed=name == "figure3")
    (directory / "report.md").write_text(report := "\n\n".join(parts) + "\n", encoding="utf-8")
    print(report)


if __name__ == "__main__":
    names = [*studies.list_tables(None), *studies.list_sweeps(short=False)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--studies", nargs="*", choices=names, default=names, help="none: only report"
    )
    runs = {row.run.name for rows in studies.list_tables(None).values() for row in rows if row.run}
    parser.add_argument("--runs", nargs="+", help=f"only these, such as {', '.join(sorted(runs))}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--short", action="store_true", help="a few rows for figures 2 and 3")
    parser.add_argument("--glove", type=Path, help="glove.6B.100d.txt, for the -G rows")
    parser.add_argument("--out", type=Path, default=Path("out/comparison"))
    raise SystemExit(run_command(partial(main, parser.parse_args())))
