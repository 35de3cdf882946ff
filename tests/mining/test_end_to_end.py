"""Mining with real models. The other files test its logic through a stub."""

import numpy as np
import polars as pl
import pytest

import saecon_jax
from saecon_jax.cli import gml_infer
from saecon_jax.io.readers import read_table
from saecon_jax.io.writers import write_table
from tests.support import SAMPLES
from tests.training.runs import STORED


@pytest.fixture(scope="module")
def output_directory(fast_model, tmp_path_factory):
    text = pl.read_csv(SAMPLES / "reviews.csv")["text"].head(8).str.join(" ").item()
    mined = fast_model.mine([text], entities=["Orly K5", "Vesk M2", "Pellin X"])
    mined.save(directory := tmp_path_factory.mktemp("mined"))
    return directory


def test_command_writes_the_files_of_the_library(run_cli, fast_model, reviews, tmp_path):
    write_table(reviews, path := tmp_path / "reviews.csv")
    status, _, stderr = run_cli("mine", path, "--out", tmp_path / "command")
    assert status == 0
    assert "1 review not read: no text" in stderr
    assert "1 review not read: too long" in stderr
    fast_model.mine(path).save(tmp_path / "library")
    for expected in (tmp_path / "library").iterdir():
        assert (tmp_path / "command" / expected.name).read_bytes() == expected.read_bytes()


def test_batch_without_a_sentence_gives_empty_tables(fast_model):
    mined = fast_model.mine(["", "!!!"])
    assert mined.documents["status"].to_list() == ["empty_text", "ok"]
    assert mined.aspects.is_empty()


def test_sentence_over_the_token_limit_keeps_its_offsets(fast_model):
    text = f"The lens is great {'😀,' * 270} and the  strap is bad"
    aspects = fast_model.mine(text, aspects=["lens", "strap"]).aspects
    assert aspects["aspect_start"].to_list() == [4, text.index("strap")]


def test_predict_reproduces_mined_opinions(fast_model, output_directory):
    rows = fast_model.predict(output_directory / "aspects.csv")
    assert len(rows) > 1
    np.testing.assert_allclose(rows["confidence"], rows["input_confidence"].cast(float), atol=1e-4)


def test_predict_agrees_with_mined_comparisons_of_two_mentions(fast_model, output_directory):
    rows = fast_model.predict(output_directory / "comparisons.csv").drop_nulls("entity_a")
    assert len(rows) > 1
    assert rows["prediction"].to_list() == rows["input_prediction"].to_list()


def test_stored_sentence_level_model_mines_with_its_own_tagger():
    model = saecon_jax.load(STORED / "miner-format-1")
    assert model.get_mining_pipelines() == [model.pipeline]
    rows = model.mine("The lid is good.", aspects=["lid"]).aspects
    assert rows["aspect", "opinion", "subject"].rows() == [("lid", None, "product")]


def test_gml_infer_applies_a_corrected_label(output_directory, tmp_path):
    rows = read_table(output_directory / "aspects.csv", ["text"]).frame
    rows[0, "label"] = "Neutral"
    write_table(rows, path := tmp_path / "corrected.xlsx")
    assert gml_infer.main([str(path), "--out", str(tmp_path / "out.csv")]) == 0
    predictions = pl.read_csv(tmp_path / "out.csv")["prediction"]
    assert predictions.to_list() == ["neutral", *rows["prediction"][1:]]


def test_model_without_a_tagger_classifies_the_default_models_spans(saecon_model):
    text = "The lens is sharp, but the strap is flimsy."
    rows = saecon_model.mine(text).aspects
    assert rows["aspect"].to_list() == ["lens", "strap"]
    expected = [result["confidence"] for result in saecon_model.sentiment(text, ["lens", "strap"])]
    np.testing.assert_allclose(rows["confidence"], expected, atol=1e-5)
