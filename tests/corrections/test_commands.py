"""Corrected tables of `mine`, through `train` and `gml-infer` with the built-in model."""

import polars as pl
import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError

REVIEWS = [
    "The fan is loud.",
    "I ordered it on Monday. The fan is loud.",
    "The lid is sturdy.",
    "It came yesterday and the lid is sturdy.",
    "The jug is awful.",
    "Much quieter than my old Brannock.",
    "Halvex is much better than Tormund.",
]
THEMES = {"fan": ["fan: loud"], "lid": ["lid: sturdy"]}
ASPECT_LABELS, COMPARISON_LABELS = {1: "Positive", 3: "none"}, {6: "none", 7: "worse"}


def add_labels(rows, labels):
    return rows.with_columns(label=pl.col("document").replace_strict(labels, default=None))


def get_predictions(rows, documents=range(1, 6)):
    rows = rows.filter(pl.col("document").is_in(list(documents)))
    return dict(rows["document", "prediction"].rows())


@pytest.fixture(scope="module")
def mined(fast_model):
    return fast_model.mine(REVIEWS, themes=THEMES)


@pytest.fixture(scope="module")
def corrected_model(mined, tmp_path_factory):
    first, second = (tmp_path_factory.mktemp(name) for name in ("aspects", "both"))
    saecon_jax.train(model="fast", train=add_labels(mined.aspects, ASPECT_LABELS), out=first)
    rows = add_labels(mined.comparisons, COMPARISON_LABELS)
    return saecon_jax.train(model="fast", train=rows, out=second, settings={"start": str(first)})


def test_built_in_model_makes_the_predictions_that_are_corrected(mined):
    expected = {1: "negative", 2: "negative", 3: "positive", 4: "positive", 5: "negative"}
    assert get_predictions(mined.aspects) == expected
    assert get_predictions(mined.comparisons, [6, 7]) == {6: "better", 7: "better"}


def test_trained_model_mines_the_corrections(corrected_model):
    actual = corrected_model.mine(REVIEWS, themes=THEMES)
    assert get_predictions(actual.aspects) == {1: "positive", 2: "positive", 5: "negative"}
    assert get_predictions(actual.comparisons, [6, 7]) == {7: "worse"}


@pytest.mark.parametrize("names", [("Halvex", "Tormund"), ("Tormund", "Halvex")])
def test_corrected_winner_ignores_entity_order(corrected_model, names):
    assert corrected_model.compare([REVIEWS[6]], *names)[0]["winner"] == "Tormund"


def test_other_rows_keep_their_probabilities(corrected_model, fast_model):
    [actual], [expected] = (
        m.sentiment(["The fan is quiet."], "fan") for m in (corrected_model, fast_model)
    )
    assert actual["p_positive"] == pytest.approx(expected["p_positive"], abs=1e-6)


def test_missing_corrector_file_is_reported(corrected_model, tmp_path):
    for file in corrected_model.model.directory.iterdir():
        if file.name != "aspect-corrector.safetensors":
            (tmp_path / file.name).symlink_to(file)
    with pytest.raises(InputError) as error:
        saecon_jax.load(tmp_path)
    assert error.value.code is ErrorCode.INVALID_MODEL


def test_report_applies_a_theme_renamed_in_the_list(mined, tmp_path):
    mined.save(tmp_path)
    path = tmp_path / "themes.txt"
    path.write_text(path.read_text().replace("\nfan,", "\nCooling,"))
    assert "Cooling" in saecon_jax.report(tmp_path).themes["theme"]


def test_gml_infer_spreads_aspect_labels(mined, fast_model):
    labeled = saecon_jax.label_aspects(add_labels(mined.aspects, ASPECT_LABELS), fast_model)
    expected = {1: "positive", 2: "positive", 3: "none", 4: "none", 5: "negative"}
    assert get_predictions(labeled.predictions()) == expected
    assert labeled.changed_count == 2
    assert labeled.evidence([2])["name"][0] == "labels"


def test_gml_infer_labels_comparisons_with_an_unstated_side(mined, fast_model):
    rows = add_labels(mined.comparisons, {7: "worse"})
    actual = saecon_jax.label_aspects(rows, fast_model).predictions()
    expected = [("better", None, None), ("worse", "Tormund", "Tormund")]
    assert actual["prediction", "winner", "winner_name"].rows() == expected


def test_train_reports_a_table_without_a_usable_row(tmp_path):
    rows = [{"text": "The fan is loud.", "aspect": "lid", "label": "positive"}]
    with pytest.raises(InputError) as error:
        saecon_jax.train(model="fast", train=rows, out=tmp_path)
    assert error.value.code is ErrorCode.INSUFFICIENT_DATA


@pytest.mark.parametrize(("duplicate_count", "expected"), [(1, "negative"), (90, "positive")])
def test_many_duplicates_outweigh_a_label_on_a_short_text(fast_model, duplicate_count, expected):
    labels = ["negative", *[None] * duplicate_count]
    rows = pl.DataFrame({"text": "Good app", "aspect": "app", "label": labels})
    actual = saecon_jax.label_aspects(rows, fast_model).results["prediction"]
    assert actual.to_list() == ["negative", *[expected] * duplicate_count]


def test_train_warns_of_an_overruled_label(tmp_path, caplog):
    rows = pl.DataFrame({"text": "Good app", "aspect": "app", "label": ["negative", *[None] * 90]})
    model = saecon_jax.train(model="fast", train=rows, out=tmp_path)
    assert model.sentiment(["Good app"], "app")[0]["prediction"] == "positive"
    assert "1 labeled rows keep another prediction" in caplog.text
