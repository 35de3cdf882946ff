"""Times each workload and its baselines in interleaved rounds, on the same files and cores.

pip install -e '.[peers]'
SAECON_DATA=directory python -m benchmarks.speed [WORKLOAD ...]
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import graphs, inference, mining, startup, training
from benchmarks.timing import HEADER
from saecon_jax.cli.execution import run_command

WORKLOADS = {
    "aspects": inference.time_aspects,
    "base": inference.time_against_bert_base,
    "comparisons": inference.time_comparisons,
    "mine": mining.time_mining,
    "peak": inference.measure_encoder_flops,
    "training": training.time_fine_tuning,
    "graph": graphs.time_graph,
    "embeddings": graphs.time_embeddings,
    "start": startup.time_startup,
}


def main(workloads: list[str], round_count: int) -> None:
    logging.getLogger("saecon_jax").setLevel(logging.WARNING)
    print(HEADER)
    with tempfile.TemporaryDirectory() as directory:
        for workload in workloads:
            for row in WORKLOADS[workload](Path(directory), round_count):
                print(row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")
    raise SystemExit(
        run_command(partial(main, arguments.workloads or list(WORKLOADS), arguments.rounds))
    )
