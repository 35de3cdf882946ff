"""Construction of a factor graph: validates the input in NumPy and builds flat device arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from gml_jax import checks, coverage, discounts
from gml_jax.compatibility import Compatibility, initialize_compatibility
from gml_jax.edges import Edges, Relation, build_edges, deduplicate_pairs, get_pairs
from gml_jax.errors import GraphError, validate_bool
from gml_jax.features import Features, build_features
from gml_jax.neighbors import nearest_neighbors, validate_search_options
from gml_jax.ordering import compute_canonical_order, invert_permutation
from gml_jax.padding import to_device_array, to_variable_array

NEIGHBOR_RELATION = "nearest_neighbors"
"""The name of the relation that is built from embeddings."""

_MIN_SCORE = 1e-6


@jax.tree_util.register_static
@dataclass(frozen=True)
class Names:
    relations: tuple[str, ...]


class Sizes(NamedTuple):
    """The sizes of the input. They are arrays, so that they do not affect compilation."""

    variables: Int[Array, ""]
    features: Int[Array, ""]


class Graph(NamedTuple):
    """A factor graph as a pytree of device arrays. Create one with `build_graph`.

    Variables and classes are in a canonical order. `collect` restores the input order. The arrays
    are padded to a few bucket sizes, so that graphs of similar size have the same shapes.

    Attributes:
        labels: The observed class of each variable, or -1. It is the class count for padding.
        log_scores: The log of each variable's normalized scores, or zeros if it has none.
        has_scores: Whether each variable has scores.
        has_evidence: Whether each variable is connected to a label or to another's scores.
        edges: The edges of all relations.
        compatibility: The initial class compatibilities of the relations without a kind.
        loop_fraction: The fraction of the edges that are discounted for short loops.
        features: The scaled features and embeddings.
        prior: Constants for estimating the class prior.
        sample: The variables on which the shared weights are fitted.
        variable_order: The input index of each variable.
        class_order: The input index of each class.
        sizes: The numbers of variables and of features in the input.
        names: The relation names, which are static under `jax.jit`.
    """

    labels: Int[Array, " variables"]
    log_scores: Float[Array, "variables classes"]
    has_scores: Bool[Array, " variables"]
    has_evidence: Bool[Array, " variables"]
    edges: Edges
    compatibility: Compatibility
    loop_fraction: Float[Array, ""]
    features: Features
    prior: coverage.Prior
    sample: coverage.Sample
    variable_order: Int[Array, " variables"]
    class_order: Int[Array, " classes"]
    sizes: Sizes
    names: Names

    @property
    def is_observed(self) -> Bool[Array, " variables"]:
        """Whether each variable has an observed label. It is False for padding."""
        return (self.labels >= 0) & (self.labels < len(self.class_order))


def build_graph(
    labels: ArrayLike,
    *,
    relations: Mapping[str, Relation] | None = None,
    features: ArrayLike | sparse.sparray | sparse.spmatrix | None = None,
    scores: ArrayLike | None = None,
    embeddings: ArrayLike | None = None,
    neighbors: int = 10,
    max_distance: float | int = 1.0,
    num_classes: int | None = None,
    class_prior: ArrayLike | None = None,
    structure_correction: bool = True,
) -> Graph:
    """Builds a factor graph with one variable for each element of `labels`.

    Args:
        labels: A class index for each observed variable, and -1 for each variable to infer.
        relations: Relations by name. The edges of one relation share a weight.
        features: A (variables, features) matrix, dense or from `scipy.sparse`, on any scale.
        scores: A classifier's (variables, classes) probabilities. A row of zeros means no scores.
        embeddings: A (variables, dimensions) matrix. It is used as features, and to build a
            relation named "nearest_neighbors". A row of zeros means no embedding.
        neighbors: The number of nearest neighbors to which each embedding is connected.
        max_distance: The cosine distance below which embeddings are connected.
        num_classes: The number of classes. Defaults to the number of columns of `scores`, or else
            to `max(labels) + 1`.
        class_prior: The class distribution of the unknown variables. It applies to variables
            without scores, and is estimated by default.
        structure_correction: Whether to discount the edges of hubs and of short loops, and to use
            a variable's degree as evidence. If False, every edge has its relation's full weight.

    Returns:
        The graph, for `infer` or `init`.

    Raises:
        GraphError: If an argument is invalid or the graph exceeds a size limit.
    """
    labels = checks.validate_labels(labels)
    structure_correction = validate_bool("structure_correction", structure_correction)
    variable_count = len(labels)
    scores = None if scores is None else checks.validate_scores(scores, variable_count)
    class_count = checks.validate_class_count(labels, scores, num_classes)
    fixed_prior = None if class_prior is None else checks.validate_prior(class_prior, class_count)
    entries = checks.validate_features(features, variable_count)
    relations = dict(sorted((relations or {}).items()))
    pairs = [
        deduplicate_pairs(checks.validate_pairs(relation.pairs, name, variable_count))
        for name, relation in relations.items()
    ]
    if embeddings is None:
        neighbors, vectors = 0, np.zeros((variable_count, 0), np.float32)
    else:
        neighbors, max_distance = validate_search_options(neighbors, max_distance)
        vectors = checks.validate_matrix(embeddings, "embeddings", variable_count)
    if neighbors and NEIGHBOR_RELATION in relations:
        raise GraphError(
            f"the relation name {NEIGHBOR_RELATION!r} is reserved for embeddings; use another name"
        )
    edge_count = sum(map(len, pairs)) + variable_count * min(neighbors, variable_count)
    checks.validate_graph_size(variable_count, edge_count, entries.nnz, len(relations), class_count)
    if scores is None:
        scores = np.zeros((variable_count, class_count), np.float32)

    weights = [relation.weight for relation in relations.values()]
    order = compute_canonical_order(labels, scores, pairs, weights, entries, vectors)
    positions = invert_permutation(order.variables)
    labels = np.where(labels < 0, -1, invert_permutation(order.classes)[labels])[order.variables]
    scores, vectors = scores[order.variables][:, order.classes], vectors[order.variables]
    coordinates = positions[entries.row], invert_permutation(order.features)[entries.col]
    entries = sparse.coo_array((entries.data, coordinates), entries.shape)
    pairs = [deduplicate_pairs(positions.take(relation_pairs)) for relation_pairs in pairs]
    if neighbors:
        neighbor_pairs = nearest_neighbors(vectors, neighbors, max_distance)
        relations[NEIGHBOR_RELATION] = Relation(neighbor_pairs)
        pairs.append(deduplicate_pairs(neighbor_pairs))
    if fixed_prior is not None:
        fixed_prior = fixed_prior[order.classes]

    score_sums = scores.sum(axis=1, keepdims=True, dtype=np.float64)
    is_observed, has_scores = labels >= 0, score_sums[:, 0] > 0
    scores = (scores / np.where(score_sums > 0, score_sums, 1)).astype(np.float32)
    edges, compatibility, loop_fraction = _build_relation_factors(
        list(relations.values()), pairs, labels, scores, structure_correction
    )
    all_pairs = get_pairs(edges)
    has_evidence = coverage.compute_reachability(
        is_observed, has_scores, all_pairs, entries, vectors.any(axis=1)
    )
    scaled_features = build_features(entries.tocsc(), order.features, vectors)
    has_unary_evidence = bool(has_scores.any()) or len(scaled_features.scales) > 0
    return Graph(
        labels=to_variable_array(labels, class_count),
        log_scores=to_variable_array(np.log(np.maximum(scores, _MIN_SCORE)) * has_scores[:, None]),
        has_scores=to_variable_array(has_scores),
        has_evidence=to_variable_array(has_evidence),
        edges=edges,
        compatibility=compatibility,
        loop_fraction=to_device_array(loop_fraction),
        features=scaled_features,
        prior=coverage.build_prior(
            labels, scores, has_evidence, edges, fixed_prior, use_degrees=structure_correction
        ),
        sample=coverage.draw_training_sample(
            is_observed, edges, include_unknown=has_unary_evidence
        ),
        variable_order=to_variable_array(order.variables),
        class_order=to_device_array(order.classes),
        sizes=Sizes(to_device_array(variable_count), to_device_array(len(order.features))),
        names=Names(tuple(relations)),
    )


def _build_relation_factors(
    relations: list[Relation],
    pairs: list[np.ndarray],
    labels: Int[np.ndarray, " variables"],
    scores: Float[np.ndarray, "variables classes"],
    structure_correction: bool,
) -> tuple[Edges, Compatibility, float]:
    """Returns the edges with their discounts, the compatibilities, and `Graph.loop_fraction`."""
    soft_labels = coverage.build_soft_labels(labels, scores)
    hub_discounts = {}
    for index, relation in enumerate(relations if structure_correction else []):
        values = discounts.compute_hub_discounts(pairs[index], relation.weight, labels, soft_labels)
        if values is not None:
            is_kept = values >= discounts.MIN_HUB_DISCOUNT
            pairs[index], hub_discounts[index] = pairs[index][is_kept], values[is_kept]
    weights, compatibility = initialize_compatibility(relations, pairs, soft_labels)
    edges = build_edges(pairs, weights, len(labels))
    values = discounts.compute_loop_discounts(edges) if structure_correction else None
    if values is None and all((kept == 1).all() for kept in hub_discounts.values()):
        return edges, compatibility, 0.0
    all_pairs = get_pairs(edges)
    values = np.ones(len(all_pairs), np.float32) if values is None else values
    loop_fraction = np.count_nonzero(values < 1) / max(len(values), 1)
    # An observed sender's belief is constant, so no evidence returns through it.
    values = np.where(labels[all_pairs[:, ::-1]] >= 0, 1, values[:, None])
    for index, hub_values in hub_discounts.items():
        values[np.asarray(edges.relations)[: len(values)] == index] *= hub_values[:, None]
    edges = edges._replace(discounts=to_device_array(values.ravel(), len(edges.receivers)))
    return edges, compatibility, loop_fraction
