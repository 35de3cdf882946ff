"""Timing functions and processes, and formatting the times as rows of a Markdown table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

BIN = Path(sys.executable).parent
OURS = "saecon-jax"
HEADER = f"| Workload | {OURS} | Baseline | Baseline's result | Speedup (range) |\n{'|---' * 5}|"


class ResultRow(NamedTuple):
    """A row of the table that `HEADER` starts."""

    workload: str
    result: str
    baseline: str = ""
    baseline_result: str = ""
    speedup: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


class ProcessUsage(NamedTuple):
    """A process's wall-clock time and its peak memory, as Linux reports it."""

    seconds: float
    gigabytes: float


def measure_process(*command: object, environment: Mapping[str, str] | None = None) -> ProcessUsage:
    """Runs `command`. If it fails, exits with its output."""
    arguments, start_time = list(map(str, command)), time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(arguments, env=os.environ | dict(environment or {}), **pipes) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{output}failed: {' '.join(arguments)}")
    return ProcessUsage(time.perf_counter() - start_time, usage.ru_maxrss / 2**20)


def time_interleaved(
    functions: Mapping[str, Callable[[], object]], round_count: int
) -> dict[str, np.ndarray]:
    """Calls every function once in each round, and returns each call's seconds by name."""
    seconds = {name: np.zeros(round_count) for name in functions}
    for round_index in range(round_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            function()
            seconds[name][round_index] = time.perf_counter() - start_time
    return seconds


def format_timings(
    workload: str, seconds: Mapping[str, np.ndarray], row_count: int | None = None
) -> list[ResultRow]:
    """Compares `seconds[OURS]` with each other entry. With `row_count`, shows rows per second."""

    def format_median(name: str) -> str:
        median = np.median(seconds[name])
        return f"{median:.3g} s" if row_count is None else f"{row_count / median:,.0f}/s"

    def format_speedup(name: str) -> str:
        ratios = seconds[name] / seconds[OURS]
        spread = f" ({ratios.min():.2f}-{ratios.max():.2f})" if len(ratios) > 1 else ""
        return f"{np.median(ratios):.2f}{spread}"

    return [
        ResultRow(workload, format_median(OURS), name, format_median(name), format_speedup(name))
        for name in seconds
        if name != OURS
    ]
