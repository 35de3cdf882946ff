"""The classes that a sentiment model takes from its training table."""

import polars as pl
import pytest

from saecon_jax import ErrorCode, InputError
from saecon_jax.datasets.classes import add_unmentioned_categories, infer_classes
from saecon_jax.io.inputs import open_table
from saecon_jax.schema import Task


def build_table(labels):
    rows = [{"text": "The lid.", "aspect": "lid", "label": label} for label in labels]
    return open_table(rows, [Task.ASPECT])[0]


@pytest.mark.parametrize(
    ("labels", "intended"),
    [
        (["Positive", "positive ", "negative", "postive"], "positive"),
        (["praise"] * 3 + ["gripe", "prase"], "praise"),
    ],
)
def test_misspelled_label_is_rejected_with_its_row_and_a_suggestion(labels, intended):
    with pytest.raises(InputError, match=f"'{intended}'") as error:
        infer_classes(build_table(labels))
    assert error.value.code is ErrorCode.INVALID_VALUE
    assert error.value.location.endswith(f"row {len(labels) - 1}")


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (["positive", "Positive"], ErrorCode.INSUFFICIENT_DATA),
        ([None, " "], ErrorCode.INSUFFICIENT_DATA),
        (list(map(str, range(101))), ErrorCode.LIMIT_EXCEEDED),
    ],
)
def test_too_few_or_too_many_classes_are_rejected(labels, code):
    with pytest.raises(InputError) as error:
        infer_classes(build_table(labels))
    assert error.value.code is code


def test_similar_names_can_be_different_classes():
    labels = ["helpful"] * 9 + ["unhelpful"] + ["2 stars"] * 9 + ["3 stars"]
    assert infer_classes(build_table(labels))[0] == sorted(set(labels))


def test_unmentioned_category_is_one_that_no_row_of_the_text_has():
    rows = [("A", "food"), ("A", "price"), ("B", "food"), ("B", "price"), ("B", "view")]
    frame = pl.DataFrame(rows, ["text", "category"], orient="row")
    table, task = open_table(frame.with_columns(label=pl.lit("positive")), [Task.CATEGORY])
    added = add_unmentioned_categories(table, task, seed=0).frame[len(rows) :]
    assert added.rows() == [("A", "view", "not_mentioned")]
