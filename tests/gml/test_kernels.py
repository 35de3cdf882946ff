"""Each optimized kernel against a reference implementation."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from gml_jax import GraphError, Relation, build_graph, edges, nearest_neighbors, neighbors
from gml_jax.components import find_components
from tests.gml.graphs import draw_words, get_variable_order, restore_input_order

pair_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=40)


def count_visits(visit_counts, slots, valid_mask):
    return visit_counts.at[slots].add(valid_mask.astype(int))


def force_index_search(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_PAIRS", 0)
    monkeypatch.setattr(neighbors, "_search_exact", None)


@pytest.fixture(params=[8, 2**15], ids=["many_chunks", "one_chunk"])
def chunked_edges(request, monkeypatch):
    monkeypatch.setattr(edges, "CPU_CHUNK_SIZE", request.param)
    hub_pairs = [[0, leaf] for leaf in range(1, 30)]
    random_pairs = np.random.default_rng(0).integers(40, size=(30, 2))
    pairs = edges.deduplicate_pairs(np.vstack([hub_pairs, random_pairs]))
    return pairs, edges.build_edges([pairs], [2.0], 50)


@pytest.fixture(scope="module")
def scaled_features():
    """A graph's features, and the same matrix in NumPy. The first two columns are dense."""
    rng = np.random.default_rng(0)
    words = draw_words(rng, rng.integers(2, size=30), 20, 3, 0.5).toarray()
    values = np.hstack([words * rng.normal(size=words.shape), rng.normal(50, 9, size=(30, 2))])
    graph = build_graph([0, 1] + [-1] * 28, features=values)
    matrix = values[get_variable_order(graph)][:, np.asarray(graph.features.input_columns)]
    matrix *= np.asarray(graph.features.scales)
    matrix[:, :2] -= matrix[:, :2].mean(axis=0)
    return graph.features, np.pad(matrix, ((0, len(graph.labels) - 30), (0, 0)))


@given(pair_lists)
def test_deduplicate_pairs_returns_sorted_set_without_self_loops(pairs):
    expected = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
    unique_pairs = edges.deduplicate_pairs(np.array(pairs, int).reshape(-1, 2))
    assert list(map(tuple, unique_pairs.tolist())) == expected


def test_fold_slot_ranges_visits_each_slot_and_edge_in_order(chunked_edges):
    _, graph_edges = chunked_edges
    slots = jnp.arange(len(graph_edges.receivers))

    def copy_range(copies, get_range, start):
        values = get_range(slots) + jnp.repeat(get_range(slots[::2]), 2)
        return jax.lax.dynamic_update_slice(copies, values, [start])

    copies = edges.fold_slot_ranges(graph_edges, copy_range, jnp.zeros_like(slots))
    np.testing.assert_array_equal(copies, slots + slots // 2 * 2)


def test_fold_incoming_slots_visits_each_selected_slot_once(chunked_edges):
    pairs, graph_edges = chunked_edges

    @jax.jit
    def get_visit_counts(variables, valid_mask):
        zeros = jnp.zeros(pairs.size, int)
        return edges.fold_incoming_slots(graph_edges, variables, valid_mask, count_visits, zeros)

    rng = np.random.default_rng(0)
    for fraction in np.linspace(0, 1, 20):
        variables, valid_mask = rng.permutation(50)[:30], rng.random(30) < fraction
        expected = np.isin(pairs.ravel(), variables[valid_mask])
        np.testing.assert_array_equal(get_visit_counts(variables, valid_mask), expected)


def test_dense_features_have_unit_variance(scaled_features):
    _, matrix = scaled_features
    np.testing.assert_allclose(matrix[:30, :2].std(axis=0), 1, 1e-5)


def test_feature_matmul_matches_numpy(scaled_features):
    features, matrix = scaled_features
    np.testing.assert_allclose(features.matmul(jnp.eye(matrix.shape[1])), matrix, atol=1e-5)


def test_feature_transpose_matmul_matches_numpy(scaled_features):
    features, matrix = scaled_features
    np.testing.assert_allclose(features.transpose_matmul(jnp.eye(len(matrix))), matrix.T, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_reachability_matches_transitive_closure(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation([0, 1] + [-1] * 38)
    pairs, features = rng.integers(40, size=(14, 2)), rng.random((40, 8)) < 0.03
    scores = (rng.random((40, 1)) < 0.15) * np.ones(2)
    relations = {"edge": Relation(pairs)}
    graph = build_graph(
        labels, relations=relations, features=sparse.csr_matrix(features), scores=scores
    )

    adjacency = features @ features.T | np.eye(40, dtype=bool)
    adjacency[*pairs.T] = adjacency[*pairs.T[::-1]] = True
    closure = np.linalg.matrix_power(adjacency, 40) & ~np.eye(40, dtype=bool)
    expected = (labels >= 0) | closure @ ((labels >= 0) | scores.any(axis=1))
    np.testing.assert_array_equal(restore_input_order(graph, graph.has_evidence), expected)


@pytest.mark.parametrize("edge_count", [0, 150, 400, 2000])
def test_components_match_scipy(edge_count):
    pairs = np.random.default_rng(0).integers(300, size=(2, edge_count))
    pairs = pairs[:, pairs[0] % 2 == pairs[1] % 2].repeat(3, axis=1)
    adjacency = sparse.coo_array((np.ones(pairs.shape[1]), pairs), (300, 300))
    _, components = connected_components(adjacency, directed=False)
    _, lowest_vertices = np.unique(components, return_index=True)
    np.testing.assert_array_equal(find_components(*pairs, 300), lowest_vertices[components])


def test_exact_search_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_BLOCK_ELEMENTS", 7 * 101)
    vectors = np.random.default_rng(0).normal(size=(101, 6))
    distances, indices = NearestNeighbors(n_neighbors=4, metric="cosine").fit(vectors).kneighbors()
    rows, ranks = np.nonzero(distances < 0.2)
    pairs = nearest_neighbors(vectors, 4, max_distance=0.2)
    assert 0 < len(pairs) < indices.size
    np.testing.assert_array_equal(pairs, np.stack([rows, indices[rows, ranks]], axis=1))


def test_exact_search_memory_is_not_quadratic():
    vectors = jax.ShapeDtypeStruct((100_000, 16), jnp.float32)
    memory = neighbors._search_exact.lower(vectors, vectors, 10).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2**28


def test_zero_vector_has_no_neighbors():
    assert nearest_neighbors([[1, 0], [0, 0], [2, 1]]).tolist() == [[0, 2], [2, 0]]


def test_single_row_has_no_neighbors():
    assert nearest_neighbors([[1, 0]]).shape == (0, 2)


def test_among_restricts_neighbors():
    vectors, among = [[1, 0], [1, 0.1], [1, 0.5], [0, 1]], [True, False, True, False]
    assert nearest_neighbors(vectors, 1, among=among).tolist() == [[0, 2], [1, 0], [2, 0], [3, 2]]


def test_among_of_wrong_shape_is_rejected():
    with pytest.raises(GraphError, match=r"expected a boolean mask of shape \(4,\)"):
        nearest_neighbors(np.eye(4), among=[0, 2])


def test_index_search_has_high_recall(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 16))[rng.integers(40, size=4000)]
    vectors += 0.5 * rng.normal(size=vectors.shape)
    exact_pairs = nearest_neighbors(vectors, 5)
    force_index_search(monkeypatch)
    pairs = nearest_neighbors(vectors, 5)
    assert len(pairs) == len(exact_pairs)
    assert len(set(map(tuple, pairs)) & set(map(tuple, exact_pairs))) > 0.95 * len(exact_pairs)


def test_index_search_writes_nothing_to_stdout(monkeypatch, capfd):
    force_index_search(monkeypatch)
    build_graph([0, 1] + [-1] * 398, embeddings=np.random.default_rng(0).normal(size=(400, 8)))
    ctypes.CDLL(None).fflush(None)  # Output from Faiss's C++ code would still be buffered.
    assert capfd.readouterr().out == ""
