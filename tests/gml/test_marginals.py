"""Marginals against exact enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gml_jax import Relation, Settings, build_graph, edges, infer, marginals
from gml_jax.marginals import softmax
from gml_jax.messages import build_edge_factors
from gml_jax.state import Weights
from tests.gml.graphs import compute_exact_marginals, jitted_init, normalize_rows

FIXED_WEIGHTS = {"chance_correction": False, "relation_penalty": 1e12, "score_penalty": 1e12}
CLASS_PRIOR = np.array([0.8, 0.15, 0.05], np.float32)


def infer_and_enumerate(labels, scores, pairs, weights, **settings):
    """Returns the result and the exact marginals. Edge `i` has weight `weights[i % 2]`."""
    relations = {
        str(index): Relation(pairs[index::2], "same" if weight > 0 else "different", abs(weight))
        for index, weight in enumerate(weights)
    }
    graph = build_graph(labels, relations=relations, scores=scores, structure_correction=False)
    weighted_edges = [(*pair, weights[index % 2]) for index, pair in enumerate(pairs)]
    expected = compute_exact_marginals(labels, np.log(scores), weighted_edges)
    return infer(graph, Settings(**FIXED_WEIGHTS, **settings)), expected


def compute_corrected_messages(weight):
    """Returns the messages from a sender with belief CLASS_PRIOR, and from one of each class."""
    logits = jnp.log(np.vstack([CLASS_PRIOR, np.eye(3) + 1e-30]).astype(np.float32))
    relations = jnp.zeros(4, int)
    weights = Weights(jnp.array([weight]), jnp.zeros((0, 3, 3)), *[None] * 4)
    factors = build_edge_factors(weights, jnp.array(CLASS_PRIOR), Settings())
    return factors.compute_messages(logits.T, relations).T


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_marginals_are_exact_on_tree(class_count, seed):
    rng = np.random.default_rng(seed)
    pairs = np.array([[child, rng.integers(child)] for child in range(1, 9)])
    labels = rng.permutation([0, 1] + [-1] * 7)
    scores = rng.dirichlet(np.ones(class_count), 9)
    result, expected = infer_and_enumerate(labels, scores, pairs, rng.uniform(0.5, 3, 2) * [1, -1])
    np.testing.assert_allclose(result.probabilities, expected, atol=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_marginals_are_close_on_cyclic_graph(seed):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(np.transpose(np.triu_indices(9, 1)))[:14]
    labels = rng.permutation([0, 1] + [-1] * 7)
    result, expected = infer_and_enumerate(labels, rng.dirichlet(np.ones(3), 9), pairs, [1.0, -1.0])
    np.testing.assert_allclose(result.probabilities, expected, atol=0.03)


def test_sweep_matches_reference_over_several_chunks(monkeypatch):
    monkeypatch.setattr(edges, "CPU_CHUNK_SIZE", 16)
    rng = np.random.default_rng(0)
    pairs = rng.integers(12, size=(2, 25, 2))
    relations = {"a": Relation(pairs[0]), "b": Relation(pairs[1], "different", 1.0)}
    graph = build_graph([-1] * 12, relations=relations, scores=rng.dirichlet(np.ones(3), 12))
    state, slot_count = jitted_init(graph), edges.get_pairs(graph.edges).size
    old_messages = rng.normal(size=state.beliefs.messages.shape).astype(np.float32)
    state = state._replace(beliefs=state.beliefs._replace(messages=jnp.array(old_messages)))
    sweep = jax.jit(marginals.sweep_messages, static_argnums=2)
    beliefs = sweep(graph, state, Settings(chance_correction=False)).beliefs

    host_edges, logits = jax.device_get((graph.edges, state.beliefs.logits))
    assert (host_edges.discounts[:slot_count] < 1).any()
    expected = logits.copy()
    for slot in range(slot_count):
        cavity = np.exp(logits[host_edges.receivers[slot ^ 1]] - old_messages[slot ^ 1])
        potential = np.exp(np.eye(3) * [2, -1][host_edges.relations[slot // 2]])
        message = host_edges.discounts[slot] * np.log(normalize_rows(cavity) @ potential)
        expected[host_edges.receivers[slot]] += 0.7 * message + 0.3 * old_messages[slot]
    np.testing.assert_allclose(beliefs.logits, expected, atol=1e-5)


def test_hard_guesses_condition_marginals_on_earlier_labels():
    scores = np.random.default_rng(0).dirichlet([4, 4], 4)
    labels, pairs = np.array([0, -1, -1, -1]), np.array([[0, 1], [1, 2], [2, 3]])
    result, _ = infer_and_enumerate(labels, scores, pairs, [2.0, -1.0], hard_guesses=True)
    assert result.rounds.tolist() == [0, 1, 2, 3]
    weighted_edges = [(0, 1, 2), (1, 2, -1), (2, 3, 2)]
    for variable in range(1, 4):
        earlier_labels = np.where(result.rounds < variable, result.labels, -1)
        expected = compute_exact_marginals(earlier_labels, np.log(scores), weighted_edges)
        np.testing.assert_allclose(result.probabilities[variable], expected[variable], atol=2e-3)


@pytest.mark.parametrize("weight", [0.5, 2.0, 5.0])
def test_chance_correction_preserves_class_distribution(weight):
    posteriors = normalize_rows(np.exp(compute_corrected_messages(weight)) * CLASS_PRIOR)
    np.testing.assert_allclose(posteriors[0], CLASS_PRIOR, atol=1e-5)
    np.testing.assert_allclose(CLASS_PRIOR @ posteriors[1:], CLASS_PRIOR, atol=0.02)


@pytest.mark.parametrize("weight", [0.5, 2.0, 5.0])
def test_chance_correction_preserves_log_odds_ratio(weight):
    messages = compute_corrected_messages(weight)
    log_odds_ratio = messages[1, 0] - messages[1, 1] + messages[2, 1] - messages[2, 0]
    assert log_odds_ratio == pytest.approx(2 * weight, rel=1e-4)


@pytest.mark.parametrize("class_count", [2, 8, 9])
def test_unrolled_softmax_matches_jax(class_count):
    logits = jnp.asarray(np.random.default_rng(0).normal(size=(20, class_count)) * 60)
    np.testing.assert_allclose(softmax(logits), jax.nn.softmax(logits), atol=1e-6)
