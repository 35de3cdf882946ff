"""The commands give the library's results, and report an error in one line."""

import json
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from saecon_jax.runtime.cache import hash_file
from tests.support import ROOT, SAMPLES

SAMPLE = SAMPLES / "comparisons.csv"
HEADER = "text,entity_a,entity_b,label\n"


@pytest.fixture
def tiny_flags(tiny_settings):
    flags = (f"--{key.replace('_', '-')}={value}" for key, value in tiny_settings.items())
    return ["--model", "saecon", "--config", ROOT / "configs/saecon-paper.toml", *flags]


@pytest.fixture
def renamed_sample(saecon_directory, tmp_path):
    """The arguments for the sample with another name for its text column."""
    (path := tmp_path / "rows.csv").write_text(SAMPLE.read_text().replace("text,", "Body,", 1))
    return [path, "--model", saecon_directory, "--text-column", "body"]


@pytest.mark.large
def test_train_script_gives_the_weights_of_the_library(tiny_flags, saecon_directory, tmp_path):
    command = [sys.executable, ROOT / "bin/train", *tiny_flags, "--train", SAMPLE, "--out", "model"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert " device" in result.stderr
    assert result.stdout == ""
    expected = hash_file(saecon_directory / "weights.safetensors")
    assert hash_file(tmp_path / "model/weights.safetensors") == expected


def test_short_and_negated_flags_reach_the_saved_config(run_cli, tiny_flags, tmp_path):
    flags = ["--epochs", 1, "--no-sgcn", "--flip", "--analyzer.enabled", "false", "--seed", 4]
    assert run_cli("train", *tiny_flags, *flags, "--train", SAMPLE, "--out", tmp_path)[0] == 0
    config = json.loads((tmp_path / "model.json").read_text())["config"]
    assert config["seed"] == 4
    assert config["training"]["epochs"] == 1
    assert config["imbalance"]["flip"] is True
    assert config["sgcn"]["enabled"] is False
    assert config["analyzer"]["enabled"] is False


def test_predict_writes_the_result_of_the_library(run_cli, saecon_model, renamed_sample, tmp_path):
    output_path = tmp_path / "new/predictions.parquet"
    status, stdout, _ = run_cli("predict", *renamed_sample, "--out", output_path)
    assert status == 0
    assert stdout == ""
    results = pl.read_parquet(output_path).rename({"Body": "text"})
    assert_frame_equal(results, saecon_model.predict(SAMPLE), check_exact=True)


def test_evaluate_prints_the_result_of_the_library(run_cli, saecon_model, renamed_sample):
    expected = saecon_model.evaluate(SAMPLE)
    assert json.loads(run_cli("evaluate", *renamed_sample, "--json")[1]) == expected
    assert f"{expected['accuracy']:.2%}" in run_cli("evaluate", *renamed_sample)[1]


@pytest.mark.parametrize(
    ("command", "content", "flags", "expected"),
    [
        ("predict", "review,entity_a,entity_b\na b,a,b\n", [], "--text-column"),
        ("predict", HEADER + "a, b,a,b,none\n", [], "rows.csv, line 2: "),
        ("predict", HEADER, ["--model", "nowhere"], "nowhere: "),
        ("predict", HEADER, ["--out", "rows.csv"], "rows.csv: "),
        ("predict", HEADER, ["--out", "predictions.doc"], "predictions.doc: "),
        ("evaluate", "text,entity_a,entity_b\na b,a,b\n", [], "--label-column"),
        ("train", HEADER + "a b,a,b,none\na b,a,b,beter\n", [], "line 3: unknown label 'beter'"),
        ("train", HEADER + "a b,a,b,none\n", [], "'none'"),
        ("train", HEADER + "a b,x,y,none\na b,y,x,better\n", [], "rows.csv: "),
        ("train", HEADER, ["--epochs", "0"], "training.epochs is '0'"),
        ("train", HEADER, ["--epoch", "1"], "--epoch 1"),
        ("train", HEADER, ["--config", "mine.toml"], "mine.toml: "),
        ("train", HEADER, ["--model", "absent"], "'absent'"),
        ("train", HEADER, ["--hosts", "2"], "--coordinator"),
    ],
)
def test_error_is_one_line_and_leaves_no_output(
    run_cli, tiny_flags, saecon_directory, tmp_path, monkeypatch, command, content, flags, expected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text(content)
    valid_flags = {
        "predict": ["rows.csv", "--model", saecon_directory, "--out", "predictions.csv"],
        "evaluate": ["rows.csv", "--model", saecon_directory],
        "train": [*tiny_flags, "--train", "rows.csv", "--out", "model"],
    }
    status, stdout, stderr = run_cli(command, *valid_flags[command], *flags)
    assert status != 0
    assert stdout == ""
    [line] = stderr.splitlines()
    assert line.startswith("error: ")
    assert expected in line
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]
