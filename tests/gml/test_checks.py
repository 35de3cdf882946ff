"""An invalid graph raises a GraphError that names the argument and its value."""

import re

import numpy as np
import pytest
from scipy import sparse

from gml_jax import GraphError, Relation, Settings, build_graph, infer

pytestmark = pytest.mark.usefixtures("disable_type_checks")

NAN_AT_1_0 = np.array([[1, 2], [np.nan, 1], [1, 1]])
EMBEDDINGS = np.ones((3, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [0.0, 1.0]}, "labels must be a non-empty vector of integers"),
        ({"labels": []}, "labels must be a non-empty vector of integers"),
        ({"labels": [0, 1, -2]}, "labels[2] is -2"),
        ({"labels": [-1, -1]}, "provide labels or scores"),
        ({"labels": [-1, -1], "scores": np.zeros((2, 2))}, "provide labels or scores"),
        ({"labels": [0, -1]}, "only one class"),
        ({"labels": [0, 2], "num_classes": 2}, "labels[1] is 2"),
        ({"labels": [0, 1000]}, "1,001 classes"),
        ({"labels": np.arange(200_000) % 1000}, "over the limit"),
        ({"num_classes": "2"}, "num_classes is '2'"),
        ({"num_classes": 2.5}, "num_classes is 2.5"),
        ({"scores": NAN_AT_1_0}, "scores[1, 0] is nan"),
        ({"scores": -np.ones((3, 2))}, "not logits"),
        ({"scores": np.ones((2, 2))}, "a row for each of the 3 variables"),
        ({"scores": np.ones((3, 2)), "num_classes": 3}, "scores has 2 columns"),
        ({"features": sparse.csr_array(NAN_AT_1_0)}, "features[1, 0] is nan"),
        ({"features": ["a", "b", "c"]}, "features must be a matrix of numbers"),
        ({"embeddings": np.full((3, 2), 1e300)}, "embeddings[0, 0] is 1e+300"),
        ({"embeddings": EMBEDDINGS, "neighbors": -1}, "neighbors is -1"),
        ({"embeddings": EMBEDDINGS, "neighbors": None}, "neighbors is None"),
        ({"embeddings": EMBEDDINGS, "neighbors": 1.5}, "neighbors is 1.5"),
        ({"embeddings": EMBEDDINGS, "max_distance": 0}, "max_distance is 0"),
        ({"embeddings": EMBEDDINGS, "max_distance": None}, "max_distance is None"),
        ({"relations": {"r": Relation([[0, 3]])}}, "relations['r'].pairs[0, 1] is 3"),
        ({"relations": {"r": Relation([[0, 1, 2], [1, 2, 0]])}}, "of shape (edges, 2)"),
        ({"relations": {str(index): Relation([]) for index in range(257)}}, "257 relations"),
        ({"class_prior": [1, 0]}, "expected 2 positive numbers"),
    ],
)
def test_build_graph_rejects_invalid_argument(arguments, message):
    with pytest.raises(GraphError, match=re.escape(message)):
        build_graph(**{"labels": [0, 1, -1]} | arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [("kind", "similar"), ("kind", 1), *(("strength", value) for value in (-2, 9, None, "2"))],
)
def test_relation_rejects_invalid_argument(name, value):
    with pytest.raises(GraphError, match=f"{name} is {value!r}; expected"):
        Relation([[0, 1]], **{name: value})


def test_infer_rejects_too_few_labels_per_round_for_large_graph():
    graph = build_graph([0, 1] + [-1] * 199_998)
    with pytest.raises(GraphError, match="set it to at least 4,"):
        infer(graph, Settings(labels_per_round=1))


def test_empty_factors_provide_no_evidence():
    graph = build_graph(
        [0, 0, 1, -1],
        relations={"empty": Relation([]), "self_loop": Relation([[3, 3]])},
        features=np.zeros((4, 2)),
        embeddings=np.zeros((4, 3)),
    )
    result = infer(graph)
    assert result.labels.tolist() == [0, 0, 1, 0]
    assert result.has_evidence.tolist() == [True, True, True, False]
