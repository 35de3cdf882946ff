"""Nearest-neighbor edges from embeddings: exact for small inputs, and approximate for large."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from gml_jax.checks import validate_matrix
from gml_jax.errors import GraphError, validate_float, validate_integer

MAX_EXACT_PAIRS = 2 * 10**9
"""The limit of exact search: about 45,000 rows, or a million rows against 2,000 candidates."""

_MAX_BLOCK_ELEMENTS = 2**23
_TARGET_RECALL, _RECALL_SAMPLE_SIZE = 0.97, 500
_MAX_PROBES = 128
"""Bounds the search time for unclustered vectors, whose neighbors are uninformative."""


def nearest_neighbors(
    embeddings: ArrayLike,
    neighbors: int = 10,
    max_distance: float | int = 1.0,
    *,
    among: ArrayLike | None = None,
) -> Int[np.ndarray, "edges 2"]:
    """Finds the nearest other rows of each row by cosine distance.

    The search is exact up to about 45,000 rows, and uses a Faiss index above that. Memory is linear
    in the number of rows.

    Args:
        embeddings: A (rows, dimensions) matrix. A row of zeros has no neighbors.
        neighbors: The maximum number of neighbors of each row.
        max_distance: The cosine distance below which a pair is returned.
        among: A boolean mask of the rows that may be neighbors. Defaults to all rows.

    Returns:
        Index pairs (row, neighbor), sorted by row and then by distance.

    Raises:
        GraphError: If an argument is invalid.
    """
    vectors = validate_matrix(embeddings, "embeddings")
    neighbors, max_distance = validate_search_options(neighbors, max_distance)
    if among is not None and np.shape(among) != (len(vectors),):
        raise GraphError(
            f"among has shape {np.shape(among)}; expected a boolean mask of shape ({len(vectors)},)"
        )
    norms = np.sqrt(np.einsum("rd,rd->r", vectors, vectors, dtype=np.float64))
    rows = np.flatnonzero(norms)
    unit_vectors = vectors[rows]
    unit_vectors /= norms[rows, None]
    selection = slice(None) if among is None else np.asarray(among, bool)[rows]
    candidates = rows[selection]
    if not neighbors or not len(candidates):
        return np.zeros((0, 2), np.int64)

    search = _search_exact if len(rows) * len(candidates) <= MAX_EXACT_PAIRS else _search_index
    count = min(neighbors + 1, len(candidates))  # The results may include the query row.
    similarities, indices = map(np.asarray, search(unit_vectors, unit_vectors[selection], count))
    matches = candidates[indices]
    is_valid = (indices >= 0) & (matches != rows[:, None]) & (1 - similarities < max_distance)
    queries, ranks = np.nonzero(is_valid & (is_valid.cumsum(axis=1, dtype=np.int32) <= neighbors))
    return np.stack([rows[queries], matches[queries, ranks]], axis=1)


def validate_search_options(neighbors: int, max_distance: float | int) -> tuple[int, float]:
    return (
        validate_integer("neighbors", neighbors, 0),
        validate_float("max_distance", max_distance, 0.0, math.inf, exclude_minimum=True),
    )


@partial(jax.jit, static_argnums=2)
def _search_exact(
    queries: Float[Array, "rows dimensions"],
    candidates: Float[Array, "candidates dimensions"],
    count: int,
) -> tuple[Float[Array, "rows count"], Int[Array, "rows count"]]:
    row_count = len(queries)
    block_size = min(row_count, max(_MAX_BLOCK_ELEMENTS // len(candidates), 1))

    def search_block(block: Int[Array, " block_size"]) -> Sequence[Array]:
        block_queries = queries.at[block].get(mode="clip")
        return jax.lax.top_k(jnp.inner(block_queries, candidates, precision="highest"), count)

    blocks = jnp.arange(-(-row_count // block_size) * block_size).reshape(-1, block_size)
    similarities, indices = jax.lax.map(search_block, blocks)
    return similarities.reshape(-1, count)[:row_count], indices.reshape(-1, count)[:row_count]


def _search_index(
    queries: Float[np.ndarray, "rows dimensions"],
    candidates: Float[np.ndarray, "candidates dimensions"],
    count: int,
) -> tuple[Float[np.ndarray, "rows count"], Int[np.ndarray, "rows count"]]:
    """Searches an inverted-file index. Unlike a graph index, it is the same on any thread count."""
    import faiss

    list_count = max(min(round(4 * math.sqrt(len(candidates))), len(candidates) // 40), 1)
    dimension = queries.shape[1]
    quantizer = faiss.IndexFlatIP(dimension)
    index = faiss.IndexIVFFlat(quantizer, dimension, list_count, faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 40, 1
    index.train(candidates)
    index.add(candidates)
    # Use the smallest nprobe that reaches _TARGET_RECALL on a sample of the queries.
    sample = queries[:: -(-len(queries) // _RECALL_SAMPLE_SIZE)]
    _, exact = faiss.knn(sample, candidates, count, faiss.METRIC_INNER_PRODUCT)
    exact_lists = quantizer.assign(candidates[exact.ravel()], 1).reshape(*exact.shape, 1)
    probed_lists = quantizer.assign(sample, min(list_count, _MAX_PROBES))[:, None, :]
    recalls = (exact_lists == probed_lists).mean(axis=(0, 1)).cumsum()
    index.nprobe = min(int(recalls.searchsorted(_TARGET_RECALL)) + 1, len(recalls))
    return _search_inverted_lists(index, queries, count)


def _search_inverted_lists(
    index: Any, queries: Float[np.ndarray, "rows dimensions"], count: int
) -> tuple[Float[np.ndarray, "rows count"], Int[np.ndarray, "rows count"]]:
    """Runs the loop of Faiss's `big_batch_search`, which prints to stdout at every verbosity.

    Redirecting `sys.stdout` instead would also discard the output of other threads.
    """
    from faiss.contrib.big_batch_search import BigBatchSearcher, BlockComputer

    searcher: Any = BigBatchSearcher(index, queries, count)
    computer = BlockComputer(index)
    searcher.decode_func, searcher.by_residual = computer.decode_func, computer.by_residual
    searcher.coarse_quantization()
    searcher.reorder_assign()
    for list_index in range(index.nlist):
        query_ids, list_queries, candidate_ids, candidates = searcher.prepare_bucket(list_index)
        similarities, indices = computer.block_search(
            list_queries, candidates, candidate_ids, count
        )
        searcher.add_results_to_heap(query_ids, similarities, candidate_ids, indices)
    searcher.rh.finalize()
    return searcher.rh.D, searcher.rh.I
