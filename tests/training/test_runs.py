"""Whole runs of the trainer: selection, calibration, resumption, and the model directory."""

import json
import os
import shutil

import numpy as np
import polars as pl
import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.inference.postprocessing import fit_temperature
from saecon_jax.runtime.cache import hash_file
from tests.support import SAMPLES
from tests.training.runs import interrupt_at_checkpoint, read_metrics

SAMPLE = SAMPLES / "comparisons.csv"
FREQUENT_CHECKPOINTS = {"training.checkpoint_steps": 11}
# The quickest network to compile, for tests that do not depend on the layers.
POOLING_ONLY = {f"{name}.enabled": False for name in ("bilstm", "sgcn", "analyzer")}
POOLING_ONLY |= {"pooling.enabled": True, "pooling.width": 16}


def hash_weights(directory):
    return hash_file(directory / "weights.safetensors")


def read_dev_metrics(directory):
    return [entry["dev"] for entry in read_metrics(directory) if "dev" in entry]


@pytest.fixture(scope="module")
def interrupted_run(train_tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("interrupted")
    with interrupt_at_checkpoint(4):
        train_tiny(directory, FREQUENT_CHECKPOINTS)
    return directory


def test_resumed_run_equals_an_uninterrupted_one(
    train_tiny, interrupted_run, saecon_directory, tmp_path, caplog
):
    directory = shutil.copytree(interrupted_run, tmp_path / "run")
    with caplog.at_level("INFO", "saecon_jax"):
        train_tiny(directory, FREQUENT_CHECKPOINTS, resume=True)
    assert "resuming after step 22" in caplog.text
    assert hash_weights(directory) == hash_weights(saecon_directory)
    assert read_dev_metrics(directory) == read_dev_metrics(saecon_directory)


def test_unfinished_run_does_not_load(interrupted_run):
    with pytest.raises(InputError, match="`resume`") as error:
        saecon_jax.load(interrupted_run)
    assert error.value.code is ErrorCode.INVALID_MODEL


def test_unfinished_run_is_not_overwritten(train_tiny, interrupted_run):
    with pytest.raises(InputError, match="`resume`") as error:
        train_tiny(interrupted_run, FREQUENT_CHECKPOINTS)
    assert error.value.code is ErrorCode.OUTPUT_EXISTS


@pytest.mark.parametrize(
    ("settings", "rows", "parameter"),
    [
        ({"head.dropout": 0.1}, SAMPLE, "head.dropout"),
        ({}, pl.read_csv(SAMPLE)[1:], "data.train.rows"),
        ({}, pl.read_csv(SAMPLE).reverse(), "data.train.content_sha256"),
    ],
)
def test_resuming_with_other_settings_or_rows_is_rejected(
    train_tiny, interrupted_run, settings, rows, parameter
):
    with pytest.raises(InputError) as error:
        train_tiny(interrupted_run, FREQUENT_CHECKPOINTS | settings, train=rows, resume=True)
    assert error.value.code is ErrorCode.RUN_MISMATCH
    assert error.value.parameter == parameter


def test_same_seed_gives_the_same_weights_and_another_seed_does_not(train_tiny, tmp_path):
    for name, seed in {"first": 0, "same": 0, "other": 1}.items():
        train_tiny(tmp_path / name, POOLING_ONLY | {"seed": seed, "training.epochs": 1})
    assert hash_weights(tmp_path / "same") == hash_weights(tmp_path / "first")
    assert hash_weights(tmp_path / "other") != hash_weights(tmp_path / "first")


def test_best_epoch_on_dev_is_saved_instead_of_the_last(train_tiny, tmp_path):
    wrong_labels = pl.col("label").replace({"better": "none", "worse": "none", "none": "worse"})
    dev = pl.read_csv(SAMPLE).with_columns(wrong_labels)
    model = train_tiny(tmp_path, POOLING_ONLY | {"training.epochs": 6}, dev=dev)
    accuracies = [scores["accuracy"] for scores in read_dev_metrics(tmp_path)]
    assert max(accuracies) > accuracies[-1]
    assert model.evaluate(dev)["accuracy"] == max(accuracies)


def test_probabilities_are_calibrated_on_dev(train_tiny, tmp_path):
    rows = pl.read_csv(SAMPLE)
    is_noisy = pl.Series(np.random.default_rng(0).random(len(rows)) < 0.5)
    dev = rows.with_columns(pl.when(is_noisy).then(pl.col("label").shuffle(0)).otherwise("label"))
    predictor = train_tiny(tmp_path, POOLING_ONLY | {"training.epochs": 6}, dev=dev)
    likelihoods = [row[f"p_{row['label']}"] for row in predictor.predict(dev).to_dicts()]
    assert predictor.model.metadata.temperature > 1.1
    assert -np.log(likelihoods).mean() < predictor.model.metadata.selected["dev"]["loss"] - 0.01


def test_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.1)


def test_temperature_stays_near_one_if_a_few_rows_are_all_correct():
    assert fit_temperature(np.array([[3.0, -3.0]] * 5), np.zeros(5, int)) > 0.9


def test_metadata_records_the_settings_data_and_versions(saecon_directory):
    metadata = json.loads((saecon_directory / "model.json").read_text())
    assert metadata["format"] == 1
    assert metadata["seed"] == 0
    assert metadata["config"]["training"]["epochs"] == 3
    assert metadata["labels"]["comparison"] == ["better", "worse", "none"]
    assert metadata["data"]["train"]["file"]["sha256"] == hash_file(SAMPLE)
    assert {"jax", "flax", "spacy"} < set(metadata["versions"])


def test_finished_directory_has_only_the_models_files(saecon_directory):
    expected = ["metrics.jsonl", "model.json", "parser", "tokenizer.json", "weights.safetensors"]
    assert sorted(path.name for path in saecon_directory.iterdir()) == expected


def test_finished_model_is_never_overwritten(train_tiny, saecon_directory):
    before = hash_file(saecon_directory / "model.json")
    with pytest.raises(InputError) as error:
        train_tiny(saecon_directory)
    train_tiny(saecon_directory, resume=True)
    assert error.value.code is ErrorCode.OUTPUT_EXISTS
    assert hash_file(saecon_directory / "model.json") == before


def test_directory_with_other_files_is_rejected(train_tiny, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(InputError) as error:
        train_tiny(tmp_path, resume=True)
    assert error.value.code is ErrorCode.OUTPUT_EXISTS


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "model.json", "tokenizer.json", "parser/parser/model"]
)
def test_truncated_model_file_is_reported(saecon_directory, tmp_path, name):
    directory = shutil.copytree(saecon_directory, tmp_path / "copy")
    os.truncate(directory / name, 200)
    with pytest.raises(InputError) as error:
        saecon_jax.load(directory)
    assert error.value.code is ErrorCode.INVALID_MODEL
    assert error.value.location == str(directory / name.partition("/")[0])


def test_unusable_rows_are_reported_by_line(tmp_path, caplog):
    path = tmp_path / "rows.csv"
    path.write_text(SAMPLE.read_text() + "Oak beats pine.,oak,elm,Better \nOak or ash?,oak,ash,\n")
    metadata = saecon_jax.train(out=tmp_path / "model", model="majority", train=path).model.metadata
    assert "1 of 157 rows left out as not_found (line 157)" in caplog.text
    assert metadata.data["train"]["left_out"] == {"not_found": 1, "no_label": 1}


def test_two_classes_train_with_a_warning_for_a_class_only_in_dev(train_tiny, tmp_path, caplog):
    rows = pl.read_csv(SAMPLE).filter(pl.col("label") != "worse")
    model = train_tiny(tmp_path, POOLING_ONLY, train=rows, dev=SAMPLE)
    assert "dev has the label 'worse'" in caplog.text
    assert model.evaluate(rows)["accuracy"] > 0.6


@pytest.fixture(scope="module")
def word_vector_model(train_tiny, tmp_path_factory):
    """A model without an analyzer, whose file of word vectors has been deleted."""
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("than 1 0 0\nand 0 1 0\nor 0 1 0.5\nless 0 0 1\n")
    settings = {"encoder.word_vectors": str(path), "analyzer.enabled": False, "training.epochs": 8}
    train_tiny(path.with_name("model"), settings)
    path.unlink()
    return saecon_jax.load(path.with_name("model"))


def test_word_vectors_replace_the_encoder(word_vector_model):
    assert word_vector_model.evaluate(SAMPLE)["f1"]["none"] > 0.7


def test_model_without_an_analyzer_predicts_no_sentiment(word_vector_model):
    assert word_vector_model.predict(SAMPLE)["sentiment_a"].is_null().all()
    with pytest.raises(InputError) as error:
        word_vector_model.sentiment("The lid is strong.", "lid")
    assert error.value.code is ErrorCode.UNSUPPORTED_TASK
