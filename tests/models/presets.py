"""Which presets the contract test trains, and on which rows."""

from functools import cache

import polars as pl

from saecon_jax.config.base import list_presets, read_config
from saecon_jax.models.base import Model
from saecon_jax.models.registry import list_model_classes
from saecon_jax.schema import Task
from tests.reviews import reviews
from tests.support import SAMPLES


def list_contract_presets():
    """Returns a preset of each registered model, or all of them if it compiles no training step."""
    keys = {name: read_config(path)[1]["model"] for name, path in list_presets().items()}
    selected = []
    for key, model_class in sorted(list_model_classes().items()):
        presets = [name for name in keys if keys[name] == key] or [key]
        if model_class.fit_directly is Model.fit_directly:
            presets = [key] if key in presets else presets[-1:]
        selected += presets
    return selected


@cache
def get_test_rows(task):
    """Returns labeled rows that a model on the tiny encoder can learn."""
    if task is Task.COMPARISON:
        return pl.read_csv(SAMPLES / "comparisons.csv")
    return _rename_aspects(reviews(20, seed=1), task)


@cache
def get_training_rows(task):
    """Returns the training table. As in real corpora, `none` is the most frequent comparison."""
    if task is Task.COMPARISON:
        rows = get_test_rows(task)
        return pl.concat([rows, rows.filter(label="none").gather_every(2)])
    return _rename_aspects(reviews(100, vague=0.3), task)


def _rename_aspects(rows, task):
    columns = {name: pl.col("aspect") for name in task.columns}
    return rows.select("text", "review_id", "label", **columns)
