"""`label_aspects` and `gml-infer FILE`."""

import json

import numpy as np
import polars as pl
import pytest

from saecon_jax import ErrorCode, InputError, label_aspects
from saecon_jax.cli import gml_infer
from saecon_jax.labeling import evidence, validation
from tests.reviews import reviews

ROWS = reviews(60, seed=1, vague=0.3)
UNLABELED = ROWS.drop("label")
UNGROUPED = UNLABELED.drop("review_id")
NO_VALIDATION = {"graph.folds": 0}


def compute_accuracy(results, mask=slice(None)):
    return (results["prediction"] == ROWS["label"]).to_numpy()[mask].mean()


@pytest.fixture(scope="module")
def labeled(sgml_model):
    return label_aspects(UNLABELED, sgml_model)


def test_graph_is_used_if_it_wins_validation(labeled):
    assert labeled.used_graph
    assert labeled.validation.graph_wins
    assert "the graph beat the classifier" in str(labeled.validation)


def test_other_sentences_of_a_review_resolve_ambiguous_ones(sgml_model, labeled):
    baseline = compute_accuracy(sgml_model.predict(UNLABELED))
    assert compute_accuracy(labeled.results) > max(baseline + 0.08, 0.95)


def test_predictions_start_with_the_input_columns(labeled):
    assert labeled.predictions().columns[:3] == UNLABELED.columns


def test_inference_starts_in_round_one(labeled):
    assert labeled.results["round"].min() == 1


def test_label_next_ranks_ambiguous_rows_first(labeled):
    ranked = labeled.predictions().sort("label_next")
    assert ranked["label_next"].to_list() == list(range(1, len(ROWS) + 1))
    assert ranked[:10]["text"].str.contains("little").all()


def test_review_order_and_ignored_labels_change_no_prediction(sgml_model, labeled):
    shuffled = ROWS.with_columns(pl.col("label").shuffle(0)).with_row_index()
    shuffled = shuffled.sort(pl.col("review_id").hash(), "index")
    actual = label_aspects(shuffled, sgml_model, ignore_labels=True).predictions().sort("index")
    assert actual["prediction"].equals(labeled.results["prediction"])
    np.testing.assert_allclose(actual["p_positive"], labeled.results["p_positive"], atol=1e-4)


def test_chunk_size_changes_no_prediction(sgml_model, labeled, monkeypatch):
    monkeypatch.setattr(evidence, "_INPUT_BASIS_ITEMS", 100)
    actual = label_aspects(UNLABELED, sgml_model).results
    np.testing.assert_allclose(actual["p_positive"], labeled.results["p_positive"], atol=1e-4)


def test_evidence_sums_to_the_log_odds(labeled):
    totals = labeled.evidence().group_by("row", maintain_order=True).agg(pl.sum("log_odds"))
    confidence = 1 / (1 + np.exp(-totals["log_odds"].to_numpy()))
    np.testing.assert_allclose(confidence, labeled.results["confidence"], atol=2e-3)


def test_evidence_names_networks_groups_and_relations(labeled):
    assert {"classifier", "siamese", "review", "next_sentence"} < set(labeled.evidence()["name"])


def test_evidence_shows_the_neighbor_row(labeled):
    edges = labeled.evidence([1]).filter(name="next_sentence")
    assert edges.select("neighbor", "neighbor_text").rows() == [("row 2", ROWS["text"][1])]


def test_evidence_rejects_row_zero(labeled):
    with pytest.raises(InputError) as raised:
        labeled.evidence([0])
    assert raised.value.parameter == "explain"


def test_star_rating_raises_accuracy_without_labels(sgml_model):
    stars = ROWS["label"].replace({"negative": "1", "positive": "5,0"})
    rows = UNGROUPED.with_columns(Stars=stars)
    result = label_aspects(rows, sgml_model, factors=["stars"], settings=NO_VALIDATION)
    assert compute_accuracy(result.results) > compute_accuracy(sgml_model.predict(UNGROUPED)) + 0.08
    assert result.weights().filter(factor="group", name="stars")["weight"].item() > 0


class TestLabelsThatContradictTheNetworks:
    expected = ROWS["label"].set(ROWS["text"].str.contains("little|rich"), "negative")
    has_label = pl.Series(np.arange(len(ROWS)) % 2 == 0)

    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, sgml_model):
        rows = UNGROUPED.with_columns(label=cls.expected.set(~cls.has_label, None))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(validation, "_MAX_OTHER_NODES", 100)
            patch.setattr(validation, "_MAX_VALIDATION_NODES", 80)
            return label_aspects(rows, sgml_model)

    def test_validation_uses_a_sample_of_the_labels(self, result):
        assert result.validation.input_rows == 80
        assert result.validation.stored_rows == 0

    def test_labeled_rows_keep_their_labels(self, result):
        rows = result.results.filter(self.has_label)
        assert rows["prediction"].equals(self.expected.filter(self.has_label))
        assert set(rows["round"]) == {0}

    def test_only_rows_without_a_labeled_duplicate_are_ranked(self, result):
        has_labeled_duplicate = ROWS["text"].is_in(ROWS["text"].filter(self.has_label).implode())
        assert result.results["label_next"].is_null().equals(has_labeled_duplicate)

    def test_unlabeled_rows_are_corrected(self, result, sgml_model):
        accuracy, baseline = (
            (results["prediction"] == self.expected).filter(~self.has_label).mean()
            for results in (result.results, sgml_model.predict(UNGROUPED))
        )
        assert accuracy > baseline + 0.1


def test_graph_that_loses_validation_falls_back_on_the_classifier(sgml_model, caplog):
    settings = {
        "graph.scores": "none",
        "graph.discourse": False,
        "graph.neighbors": 0,
        "graph.partners": 0,
    }
    result = label_aspects(UNGROUPED, sgml_model, settings=settings)
    assert not result.used_graph
    assert "did not beat" in str(result.validation)
    assert "`graph.fallback`" in caplog.text
    assert result.results["prediction"].equals(sgml_model.predict(UNGROUPED)["prediction"])


def test_unusable_and_duplicate_rows_are_returned(sgml_model):
    text = "The lid is strong 1."
    rows = [
        (text, "lid", None),
        (" ", "lid", None),
        (text, "menu", None),
        (text, "LID", "Negative"),
    ]
    table = pl.DataFrame(rows, ["text", "aspect", "label"], orient="row")
    results = label_aspects(table, sgml_model, settings=NO_VALIDATION).results
    assert results["status"].to_list() == ["ok", "empty_text", "not_found", "ok"]
    assert results["prediction"].to_list() == ["negative", None, None, "negative"]
    assert results["round"].to_list() == [1, None, None, 0]


@pytest.mark.parametrize("row_count", [0, 1])
def test_table_without_a_usable_row_is_rejected(sgml_model, row_count):
    rows = pl.DataFrame({"text": ["The lid is strong."], "aspect": ["menu"]})[:row_count]
    with pytest.raises(InputError) as raised:
        label_aspects(rows, sgml_model)
    assert raised.value.code == ErrorCode.INSUFFICIENT_DATA


def test_paper_graph_has_five_relations_and_labels_one_row_per_round(sgml_model):
    text = "The lid is strong but the menu is filthy."
    shift = pl.DataFrame({"text": text, "aspect": ["lid", "menu"], "review_id": "last"})
    rows = UNLABELED.vstack(shift)
    result = label_aspects(rows, sgml_model, config="sgml-paper", settings=NO_VALIDATION)
    weights = result.weights().filter(pl.col("factor") != "prior")
    assert dict(zip(weights["name"], weights["weight"] > 0, strict=True)) == {
        "discourse_different": False,
        "discourse_same": True,
        "neighbors": True,
        "siamese_different": False,
        "siamese_same": True,
    }
    assert sorted(result.results["round"]) == list(range(1, len(rows) + 1))
    assert compute_accuracy(result.results[:-2]) > 0.8


def test_lexicon_config_takes_only_the_classes_of_a_model(sgml_model, tiny_lexicon):
    actual, expected = (
        label_aspects(UNLABELED, m, config="gml-lexicon") for m in (sgml_model, None)
    )
    assert actual.results.equals(expected.results)


@pytest.mark.parametrize("config", ["gml-lexicon", "gml-clusters", "gml-hybrid"])
def test_lexicon_configs_infer_ambiguous_rows(sgml_model, tiny_lexicon, tiny_encoder, config):
    has_clusters = config != "gml-lexicon"
    settings = NO_VALIDATION | ({"graph.clusters": str(tiny_encoder)} if has_clusters else {})
    model = sgml_model if config == "gml-hybrid" else None
    result = label_aspects(UNLABELED, model, config=config, settings=settings)
    is_ambiguous = ROWS["text"].str.contains("little")
    assert (result.results["round"] > 0).equals(is_ambiguous)
    assert compute_accuracy(result.results, is_ambiguous) > 0.75
    assert result.weights()["name"].str.starts_with("cluster").any() == has_clusters


@pytest.fixture
def command_arguments(sgml_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.rename({"review_id": "Review"}).write_csv("rows.csv", separator=";")
    return ["rows.csv", "--model", str(sgml_directory), "--review-id-column", "review"]


def test_gml_infer_matches_label_aspects(command_arguments, labeled, capsys):
    flags = ["--ignore-labels", "--out", "out.csv", "--evidence", "evidence.csv", "--explain", "3"]
    assert gml_infer.main([*command_arguments, *flags]) == 0
    assert "cross-validation on 104 of the model's dev rows" in capsys.readouterr().err
    assert pl.read_csv("out.csv")["prediction"].equals(labeled.results["prediction"])
    assert set(pl.read_csv("evidence.csv")["row"]) == {3}


def test_evaluate_graph_scores_the_result_of_label_aspects(command_arguments, labeled, run_cli):
    status, stdout, _ = run_cli("evaluate", *command_arguments, "--graph", "--json")
    assert status == 0
    assert json.loads(stdout)["accuracy"] == compute_accuracy(labeled.results)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--factors", "stars"], "'stars'"),
        (["--factors", "Label"], "--factors"),
        (["--label-column", "mood"], "'mood'"),
        (["--review-id-column", "post"], "'post'"),
        (["--label-column", "review"], "rows.csv, line 2"),
        (["--folds", "1"], "folds"),
        (["--top-k", "0"], "top_k"),
    ],
)
def test_invalid_flag_prints_one_line_and_writes_nothing(
    command_arguments, tmp_path, capsys, flags, expected
):
    assert gml_infer.main([*command_arguments, "--out", "out.csv", *flags]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert expected in line
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    "flags", [["--model", "sgml"], ["--config", "sgml-small"], ["--model", "bert-spc"]]
)
def test_train_help_lists_the_flags_of_the_named_model(run_cli, flags):
    _, stdout, _ = run_cli("train", *flags, "--help")
    assert "--siamese.width" in stdout
    assert "--sgcn" not in stdout


def test_corrections_fit_no_weight_of_the_graph(sgml_model):
    rows = reviews(60, seed=1, vague=0.3).drop("label").unique(["text", "aspect"], keep="first")
    predicted = sgml_model.predict(rows)["prediction"]
    opposite = predicted.replace_strict({"positive": "negative"}, default="positive")
    rows = rows.with_columns(label=pl.when(pl.row_index() < 60).then(opposite))
    labeled = label_aspects(rows, sgml_model)
    assert labeled.results["prediction"][:60].equals(opposite[:60])
    assert labeled.validation.input_rows == 0
