"""The start-up time of whole processes, with every cache warm."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.baselines import SMALL_ENCODER
from benchmarks.timing import (
    BIN,
    OURS,
    ResultRow,
    format_timings,
    measure_process,
    time_interleaved,
)

_TEXT, _ASPECT = "The jug is sturdy, but the lid leaks.", "lid"
_PIPELINE = f"""
from transformers import pipeline
classify = pipeline("text-classification", {SMALL_ENCODER!r})
print(classify({{"text": {_TEXT!r}, "text_pair": {_ASPECT!r}}}))
"""


def time_startup(directory: Path, round_count: int) -> Iterator[ResultRow]:
    (file := directory / "one.csv").write_text(f'text,aspect\n"{_TEXT}",{_ASPECT}\n')
    run = partial(measure_process, environment={"HF_HUB_OFFLINE": "1"})
    functions = {
        OURS: partial(run, BIN / "saecon", "predict", file, "--out", directory / "out.csv"),
        "transformers' pipeline": partial(run, sys.executable, "-c", _PIPELINE),
    }
    time_interleaved(functions, 1)
    yield from format_timings("One sentence", time_interleaved(functions, round_count))
    for command in ("saecon", "gml-infer"):
        seconds = [measure_process(BIN / command, "--help").seconds for _ in range(round_count)]
        yield ResultRow(f"`{command} --help`", f"{np.median(seconds):.2f} s")
