"""The shipped weights, on sentences that are in no training set."""

import json

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError, Predictor
from saecon_jax.datasets.markup import parse_markup, read_synthetic_lines
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.runner import NetworkRunner
from saecon_jax.models.storage import resolve_model_directory
from saecon_jax.schema import BUILT_IN_MODELS
from tests.support import SAMPLES

PREFERENCES = {
    "Halvex is steadier than Tormund.": "Halvex",
    "Halvex is clunkier than Tormund.": "Tormund",
    "Halvex is not as dependable as Tormund.": "Tormund",
    "Halvex isn't as noisy as Tormund.": "Halvex",
    "Compared with Halvex, Tormund is a joy to work with.": "Tormund",
    "I gave up on Halvex and switched to Tormund.": "Tormund",
    "Would Halvex be sturdier than Tormund?": None,
    "My sister keeps a Halvex and a Tormund in her garage.": None,
}
SENTIMENTS = {
    "The saddle is wonderful but the brakes are dreadful.": {
        "saddle": "positive",
        "brakes": "negative",
    },
    "The saddle is dreadful but the brakes are wonderful.": {
        "saddle": "negative",
        "brakes": "positive",
    },
    "The saddle is wonderful and the brakes are wonderful.": {
        "saddle": "positive",
        "brakes": "positive",
    },
    "The upholstery is not good.": {"upholstery": "negative"},
    "ugh the new checkout is sooo slow #fail": {"checkout": "negative"},
}


@pytest.fixture(scope="module", params=["fast", pytest.param("accurate", marks=pytest.mark.large)])
def built_in(request, fast_model):
    return fast_model if request.param == "fast" else saecon_jax.load(request.param)


def test_sentences_of_this_file_are_not_synthetic_training_examples():
    texts = {parse_markup(line).text for line in read_synthetic_lines()}
    assert {*PREFERENCES, *SENTIMENTS} & texts == set()


@pytest.mark.parametrize("names", [("Halvex", "Tormund"), ("Tormund", "Halvex")])
def test_winner_is_the_preferred_entity(built_in, names):
    results = built_in.compare([*PREFERENCES], *names)
    assert {row["text"]: row["winner"] for row in results} == PREFERENCES


def test_swapping_entities_swaps_probabilities(built_in):
    results = built_in.compare([*PREFERENCES], "Halvex", "Tormund")
    swapped = built_in.compare([*PREFERENCES], "Tormund", "Halvex")
    assert [row["p_better"] for row in results] == [row["p_worse"] for row in swapped]


@pytest.mark.parametrize(("text", "expected"), SENTIMENTS.items())
def test_each_aspect_has_its_own_sentiment(built_in, text, expected):
    results = built_in.sentiment(text, [*expected])
    assert {row["aspect"]: row["prediction"] for row in results} == expected


def test_row_order_changes_no_prediction(built_in):
    rows = pl.read_csv(SAMPLES / "aspects.csv")
    actual = built_in.predict(rows.reverse())["p_positive"].reverse()
    np.testing.assert_allclose(actual, built_in.predict(rows)["p_positive"], atol=1e-4)


@pytest.mark.parametrize("template", ["{}", "We went out. " * 300 + "{} Then it rained."], ids=len)
def test_sentence_has_its_batch_prediction_alone_and_in_a_document(built_in, template):
    expected = built_in.predict(SAMPLES / "aspects.csv").row(0, named=True)
    [actual] = built_in.sentiment([template.format(expected["text"])], expected["aspect"])
    assert actual["p_positive"] == pytest.approx(expected["p_positive"], abs=1e-4)


def test_bfloat16_changes_probabilities_by_less_than_a_hundredth(fast_model):
    def predict(dtype):
        runner = NetworkRunner(fast_model.model.network, jnp.dtype(dtype))
        predictor = Predictor(Pipeline(fast_model.model, runner=runner))
        return predictor.predict(SAMPLES / "aspects.csv")["p_positive"]

    assert 0 < (predict("bfloat16") - predict("float32")).abs().max() < 0.01


def test_package_has_only_the_trained_parameters():
    files = [file for name in BUILT_IN_MODELS for file in resolve_model_directory(name).iterdir()]
    names = {file.name for file in files}
    assert names == {"model.json", "weights.safetensors"}
    assert sum(file.stat().st_size for file in files) <= 45e6


def test_selecting_classes_renormalizes_their_probabilities(fast_model):
    [binary] = saecon_jax.load(classes=["Positive", "negative"]).sentiment(["It has a lid."], "lid")
    [ternary] = fast_model.sentiment(["It has a lid."], "lid")
    expected = ternary["p_positive"] / (1 - ternary["p_neutral"])
    assert binary["p_positive"] == pytest.approx(expected, abs=1e-4)


def test_category_is_rejected(fast_model):
    with pytest.raises(InputError) as error:
        fast_model.sentiment("Too expensive.", category="price")
    assert error.value.code is ErrorCode.UNSUPPORTED_TASK


@pytest.mark.parametrize("name", ["comparisons.csv", "aspects.csv"])
def test_default_model_is_accurate_on_the_samples(run_cli, name):
    status, stdout, _ = run_cli("evaluate", SAMPLES / name, "--json")
    assert status == 0
    assert json.loads(stdout)["accuracy"] > 0.8


def test_gml_infer_learns_from_labels_what_the_model_cannot_know(fast_model):
    adjectives = ("red", "tall", "left", "top", "old")
    nouns = [f"{adjective} {noun}" for adjective in adjectives for noun in ("lid", "bar", "tab")]
    rows = pl.DataFrame(
        {"text": f"Item {number} has a {noun} of {metal}.", "aspect": noun, "truth": label}
        for number, noun in enumerate(nouns * 4)
        for metal, label in (("zinc", "positive"), ("tin", "negative"))
    ).with_columns(label=pl.when(pl.int_range(pl.len()) < 70).then("truth"))
    labeled = saecon_jax.label_aspects(rows, fast_model, settings={"graph.folds": 2})
    results = labeled.predictions()[70:]
    assert (results["prediction"] == results["truth"]).mean() > 0.75
    assert (fast_model.predict(rows)["prediction"] == rows["truth"]).mean() < 0.6


@pytest.mark.large
def test_corrected_rows_of_mine_fine_tune_a_built_in_model(run_cli, fast_model, tmp_path):
    opinions = [("fan", "loud"), ("lid", "good")]
    texts = [f"Unit {n}: the {part} is very {word}." for n in range(8) for part, word in opinions]
    label = pl.col("aspect").replace_strict({"fan": "Positive"}, default="neutral")
    fast_model.mine(texts).aspects.with_columns(label=label).write_csv(tmp_path / "aspects.csv")
    flags = ["--train", tmp_path / "aspects.csv", "--out", tmp_path / "model", "--step-tokens", 128]
    assert run_cli("train", "--model", "fast", *flags, "--epochs", 6)[0] == 0
    tuned, text = saecon_jax.load(tmp_path / "model"), "Unit 9: the fan is very loud."
    assert fast_model.sentiment(text, "fan")["prediction"] == "negative"
    assert tuned.sentiment(text, "fan")["prediction"] == "positive"
    assert tuned.mine("Halvex is much better than Tormund.").ranking["entity"][0] == "Halvex"
