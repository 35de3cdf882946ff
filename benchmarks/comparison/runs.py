"""Training and scoring one run, and the store that lets a second call skip it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax

import saecon_jax
from benchmarks.comparison.corpora import get_table_path
from saecon_jax.inference.metrics import score_results
from saecon_jax.io.inputs import open_table, read_labels
from saecon_jax.runtime.cache import atomic_write
from saecon_jax.schema import COMPARISON_LABELS, Task

_TRAIN = Path(__file__).parents[2] / "bin" / "train"

Result = dict[str, Any]


class Run(NamedTuple):
    """`flags` are those of `saecon train`. The tables are named as in `corpora`."""

    name: str
    flags: str
    seed_count: int = 1
    train: str = "train"
    scored_on: tuple[str, ...] = ("test",)


def load_results(run: Run, results_directory: Path) -> list[Result]:
    """Returns the result of each finished seed."""
    paths = (_get_result_path(run, seed, results_directory) for seed in range(run.seed_count))
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def measure_run(run: Run, seed: int, output_directory: Path) -> None:
    """Trains, or resumes, and stores the scores with each row's outcome."""
    if (path := _get_result_path(run, seed, output_directory / "results")).exists():
        return
    model_directory = output_directory / "models" / path.stem
    is_new, start_time = not model_directory.exists(), time.perf_counter()
    command = [sys.executable, _TRAIN, *run.flags.split(), "--seed", str(seed), "--resume"]
    train_path = get_table_path(run.train, output_directory)
    subprocess.run([*command, "--train", train_path, "--out", model_directory], check=True)
    seconds = time.perf_counter() - start_time

    model = saecon_jax.load(model_directory)
    log = model_directory / "metrics.jsonl"
    entries = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    tables = {name: get_table_path(name, output_directory) for name in run.scored_on}
    result = {
        "flags": run.flags,
        "seed": seed,
        "hardware": describe_hardware(),
        "commit": get_commit(),
        "seconds": seconds if is_new else None,
        "epoch_seconds": [entry["seconds"] for entry in entries if "seconds" in entry],
        "dev": model.model.metadata.selected["dev"],
        **{name: _score_table(model, table) for name, table in tables.items() if table},
    }
    path.parent.mkdir(exist_ok=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(result))


def describe_hardware() -> str:
    """Returns the accelerator's name, or the number of CPU cores."""
    device = jax.devices()[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores}-core CPU" if device.platform == "cpu" else device.device_kind


def get_commit() -> str:
    """Returns the checkout's commit, or an empty string outside a Git repository."""
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=_TRAIN.parent, capture_output=True, text=True).stdout.strip()


def _score_table(model: saecon_jax.Predictor, path: Path) -> Result:
    """Returns the report of `saecon evaluate`, with a digit for each row that is 1 if correct."""
    table, _ = open_table(path, [Task.COMPARISON])
    labels, results = read_labels(table, COMPARISON_LABELS, required=True), model.predict(table)
    pairs = zip(labels, results["prediction"], strict=True)
    correct = "".join(str(int(COMPARISON_LABELS[label] == name)) for label, name in pairs)
    return score_results(results, labels, COMPARISON_LABELS, table.source) | {"correct": correct}


def _get_result_path(run: Run, seed: int, results_directory: Path) -> Path:
    return results_directory / f"{run.name}-{seed}.json"
