"""Training and prediction on several devices and hosts give the results of one device."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import saecon_jax
from saecon_jax.cli.main import main
from tests.support import SAMPLES
from tests.training.runs import STORED, read_metrics

START = STORED / "miner-format-1"
TRAIN = ["train", "--model", "fast", "--start", START, "--train", SAMPLES / "comparisons.csv"]
# A step has three rows, which two devices cannot divide evenly.
TRAIN += ["--epochs", 2, "--step-tokens", 384, "--precision", "float32"]


def start_host(*arguments, device_count=1):
    command = [sys.executable, Path(__file__).with_name("host.py"), *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def wait_for_hosts(*processes):
    try:
        messages = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), messages
    return messages[0]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    assert main([*map(str, TRAIN), "--out", str(directory)]) == 0
    return directory


def assert_same_training(directory, reference):
    paths = START, reference, directory
    before, expected, actual = (load_file(path / "weights.safetensors") for path in paths)
    assert max(np.abs(expected[name] - before[name]).max() for name in before) > 5e-4
    for name in expected:
        # Attention ignores the key bias, so its gradient is rounding error, which Adam amplifies.
        if not name.endswith("key.bias"):
            np.testing.assert_allclose(actual[name], expected[name], atol=5e-6, err_msg=name)
    actual_steps, expected_steps = (
        [entry["step"] for entry in read_metrics(path)] for path in (directory, reference)
    )
    assert actual_steps == expected_steps


@pytest.mark.integration
def test_two_devices_train_to_the_weights_of_one(reference, tmp_path):
    assert "2 cpu devices" in wait_for_hosts(start_host(*TRAIN, "--out", tmp_path, device_count=2))
    assert_same_training(tmp_path, reference)


@pytest.mark.integration
def test_two_processes_train_to_the_weights_of_one(reference, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    shared = [*TRAIN, "--out", tmp_path, "--coordinator", address, "--hosts", 2]
    assert "on 2 hosts" in wait_for_hosts(
        *(start_host(*shared, "--host", number) for number in range(2))
    )
    assert_same_training(tmp_path, reference)


@pytest.mark.integration
def test_two_devices_predict_as_one_does(tmp_path):
    rows, out = SAMPLES / "comparisons.csv", tmp_path / "out.parquet"
    wait_for_hosts(start_host("predict", rows, "--model", START, "--out", out, device_count=2))
    assert_frame_equal(pl.read_parquet(out), saecon_jax.load(START).predict(rows), abs_tol=1e-3)


def test_coordinator_without_a_host_count_is_rejected(run_cli, tmp_path):
    status, _, stderr = run_cli(*TRAIN, "--out", tmp_path, "--coordinator", "127.0.0.1:1")
    assert status == 1
    assert "--hosts" in stderr
