"""What every registered model must do. A new model is covered as soon as it is in the registry."""

import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import saecon_jax
from saecon_jax import ErrorCode, InputError, Predictor
from saecon_jax.config.base import list_presets
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.models.registry import get_model_class, list_model_classes, resolve_config
from saecon_jax.schema import Task
from tests.models.presets import get_test_rows, list_contract_presets

PRESETS = list_contract_presets()
PROBABILITIES = pl.col("^p_.*$")

# Each would compile its own training step. test_aspect_baselines.py covers them without training.
SLOW_PRESETS = ("aen", "ph-sum", "qacg", "rgat")
PARAMETERS = {p: pytest.param(p, marks=[pytest.mark.large] * (p in SLOW_PRESETS)) for p in PRESETS}

all_models = pytest.mark.parametrize("preset", PARAMETERS.values())
comparison_models = pytest.mark.parametrize(
    "preset",
    [p for p in PRESETS if Task.COMPARISON in get_model_class(resolve_config(p, None).model).tasks],
)


@pytest.fixture
def predictor(get_predictor, preset):
    return get_predictor(preset)


@pytest.fixture
def rows(predictor):
    """Rows of the task that the model was trained on."""
    return get_test_rows(predictor.pipeline.tasks[0])


@pytest.mark.parametrize("name", list_presets())
def test_preset_resolves_to_the_config_of_a_registered_model(name):
    config = resolve_config(name, None)
    assert type(config) is list_model_classes()[config.model].config_class


def test_contract_covers_every_registered_model():
    assert {resolve_config(name, None).model for name in PRESETS} == set(list_model_classes())


@pytest.mark.parametrize("preset", [PARAMETERS[name] for name in PRESETS if name != "majority"])
def test_training_beats_the_majority_baseline(predictor, preset, rows):
    # ED-GAT reads only the entities' neighbors in the tiny parser's arbitrary trees.
    margin = 0.15 if preset == "ed-gat" else 0.25
    report = predictor.evaluate(rows)
    assert report["accuracy"] > report["majority_baseline"] + margin


@all_models
def test_copied_directory_predicts_like_the_model_in_memory(get_run, preset, rows, tmp_path):
    predictor, trained_model = get_run(preset)
    loaded = saecon_jax.load(shutil.copytree(predictor.model.directory, tmp_path / "copy"))
    loaded.model.prior_corrections.clear()  # A correction is first applied after loading.
    assert_frame_equal(loaded.predict(rows), Predictor(Pipeline(trained_model)).predict(rows))


@all_models
def test_directory_has_no_training_text(predictor):
    files = (path for path in predictor.model.directory.rglob("*") if path.is_file())
    phrases = (b"Kestrel", b"The lid is")
    assert [path for path in files if any(map(path.read_bytes().__contains__, phrases))] == []


@all_models
def test_results_follow_the_input_columns(predictor, rows):
    assert_frame_equal(predictor.predict(rows)[:, : rows.width], rows)


@all_models
def test_prediction_is_the_mode_of_a_distribution(predictor):
    for task in predictor.pipeline.tasks:
        results = predictor.predict(get_test_rows(task))
        probabilities = results.select(PROBABILITIES).to_numpy()
        predicted = [row[f"p_{row['prediction']}"] for row in results.iter_rows(named=True)]
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
        np.testing.assert_array_equal(predicted, probabilities.max(axis=1))
        np.testing.assert_array_equal(predicted, results["confidence"])


@all_models
def test_empty_input_gives_no_rows_and_all_columns(predictor):
    for rows in map(get_test_rows, predictor.pipeline.tasks):
        assert_frame_equal(predictor.predict(rows.clear()), predictor.predict(rows).clear())


@all_models
def test_unusable_rows_get_a_status_and_no_prediction(predictor, rows):
    column = predictor.pipeline.tasks[0].columns[0]
    row = rows.row(0, named=True)
    results = predictor.predict([row | {"text": None}, row, row | {column: "absent"}])
    assert results["status"].to_list() == ["empty_text", "ok", "not_found"]
    assert results["prediction"].is_null().to_list() == [True, False, True]


@all_models
def test_predict_is_batch_invariant(predictor):
    for task in predictor.pipeline.tasks:
        rows = get_test_rows(task).sample(fraction=1, shuffle=True, seed=0)
        alone = pl.concat(map(predictor.predict, rows.head(5).iter_slices(1)))
        assert_frame_equal(alone, predictor.predict(rows).head(5), abs_tol=1e-5)


@all_models
def test_labels_change_no_prediction(predictor, rows):
    shuffled = rows.with_columns(pl.col("label").shuffle(seed=0))
    actual, expected = (predictor.predict(table).drop("label") for table in (shuffled, rows))
    assert_frame_equal(actual, expected, check_exact=True)


@all_models
def test_unsupported_task_is_rejected(predictor):
    for task in {Task.COMPARISON, Task.ASPECT, Task.CATEGORY} - set(predictor.pipeline.tasks):
        with pytest.raises(InputError) as error:
            predictor.predict(get_test_rows(task))
        assert error.value.code is ErrorCode.UNSUPPORTED_TASK


@comparison_models
def test_swapping_entities_swaps_the_results_exactly(predictor):
    rows = get_test_rows(Task.COMPARISON)
    swapped = predictor.predict(rows.with_columns(entity_a="entity_b", entity_b="entity_a"))
    restored = swapped.with_columns(
        pl.col("prediction").replace({"better": "worse", "worse": "better"}),
        entity_a="entity_b",
        entity_b="entity_a",
        p_better="p_worse",
        p_worse="p_better",
        sentiment_a="sentiment_b",
        sentiment_b="sentiment_a",
    )
    assert_frame_equal(restored, predictor.predict(rows), check_exact=True)
