"""Relations without a kind."""

import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.generated_graphs import GraphSpec, sample_graph
from gml_jax import Relation, Settings, build_graph, infer
from gml_jax.compatibility import MAX_MATRIX_CLASSES
from gml_jax.messages import build_edge_factors
from gml_jax.state import Weights
from tests.gml import graphs


@pytest.fixture(scope="module")
def paired_classes():
    """90% of the edges join different classes, mostly 0 with 1 and 2 with 3."""
    generated = sample_graph(GraphSpec(2000, 4, affinities=(1, 7, 1, 1)), seed=0)
    same_pairs = graphs.draw_pairs(np.random.default_rng(0), generated.true_labels, 500, 2.0)
    relations = {"unknown": Relation(generated.pairs, None), "same": Relation(same_pairs)}
    return generated, infer(build_graph(generated.labels, relations=relations))


def test_heterophilous_edges_give_accurate_labels(paired_classes):
    generated, result = paired_classes
    assert graphs.compute_accuracy(result.labels, generated.true_labels, generated.labels) > 0.9


def test_compatibility_matrix_is_recovered(paired_classes):
    _, result = paired_classes
    expected = np.log(7) * np.eye(4)[[1, 0, 3, 2]]
    matrix = result.weights.compatibilities["unknown"]
    np.testing.assert_allclose(matrix, expected - expected.mean(), atol=0.6)


def test_relation_with_a_kind_gets_no_matrix(paired_classes):
    _, result = paired_classes
    assert list(result.weights.compatibilities) == ["unknown"]


@pytest.mark.parametrize(
    ("class_count", "weight", "label_count"),
    [(2, -2.2, 30), (2, 2.2, 30), (3, -1.5, 150), (3, 2, 30), (MAX_MATRIX_CLASSES + 1, -4, 1400)],
)
def test_initial_weight_has_the_true_sign(class_count, weight, label_count):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(class_count, size=1500)
    relations = {"edge": Relation(graphs.draw_pairs(rng, true_labels, 7000, weight), None)}
    graph = build_graph(graphs.reveal(rng, true_labels, label_count), relations=relations)
    assert np.sign(graph.edges.initial_weights[0]) == np.sign(weight)


def test_one_inconsistent_edge_does_not_change_the_initial_weight():
    graph = build_graph([0, 1, -1], relations={"edge": Relation([[0, 1], [1, 2]], None)})
    assert graph.edges.initial_weights[0] == 2


@pytest.mark.parametrize("relation_count", [1, 2])
def test_matrix_messages_match_their_definition(relation_count):
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(relation_count, 3, 3))
    matrices += matrices.mT
    weights = Weights(jnp.ones(relation_count), jnp.array(matrices), *[None] * 3, jnp.ones(3))
    beliefs, relations = rng.dirichlet(np.ones(3), 6), np.arange(6) % relation_count
    settings = Settings(chance_correction=False)
    factors = build_edge_factors(weights, jnp.ones(3) / 3, settings)
    messages = factors.compute_messages(jnp.log(beliefs.T), jnp.array(relations)).T
    expected = np.einsum("sa,sab->sb", beliefs, np.exp(matrices + np.eye(3))[relations])
    np.testing.assert_allclose(messages, np.log(expected), atol=1e-5)
