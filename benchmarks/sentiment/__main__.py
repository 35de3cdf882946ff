"""Measures the tables of docs/sentiment-results.md.

    SAECON_DATA=directory python benchmarks/sentiment --seeds 0 1 2 --out out/sentiment

Each network is trained once, and each system's predictions are stored. A second call skips what is
stored, and resumes an interrupted training run. Calls for different tables, datasets or seeds may
run concurrently.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

# Running the directory as a script does not put the checkout on the path.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.sentiment.experiments import EXPERIMENTS, Store
from benchmarks.sentiment.tables import print_tables
from saecon_jax.cli.execution import run_command


def main(tables: list[str], datasets: list[str] | None, seeds: list[int], out: Path) -> None:
    store = Store(out)
    for table in tables:
        run_experiment, table_datasets = EXPERIMENTS[table]
        for seed in seeds:
            for dataset in (name for name in table_datasets if not datasets or name in datasets):
                run_experiment(store, dataset, seed)
    print_tables(store.read_predictions(), seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tables", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--datasets", nargs="+", help="run only these datasets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out/sentiment"))
    raise SystemExit(run_command(partial(main, **vars(parser.parse_args()))))
