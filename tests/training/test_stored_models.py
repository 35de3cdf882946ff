"""Directories that release 0.1.0 wrote must keep working. Never regenerate these fixtures."""

import json
import shutil

import jax
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.models.storage import FORMAT
from tests.training.runs import STORED, read_metrics

RELEASED = STORED.with_name("released")
ASPECT_RESULTS = pl.read_csv(RELEASED / "aspects.csv")
COMPARISON_MODELS = sorted(path.parent.name for path in STORED.glob("*/answers.csv"))


@pytest.fixture(autouse=True)
def use_float32():
    with jax.default_matmul_precision("float32"):
        yield


@pytest.fixture
def load_stored(tmp_path):
    def load(name):
        directory = shutil.copytree(STORED / name, tmp_path / "model")
        parser = STORED / "saecon-format-1" / "parser"  # All models share this copy.
        shutil.copytree(parser, directory / "parser", dirs_exist_ok=True)
        for archive in directory.glob("*.zip"):  # Sparse arrays of several megabytes.
            shutil.unpack_archive(archive, directory)
        return saecon_jax.load(directory)

    return load


def assert_stored_comparisons(model, name):
    expected = pl.read_csv(STORED / name / "answers.csv")
    actual = model.predict(expected.select("text", "entity_a", "entity_b"))
    assert_frame_equal(actual[expected.columns], expected, check_dtypes=False, abs_tol=1e-4)


def test_every_format_has_a_stored_model():
    assert {f"saecon-format-{number}" for number in range(1, FORMAT + 1)} <= {*COMPARISON_MODELS}


@pytest.mark.parametrize("name", COMPARISON_MODELS)
def test_stored_model_reproduces_its_comparisons(load_stored, name):
    assert_stored_comparisons(load_stored(name), name)


@pytest.mark.parametrize("name", ASPECT_RESULTS["model"].unique(maintain_order=True))
def test_stored_model_reproduces_its_aspects(load_stored, name):
    expected = ASPECT_RESULTS.filter(model=name).drop("model")
    expected = expected.select(column for column in expected if not column.has_nulls())
    actual = load_stored(f"{name}-format-1").predict(expected.select("text", "aspect"))
    assert_frame_equal(actual[expected.columns], expected, check_dtypes=False, abs_tol=1e-4)


def test_stored_sgml_classifier_reproduces_its_probabilities():
    expected = pl.read_json(STORED / "sgml-format-1.json")
    actual = saecon_jax.load(STORED / "sgml-format-1").predict(expected.select("text", "aspect"))
    np.testing.assert_allclose(actual["p_positive"], expected["alone"], atol=1e-4)


@pytest.fixture
def enable_optimizations():
    """The rest of the suite compiles without XLA's optimizations, and users compile with them."""
    previous = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()  # The option is not in the key of the in-memory cache.
    yield
    jax.config.update("jax_disable_most_optimizations", previous)


def test_optimized_compilation_reproduces_stored_comparisons(load_stored, enable_optimizations):
    name = "miner-parser-format-1"  # It has the transformer and all of SAECON's layers.
    assert_stored_comparisons(load_stored(name), name)


def test_newer_format_is_rejected_by_its_number(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"format {FORMAT + 1}") as error:
        saecon_jax.load(tmp_path)
    assert error.value.code is ErrorCode.INVALID_MODEL


@pytest.fixture
def resume_released_run(tmp_path, monkeypatch):
    """Resumes a fine-tuning run that was interrupted after step 5, the end of its first epoch."""
    shutil.unpack_archive(RELEASED / "unfinished-run.zip", tmp_path)
    shutil.copytree(STORED / "miner-format-1", tmp_path / "start")
    monkeypatch.chdir(tmp_path)
    training = {"epochs": 2, "step_tokens": 256, "precision": "float32"}
    settings = {"start": "start"} | {f"training.{key}": value for key, value in training.items()}
    return lambda: saecon_jax.train(
        out="run", model="fast", train="rows.csv", settings=settings, resume=True
    )


def test_unfinished_run_of_the_release_resumes(resume_released_run, tmp_path, caplog):
    first_epoch = read_metrics(tmp_path / "run")
    with caplog.at_level("INFO", "saecon_jax"):
        resume_released_run()
    metrics = read_metrics(tmp_path / "run")
    assert "resuming after step 5" in caplog.text
    assert metrics[: len(first_epoch)] == first_epoch
    assert metrics[-1]["epoch"] == 2
    before, after = (
        load_file(tmp_path / name / "weights.safetensors") for name in ("start", "run")
    )
    assert 0 < np.abs(after["pooling.kernel"] - before["pooling.kernel"]).max() < 0.01


def test_unfinished_run_of_the_release_rejects_edited_rows(resume_released_run, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(path.read_text().replace(",better\n", ",worse\n", 1))
    with pytest.raises(InputError) as error:
        resume_released_run()
    assert error.value.code is ErrorCode.RUN_MISMATCH
