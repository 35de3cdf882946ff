"""The Python interface of a trained model. What all models share is in the contract test."""

from unittest import mock

import jax
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.inference import runner, tables
from saecon_jax.runtime.devices import ACCELERATOR_TOKEN_BUDGET, CPU_TOKEN_BUDGET
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS
from tests.support import SAMPLES
from tests.training.runs import STORED


@pytest.fixture(scope="module")
def results(saecon_model):
    return saecon_model.predict(SAMPLES / "comparisons.csv")


def test_winner_is_the_entity_that_the_prediction_prefers(results):
    assert set(results["prediction"]) == set(COMPARISON_LABELS)
    for row in results.iter_rows(named=True):
        winners = {"better": row["entity_a"], "worse": row["entity_b"], "none": None}
        assert row["winner"] == winners[row["prediction"]]


def test_both_entities_have_a_sentiment(results):
    assert {*results["sentiment_a"], *results["sentiment_b"]} <= set(SENTIMENT_LABELS)


def test_compare_returns_a_row_of_predict(saecon_model, results):
    expected = results.drop("label").row(0, named=True)
    actual = saecon_model.compare(expected["text"], expected["entity_a"], expected["entity_b"])
    assert actual == pytest.approx(expected, abs=1e-5)


def test_every_row_is_returned_in_order_with_a_status(saecon_model):
    filler = "The day was long. " * 300
    cases = [
        ("Oak beats pine.", "oak", "pine", "ok"),
        (None, "oak", "pine", "empty_text"),
        ("Oak beats pine.", "oak", "elm", "not_found"),
        ("Oak beats pine.", "oak", None, "not_found"),
        ("Oak beats oak.", "oak", "OAK", "same_entity"),
        (f"Oak. {filler} Pine.", "oak", "pine", "too_far_apart"),
        (f"{filler} Oak beats pine. {filler}", "oak", "pine", "ok"),
        ("Oak beats pine.", "oak", "pine", "ok"),
    ]
    *columns, statuses = zip(*cases, strict=True)
    results = saecon_model.compare(*columns)
    assert [row["status"] for row in results] == list(statuses)
    assert [row["prediction"] is None for row in results] == [s != "ok" for s in statuses]
    assert results[0] == results[-1]


def test_offsets_select_one_mention_instead_of_all(saecon_model):
    row = {"text": "The top lid is strong, but the side lid is flimsy.", "aspect": "lid"}
    spans = [{"aspect_start": 8, "aspect_end": 11}, {"aspect_start": 36, "aspect_end": 39}, {}]
    results = saecon_model.predict([row | span for span in spans])
    assert results["mentions"].to_list() == [1, 1, 2]
    assert results["p_positive"].n_unique() == 3


def test_whitespace_and_unicode_normalization_change_no_prediction(saecon_model):
    texts = ["Café Uno is nicer than Dos.", "  Cafe\u0301\u00a0Uno is\r\nnicer  than Dos. "]
    normalized, raw = saecon_model.compare(texts, "café uno", "Dos")
    assert normalized["status"] == "ok"
    assert raw | {"text": ""} == normalized | {"text": ""}


def test_evaluate_counts_a_row_without_a_prediction_as_wrong(saecon_model, results):
    correct = results.filter(pl.col("prediction") == pl.col("label"))[:4, :4]
    unmatched = correct[:1].with_columns(entity_a=pl.lit("absent"))
    report = saecon_model.evaluate(pl.concat([correct, unmatched]))
    assert report["rows"] == 5
    assert report["unanswered"] == 1
    assert report["accuracy"] == 0.8


def test_empty_lists_give_no_results(saecon_model):
    assert saecon_model.compare([], [], []) == []


def test_lists_of_unequal_length_are_rejected(saecon_model):
    with pytest.raises(InputError) as error:
        saecon_model.compare(["Oak beats pine."], ["oak", "oak"], "pine")
    assert error.value.code is ErrorCode.INVALID_VALUE


@pytest.mark.parametrize("kind", ["dicts", "columns", "pandas"])
def test_in_memory_table_gives_the_results_of_a_polars_frame(saecon_model, kind):
    rows = pl.read_csv(SAMPLES / "questions.csv")
    table = rows.to_dicts() if kind == "dicts" else rows.to_dict(as_series=False)
    if kind == "pandas":
        table = pytest.importorskip("pandas").DataFrame(table)
    assert_frame_equal(saecon_model.predict(table), saecon_model.predict(rows), check_exact=True)


@pytest.mark.parametrize(
    ("name", "token_budget", "max_shapes"),
    # A shape for each row count. With a parser, the focus graphs can double their capacity.
    [("saecon", CPU_TOKEN_BUDGET, 3), ("miner", ACCELERATOR_TOKEN_BUDGET, 4)],
)
def test_mixed_input_compiles_few_shapes_within_the_token_budget(
    monkeypatch, name, token_budget, max_shapes
):
    for module in (runner, tables):
        monkeypatch.setattr(module, "get_token_budget", lambda: token_budget)
    spies = [mock.Mock(wraps=function) for function in (runner._encode, runner._score)]
    monkeypatch.setattr(runner, "_encode", spies[0])
    monkeypatch.setattr(runner, "_score", spies[1])
    model, random = saecon_jax.load(STORED / f"{name}-format-1"), np.random.default_rng(0)
    for count in (1, 2, 7, 30, 100, 400, 1100):
        texts = [f"Oak {'is ' * random.integers(50)}pine {number}." for number in range(count)]
        assert len(model.compare(texts, "oak", "pine")) == count
    for spy in spies:
        shapes = {tuple(map(np.shape, jax.tree.leaves(c.args[2:]))) for c in spy.call_args_list}
        assert len(shapes) <= max_shapes
        assert max(np.prod(shape) for call in shapes for shape in call) <= 32 * token_budget


def test_only_the_first_single_text_compiles(caplog):
    jax.clear_caches()
    model = saecon_jax.load()
    model.sentiment("The lid leaks.", "lid")
    with jax.log_compiles():
        for count in (1, 60, 124, 130, 250, 1000):
            assert model.sentiment("The lid is " + "so " * count + "bad.", "lid")["status"] == "ok"
    assert "Compiling" not in caplog.text
