"""A canonical order of variables, classes and features that depends only on the graph's content.

Tie-breaking and floating-point summation both depend on position. Sorting by content makes them
independent of the input order. The content is hashed by color refinement (Weisfeiler-Leman) with
integer sums, which are associative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64
from scipy import sparse

_ROW_CHUNK_SIZE = 256
_REFINEMENT_BUDGET = 2 * 10**7
"""The limit on iterations x (variables + edges + feature values), above three iterations."""


class Order(NamedTuple):
    """Permutations that map each canonical position to its input index."""

    variables: Int[np.ndarray, " variables"]
    classes: Int[np.ndarray, " classes"]
    features: Int[np.ndarray, " features"]


def compute_canonical_order(
    labels: Int[np.ndarray, " variables"],
    scores: Float[np.ndarray, "variables classes"],
    pairs: Sequence[np.ndarray],
    weights: Sequence[float],
    features: sparse.coo_array,
    embeddings: Float[np.ndarray, "variables dimensions"],
) -> Order:
    """Sorts by content hash. Variables with equal hashes keep their input order."""
    observed = np.flatnonzero(labels >= 0)
    scored = np.flatnonzero(scores.any(axis=1))
    score_bits, value_bits = _to_bits(scores[scored]), _to_bits(features.data)
    edge_counts = np.array(list(map(len, pairs)), np.uint64)
    relation_colors = _hash_values(_to_bits(np.array(weights)) + edge_counts)

    colors = (labels >= 0).astype(np.uint64)
    dimension_colors = _hash_values(np.arange(embeddings.shape[1], dtype=np.uint64))
    for start in range(0, len(labels) if embeddings.size else 0, _ROW_CHUNK_SIZE):
        chunk = slice(start, start + _ROW_CHUNK_SIZE)
        colors[chunk] += _hash_values(_to_bits(embeddings[chunk]) + dimension_colors).sum(axis=1)

    shape = len(labels), len(labels)
    adjacencies = [
        sparse.coo_array((np.ones(len(rows), np.uint64), tuple(rows.T.copy())), shape)
        for rows in pairs
    ]
    graph_size = len(labels) + features.nnz + sum(map(len, pairs))
    color_count = 0
    for _ in range(np.clip(_REFINEMENT_BUDGET // graph_size, 3, 200)):
        colors = _hash_values(colors)
        class_colors = _hash_values(colors[scored, None] + score_bits).sum(axis=0)
        np.add.at(class_colors, labels[observed], colors[observed])
        feature_colors = np.zeros(features.shape[1], np.uint64)
        np.add.at(feature_colors, features.col, _hash_values(colors[features.row] + value_bits))

        refined = colors.copy()
        refined[observed] += _hash_values(class_colors)[labels[observed]]
        refined[scored] += _hash_values(class_colors + score_bits).sum(axis=1)
        np.add.at(refined, features.row, _hash_values(feature_colors[features.col] + value_bits))
        for adjacency, relation_color in zip(adjacencies, relation_colors, strict=True):
            neighbor_colors = _hash_values(colors + relation_color)
            refined += adjacency @ neighbor_colors + adjacency.T @ neighbor_colors
        colors = refined

        previous_count = color_count
        color_count = 1 + int(np.count_nonzero(np.diff(np.sort(colors))))
        if color_count == previous_count:
            break

    variables = np.argsort(colors, kind="stable")
    # Ties between symmetric classes are broken by their first member, not by the class index.
    first_members = np.full(len(class_colors), len(labels))
    np.minimum.at(first_members, labels[observed], observed)
    classes = np.lexsort([first_members, class_colors])
    return Order(variables, classes, np.argsort(feature_colors, kind="stable"))


def invert_permutation(order: Int[np.ndarray, " items"]) -> Int[np.ndarray, " items"]:
    """Returns the canonical position of each input index."""
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    return positions


def _to_bits(values: Float[np.ndarray, "*shape"]) -> UInt64[np.ndarray, "*shape"]:
    return values.astype(np.float32).view(np.uint32).astype(np.uint64)


def _hash_values(values: UInt64[np.ndarray, "*shape"]) -> UInt64[np.ndarray, "*shape"]:
    """Applies the SplitMix64 hash to each element."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(multiplier)
    return values ^ (values >> np.uint64(31))
