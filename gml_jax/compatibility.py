"""The class compatibility matrices of the relations that have no kind.

Gradient steps refine a matrix but rarely change its signs, because paths of even length fit a
matrix and its negation equally well. So the initial matrix comes from paths of length 1 and 3.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from gml_jax.edges import Relation
from gml_jax.padding import to_device_array
from gml_jax.scatter import add_rows

MAX_MATRIX_CLASSES = 20
"""A matrix costs classes^2 for each message. With more classes, only the sign is learned."""

_DIRECT_PAIRS_PER_CLASS = 100
"""With this many edges between labeled variables, longer paths are not counted."""
_LONG_PATH_WEIGHT = 0.25
_MIN_INITIAL_WEIGHT = 0.5
_STEP_COUNT = 2
_MAX_STEP_SIZE = 0.5
_PENALTY_FACTOR = 2


class Compatibility(NamedTuple):
    """The matrices that are added to `weight * identity`. Empty if every relation has a kind."""

    initial_matrices: Float[Array, "matrices classes classes"]
    is_learned: Bool[Array, " matrices"]


def initialize_compatibility(
    relations: Sequence[Relation], pairs: Sequence[np.ndarray], soft_labels: sparse.csr_array
) -> tuple[list[float], Compatibility]:
    """Estimates the initial parameters of each relation.

    Args:
        relations: The relations. One without a kind starts as "same", unless `soft_labels` show
            significant heterophily.
        pairs: The edges of each relation.
        soft_labels: A (variables, classes) matrix from `coverage.build_soft_labels`.

    Returns:
        The initial weight of each relation, and the initial matrices.
    """
    class_count = soft_labels.shape[1]
    weights = [relation.weight for relation in relations]
    is_learned = np.array([relation.kind is None for relation in relations], bool)
    has_matrices = is_learned.any() and class_count <= MAX_MATRIX_CLASSES
    matrices = np.zeros((len(relations) * has_matrices, class_count, class_count))
    for index in np.flatnonzero(is_learned).tolist():
        z_scores = _correlate_classes(pairs[index], soft_labels)
        eigenvalues, rank = np.linalg.eigvalsh(z_scores), class_count - 1
        # Without signal, the eigenvalues are within 2 sqrt(rank); their sum has variance 2 rank.
        if eigenvalues[0] > -2 * np.sqrt(rank) - 0.5 and eigenvalues.sum() > -np.sqrt(8 * rank):
            continue
        matrix = z_scores * relations[index].strength / np.abs(eigenvalues).max()
        weight = compute_mean_weight(matrix)
        weights[index] = float(np.copysign(max(abs(weight), _MIN_INITIAL_WEIGHT), weight))
        if has_matrices:
            matrices[index] = matrix - weights[index] * np.eye(class_count)
    return weights, Compatibility(
        to_device_array(matrices), to_device_array(is_learned[: len(matrices)])
    )


def fit_compatibilities(
    compatibility: Compatibility,
    matrices: Float[Array, "matrices classes classes"],
    compute_messages: Callable[[Array], Array],
    receivers: Int[Array, " slots"],
    unary_logits: Float[Array, "rows classes"],
    target_logits: Float[Array, "rows classes"],
    row_weights: Float[Array, " rows"],
    relation_penalty: float,
) -> Float[Array, "matrices classes classes"]:
    """Takes gradient steps on the pseudo-likelihood, with a Gauss-Newton step size.

    Args:
        compatibility: The initial matrices, toward which the result is regularized.
        matrices: The current matrices.
        compute_messages: Returns the (slots, classes) messages as a function of the matrices.
        receivers: The row to which each message is added; out of bounds for padding.
        unary_logits: The logits of each row without its messages.
        target_logits: The log likelihood of each row's label for each class.
        row_weights: The weight of each row.
        relation_penalty: The setting of that name.

    Returns:
        The updated matrices.
    """
    penalty = _PENALTY_FACTOR * relation_penalty

    def update_matrices(_: Array, matrices: Array) -> Array:
        messages, apply_jacobian = jax.linearize(compute_messages, matrices)
        logits = add_rows(unary_logits, receivers, messages)
        predicted = jax.nn.softmax(logits)
        residuals = row_weights[:, None] * (jax.nn.softmax(logits + target_logits) - predicted)
        cotangents = residuals.at[receivers].get(mode="fill", fill_value=0)
        [gradient] = jax.linear_transpose(apply_jacobian, matrices)(cotangents)
        gradient -= penalty * (matrices - compatibility.initial_matrices)
        # Edges are undirected, and a constant in a row or a column would only shift the prior.
        direction = gradient + gradient.mT
        direction -= direction.mean(axis=1, keepdims=True)
        direction -= direction.mean(axis=2, keepdims=True)
        direction *= compatibility.is_learned[:, None, None]
        direction /= jnp.maximum(jnp.abs(direction).max(), 1e-20)
        tangents = add_rows(jnp.zeros_like(logits), receivers, apply_jacobian(direction))
        tangents -= jnp.sum(predicted * tangents, axis=1, keepdims=True)
        curvature = row_weights @ jnp.sum(predicted * tangents**2, axis=1)
        curvature += penalty * jnp.sum(direction**2)
        step_size = jnp.sum(gradient * direction) / jnp.maximum(curvature, 1e-20)
        return matrices + jnp.minimum(step_size, _MAX_STEP_SIZE) * direction

    return jax.lax.fori_loop(0, _STEP_COUNT, update_matrices, matrices)


def compute_mean_weight(matrix: Float[np.ndarray, "classes classes"]) -> float:
    """Returns the mean of the diagonal minus the mean of the other entries."""
    return float(np.trace(matrix) - matrix.sum() / len(matrix)) / (len(matrix) - 1)


def _correlate_classes(
    pairs: Int[np.ndarray, "edges 2"], soft_labels: sparse.csr_array
) -> Float[np.ndarray, "classes classes"]:
    """Returns the z-score of each pair of classes at the two ends of paths of odd length."""
    variable_count, class_count = soft_labels.shape
    has_soft_label = np.diff(soft_labels.indptr) > 0
    beliefs = soft_labels[has_soft_label].toarray()
    chance = beliefs.mean(axis=0)
    residuals = np.zeros(soft_labels.shape, np.float32)
    residuals[has_soft_label] = (beliefs - chance) / np.sqrt(chance + 1 / len(beliefs))

    direct_pairs = pairs[has_soft_label[pairs[:, 0]] & has_soft_label[pairs[:, 1]]]
    left, right = residuals[direct_pairs.T]
    if len(direct_pairs) < _DIRECT_PAIRS_PER_CLASS * class_count:
        upper = sparse.coo_array((np.ones(len(pairs), np.float32), pairs.T), (variable_count,) * 2)
        degrees = np.bincount(pairs.ravel(), minlength=variable_count)[:, None]
        # Paths start and end in disjoint halves, so that no triangle pairs a label with itself.
        is_source = has_soft_label & (np.cumsum(has_soft_label) % 2 == 0)
        # The sums over non-backtracking paths of each length, by their three-term recurrence.
        sums = [residuals * is_source[:, None]]
        for length in range(3):
            backtracking = (degrees - (length > 1)) * sums[-2] if length else 0
            sums.append(upper @ sums[-1] + upper.T @ sums[-1] - backtracking)
        is_target = has_soft_label & ~is_source
        left = np.vstack([left, residuals[is_target]])
        right = np.vstack([right, _LONG_PATH_WEIGHT * sums[3][is_target]])
    covariance = left.T @ right
    variance = np.sum(left**2, axis=1) @ np.sum(right**2, axis=1) / (class_count - 1) ** 2
    return (covariance + covariance.T) / np.sqrt(2 * variance + 1e-12)
