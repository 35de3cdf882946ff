"""Hubs and short loops."""

import numpy as np
import pytest
from scipy.special import expit

from gml_jax import Relation, Settings, build_graph, discounts, edges, infer
from gml_jax.coverage import build_soft_labels
from tests.gml import graphs

VARIABLE_COUNT = 1500


@pytest.fixture(scope="module")
def block_model():
    """The last variable is unknown and has no edge."""
    rng = np.random.default_rng(0)
    true_labels = graphs.draw_classes(rng, VARIABLE_COUNT - 1, [0.4, 0.3, 0.3])
    labels, pairs = (
        graphs.reveal(rng, true_labels, 120),
        graphs.draw_pairs(rng, true_labels, 4000, 2),
    )
    return np.append(true_labels, 0), np.append(labels, -1), pairs


def add_hub(pairs, neighbors):
    return np.vstack(
        [pairs, np.column_stack([np.full(len(neighbors), VARIABLE_COUNT - 1), neighbors])]
    )


def compute_hub_discount(labels, pairs, scores=None):
    """Returns the discount of the last edge."""
    scores = np.zeros((len(labels), 3)) if scores is None else scores
    return discounts.compute_hub_discounts(pairs, 2.0, labels, build_soft_labels(labels, scores))[
        -1
    ]


@pytest.mark.parametrize("hub_label", [-1, 1])
def test_hub_of_all_variables_costs_less_than_a_point(block_model, hub_label):
    true_labels, labels, pairs = block_model
    labels = np.append(labels[:-1], hub_label)
    baseline, accuracy = (
        graphs.compute_accuracy(
            infer(build_graph(labels, relations={"edge": Relation(edge_pairs)})).labels,
            true_labels,
            labels,
        )
        for edge_pairs in (pairs, add_hub(pairs, np.arange(VARIABLE_COUNT - 1)))
    )
    assert accuracy > baseline - 0.01


def test_hub_of_random_variables_is_discounted(block_model):
    _, labels, pairs = block_model
    assert compute_hub_discount(labels, add_hub(pairs, np.arange(400))) < 0.05


def test_hub_of_one_class_is_not_discounted(block_model):
    true_labels, labels, pairs = block_model
    neighbors = np.flatnonzero(true_labels == 1)[:400]
    assert compute_hub_discount(labels, add_hub(pairs, neighbors)) > 0.95


def test_scores_identify_a_hub_of_one_class_without_labels(block_model):
    true_labels, _, pairs = block_model
    scores = graphs.draw_scores(np.random.default_rng(0), true_labels, 3, 1.5)
    pairs = add_hub(pairs, np.flatnonzero(true_labels == 1)[:400])
    assert compute_hub_discount(np.full(VARIABLE_COUNT, -1), pairs, scores) > 0.95


def test_graph_without_hubs_or_loops_stores_no_discounts(block_model):
    _, labels, pairs = block_model
    assert build_graph(labels, relations={"edge": Relation(pairs)}).edges.discounts.size == 0


def test_loop_counts_match_dense_matrix_product(monkeypatch):
    monkeypatch.setattr(discounts, "_ENTRY_CHUNK_SIZE", 7 * discounts._MAX_MEAN_DEGREE)
    rng = np.random.default_rng(0)
    relation_pairs = [edges.deduplicate_pairs(rng.integers(20, size=(40, 2))) for _ in range(2)]
    pairs, multiplicities = np.vstack(relation_pairs), np.zeros((20, 20))
    np.add.at(multiplicities, tuple(pairs.T), 1)
    adjacency = np.sign(multiplicities + multiplicities.T)
    expected = (adjacency @ adjacency + multiplicities - 1)[*pairs.T]
    counts = discounts.count_short_loops(edges.build_edges(relation_pairs, [2.0, 2.0], 20), pairs)
    np.testing.assert_array_equal(counts, expected)


def test_sampled_loop_counts_are_close_in_dense_graph():
    pairs = np.transpose(np.triu_indices(150, 1))
    counts = discounts.count_short_loops(edges.build_edges([pairs], [2.0], 150), pairs)
    np.testing.assert_allclose(counts, 148, rtol=0.05)


def test_clique_does_not_amplify_one_label():
    """All evidence passes through the edge to variable 2, so no marginal exceeds sigmoid(2)."""
    pairs = np.vstack([[[0, 2]], 2 + np.transpose(np.triu_indices(10, 1))])
    graph = build_graph([1, 0] + [-1] * 10, relations={"edge": Relation(pairs)}, class_prior=[1, 1])
    result = infer(graph, Settings(chance_correction=False, relation_penalty=1e12))
    np.testing.assert_array_equal(result.labels[2:], 1)
    assert result.probabilities[3:, 1].max() < expit(2)


def test_observed_senders_are_not_discounted_for_loops():
    pairs = np.transpose(np.triu_indices(6, 1))
    graph = build_graph([0, 0, 0, 1, -1, -1], relations={"edge": Relation(pairs)})
    senders = edges.get_pairs(graph.edges)[:, ::-1].ravel()
    expected = np.where(np.asarray(graph.labels)[senders] >= 0, 1, 1 / 4)
    np.testing.assert_allclose(graph.edges.discounts[: len(senders)], expected, rtol=1e-6)
