"""The GPU benchmark's workloads, at their small size."""

import subprocess
import sys

import pytest

from benchmarks.gpu import jax_workloads
from benchmarks.gpu.sizes import SMALL
from tests.support import ROOT


@pytest.mark.parametrize("workload", jax_workloads.WORKLOADS)
def test_bfloat16_workload_is_close_to_float32(workload):
    actual = jax_workloads.WORKLOADS[workload](SMALL, "bfloat16")()
    error = jax_workloads.compute_relative_error(workload, SMALL, actual)
    assert error < jax_workloads.MAX_RELATIVE_ERROR


def test_relative_error_detects_a_scaled_result():
    expected = jax_workloads.WORKLOADS["Encoder"](SMALL, "float32")()
    error = jax_workloads.compute_relative_error("Encoder", SMALL, 1.1 * expected)
    assert error == pytest.approx(0.1, rel=1e-3)


@pytest.mark.integration
def test_command_runs_without_spacy():
    pytest.importorskip("torch")
    # The JAX workloads are tested above, so the command runs only the quickest.
    script = """
import sys
sys.modules["spacy"] = None
from benchmarks.gpu.__main__ import SMALL, file_workloads, jax_workloads, main, torch_workloads
file_workloads.WORKLOADS.clear()
torch_workloads.list_modes = lambda small: {"PyTorch": lambda module: module}
for name in list(jax_workloads.WORKLOADS)[1:]:
    torch_workloads.WORKLOADS[name](SMALL, lambda module: module)()
    del jax_workloads.WORKLOADS[name]
main(small=True)
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert stdout.splitlines()[-1].startswith("| Encoder, ")
