"""Validation, normalization and metadata of every field of Settings."""

import re
from dataclasses import asdict, fields

import jax.numpy as jnp
import numpy as np
import pytest

from gml_jax import GraphError, Relation, Settings, build_graph, infer

pytestmark = pytest.mark.usefixtures("disable_type_checks")

FIELDS = {field.name: field for field in fields(Settings)}
BOOL_FIELDS = [name for name, field in FIELDS.items() if field.type is bool]
FLOAT_FIELDS = [name for name, field in FIELDS.items() if field.type is float]
INTEGER_FIELDS = [name for name in FIELDS if name not in BOOL_FIELDS + FLOAT_FIELDS]


def assert_rejected(name, value):
    with pytest.raises(GraphError, match="^" + re.escape(f"{name} is {value!r}; expected")):
        Settings(**{name: value})


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("value", ["1", "false", float("nan"), float("inf"), -1, [1], np.ones(2)])
def test_invalid_value_is_rejected(name, value):
    assert_rejected(name, value)


@pytest.mark.parametrize("name", [name for name in FIELDS if name != "labels_per_round"])
def test_none_is_rejected_for_required_field(name):
    assert_rejected(name, None)


def test_none_is_accepted_for_labels_per_round():
    assert Settings(labels_per_round=None) == Settings()


@pytest.mark.parametrize("name", INTEGER_FIELDS + FLOAT_FIELDS)
def test_bool_is_rejected_for_numeric_field(name):
    assert_rejected(name, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("labels_per_round", 0),
        ("warmup", 0),
        ("top_k", 2.5),
        ("top_m", 2**31),
        ("relearn_every", 0.0),
        ("guess_weight", 1.5),
        ("edge_doubt", 0),
        ("feature_doubt", 1e-300),
        ("feature_penalty", 1e13),
        ("hard_guesses", 2),
    ],
)
def test_out_of_range_value_is_rejected(name, value):
    assert_rejected(name, value)


def test_invalid_numpy_scalar_is_reported_as_python_value():
    with pytest.raises(GraphError, match="edge_doubt is nan; expected"):
        Settings(edge_doubt=np.float32("nan"))


@pytest.mark.parametrize(
    ("names", "values", "expected"),
    [
        (INTEGER_FIELDS, [3.0, np.uint8(3), np.float32(3), np.array(3), jnp.array(3)], 3),
        (FLOAT_FIELDS, [1, np.int64(1), np.float16(1), np.float64(1), jnp.array(1.0)], 1.0),
        (BOOL_FIELDS, [1, np.True_, jnp.array(True)], True),
        (BOOL_FIELDS, [0, np.False_, jnp.array(False)], False),
    ],
    ids=["int", "float", "true", "false"],
)
def test_scalar_is_converted_to_field_type(names, values, expected):
    for name in names:
        for value in values:
            converted = getattr(Settings(**{name: value}), name)
            assert type(converted) is type(expected), (name, value)
            assert converted == expected, (name, value)


def test_numpy_settings_give_same_result_as_python_settings():
    graph = build_graph([0, -1, -1, 1], relations={"edge": Relation([[0, 1], [2, 3]])})
    settings = Settings(labels_per_round=1)
    numpy_settings = Settings(**{name: np.array(value) for name, value in asdict(settings).items()})
    result = infer(graph, numpy_settings)
    np.testing.assert_array_equal(result.probabilities, infer(graph, settings).probabilities)


@pytest.mark.parametrize("name", FIELDS)
def test_field_has_one_line_help_text(name):
    assert len(FIELDS[name].metadata["help"].splitlines()) == 1
