"""The host's CPU time for each row of `predict_to_file` and `mine_to_folder`, without the network.

    SAECON_DATA=directory python -m benchmarks.host_time [--rows N] [--exact] [WORKLOAD ...]

It uses only the public API, so it can measure another checkout:

    PYTHONPATH=checkout python benchmarks/host_time.py

`jax.jit` is wrapped before `saecon_jax` is imported, and the CPU time inside the wrapper, which
includes dispatch, is subtracted. The network runs on a small sample only. Its outputs are recorded
by argument shape and replayed in the timed run, so a run costs little more than the time that it
measures. The host's work in `predict` does not depend on those outputs. In `mine`, replayed tags
have a real density but fall on other words; `--exact` runs the network on every batch instead.
"""

import argparse
import functools
import logging
import math
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import polars as pl

_ASPECT_CORPORA = ("restaurants14", "laptops14", "mams")
WORKLOADS = {
    "aspects": (_ASPECT_CORPORA, ["text", "aspect"]),
    "comparisons": (("compsent19",), ["text", "entity_a", "entity_b"]),
    "mine": ((*_ASPECT_CORPORA, "compsent19"), ["text"]),
}
"""The corpora and the columns of each workload."""

_WARM_UP_ROWS = 500
_COMPSENT_COLUMNS = {"sentence": "text", "object_a": "entity_a", "object_b": "entity_b"}


class JitRecorder:
    """A replacement for `jax.jit` that times the calls of `saecon_jax` and can replay them.

    Attributes:
        is_replaying: Whether a call returns a recorded output, if one has its signature.
        is_recording: Whether the output of a call that runs is recorded.
        cpu_seconds: The process's CPU time inside all wrapped calls.
    """

    def __init__(self) -> None:
        self.is_replaying, self.is_recording, self.cpu_seconds = False, True, 0.0
        self._jit = jax.jit
        self._outputs: dict[Hashable, list[Any]] = defaultdict(list)
        self._call_counts: Counter[Hashable] = Counter()

    def __call__(self, function: Callable | None = None, **options: Any) -> Callable:
        if function is None:
            return functools.partial(self, **options)
        jitted = self._jit(function, **options)
        if not getattr(function, "__module__", "").startswith("saecon_jax"):
            return jitted

        def call(*arguments: Any) -> Any:
            start_time = time.process_time()
            output = self._run_or_replay(jitted, arguments)
            self.cpu_seconds += time.process_time() - start_time
            return output

        call.lower = jitted.lower
        return call

    def _run_or_replay(self, jitted: Callable, arguments: Sequence[Any]) -> Any:
        leaves = jax.tree.leaves(arguments)
        signature = jitted, *(x.shape if hasattr(x, "dtype") else x for x in leaves)
        outputs = self._outputs[signature]
        if self.is_replaying and outputs:
            self._call_counts[signature] += 1
            return outputs[self._call_counts[signature] % len(outputs)]
        output = jax.block_until_ready(jitted(*arguments))
        if self.is_recording:
            outputs.append(output)
        return output


def build_rows(workload: str, row_count: int) -> pl.DataFrame:
    """Returns distinct rows: copies of training rows, with the copy's number in each sentence."""
    import saecon_jax

    corpora, columns = WORKLOADS[workload]
    datasets = (saecon_jax.load_dataset(name, "train") for name in corpora)
    # In release 0.1.0, a dataset wraps its frame, which has the corpus's own column names.
    frames = (getattr(dataset, "frame", dataset) for dataset in datasets)
    rows = pl.concat(frame.rename(_COMPSENT_COLUMNS, strict=False)[columns] for frame in frames)
    rows = rows.with_columns(pl.col("text").str.strip_chars_end(".!? ")).unique()
    rows = rows.sort(pl.col("text").hash(0), *columns)
    numbers = range(math.ceil(row_count / len(rows)))
    return pl.concat(rows.with_columns(pl.col("text") + f" {n}.") for n in numbers).head(row_count)


def run_workload(workload: str, model: Any, rows: pl.DataFrame) -> tuple[float, int]:
    """Runs from file to file, and returns the CPU seconds and the number of result rows."""
    import saecon_jax

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows.write_csv(path := directory / "input.csv")
        start_time = time.process_time()
        if workload == "mine":
            saecon_jax.mine_to_folder(path, directory / "mined", model)
            outputs = ["mined/aspects.csv", "mined/comparisons.csv"]
        else:
            model.predict_to_file(path, directory / "predictions.csv")
            outputs = ["predictions.csv"]
        seconds = time.process_time() - start_time
        return seconds, sum(len(pl.read_csv(directory / x, infer_schema=False)) for x in outputs)


def main(workloads: Sequence[str], row_count: int, exact: bool) -> None:
    """Prints a row of a Markdown table for each workload."""
    jax.jit = recorder = JitRecorder()
    import saecon_jax

    logging.getLogger("saecon_jax").setLevel(logging.ERROR)
    model = saecon_jax.load("fast")
    print(Path(saecon_jax.__file__).parent, "on", jax.devices()[0].device_kind, end="\n\n")
    print("| Workload | Rows | Result rows | Host CPU seconds | Microseconds per row |")
    print("|---" * 5 + "|")
    for workload in workloads:
        rows = build_rows(workload, row_count)
        recorder.is_replaying, recorder.is_recording = False, not exact
        run_workload(workload, model, rows.head(_WARM_UP_ROWS))
        recorder.is_replaying, recorder.cpu_seconds = not exact, 0.0
        seconds, result_count = run_workload(workload, model, rows)
        seconds -= recorder.cpu_seconds
        cells = (
            f"{len(rows):,} | {result_count:,} | {seconds:.2f} | {1e6 * seconds / len(rows):.0f}"
        )
        print(f"| {workload} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="by default, all")
    parser.add_argument("--rows", type=int, default=90_000, help="the number of input rows")
    parser.add_argument("--exact", action="store_true", help="run the network on every batch")
    arguments = parser.parse_args()
    main(arguments.workloads or list(WORKLOADS), arguments.rows, arguments.exact)
