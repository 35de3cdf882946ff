"""Directories of files as input, in this process and on a Ray cluster."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from polars.testing import assert_frame_equal

import saecon_jax
from tests.support import ROOT, SAMPLES

TINY_MODEL = ROOT / "tests/training/stored/miner-format-1"


def split_sample(name, directory, file_count):
    rows = pl.read_csv(SAMPLES / name, infer_schema=False)
    directory.mkdir()
    for index, part in enumerate(rows.iter_slices(-(-len(rows) // file_count))):
        part.write_csv(directory / f"{index:02}.csv")
    return rows


def test_directory_is_one_table_with_a_column_of_file_names(fast_model, tmp_path):
    rows = split_sample("aspects.csv", directory := tmp_path / "in", 3)
    second_part = pl.read_csv(directory / "01.csv", infer_schema=False)
    second_part.rename(str.upper).write_parquet(directory / "01.parquet")
    (directory / "01.csv").rename(directory / ".hidden.csv")
    fast_model.predict_to_file(directory, tmp_path / "out.parquet")
    results = pl.read_parquet(tmp_path / "out.parquet")
    assert results["source_file"].rle().struct[1].to_list() == ["00.csv", "01.parquet", "02.csv"]
    assert_frame_equal(results.drop("source_file"), fast_model.predict(rows), abs_tol=1e-3)


def test_output_inside_the_input_directory_is_rejected(fast_model, tmp_path):
    split_sample("aspects.csv", directory := tmp_path / "in", 1)
    with pytest.raises(saecon_jax.InputError) as raised:
        fast_model.predict_to_file(directory, directory / "out.csv")
    assert raised.value.code == "invalid_output"


def test_unsupported_file_in_the_input_directory_is_named(fast_model, tmp_path):
    split_sample("aspects.csv", directory := tmp_path / "in", 1)
    (directory / "more.xls").touch()
    with pytest.raises(saecon_jax.InputError) as raised:
        fast_model.predict_to_file(directory, tmp_path / "out.csv")
    assert raised.value.code == "unsupported_format"
    assert raised.value.location == str(directory / "more.xls")


@pytest.fixture(scope="module")
def ray_directory(fast_model, tmp_path_factory):
    """The outputs of `driver.py`, which starts Ray once for all the tests below."""
    pytest.importorskip("ray")
    directory = tmp_path_factory.mktemp("ray")
    split_sample("reviews.csv", directory / "reviews", 24)
    split_sample("comparisons.csv", directory / "comparisons", 4)
    saecon_jax.mine_to_folder(directory / "reviews", directory / "local", fast_model)
    tiny_model = saecon_jax.load(TINY_MODEL)
    tiny_model.predict_to_file(directory / "comparisons", directory / "local/predictions.csv")

    # Unless it finds this file, Ray queries the clouds' metadata services.
    (directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {
        "HOME": str(directory),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, on any system.
        # The workers reuse the code that the local run compiled.
        "JAX_COMPILATION_CACHE_DIR": str(Path(os.environ["SAECON_CACHE"], "compiled")),
    }
    command = [sys.executable, Path(__file__).with_name("driver.py"), TINY_MODEL]
    subprocess.run(command, env=environment, cwd=directory, check=True, timeout=240)
    return directory


@pytest.mark.integration
def test_cluster_output_equals_local_output_though_a_worker_is_killed(ray_directory):
    assert pl.read_csv(ray_directory / "local/aspects.csv").height > 0
    for path in (ray_directory / "local").iterdir():
        assert (ray_directory / "cluster" / path.name).read_bytes() == path.read_bytes(), path.name


@pytest.mark.integration
def test_input_error_on_a_worker_keeps_its_fields(ray_directory):
    assert (ray_directory / "raise_error.txt").read_text() == "invalid_model model some/path"


@pytest.mark.integration
def test_worker_that_always_crashes_is_an_error(ray_directory):
    assert (ray_directory / "crash.txt").read_text() == "cluster_failed workers None"
