"""Recovery of known weights from sampled graphs."""

import jax.numpy as jnp
import numpy as np
import pytest

from gml_jax import Relation, Settings, build_graph, infer
from gml_jax.learning import solve_positive_definite
from tests.gml import graphs


def sample_classes(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


@pytest.mark.parametrize("unknown_fraction", [0.0, 0.5])
def test_shared_weights_are_recovered_from_exact_samples(unknown_fraction):
    """The graph is many copies of a 5-cycle, each sampled from its enumerated distribution."""
    rng = np.random.default_rng(0)
    same, different, score_scale, copy_count = 1.2, -0.7, 0.6, 1200
    cycle = [(0, 1, same), (1, 2, different), (2, 3, same), (3, 4, different), (4, 0, same)]
    scores = rng.dirichlet([1, 1, 1], (copy_count, 5))
    true_labels = []
    for log_unary in score_scale * np.log(scores):
        assignments, probabilities = graphs.enumerate_assignments([-1] * 5, log_unary, cycle)
        true_labels.extend(assignments[rng.choice(len(assignments), p=probabilities)])
    pairs = 5 * np.arange(copy_count)[:, None, None] + np.array([edge[:2] for edge in cycle])
    relations = {
        "same": Relation(pairs[:, 0::2].reshape(-1, 2)),
        "different": Relation(pairs[:, 1::2].reshape(-1, 2), "different"),
    }
    labels = np.where(rng.random(len(true_labels)) < unknown_fraction, -1, true_labels)
    graph = build_graph(labels, relations=relations, scores=scores.reshape(-1, 3))
    weights = infer(graph, Settings(chance_correction=False, guess_weight=0.0)).weights
    assert weights.relations == pytest.approx({"same": same, "different": different}, abs=0.15)
    assert weights.score_scale == pytest.approx(score_scale, abs=0.06)


def test_block_model_weights_are_recovered_from_partial_labels():
    rng = np.random.default_rng(0)
    true_labels = graphs.draw_classes(rng, 3000, [0.4, 0.3, 0.3])
    weights = {"strong": 2.5, "weak": 1.0, "noise": 0.0}
    relations = {
        name: Relation(graphs.draw_pairs(rng, true_labels, 6000, weight))
        for name, weight in weights.items()
    }
    result = infer(build_graph(graphs.reveal(rng, true_labels, 1000), relations=relations))
    assert result.weights.relations == pytest.approx(weights, abs=0.3)


def test_feature_weights_are_recovered_in_input_units():
    rng = np.random.default_rng(0)
    units = np.array([1, 1, 1, 1000, 0.01])
    words = rng.random((6000, 3)) < 0.15
    values = np.hstack([words, rng.normal(size=(6000, 2))])
    weights = rng.normal(size=(5, 3))
    weights -= weights.mean(axis=1, keepdims=True)
    true_labels = sample_classes(rng, graphs.normalize_rows(np.exp(values @ weights)))
    graph = build_graph(graphs.reveal(rng, true_labels, 5900), features=values * units)
    np.testing.assert_allclose(infer(graph).weights.features * units[:, None], weights, atol=0.25)


def test_linear_solver_matches_numpy():
    rng = np.random.default_rng(0)
    factor, vector = rng.normal(size=(5, 9)), rng.normal(size=5)
    matrix = factor @ factor.T + np.diag([1, 1e12, 1, 1e-6, 10])
    solution = solve_positive_definite(jnp.array(matrix), jnp.array(vector))
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, vector), rtol=1e-4)


def test_one_inconsistent_edge_does_not_collapse_relation_weight():
    result = infer(build_graph([0, 1, -1], relations={"edge": Relation([[0, 1], [1, 2]])}))
    assert 0.5 < result.weights.relations["edge"] < 2
    assert result.labels[2] == 1


def test_small_strength_is_regularized_more():
    labels, pairs = [0, 0, 1, 1] * 5 + [-1], np.arange(20).reshape(-1, 2)

    def measure_weight_increase(strength):
        graph = build_graph(labels, relations={"edge": Relation(pairs, strength=strength)})
        return infer(graph).weights.relations["edge"] - strength

    assert 0 < measure_weight_increase(0.02) < 0.05
    assert measure_weight_increase(0.5) > 1


def test_prior_is_robust_to_label_selection_bias():
    rng = np.random.default_rng(0)
    true_labels = graphs.draw_classes(rng, 2000, [0.5, 0.5])
    labels = graphs.reveal(rng, true_labels, 200, class_weights=[9, 1])
    relations = {"edge": Relation(graphs.draw_pairs(rng, true_labels, 4000, 2.0))}
    result = infer(build_graph(labels, relations=relations))
    np.testing.assert_allclose(result.weights.class_prior, 0.5, atol=0.1)


@pytest.mark.parametrize(
    ("endpoints", "expected", "tolerance"),
    [(np.arange(400), 0.5, 0.02), (np.random.default_rng(0).permutation(400), 0.9, 0.06)],
    ids=["clustered", "scattered"],
)
def test_prior_uses_label_distribution_unless_labels_are_clustered(endpoints, expected, tolerance):
    labels = np.array([0] * 180 + [1] * 20 + [-1] * 200)
    result = infer(build_graph(labels, relations={"edge": Relation(endpoints.reshape(-1, 2))}))
    assert result.weights.class_prior[0] == pytest.approx(expected, abs=tolerance)
