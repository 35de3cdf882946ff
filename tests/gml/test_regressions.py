"""Regression tests for the bugs in the paper's reference implementation."""

import numpy as np
import pytest

from gml_jax import Relation, Settings, build_graph, collect, infer, init, support
from tests.gml import graphs

ONE_LABEL_PER_ROUND = Settings(labels_per_round=1)


@pytest.fixture(scope="module")
def block_model():
    rng = np.random.default_rng(0)
    true_labels = graphs.draw_classes(rng, 300, [0.5, 0.5])
    return graphs.reveal(rng, true_labels, 100), graphs.draw_pairs(rng, true_labels, 900, 1.0)


@pytest.fixture(scope="module")
def small_graph():
    """Variables 4, 5 and 6 have one, three and two edges to observed variables of class 0."""
    pairs = [[4, 0], [5, 0], [5, 1], [5, 2], [6, 0], [6, 1]]
    return build_graph([0, 0, 0, 1, -1, -1, -1], relations={"edge": Relation(pairs)})


@pytest.fixture(scope="module")
def evidence(small_graph):
    return support.update_evidence(small_graph, init(small_graph), ONE_LABEL_PER_ROUND)


@pytest.fixture(scope="module")
def weight_history(block_model):
    """The relation's weight after each of the first 25 rounds."""
    labels, pairs = block_model
    graph = build_graph(labels, relations={"edge": Relation(pairs)})
    state, history = graphs.jitted_init(graph), []
    for _ in range(25):
        state = graphs.jitted_step(graph, state, ONE_LABEL_PER_ROUND)
        history.append(collect(graph, state).weights.relations["edge"])
    return history


def test_neighbor_counts_include_only_incident_edges(small_graph, evidence):
    counts = graphs.restore_input_order(small_graph, evidence.neighbor_counts.sum(axis=(1, 2)))
    assert counts[4:].tolist() == [1, 3, 2]


def test_support_increases_with_labeled_neighbors(small_graph, evidence):
    supports = support.compute_evidential_support(evidence, ONE_LABEL_PER_ROUND)
    supports = graphs.restore_input_order(small_graph, supports)
    assert supports[4] < supports[6]
    assert supports[6] < supports[5]


def test_candidates_are_ranked_when_fewer_than_top_m_remain(small_graph):
    result = infer(small_graph, Settings(labels_per_round=1, top_m=2000, top_k=1))
    assert result.rounds[4:].tolist() == [3, 1, 2]


def test_learned_weight_persists_between_rounds(weight_history):
    assert weight_history == pytest.approx([1.0] * 25, abs=0.35)


def test_weight_is_updated_only_after_relearn_interval(weight_history):
    """The default interval is a tenth of the 200 unknown variables."""
    assert len(set(weight_history[:20])) == 1
    assert weight_history[20] != weight_history[19]


def test_edges_between_observed_variables_train_the_weight():
    labels = np.array([0, 0, 1, 1] * 50 + [-1])
    agreeing_pairs = np.arange(200).reshape(-1, 2)
    agreeing_weight, disagreeing_weight = (
        infer(build_graph(labels, relations={"edge": Relation(pairs)})).weights.relations["edge"]
        for pairs in (agreeing_pairs, (agreeing_pairs + 1) % 200)
    )
    assert agreeing_weight > 3
    assert disagreeing_weight < 0.1


def test_result_is_invariant_to_relation_names(block_model):
    labels, pairs = block_model
    relations = Relation(pairs[:500]), Relation(pairs[500:])
    expected, result = (
        infer(build_graph(labels, relations=dict(zip(names, relations, strict=True))))
        for names in (("a", "b"), ("même auteur", "?"))
    )
    np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-4)
    assert result.weights.relations["?"] == pytest.approx(expected.weights.relations["b"], abs=1e-4)


def test_result_is_independent_of_global_seed(block_model):
    labels, pairs = block_model
    results = []
    for seed in range(2):
        np.random.seed(seed)
        results.append(infer(build_graph(labels, relations={"edge": Relation(pairs)})))
    np.testing.assert_array_equal(results[0].probabilities, results[1].probabilities)
    np.testing.assert_array_equal(results[0].rounds, results[1].rounds)
