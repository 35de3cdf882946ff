"""Evidential support and approximate entropy, by Dempster's rule.

Evidence with uncertainty u assigns mass (1 - u) q to a hypothesis of probability q, and mass u to
the set of all hypotheses. Dempster's rule multiplies the commonalities (1 - u) q + u. Divided by u
and in log space they are additive, so each newly labeled neighbor adds one term to a sum.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from gml_jax.edges import Edges, fold_incoming_slots, get_relations
from gml_jax.graph import Graph
from gml_jax.marginals import softmax
from gml_jax.settings import Settings
from gml_jax.state import EvidenceCounts, State

_DEFAULT_RELIABILITY = 0.9
"""The reliability of a relation that has no labeled pair."""


def compute_log_commonality(
    probabilities: Float[Array, "*shape"], uncertainty: float
) -> Float[Array, "*shape"]:
    """Returns the additive term of one piece of evidence."""
    return jnp.log1p(probabilities * ((1 - uncertainty) / uncertainty))


def compute_support_log_odds(log_commonality: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    """Returns the combined mass of "can be labeled" as log odds, which do not saturate."""
    return _log_expm1(log_commonality[..., 0]) - log_commonality[..., 1]


def compute_class_log_masses(
    log_commonality: Float[Array, "*batch classes"],
) -> Float[Array, "*batch classes"]:
    """Returns the unnormalized log mass of each class. Without evidence, the masses are equal."""
    return _log_expm1(jnp.maximum(log_commonality, 1e-20))


def compute_entropy(logits: Float[Array, "rows classes"]) -> Float[Array, " rows"]:
    # With the class axis first, the CPU vectorizes over the rows.
    log_probabilities = jax.nn.log_softmax(jax.lax.optimization_barrier(logits.T), axis=0)
    return -jnp.sum(jnp.exp(log_probabilities) * log_probabilities, axis=0)


def compute_evidential_support(
    evidence: EvidenceCounts, settings: Settings
) -> Float[Array, " variables"]:
    """Returns each variable's support as log odds, or -inf if it has no evidence yet."""
    per_edge = compute_log_commonality(_stack_complement(evidence.reliability), settings.edge_doubt)
    edge_terms = evidence.neighbor_counts.sum(axis=2).astype(per_edge.dtype) @ per_edge
    return compute_support_log_odds(evidence.unary_support + edge_terms)


def approximate_entropy(
    state: State, candidates: Int[Array, " candidates"], settings: Settings
) -> Float[Array, " candidates"]:
    """Returns the entropy of each candidate's combined class masses."""
    integer_counts = state.evidence.neighbor_counts[candidates]
    counts = integer_counts.astype(jnp.float32)
    if len(state.weights.compatibilities):
        conditionals = jax.nn.softmax(state.weights.compute_log_potentials())
        terms = compute_log_commonality(conditionals, settings.edge_doubt)
        edge_terms = jnp.einsum("vra,rab->vb", counts, terms)
    else:
        # With two classes, an edge gives its labeled endpoint's class probability sigmoid(weight).
        odds = jnp.exp(state.weights.relations)
        normalizer = odds + counts.shape[-1] - 1
        match_term = compute_log_commonality(odds / normalizer, settings.edge_doubt)
        mismatch_term = compute_log_commonality(1 / normalizer, settings.edge_doubt)
        totals = integer_counts.sum(axis=2, keepdims=True)
        mismatch_counts = (totals - integer_counts).astype(jnp.float32)
        edge_terms = jnp.einsum("vrc,r->vc", counts, match_term)
        edge_terms += jnp.einsum("vrc,r->vc", mismatch_counts, mismatch_term)
    log_commonality = state.evidence.unary_classes[candidates] + edge_terms
    return compute_entropy(compute_class_log_masses(log_commonality))


def count_neighbors(
    edges: Edges,
    labels: Int[Array, " variables"],
    counts: Int[Array, "variables relations classes"],
    senders: Int[Array, " selected"],
    valid_mask: Bool[Array, " selected"],
) -> Int[Array, "variables relations classes"]:
    """Adds the labels of `senders[valid_mask]` to the `counts` of their neighbors."""
    _, relation_count, class_count = counts.shape

    def count_chunk(flat_counts: Array, slots: Array, slot_mask: Array) -> Array:
        rows = edges.receivers[slots ^ 1] * relation_count + get_relations(edges, slots)
        indices = rows * class_count + labels[edges.receivers[slots]]
        return flat_counts.at[indices].add(slot_mask.astype(counts.dtype), mode="drop")

    flat_counts = fold_incoming_slots(edges, senders, valid_mask, count_chunk, counts.ravel())
    return flat_counts.reshape(counts.shape)


def update_evidence(graph: Graph, state: State, settings: Settings) -> EvidenceCounts:
    """Recomputes the relations' reliability and the unary evidence from all current labels."""
    neighbor_counts = state.evidence.neighbor_counts
    one_hot = jax.nn.one_hot(state.labels, neighbor_counts.shape[-1], dtype=jnp.float32)

    class_pair_counts = jnp.einsum("vk,vrc->rkc", one_hot, neighbor_counts.astype(jnp.float32))
    pair_counts = class_pair_counts.sum(axis=(1, 2))
    agreement = jnp.einsum("rkk->r", class_pair_counts) / jnp.maximum(pair_counts, 1)
    consistency = jnp.where(graph.edges.initial_weights > 0, agreement, 1 - agreement)
    reliability = jnp.where(pair_counts > 0, consistency, _DEFAULT_RELIABILITY)

    def compute_terms(probabilities: Float[Array, "rows classes"], mask: Array) -> Array:
        support = _stack_complement(probabilities.max(axis=1))
        hypotheses = jnp.concatenate([support, probabilities], axis=1)
        return mask[:, None] * compute_log_commonality(hypotheses, settings.feature_doubt)

    indicators = graph.features.get_indicators()
    class_counts = indicators.transpose_matmul(one_hot)
    label_counts = class_counts.sum(axis=1)
    class_frequencies = class_counts / jnp.maximum(label_counts, 1)[:, None]
    unary_terms = indicators.matmul(compute_terms(class_frequencies, label_counts > 0))
    # Dense features have no class counts. Together with the scores, they are one piece of evidence.
    has_dense_evidence = graph.has_scores | (graph.features.dense.shape[1] > 0)
    unary_terms = jax.lax.cond(
        has_dense_evidence.any(),
        lambda: unary_terms + compute_terms(softmax(state.beliefs.unary), has_dense_evidence),
        lambda: unary_terms,
    )
    return EvidenceCounts(neighbor_counts, reliability, unary_terms[:, :2], unary_terms[:, 2:])


def _stack_complement(probability: Float[Array, " rows"]) -> Float[Array, "rows 2"]:
    return jnp.stack([probability, 1 - probability], axis=-1)


def _log_expm1(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Computes log(exp(values) - 1) without overflow."""
    return values + jnp.log(-jnp.expm1(-values))
