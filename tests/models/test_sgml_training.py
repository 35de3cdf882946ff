"""Whole runs of supervised GML and its baselines."""

import os
import shutil

import numpy as np
import polars as pl
import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.labeling.evidence import load_evidence
from saecon_jax.labeling.nodes import Origin
from saecon_jax.schema import Task
from tests.models.presets import get_test_rows, get_training_rows
from tests.reviews import reviews
from tests.support import SAMPLES


@pytest.fixture(scope="module")
def sgml(get_predictor):
    return get_predictor("sgml")


@pytest.fixture(scope="module")
def nodes(sgml):
    return load_evidence(sgml.pipeline).nodes


def test_classifier_learns(sgml):
    assert sgml.evaluate(get_test_rows(Task.ASPECT))["accuracy"] > 0.95


def test_siamese_network_learns_pairs_and_classes(sgml, nodes):
    dev = nodes.filter(nodes.origins == Origin.HELD_OUT)
    [siamese] = sgml.model.companions
    is_same = siamese.network.pair(dev.pair_embeddings[:, None], dev.pair_embeddings[None]) > 0
    assert np.mean(is_same == (dev.labels[:, None] == dev.labels[None])) > 0.65
    assert np.mean(dev.log_scores[:, 1].argmax(axis=1) == dev.labels) > 0.75


def test_dev_split_holds_whole_reviews(nodes):
    review_ids = get_training_rows(Task.ASPECT)["review_id"].gather(nodes.lines)
    is_dev = nodes.origins == Origin.HELD_OUT
    assert is_dev.sum() == 104
    assert set(review_ids.filter(is_dev)) & set(review_ids.filter(~is_dev)) == set()


@pytest.fixture(scope="module")
def category_model(train_preset, tmp_path_factory):
    rows = reviews(60).filter(pl.col("aspect").is_in(["lid", "menu"]))
    rows = rows.with_columns(pl.col("label").replace({"positive": "Praise ", "negative": "gripe"}))
    settings = {"siamese.enabled": False, "data.unmentioned": True}
    directory = tmp_path_factory.mktemp("categories")
    return train_preset("sgml", directory, settings, train=rows.rename({"aspect": "category"}))


def test_custom_classes_of_categories_are_learned(category_model):
    assert category_model.pipeline.sentiment_classes == ["gripe", "not_mentioned", "praise"]
    [result] = category_model.sentiment("The lid is strong 7.", category=["lid"])
    assert result["p_praise"] > result["p_gripe"]


def test_selecting_classes_preserves_their_odds(category_model):
    selected = saecon_jax.load(category_model.model.directory, classes=["Praise", "gripe"])
    [before], [after] = (
        model.sentiment("The lid is strong 7.", category=["menu"])
        for model in (category_model, selected)
    )
    odds = before["p_praise"] / before["p_gripe"]
    assert after["p_praise"] / after["p_gripe"] == pytest.approx(odds, rel=1e-3)
    assert "p_not_mentioned" not in after


@pytest.fixture(scope="module")
def binary_lcf(train_preset, tmp_path_factory):
    settings = {"data.classes": "Positive, negative", "encoder.precision": "bfloat16"}
    directory = tmp_path_factory.mktemp("lcf")
    return train_preset("lcf", directory, settings, train=SAMPLES / "aspects.csv")


def test_excluded_class_is_reported_and_not_scored(binary_lcf, caplog):
    rows = pl.read_csv(SAMPLES / "aspects.csv")
    assert binary_lcf.evaluate(rows)["rows"] == (rows["label"] != "neutral").sum()
    assert "rows left out as neutral" in caplog.text


def test_baseline_has_no_siamese_network(binary_lcf):
    assert not (binary_lcf.model.directory / "siamese.safetensors").exists()


def test_few_dev_rows_do_not_validate_the_graph(binary_lcf):
    rows = reviews(3).drop("label")
    labeled = saecon_jax.label_aspects(rows, binary_lcf)
    assert np.isnan(labeled.validation.graph_accuracy)
    assert not labeled.used_graph
    expected = binary_lcf.predict(rows)["p_positive"]
    np.testing.assert_allclose(labeled.predictions()["p_positive"], expected, atol=1e-4)


def test_selecting_an_unlearned_class_is_rejected(sgml):
    with pytest.raises(InputError) as error:
        saecon_jax.load(sgml.model.directory, classes=["positive", "neutral"])
    assert error.value.parameter == "classes"


@pytest.mark.parametrize("config", ["gml-lexicon", "saecon-paper"])
def test_config_without_an_sgml_network_is_rejected(train_preset, tmp_path, config):
    with pytest.raises(InputError) as error:
        train_preset("sgml", tmp_path, config=config)
    assert error.value.code is ErrorCode.INVALID_CONFIG
    assert error.value.parameter == "config"


@pytest.mark.parametrize("name", ["siamese.safetensors", "evidence.safetensors"])
def test_truncated_file_of_the_graph_is_reported(sgml, tmp_path, name):
    directory = shutil.copytree(sgml.model.directory, tmp_path / "copy")
    os.truncate(directory / name, 200)
    with pytest.raises(InputError) as error:
        saecon_jax.label_aspects(reviews(1), directory)
    assert error.value.code is ErrorCode.INVALID_MODEL
    assert error.value.location == str(directory / name)
