"""A kill, a full disk or a corrupt file leads to a correct resume or to a one-line error."""

import gc
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest import mock

import jax
import polars as pl
import pytest

from saecon_jax.cli.main import main
from saecon_jax.io.writers import write_table
from tests.cli.conftest import STORED_MODELS, TINY_MODEL, read_outputs
from tests.support import SAMPLES


def start_process(entry_point, arguments, max_file_size=resource.RLIM_INFINITY, **environment):
    """Unless it is given a cache, the process reads the tests' compiled code but writes none."""
    if "SAECON_CACHE" not in environment:
        environment["JAX_COMPILATION_CACHE_DIR"] = jax.config.values["jax_compilation_cache_dir"]
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "1000"
    script = (
        f"import resource, sys, {entry_point.__module__} as module; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, [{max_file_size}] * 2); sys.exit(module.main())"
    )
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script, *arguments],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_file(process, directory, pattern):
    while process.poll() is None and not any(directory.glob(pattern)):
        time.sleep(0.002)


def assert_one_line_error(status, stderr):
    assert status == 1
    assert "Traceback" not in stderr
    lines = stderr.splitlines()
    assert [line for line in lines if line.startswith("error")] == lines[-1:]


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # Python would keep a truncated file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def prepare_long_run(commands, tmp_path_factory):
    """Returns a command with many steps or batches, and the outputs of an uninterrupted run."""
    expected_outputs, directory = {}, tmp_path_factory.mktemp("uninterrupted")

    def prepare(name, output_directory):
        command, path = commands[name], directory / f"{name}.csv"
        flags = ["--checkpoint-steps", "4"] if name == "train" else []
        if name not in expected_outputs:
            write_table(
                pl.concat([command.frame] * {"mine": 200, "predict": 500}.get(name, 1)), path
            )
            assert command.main([*command.format_arguments(path, directory / name), *flags]) == 0
            expected_outputs[name] = read_outputs(directory / name)
        arguments = [*command.format_arguments(path, output_directory), *flags]
        return command.main, arguments, expected_outputs[name]

    return prepare


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "progress_file"), [("train", "checkpoints/[0-9]"), ("mine", ".unfinished/0")]
)
def test_killed_run_resumes(name, progress_file, prepare_long_run, tmp_path, capsys):
    entry_point, arguments, expected = prepare_long_run(name, tmp_path)
    with start_process(entry_point, arguments) as process:
        wait_for_file(process, tmp_path, progress_file)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert read_outputs(tmp_path) == {}
    assert entry_point(arguments) == 0
    assert "resuming" in capsys.readouterr().err
    assert read_outputs(tmp_path) == expected


@pytest.mark.large
@pytest.mark.parametrize("name", ["predict", "train", "mine", "gml-text", "gml-nodes"])
def test_kill_at_a_random_time_leaves_no_wrong_file(name, prepare_long_run, tmp_path):
    directory, generator = tmp_path / "out", random.Random(0)
    entry_point, arguments, expected = prepare_long_run(name, directory)

    def run_until(timeout):
        """Measures from the first message, since only imports precede it."""
        with start_process(entry_point, arguments) as process:
            process.stderr.readline()
            start_time = time.monotonic()
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                process.kill()
        return time.monotonic() - start_time

    run_until(None)
    shutil.rmtree(directory)
    duration = run_until(None)
    for _ in range(6):
        shutil.rmtree(directory)
        run_until(generator.uniform(0, duration))
        if name != "train":  # A model is complete only once it has model.json.
            assert read_outputs(directory).items() <= expected.items()
        if name == "train" or read_outputs(directory) != expected:
            assert entry_point(arguments) == 0
        assert read_outputs(directory) == expected


@pytest.mark.integration
def test_sigterm_leaves_no_temporary_file(prepare_long_run, tmp_path):
    entry_point, arguments, _ = prepare_long_run("predict", tmp_path)
    with start_process(entry_point, arguments) as process:
        wait_for_file(process, tmp_path, ".partial-*/rows.csv")
        process.terminate()
        assert process.stderr.read().endswith("error: interrupted\n")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("train", [5_000, 80_000]), ("mine", [5_000, 500_000]), ("gml-nodes", [1_000])],
)
def test_run_resumes_after_a_full_disk(name, sizes, prepare_long_run, tmp_path):
    entry_point, arguments, expected = prepare_long_run(name, tmp_path)
    for size in sizes:
        process = start_process(entry_point, arguments, max_file_size=size)
        stderr = process.communicate()[1]
        assert_one_line_error(process.returncode, stderr)
        if name != "train":
            assert read_outputs(tmp_path) == {}
    assert entry_point(arguments) == 0
    assert read_outputs(tmp_path) == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # XlsxWriter leaves a temporary file open.
def test_full_disk_keeps_the_previous_output(run_cli, suffix, tmp_path):
    (output_path := tmp_path / f"out.{suffix}").write_text("previous")
    command = ["predict", SAMPLES / "aspects.csv", "--model", TINY_MODEL]
    assert run_cli(*command, "--out", "-")[0] == 0  # So that no compiled code is cached truncated.
    with limit_file_size(1_000):
        status, _, stderr = run_cli(*command, "--out", output_path, "--overwrite")
    gc.collect()
    assert_one_line_error(status, stderr)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize("name", ["miner", "saecon", "sgml"])
def test_truncated_model_file_is_a_one_line_error(run_cli, name, tmp_path):
    directory = shutil.copytree(STORED_MODELS / f"{name}-format-1", tmp_path / "model")
    command = ["predict", SAMPLES / "aspects.csv", "--model", directory, "--out", "-"]
    status, expected, _ = run_cli(*command)
    assert status == 0
    for path in filter(os.path.isfile, directory.rglob("*")):
        if path.suffix not in (".csv", ".jsonl"):
            content = path.read_bytes()
            path.write_bytes(content[: len(content) // 2])
            status, stdout, stderr = run_cli(*command)
            if stdout != expected:
                assert_one_line_error(status, stderr)
            path.write_bytes(content)


@pytest.mark.large
def test_concurrent_runs_share_a_cache_and_survive_its_corruption(commands, tmp_path):
    command, cache = commands["gml-nodes"], tmp_path / "cache"
    write_table(command.frame, path := tmp_path / "in.csv")

    def run_concurrently(*names):
        runs = [command.format_arguments(path, tmp_path / name) for name in names]
        for process in [start_process(command.main, run, SAECON_CACHE=str(cache)) for run in runs]:
            assert "Warning" not in process.communicate()[1]
            assert process.returncode == 0

    run_concurrently("first", "second")
    entries = list((cache / "compiled").iterdir())
    assert entries != []
    for entry in entries:
        os.truncate(entry, entry.stat().st_size // 2)
    run_concurrently("third")
    assert read_outputs(tmp_path / "second") == read_outputs(tmp_path / "first")
    assert read_outputs(tmp_path / "third") == read_outputs(tmp_path / "first")


@pytest.mark.integration
def test_first_download_without_a_network_is_a_one_line_error(tmp_path):
    arguments = ["predict", str(SAMPLES / "aspects.csv"), "--out", str(tmp_path / "out.csv")]
    process = start_process(main, arguments, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    stderr = process.communicate()[1]
    assert_one_line_error(process.returncode, stderr)
    assert "network" in stderr
