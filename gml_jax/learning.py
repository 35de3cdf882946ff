"""Weight learning from the observed labels and, with a lower weight, from soft pseudo-labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gml_jax.compatibility import fit_compatibilities
from gml_jax.edges import MAX_WEIGHT, MIN_WEIGHT, get_relations
from gml_jax.graph import Graph
from gml_jax.marginals import compute_cavity_logits, compute_slot_messages, softmax
from gml_jax.messages import build_edge_factors
from gml_jax.regression import compute_pseudo_label_ratio, fit_feature_weights
from gml_jax.scatter import add_rows
from gml_jax.settings import Settings
from gml_jax.state import State, Weights

_NEWTON_STEP_COUNT = 2
_MAX_NEWTON_STEP_SIZE = 0.5
_PRIOR_STEP_COUNT = 2
_FEATURE_SCALE_PENALTY = 1.0
_LEAKAGE_PENALTY = 1.0
_MIN_SCALE = 0.05
_MIN_LABEL_RANDOMNESS = 0.05
_SMALL_WEIGHT_THRESHOLD = 0.5
"""A smaller initial weight gets a larger penalty, since noise alone would multiply it."""
_MAX_PSEUDO_LABEL_WEIGHT = 50
"""The maximum total weight of the pseudo-labels when the shared weights are fitted."""


def initialize_weights(graph: Graph) -> Weights:
    """Returns the relations' initial weights, unit scales and zero feature weights."""
    prior = graph.prior
    column_count, class_count = len(graph.features.scales), len(prior.base_distribution)
    return Weights(
        relations=graph.edges.initial_weights,
        compatibilities=graph.compatibility.initial_matrices,
        score_scale=jnp.ones((), jnp.float32),
        feature_scale=jnp.ones((), jnp.float32),
        features=jnp.zeros((column_count, class_count), jnp.float32),
        # Flattened, because EM converges slowly from a biased label distribution.
        prior=jax.nn.softmax((1 - prior.belief_weight / 2) * jnp.log(prior.base_distribution)),
    )


def compute_base_logits(graph: Graph, weights: Weights) -> Float[Array, "variables classes"]:
    """Returns the scaled log scores, or else the log prior of observed or of unknown variables."""
    is_observed = graph.labels[:, None] >= 0
    log_priors = jnp.log(jnp.stack([graph.prior.label_distribution, weights.prior]))
    log_prior = jnp.where(is_observed, log_priors[:1], log_priors[1:])
    log_prior += graph.prior.compute_degree_logits(slice(None))
    return jnp.where(graph.has_scores[:, None], weights.score_scale * graph.log_scores, log_prior)


def update_weights(graph: Graph, state: State, settings: Settings) -> State:
    """Updates every weight once, and then the unary logits of the unlabeled variables."""
    (weights, held_out_logits), beliefs = _fit_shared_weights(graph, state, settings), state.beliefs
    probabilities = softmax(beliefs.logits)
    feature_logits = beliefs.feature_logits
    if len(weights.features):
        feature_weights, feature_logits = fit_feature_weights(
            graph, weights, compute_base_logits(graph, weights), probabilities, settings
        )
        weights = weights._replace(features=feature_weights)
    weights = weights._replace(prior=_fit_prior(graph, weights.prior, probabilities))

    unary = compute_base_logits(graph, weights) + weights.feature_scale * feature_logits
    delta = jnp.where(state.labels[:, None] < 0, unary - beliefs.unary, 0)
    beliefs = beliefs._replace(
        logits=beliefs.logits + delta, unary=beliefs.unary + delta, feature_logits=feature_logits
    )
    return state._replace(weights=weights, beliefs=beliefs, held_out_logits=held_out_logits)


def _fit_shared_weights(
    graph: Graph, state: State, settings: Settings
) -> tuple[Weights, Float[Array, "sampled classes"]]:
    """Maximizes the pseudo-likelihood in the relations' parameters and two scales.

    Each observed label is predicted from the variable's unary factors and its neighbors' cavity
    beliefs, which exclude that label. For an unknown variable the unary factors are the target:
    they measure whether a relation connects similar variables.

    Returns:
        The weights, and the predicted logits of the sampled variables before the last step.
    """
    beliefs, rows = state.beliefs, graph.sample.variables
    relation_count = len(state.weights.relations)
    is_observed = graph.labels[rows] >= 0
    # The features are trained on pseudo-labels too, so without scores guess_weight applies twice.
    pseudo_weights = settings.guess_weight * jnp.where(
        graph.has_scores[rows], 1, settings.guess_weight
    )
    pseudo_weights *= graph.sample.valid_mask & ~is_observed
    # Capped, because edges built from a classifier's embeddings always agree with its scores.
    pseudo_weights *= jnp.minimum(1, _MAX_PSEUDO_LABEL_WEIGHT / pseudo_weights.sum())
    label_weights = (graph.sample.valid_mask & is_observed).astype(jnp.float32)

    # A row's logits are `offset + scales @ inputs + messages`, and its target is `target_logits`.
    without_scores = state.weights._replace(score_scale=jnp.zeros((), jnp.float32))
    prior_logits = compute_base_logits(graph, without_scores)[rows]
    log_prior = jnp.log(state.weights.prior)[None, :]
    offset = jnp.where(is_observed[:, None], prior_logits, log_prior)
    target_logits = jnp.where(
        is_observed[:, None], beliefs.logits[rows], beliefs.unary[rows] - log_prior
    )
    inputs = jnp.stack([graph.log_scores[rows], beliefs.feature_logits[rows]], axis=1)
    inputs *= is_observed[:, None, None]

    initial_params = _flatten_shared_weights(initialize_weights(graph))
    initial_magnitudes = jnp.abs(initial_params[:relation_count])
    penalty_factors = jnp.maximum(_SMALL_WEIGHT_THRESHOLD / initial_magnitudes, 1) ** 2
    if settings.calibration:  # Clustered labels agree with each other more than the rest do.
        penalty_factors /= jnp.maximum(graph.prior.label_randomness, _MIN_LABEL_RANDOMNESS)
    # Pseudo-labels leak each label into its own feature logits, which inflates their scale.
    leakage = compute_pseudo_label_ratio(graph, settings) ** 2
    feature_scale_penalty = _FEATURE_SCALE_PENALTY + _LEAKAGE_PENALTY * leakage
    scale_penalties = jnp.array([settings.score_penalty, feature_scale_penalty], jnp.float32)
    penalty = jnp.append(settings.relation_penalty * penalty_factors, scale_penalties)
    min_magnitudes = jnp.array([MIN_WEIGHT] * relation_count + [_MIN_SCALE] * 2, jnp.float32)

    cavity_logits = jnp.zeros((0, len(state.weights.prior)), jnp.float32)
    if len(graph.sample.slots):
        cavity_logits = compute_cavity_logits(graph.edges, state, graph.sample.slots, settings)

    def compute_sample_messages(weights: Weights) -> Array:
        if not len(graph.sample.slots):
            return cavity_logits
        factors = build_edge_factors(weights, beliefs.chance_distribution, settings)
        return compute_slot_messages(graph.edges, factors, graph.sample.slots, cavity_logits)

    def update_params(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        params, _ = carry
        weights = state.weights._replace(relations=params[:relation_count])
        messages, jacobian = _sum_sample_messages(graph, weights, compute_sample_messages)
        jacobian = jnp.concatenate([jacobian, inputs], axis=1)
        logits = offset + messages + jnp.sum(params[None, relation_count:, None] * inputs, axis=1)
        predicted = jax.nn.softmax(logits)[:, None, :]
        jacobian -= jnp.sum(predicted * jacobian, axis=2, keepdims=True)
        gradients = jnp.sum(jax.nn.softmax(logits + target_logits)[:, None, :] * jacobian, axis=2)
        gradient = (label_weights + pseudo_weights) @ gradients - penalty * (
            params - initial_params
        )
        # The Fisher information is exact for observed labels, and empirical for pseudo-labels.
        fisher = jnp.einsum(
            "sak,sbk->ab", label_weights[:, None, None] * predicted * jacobian, jacobian
        )
        fisher = fisher + (pseudo_weights[:, None] * gradients).T @ gradients + jnp.diag(penalty)
        return _apply_newton_step(params, gradient, fisher, min_magnitudes), logits

    params = _flatten_shared_weights(state.weights)
    carry = params, state.held_out_logits
    params, logits = jax.lax.fori_loop(0, _NEWTON_STEP_COUNT, update_params, carry)
    weights = state.weights._replace(
        relations=params[:relation_count], score_scale=params[-2], feature_scale=params[-1]
    )
    if not len(weights.compatibilities) or not len(graph.sample.slots):
        return weights, logits

    compatibilities = fit_compatibilities(
        graph.compatibility,
        weights.compatibilities,
        lambda matrices: compute_sample_messages(weights._replace(compatibilities=matrices)),
        graph.sample.segment_ids,
        offset + jnp.sum(params[None, relation_count:, None] * inputs, axis=1),
        target_logits,
        label_weights + pseudo_weights,
        settings.relation_penalty,
    )
    return weights._replace(compatibilities=compatibilities), logits


def _sum_sample_messages(
    graph: Graph, weights: Weights, compute_messages: Callable[[Weights], Array]
) -> tuple[Float[Array, "sampled classes"], Float[Array, "sampled relations classes"]]:
    """Returns the sum of the messages to each sampled variable, and its Jacobian."""
    sample, class_count = graph.sample, len(weights.prior)
    sums = jnp.zeros((len(sample.variables), class_count), jnp.float32)
    jacobian = jnp.zeros((len(sample.variables), len(weights.relations), class_count), jnp.float32)
    if not len(sample.slots):
        return sums, jacobian
    messages, tangents = jax.jvp(
        lambda values: compute_messages(weights._replace(relations=values)),
        (weights.relations,),
        (jnp.ones_like(weights.relations),),  # Each message depends on one weight only.
    )
    indices = sample.segment_ids * len(weights.relations) + get_relations(graph.edges, sample.slots)
    flat_jacobian = add_rows(jacobian.reshape(-1, class_count), indices, tangents)
    return add_rows(sums, sample.segment_ids, messages), flat_jacobian.reshape(jacobian.shape)


def _apply_newton_step(
    params: Float[Array, " params"],
    gradient: Float[Array, " params"],
    fisher: Float[Array, "params params"],
    min_magnitudes: Float[Array, " params"],
) -> Float[Array, " params"]:
    """Applies a clipped, projected step that keeps each parameter's sign and minimum magnitude."""
    signs = jnp.sign(params)
    # Decouple the parameters whose bound is active, so that they do not distort the others' step.
    is_free = (signs * params > min_magnitudes) | (signs * gradient > 0)
    fisher *= (is_free[:, None] & is_free[None, :]) | jnp.eye(len(is_free), dtype=bool)
    delta = solve_positive_definite(fisher, gradient)
    delta /= jnp.maximum(jnp.abs(delta).max(where=is_free, initial=0) / _MAX_NEWTON_STEP_SIZE, 1)
    magnitudes = jnp.clip(signs * (params + delta), min_magnitudes, MAX_WEIGHT)
    return (signs * magnitudes).astype(params.dtype)


def solve_positive_definite(
    matrix: Float[Array, "params params"], vector: Float[Array, " params"]
) -> Float[Array, " params"]:
    """Solves a small system by Gauss-Jordan elimination, so that no LAPACK has to be loaded."""

    def eliminate_column(index: Array, system: Array) -> Array:
        pivot_row = system[index] / system[index, index]
        return (system - jnp.outer(system[:, index], pivot_row)).at[index].set(pivot_row)

    system = jnp.column_stack([matrix, vector])
    return jax.lax.fori_loop(0, len(vector), eliminate_column, system)[:, -1]


def _fit_prior(
    graph: Graph, prior: Float[Array, " classes"], probabilities: Float[Array, "variables classes"]
) -> Float[Array, " classes"]:
    """Estimates the class distribution of the unknown variables by expectation-maximization."""
    mask = graph.prior.estimation_mask.astype(probabilities.dtype)
    base_distribution = graph.prior.base_distribution

    def update_estimate(_: Array, estimate: Array) -> Array:
        ratio = estimate / prior
        expected_counts = ratio * ((mask / (probabilities @ ratio)) @ probabilities)
        mean_belief = expected_counts / jnp.maximum(expected_counts.sum(), 1)
        return base_distribution + graph.prior.belief_weight * (mean_belief - base_distribution)

    return jax.lax.fori_loop(0, _PRIOR_STEP_COUNT, update_estimate, prior)


def _flatten_shared_weights(weights: Weights) -> Float[Array, " params"]:
    return jnp.append(weights.relations, jnp.stack([weights.score_scale, weights.feature_scale]))
