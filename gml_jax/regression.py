"""Feature weights, by logistic regression on the observed labels and on soft pseudo-labels.

Self-training finds structure that a few labels miss, but it also fits noise. To limit this
confirmation bias, the feedback of each variable and each feature on itself is removed.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gml_jax.graph import Graph
from gml_jax.marginals import softmax
from gml_jax.settings import Settings
from gml_jax.state import Weights

_STEP_COUNT = 3
_MAX_PSEUDO_LABEL_RATIO = 2
"""The maximum total weight of the pseudo-labels, as a multiple of the observed label count."""


def compute_pseudo_label_ratio(graph: Graph, settings: Settings) -> Float[Array, ""]:
    """Returns the total weight of the pseudo-labels, divided by the observed label count."""
    ratio = (
        settings.guess_weight * jnp.sum(graph.labels < 0) / jnp.maximum(graph.is_observed.sum(), 1)
    )
    return jnp.minimum(ratio, _MAX_PSEUDO_LABEL_RATIO)


def fit_feature_weights(
    graph: Graph,
    weights: Weights,
    base_logits: Float[Array, "variables classes"],
    targets: Float[Array, "variables classes"],
    settings: Settings,
) -> tuple[Float[Array, "columns classes"], Float[Array, "variables classes"]]:
    """Takes gradient steps that fit `softmax(base_logits + features @ weights)` to `targets`.

    Returns:
        The feature weights, and a first-order approximation of each variable's leave-one-out
        logits. In-sample logits would count a variable's incoming messages twice, and would bias
        `feature_scale`.
    """
    features, is_observed, is_unknown = graph.features, graph.is_observed, graph.labels < 0
    squares = features.square_entries()
    pseudo_label_total = compute_pseudo_label_ratio(graph, settings) * is_observed.sum()
    pseudo_weights = is_unknown * pseudo_label_total / jnp.maximum(is_unknown.sum(), 1)
    pseudo_weights = pseudo_weights.astype(base_logits.dtype)[:, None]
    row_weights = pseudo_weights + is_observed[:, None]
    has_features = features.get_nonempty_rows()[:, None]

    def predict_probabilities(logits: Array) -> Array:
        return softmax(base_logits + logits)

    def compute_log_counts(probabilities: Array) -> Array:
        return jnp.log1p((row_weights * has_features).T @ probabilities)

    def add_intercepts(logits: Array, scale: Array | float) -> Array:
        """Shifts each class until the scaled logits reproduce the class distribution of `targets`.

        Without intercepts, the logits' variance would flatten that distribution and the prior.
        """

        def shift_logits(_: Array, logits: Array) -> Array:
            target_counts = compute_log_counts(targets)
            residual = target_counts - compute_log_counts(predict_probabilities(scale * logits))
            return logits + has_features * residual / scale

        return jax.lax.fori_loop(0, _STEP_COUNT, shift_logits, logits)

    logits = add_intercepts(features.matmul(weights.features), 1.0)

    # If feature_scale > 1, the pseudo-labels are sharper than the fit, which is positive feedback
    # on each weight. A penalty equal to that feedback leaves only the evidence of other features.
    predicted = predict_probabilities(logits)
    excess_scale = jnp.maximum(weights.feature_scale - 1, 0)
    feedback = excess_scale * pseudo_weights * predicted * (1 - predicted)
    is_sparse = jnp.arange(len(weights.features))[:, None] >= features.dense.shape[1]
    penalty = settings.feature_penalty + is_sparse * squares.transpose_matmul(feedback)

    def update_params(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params, logits, _ = carry
        predicted = predict_probabilities(logits)
        gradient = features.transpose_matmul(row_weights * (targets - predicted)) - penalty * params
        diagonal = squares.transpose_matmul(row_weights * predicted * (1 - predicted)) + penalty
        # Features are correlated, so the Hessian's diagonal gives only the search direction.
        direction = gradient / diagonal
        logit_direction = features.matmul(direction)
        centered = logit_direction - jnp.sum(predicted * logit_direction, axis=1, keepdims=True)
        curvature = jnp.sum(row_weights * predicted * centered**2) + jnp.sum(penalty * direction**2)
        step_size = jnp.sum(gradient * direction) / jnp.maximum(curvature, 1e-20)
        return params + step_size * direction, logits + step_size * logit_direction, diagonal

    initial_carry = weights.features, logits, penalty
    params, logits, diagonal = jax.lax.fori_loop(0, _STEP_COUNT, update_params, initial_carry)
    logits -= squares.matmul(1 / diagonal) * row_weights * (targets - predict_probabilities(logits))
    return params, add_intercepts(logits, weights.feature_scale)
