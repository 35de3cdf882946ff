"""Checks the default device's results against the CPU's, and times it against PyTorch.

pip install -e '.[cuda12,peers]'
python -m benchmarks.gpu [--small]

The kernels' weights, sentences and graph are random. Only `predict` and `mine` download an encoder.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks.gpu import file_workloads, jax_workloads, torch_workloads
from benchmarks.gpu.sizes import FULL, SMALL
from benchmarks.timing import HEADER, OURS, format_timings, time_interleaved

_CALL_COUNT = 10


def repeat_call(call: Callable, synchronize: Callable, call_count: int) -> Callable:
    """Returns a function that waits for the device only after the last call, as a real run does."""
    return lambda: synchronize([call() for _ in range(call_count)])


def print_timings(
    workload: str, functions: dict[str, Callable], row_count: int | None = None
) -> None:
    """Prints a row for each baseline, after a first round in which all of them compile."""
    time_interleaved(functions, 1)
    rows = format_timings(workload, time_interleaved(functions, 3), row_count)
    print(*rows, sep="\n", flush=True)


def main(small: bool) -> None:
    """Prints a row for each workload, or exits if its result differs from the CPU's."""
    sizes = SMALL if small else FULL
    print(f"JAX on {jax.devices()[0].device_kind}, PyTorch on {torch_workloads.DEVICE}\n")
    print(HEADER)
    for workload, build in jax_workloads.WORKLOADS.items():
        call = build(sizes, "bfloat16")
        error = jax_workloads.compute_relative_error(workload, sizes, call())
        if not error < jax_workloads.MAX_RELATIVE_ERROR:
            sys.exit(f"{workload}: differs from float32 on the CPU by {error:.1%}")
        call_count = 1 if small or workload == "GML" else _CALL_COUNT
        functions = {OURS: repeat_call(call, jax.block_until_ready, call_count)}
        for name, transform in torch_workloads.list_modes(small=small).items():
            torch_call = torch_workloads.WORKLOADS[workload](sizes, transform)
            functions[name] = repeat_call(torch_call, torch_workloads.synchronize, call_count)
        print_timings(f"{workload}, {error:.2%} from the CPU", functions)
    for workload, build_calls in file_workloads.WORKLOADS.items():
        with tempfile.TemporaryDirectory() as directory:
            print_timings(workload, build_calls(sizes, Path(directory)), sizes.row_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", action="store_true", help="sizes that a CPU runs in a minute")
    main(parser.parse_args().small)
