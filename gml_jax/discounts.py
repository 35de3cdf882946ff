"""Factors from 0 to 1 on the messages of edges that are not independent evidence.

Belief propagation counts each edge as independent. A hub instead repeats one belief to all its
neighbors, and a short loop returns a variable's belief to it.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import logsumexp, softmax

from gml_jax.edges import Edges, gather_incoming_slots, get_pairs

MIN_HUB_DISCOUNT = 0.01
"""An edge with a smaller hub discount is removed from the graph."""

_MIN_HUB_DEGREE = 32
_HUB_DEGREE_RATIO = 5
_HUB_DISCOUNTS = np.array([0, 0.25, 0.5, 0.75, 1])
_NONZERO_DISCOUNT_PRIOR = np.array([0.02, 0.03, 0.05, 0.9])
_DEGREE_EXPONENTS = np.array([0.02, 0.25, 1, 4])
_EXPONENT_LOG_PRIOR = np.array([-2, -2, 0, -2])
_OBSERVED_HUB_PRIOR = 0.9

_LOOP_SAMPLE_SIZE = 1024
_MIN_LOOP_FRACTION = 0.05
_SLOT_PSEUDOCOUNT = 2000
_MAX_MEAN_DEGREE = 64
"""Above this mean degree of an edge's endpoint, triangles are counted on a sample of variables."""
_ENTRY_CHUNK_SIZE = 2**22


def compute_hub_discounts(
    pairs: Int[np.ndarray, "edges 2"],
    weight: float,
    labels: Int[np.ndarray, " variables"],
    soft_labels: sparse.csr_array,
) -> Float[np.ndarray, " edges"] | None:
    """Estimates the fraction of a relation's weight that holds for the edges of each hub.

    The estimate is a posterior mean, given the labels and scores of the hub's neighbors. It is near
    0 if their classes are distributed as in the whole graph.

    Args:
        pairs: The edges of one relation.
        weight: The relation's initial weight.
        labels: The observed class of each variable, or -1.
        soft_labels: A (variables, classes) matrix from `coverage.build_soft_labels`.

    Returns:
        The product of the two endpoints' discounts for each edge, or None if there is no hub.
    """
    degrees = np.bincount(pairs.ravel(), minlength=len(labels))
    mean_degree = pairs.size / max(int(np.count_nonzero(degrees)), 1)
    threshold = max(_MIN_HUB_DEGREE, _HUB_DEGREE_RATIO * mean_degree)
    is_hub = degrees > threshold
    if not is_hub.any():
        return None
    edge_indices, sides = np.nonzero(is_hub[pairs])
    coordinates = pairs[edge_indices, sides], pairs[edge_indices, 1 - sides]
    shape = len(labels), len(labels)
    adjacency = sparse.csr_array((np.ones(len(sides)), coordinates), shape)[is_hub]
    has_soft_label = np.diff(soft_labels.indptr) > 0
    adjacency, beliefs = adjacency[:, has_soft_label], soft_labels[has_soft_label].toarray()
    chance = beliefs.mean(axis=0)

    log_likelihoods = []
    for gain in np.expm1(weight * _HUB_DISCOUNTS):
        log_ratios = np.log1p(gain * beliefs) - np.log1p(gain * chance)
        log_likelihoods.append(logsumexp(adjacency @ log_ratios, axis=1, b=chance))
    # The prior decreases with the degree, by the exponent that best explains all the hubs.
    nonzero_prior = (threshold / degrees[is_hub]) ** _DEGREE_EXPONENTS[:, None, None]
    nonzero_prior = np.maximum(nonzero_prior, _OBSERVED_HUB_PRIOR * (labels[is_hub] >= 0))
    priors = np.hstack([1 - nonzero_prior, _NONZERO_DISCOUNT_PRIOR[:, None] * nonzero_prior])
    log_joints = np.log(priors) + log_likelihoods
    log_evidence = logsumexp(log_joints, axis=1).sum(axis=1) + _EXPONENT_LOG_PRIOR
    discounts = np.ones(len(labels), np.float32)
    discounts[is_hub] = _HUB_DISCOUNTS @ softmax(log_joints[log_evidence.argmax()], axis=0)
    return discounts[pairs[:, 0]] * discounts[pairs[:, 1]]


def compute_loop_discounts(edges: Edges) -> Float[np.ndarray, " edges"] | None:
    """Returns 1 / t for an edge in t > 1 short loops, or None if there are few such edges.

    In a clique, each message is an input of t others, whose sensitivity to it is below their
    discount. The total gain is below 1, so evidence decays on each pass of a loop.
    """
    pairs = get_pairs(edges)
    if not len(pairs):
        return None
    # Triangles that the degrees alone imply, as in a dense graph, connect independent neighbors.
    degrees = np.diff(np.asarray(edges.offsets)).astype(float)
    chance_rate = np.sum(degrees**2) / (pairs.size + _SLOT_PSEUDOCOUNT) ** 2

    def count_excess_loops(pairs: np.ndarray) -> np.ndarray:
        expected_counts = chance_rate * (degrees[pairs] - 1).prod(axis=1)
        return count_short_loops(edges, pairs) - np.round(3 * expected_counts)

    sample = pairs[:: -(-len(pairs) // _LOOP_SAMPLE_SIZE)]
    if np.mean(count_excess_loops(sample) > 1) < _MIN_LOOP_FRACTION:
        return None
    return 1 / np.maximum(count_excess_loops(pairs), 1)


def count_short_loops(
    edges: Edges, pairs: Int[np.ndarray, "pairs 2"]
) -> Float[np.ndarray, " pairs"]:
    """Counts the triangles and parallel edges, of any relation, on each of `pairs`."""
    degrees = np.diff(np.asarray(edges.offsets))
    variables, rows = np.unique(pairs, return_inverse=True)
    slots, segment_ids = gather_incoming_slots(edges, variables)
    coordinates = segment_ids, np.asarray(edges.receivers)[slots ^ 1]
    shape = len(variables), len(degrees)
    adjacency = sparse.csr_array((np.ones(len(slots), np.float32), coordinates), shape)
    counts = adjacency[rows[:, 0], pairs[:, 1]] - 1

    # Keeping every `stride`-th column bounds the cost of each edge. Variables are in hash order.
    mean_degree = np.average(degrees, weights=degrees)
    stride = int(np.ceil(mean_degree / _MAX_MEAN_DEGREE))
    neighbors = adjacency[:, ::stride].astype(bool)
    chunk_size = _ENTRY_CHUNK_SIZE // _MAX_MEAN_DEGREE
    for start in range(0, len(pairs), chunk_size):
        sources, targets = rows[start : start + chunk_size].T
        common_neighbors = neighbors[sources].multiply(neighbors[targets])
        counts[start : start + chunk_size] += stride * np.diff(common_neighbors.indptr)
    return counts
