"""Dempster's rule against its definition. Evidence is a tuple (probabilities, uncertainty)."""

from collections import defaultdict
from functools import reduce

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import entropy

from gml_jax import Relation, Settings, build_graph, init, support
from tests.gml.graphs import normalize_rows, restore_input_order

FEATURE_EVIDENCE = [2 / 3, 1 / 3], 0.4


def apply_dempster_rule(left, right):
    """Combines two mass functions, each a mapping from sets of hypotheses to masses."""
    masses = defaultdict(float)
    for left_set, left_mass in left.items():
        for right_set, right_mass in right.items():
            if left_set & right_set:
                masses[left_set & right_set] += left_mass * right_mass
    return {subset: mass / sum(masses.values()) for subset, mass in masses.items()}


def compute_singleton_masses(evidence_list):
    hypotheses = range(len(evidence_list[0][0]))
    mass_functions = [
        {frozenset([index]): (1 - uncertainty) * probabilities[index] for index in hypotheses}
        | {frozenset(hypotheses): uncertainty}
        for probabilities, uncertainty in evidence_list
    ]
    combined = reduce(apply_dempster_rule, mass_functions)
    return np.array([combined[frozenset([index])] for index in hypotheses])


def sum_log_commonalities(evidence_list):
    return sum(
        support.compute_log_commonality(jnp.array(probabilities), uncertainty)
        for probabilities, uncertainty in evidence_list
    )


def make_evidence_strategy(hypothesis_count):
    weights = st.lists(st.floats(0.01, 1), min_size=hypothesis_count, max_size=hypothesis_count)
    evidence = st.tuples(weights.map(np.array).map(normalize_rows), st.floats(0.05, 0.95))
    return st.lists(evidence, min_size=1, max_size=6)


@pytest.fixture(scope="module")
def graph_and_state():
    """Variable 5 has four labeled neighbors and a feature, 6 has one neighbor, and 7 has none."""
    relations = {
        "same": Relation([[0, 1], [1, 2], [3, 4], [2, 3], [5, 0], [5, 3], [5, 1], [6, 4]]),
        "different": Relation([[5, 4], [6, 7]], "different"),
    }
    features = np.zeros((8, 1))
    features[[0, 1, 3, 5]] = 1
    graph = build_graph([0, 0, 0, 1, 1, -1, -1, -1], relations=relations, features=features)
    state = init(graph)
    return graph, state._replace(evidence=support.update_evidence(graph, state, Settings()))


@given(make_evidence_strategy(2))
def test_support_matches_dempster_rule(evidence_list):
    mass = expit(support.compute_support_log_odds(sum_log_commonalities(evidence_list)))
    assert mass == pytest.approx(compute_singleton_masses(evidence_list)[0], abs=1e-5)


@given(make_evidence_strategy(4))
def test_class_masses_match_dempster_rule(evidence_list):
    masses = softmax(support.compute_class_log_masses(sum_log_commonalities(evidence_list)))
    expected = normalize_rows(compute_singleton_masses(evidence_list))
    np.testing.assert_allclose(masses, expected, atol=1e-5)


def test_support_does_not_saturate():
    term = support.compute_log_commonality(jnp.array([0.9, 0.1]), 0.1)
    log_odds = support.compute_support_log_odds(jnp.outer(jnp.array([0, 10**4, 10**5]), term))
    assert log_odds[0] == -np.inf
    assert log_odds[1] > -np.inf
    assert log_odds[1] < log_odds[2]
    assert log_odds[2] < np.inf


def test_support_combines_edges_and_features(graph_and_state):
    graph, state = graph_and_state
    supports = expit(support.compute_evidential_support(state.evidence, Settings()))
    # Three of the four labeled "same" pairs agree. "different" has the default reliability.
    same_edge, different_edge = ([3 / 4, 1 / 4], 0.1), ([0.9, 0.1], 0.1)
    evidence_lists = [[same_edge] * 3 + [different_edge, FEATURE_EVIDENCE], [same_edge]]
    expected = [compute_singleton_masses(evidence)[0] for evidence in evidence_lists] + [0]
    np.testing.assert_allclose(restore_input_order(graph, supports)[5:], expected, 1e-5)


def test_approximate_entropy_combines_edges_and_features(graph_and_state):
    graph, state = graph_and_state
    entropies = support.approximate_entropy(state, jnp.arange(8), Settings())
    class_0_edge, class_1_edge = (expit([2, -2]), 0.1), (expit([-2, 2]), 0.1)
    evidence_lists = [[class_0_edge] * 3 + [class_1_edge, FEATURE_EVIDENCE], [class_1_edge]]
    expected = [entropy(compute_singleton_masses(evidence)) for evidence in evidence_lists]
    expected.append(np.log(2))
    np.testing.assert_allclose(restore_input_order(graph, entropies)[5:], expected, 1e-4)
