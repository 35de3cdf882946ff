"""The inference loop, its invariances and its edge cases."""

import logging
from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gml_jax import Relation, Settings, build_graph, collect, infer, inference, padding
from tests.gml import graphs

HUB_DEGREE = 100_000
IMBALANCED_LABELS = np.array([0] * 30 + [1] * 10 + [-1] * 4)


def make_graph_arguments():
    """Returns arguments with every kind of factor."""
    rng = np.random.default_rng(0)
    true_labels = graphs.draw_classes(rng, 200, [0.5, 0.3, 0.2])
    words = graphs.draw_words(rng, true_labels, 30, 3, 0.4).toarray()
    return {
        "relations": {
            "like": Relation(graphs.draw_pairs(rng, true_labels, 200, 2.0)),
            "unlike": Relation(graphs.draw_pairs(rng, true_labels, 80, -2.0), "different"),
        },
        "features": np.hstack([words, true_labels[:, None] + rng.normal(size=(200, 1))]),
        "scores": graphs.draw_scores(rng, true_labels, 3, 1.0) * (rng.random((200, 1)) < 0.5),
        "embeddings": np.eye(3)[true_labels] + rng.normal(size=(200, 3)),
        "labels": graphs.reveal(np.random.default_rng(0), true_labels, 30),
    }


def build_permuted_graph(rng, labels, relations, **matrices):
    """Builds the graph with its variables, edges, classes and features in a random order."""
    rows, classes = rng.permutation(len(labels)), rng.permutation(labels.max() + 1)
    matrices = {name: matrix[rows] for name, matrix in matrices.items()}
    if matrices:
        matrices["scores"] = matrices["scores"][:, np.argsort(classes)]
        matrices["features"] = rng.permutation(matrices["features"], axis=1)
    permuted_relations = {}
    for name, relation in reversed(relations.items()):
        pairs = rng.permuted(rng.permutation(np.argsort(rows)[relation.pairs]), axis=1)
        permuted_relations[name] = Relation(pairs, relation.kind)
    labels = np.where(labels < 0, -1, classes[labels])[rows]
    return build_graph(labels, relations=permuted_relations, **matrices), rows, classes


@pytest.fixture(scope="module")
def arguments():
    return make_graph_arguments()


@pytest.fixture(scope="module")
def graph(arguments):
    return build_graph(**arguments)


@pytest.fixture(scope="module")
def result(graph):
    return infer(graph)


@pytest.fixture(scope="module")
def states(graph):
    """The states after `init` and after each `step`."""
    states = [graphs.jitted_init(graph)]
    while states[-1].remaining:
        states.append(graphs.jitted_step(graph, states[-1]))
    return states


@pytest.fixture(scope="module")
def step_results(graph, states):
    """Not calibrated, because each state has its own calibration."""
    return [collect(graph, state, Settings(calibration=False)) for state in states]


@pytest.fixture(scope="module")
def explanations(arguments, result):
    """The evidence terms of each unknown variable."""
    unknown = np.flatnonzero(arguments["labels"] < 0)
    return {variable: result.explain(variable) for variable in unknown}


@pytest.fixture(scope="module")
def compiled_star_graph():
    labels = np.full(HUB_DEGREE + 1, -1)
    labels[1:1001] = np.arange(1000) < 900
    pairs = np.stack([np.zeros(HUB_DEGREE, int), np.arange(1, HUB_DEGREE + 1)], axis=1)
    graph = build_graph(labels, relations={"edge": Relation(pairs)}, structure_correction=False)
    run_loop = jax.jit(inference._run_loop, static_argnums=1)
    return labels, graph, run_loop.lower(graph, Settings()).compile()


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_result_is_permutation_invariant(arguments, result, seed):
    graph, rows, classes = build_permuted_graph(np.random.default_rng(seed), **arguments)
    permuted = infer(graph)
    np.testing.assert_array_equal(permuted.labels, classes[result.labels[rows]])
    np.testing.assert_array_equal(permuted.rounds, result.rounds[rows])
    np.testing.assert_array_equal(permuted.probabilities[:, classes], result.probabilities[rows])


@pytest.mark.parametrize("seed", range(6))
def test_tie_breaking_is_permutation_invariant(seed):
    """On a sparsely labeled path, many candidates have exactly the same evidence."""
    labels = np.full(60, -1)
    labels[[3, 9, 20, 22, 40, 57]] = [0, 1, 1, 0, 1, 0]
    relations = {"next": Relation(np.stack([np.arange(59), np.arange(1, 60)], axis=1))}
    paper_settings = Settings(labels_per_round=1, hard_guesses=True)
    expected = infer(build_graph(labels, relations=relations), paper_settings)
    graph, rows, classes = build_permuted_graph(np.random.default_rng(seed), labels, relations)
    result = infer(graph, paper_settings)
    np.testing.assert_array_equal(result.labels, classes[expected.labels[rows]])
    np.testing.assert_array_equal(result.rounds, expected.rounds[rows])


def test_init_has_only_observed_labels(arguments, step_results):
    np.testing.assert_array_equal(step_results[0].labels, arguments["labels"])


def test_step_does_not_change_labeled_variables(step_results):
    for before, after in pairwise(step_results):
        mask = before.labels >= 0
        np.testing.assert_array_equal(after.labels[mask], before.labels[mask])
        np.testing.assert_array_equal(after.probabilities[mask], before.probabilities[mask])


def test_step_labels_up_to_a_twentieth_of_unknown_variables(step_results):
    for round_number, step_result in enumerate(step_results[1:], 1):
        assert 1 <= np.sum(step_result.rounds == round_number) <= np.ceil(170 / 20)


def test_manual_steps_match_infer(graph, states, result):
    np.testing.assert_allclose(
        collect(graph, states[-1]).probabilities, result.probabilities, atol=0.01
    )


def test_confident_variables_are_labeled_first(result):
    confidence, rounds = result.probabilities.max(axis=1), result.rounds
    assert confidence[(rounds > 0) & (rounds <= 5)].mean() > confidence[rounds > 15].mean() + 0.15


@pytest.mark.parametrize("labels_per_round", [1, 7])
def test_labels_per_round_sets_round_size(graph, labels_per_round):
    rounds = infer(graph, Settings(labels_per_round=labels_per_round)).rounds
    assert np.bincount(rounds)[1:-1].tolist() == [labels_per_round] * (169 // labels_per_round)


def test_labels_propagate_one_edge_per_round():
    relations = {"next": Relation([[index, index + 1] for index in range(39)])}
    result = infer(build_graph([1] + [-1] * 39 + [0], relations=relations))
    assert result.rounds[:40].tolist() == list(range(40))
    np.testing.assert_array_equal(result.labels[:10], 1)


def test_only_unknown_variables_have_explanations(arguments, result):
    has_terms = [bool(result.explain(variable)) for variable in range(len(result.labels))]
    np.testing.assert_array_equal(has_terms, arguments["labels"] < 0)


def test_explanation_sums_to_log_probabilities(result, explanations):
    for variable, terms in explanations.items():
        probabilities = graphs.normalize_rows(np.exp(sum(term.logits for term in terms)))
        np.testing.assert_allclose(probabilities, result.probabilities[variable], atol=1e-4)


def test_explanation_lists_nonzero_features(arguments, explanations):
    for variable, terms in explanations.items():
        expected = set(np.flatnonzero(arguments["features"][variable]))
        assert {term.feature for term in terms if term.kind == "feature"} == expected


def test_explanation_lists_neighbors(arguments, explanations):
    pairs = arguments["relations"]["like"].pairs
    for variable, terms in explanations.items():
        expected = set(pairs[(pairs == variable).any(axis=1)].ravel()) - {variable}
        assert {term.neighbor for term in terms if term.relation == "like"} == expected


@pytest.mark.usefixtures("result")
def test_graph_of_similar_size_reuses_the_compilation(arguments, caplog):
    like, unlike = (relation.pairs for relation in arguments["relations"].values())
    relations = {
        "a": Relation(like[like.max(axis=1) < 197]),
        "b": Relation(unlike[unlike.max(axis=1) < 197], "different"),
    }
    matrices = {name: arguments[name][:197] for name in arguments.keys() - {"relations"}}
    smaller_graph = build_graph(relations=relations, **matrices)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        infer(smaller_graph)
        assert caplog.messages == []
        jax.jit(lambda value: value)(0)
    assert caplog.messages != []


def test_padding_does_not_change_the_result(arguments, result, monkeypatch):
    monkeypatch.setattr(padding, "_MIN_BUCKET_SIZE", 1024)
    padded_graph = build_graph(**arguments)
    assert len(padded_graph.labels) == 1024
    np.testing.assert_allclose(infer(padded_graph).probabilities, result.probabilities, atol=0.01)


def test_variable_without_evidence_gets_prior():
    relations = {"edge": Relation([[40, 41], [42, 39]])}
    result = infer(build_graph(IMBALANCED_LABELS, relations=relations, class_prior=[3, 1]))
    assert result.has_evidence[40:].tolist() == [False, False, True, False]
    np.testing.assert_allclose(result.probabilities[[40, 41, 43]], [[0.75, 0.25]] * 3, 1e-5)
    assert [term.kind for term in result.explain(40)] == ["prior"]


def test_variable_without_evidence_keeps_unscaled_scores():
    scores = np.tile([0.2, 0.8], (44, 1))  # Wrong for most labels, so score_scale decreases.
    result = infer(build_graph(IMBALANCED_LABELS, scores=scores))
    assert result.weights.score_scale < 0.9
    np.testing.assert_array_equal(result.has_evidence[40:], False)
    np.testing.assert_allclose(result.probabilities[40:], scores[40:], 1e-5)


@pytest.mark.parametrize("labels", [[-1, -1], [1, -1], [1, 0]])
def test_conflicting_one_hot_scores_give_valid_result(labels):
    labels = np.array(labels)
    result = infer(build_graph(labels, relations={"edge": Relation([[0, 1]])}, scores=np.eye(2)))
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, 1e-6)
    assert np.isfinite(result.weights.relations["edge"])
    np.testing.assert_array_equal(result.labels[labels >= 0], labels[labels >= 0])


@pytest.mark.parametrize("unknown_count", [1, 100])
def test_five_edges_to_minority_class_outweigh_prior(unknown_count):
    labels = np.array([0] * 5 + [1] * 95 + [-1] * unknown_count)
    pairs = [[100 + index, minority] for index in range(unknown_count) for minority in range(5)]
    result = infer(build_graph(labels, relations={"edge": Relation(pairs)}))
    assert result.probabilities[100:, 0].min() > 0.8


def test_minority_class_feature_outweighs_prior_in_small_graph():
    labels = [1] * 10 + [0] * 3 + [-1] * 2
    words = np.eye(4)[[0] * 4 + [1] * 3 + [2] * 3 + [3] * 3 + [3, 0]]
    assert infer(build_graph(labels, features=words)).labels[-2:].tolist() == [0, 1]


def test_memory_is_linear_in_hub_degree(compiled_star_graph):
    _, _, run_loop = compiled_star_graph
    assert run_loop.memory_analysis().temp_size_in_bytes < 400 * HUB_DEGREE


def test_hub_propagates_majority_label(compiled_star_graph):
    labels, graph, run_loop = compiled_star_graph
    result = collect(graph, run_loop(graph))
    np.testing.assert_array_equal(result.labels[labels < 0], 1)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, 1e-5)


def test_x64_mode_gives_same_probabilities(arguments, result):
    with jax.enable_x64():
        x64_result = infer(build_graph(**arguments))
    np.testing.assert_allclose(x64_result.probabilities, result.probabilities, atol=0.01)
