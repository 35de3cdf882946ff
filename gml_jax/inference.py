"""Gradual inference: a pure step function, and the compiled loop over it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from gml_jax import learning, marginals, support
from gml_jax.errors import GraphError
from gml_jax.graph import Graph, Names
from gml_jax.result import Result, collect
from gml_jax.selection import select_top_k
from gml_jax.settings import DEFAULT_ROUND_COUNT, Settings
from gml_jax.sharding import shard
from gml_jax.state import Beliefs, EvidenceCounts, State

MAX_RANKINGS = 10**10
"""The limit on rounds x variables, since every round ranks every variable."""

_DEFAULT_SETTINGS = Settings()
_SMALL_GRAPH_COST = 3 * 10**5
_SHARDED_GRAPH_COST = 10**6
_SWEEPS_PER_ITERATION = 2
_WEIGHT_TOLERANCE = 0.05
_CONVERGENCE_TOLERANCE = 2e-3
"""The warm-up ends when the unknown beliefs are within this mean total variation of a limit."""
_MAX_EXTRA_ROUNDS = 50
"""The maximum number of extra rounds in which labels propagate along long paths."""


def infer(graph: Graph, settings: Settings = _DEFAULT_SETTINGS) -> Result:
    """Labels every unknown variable of a graph.

    Graphs of similar size share one compilation for the same settings. A large graph is sharded
    over all local devices.

    Args:
        graph: A graph from `build_graph` or `shard`.
        settings: The hyperparameters.

    Returns:
        The labels, probabilities and learned weights, in the input order.

    Raises:
        GraphError: If `settings.labels_per_round` is so small that rounds x variables exceeds
            10**10.
    """
    variable_count, class_count = int(graph.sizes.variables), graph.log_scores.shape[1]
    unknown_count = np.count_nonzero(np.asarray(graph.labels) < 0)
    labels_per_round = settings.labels_per_round
    min_labels_per_round = -(-unknown_count * variable_count // MAX_RANKINGS)
    if labels_per_round is not None and labels_per_round < min_labels_per_round:
        raise GraphError(
            f"labels_per_round is {labels_per_round}, which needs too many rounds for "
            f"{variable_count:,} variables; set it to at least {min_labels_per_round:,}, or leave "
            "it unset"
        )
    round_count = unknown_count // labels_per_round if labels_per_round else DEFAULT_ROUND_COUNT
    features = graph.features
    factor_count = graph.edges.receivers.size + features.values.size + features.dense.size
    cost = (factor_count + variable_count * (1 + round_count / 50)) * class_count
    if cost >= _SHARDED_GRAPH_COST and not graph.edges.receivers.committed:
        graph = shard(graph)
    # For a small graph on a CPU, optimizing the machine code takes far longer than running it.
    is_small_on_cpu = cost < _SMALL_GRAPH_COST and jax.default_backend() == "cpu"
    run_loop = _run_unoptimized_loop if is_small_on_cpu else _run_optimized_loop
    state = run_loop(graph._replace(names=Names(())), settings)
    return collect(graph, state, settings)


def _run_loop(graph: Graph, settings: Settings) -> State:
    return jax.lax.while_loop(
        # The first step also learns the weights, so it runs even if no variable is unknown.
        lambda state: (state.remaining > 0) | (state.round == 0),
        lambda state: step(graph, state, settings),
        init(graph),
    )


# Autotuning selects matmul kernels by timing, so their rounding would vary between runs.
_run_optimized_loop = jax.jit(
    _run_loop, static_argnums=1, compiler_options={"xla_gpu_autotune_level": 0}
)
_run_unoptimized_loop = jax.jit(
    _run_loop, static_argnums=1, compiler_options={"xla_backend_optimization_level": 0}
)


def init(graph: Graph) -> State:
    """Creates the state before the first round.

    Args:
        graph: A graph from `build_graph` or `shard`.

    Returns:
        A state with the observed labels and the initial weights.
    """
    variable_count, class_count = graph.log_scores.shape
    is_observed = graph.labels >= 0
    weights = learning.initialize_weights(graph)
    unary = learning.compute_base_logits(graph, weights)
    zeros = partial(jnp.zeros, dtype=jnp.float32)
    neighbor_counts = support.count_neighbors(
        graph.edges,
        graph.labels,
        jnp.zeros((variable_count, len(weights.relations), class_count), jnp.int32),
        jnp.arange(variable_count, dtype=jnp.int32),
        is_observed,
    )
    unknown_count = jnp.sum(~is_observed, dtype=jnp.int32)
    observed_logits = marginals.compute_one_hot_logits(graph.labels, class_count)
    return State(
        labels=graph.labels,
        rounds=is_observed.astype(jnp.int32) - 1,
        round=jnp.zeros((), jnp.int32),
        remaining=unknown_count,
        relearn_threshold=unknown_count,
        has_converged=jnp.zeros((), bool),
        weights=weights,
        beliefs=Beliefs(
            logits=jnp.where(is_observed[:, None], observed_logits, unary),
            unary=unary,
            feature_logits=zeros(unary.shape),
            messages=zeros((len(graph.edges.receivers), class_count)),
            sent_beliefs=zeros(unary.shape),
            chance_distribution=weights.prior,
        ),
        evidence=EvidenceCounts(
            neighbor_counts=neighbor_counts,
            reliability=zeros(len(weights.relations)),
            unary_support=zeros((variable_count, 2)),
            unary_classes=zeros(unary.shape),
        ),
        held_out_logits=zeros((len(graph.sample.variables), class_count)),
    )


def step(graph: Graph, state: State, settings: Settings = _DEFAULT_SETTINGS) -> State:
    """Runs one round of gradual inference.

    A round updates the weights if an update is due, selects candidates, computes their marginals,
    and labels those of lowest entropy. The function is pure.

    Args:
        graph: The graph that was passed to `init`.
        state: The state from `init` or from the previous step.
        settings: The hyperparameters. Under `jax.jit`, this argument must be static.

    Returns:
        The next state. Inference is complete when its `remaining` is zero.
    """
    top_m, top_k, max_label_count = settings.get_candidate_counts(len(graph.labels))
    unknown_count = jnp.sum(graph.labels < 0, dtype=jnp.int32)
    quota = (
        max_label_count if settings.labels_per_round else -(-unknown_count // DEFAULT_ROUND_COUNT)
    )
    state = _learn_if_due(graph, state, unknown_count, settings)

    # A variable without support is deferred while others have some, for up to _MAX_EXTRA_ROUNDS.
    supports = support.compute_evidential_support(state.evidence, settings)
    is_supported = (state.labels < 0) & (supports > -jnp.inf)
    extra_rounds = state.round - (unknown_count - state.remaining) // jnp.maximum(quota, 1)
    should_defer = is_supported.any() & (extra_rounds < _MAX_EXTRA_ROUNDS)
    is_eligible = jnp.where(should_defer, is_supported, state.labels < 0)

    count = jnp.maximum(settings.top_m, 4 * quota)
    candidates, valid_mask = select_top_k(supports, is_eligible, top_m, count)
    certainty = -support.approximate_entropy(state, candidates, settings)
    count = jnp.maximum(settings.top_k, 2 * quota)
    selected, valid_mask = select_top_k(certainty, valid_mask, top_k, count)
    candidates = candidates[selected]

    estimate_distribution = partial(marginals.estimate_chance_distribution, graph, state)
    distribution = jax.lax.cond(
        state.has_converged, lambda: state.beliefs.chance_distribution, estimate_distribution
    )
    state = state._replace(beliefs=state.beliefs._replace(chance_distribution=distribution))
    state = marginals.update_messages(
        graph, state, candidates, valid_mask, settings, is_outgoing=False
    )
    certainty = -support.compute_entropy(state.beliefs.logits[candidates])
    selected, valid_mask = select_top_k(certainty, valid_mask, max_label_count, jnp.asarray(quota))
    return _commit_labels(graph, state, candidates[selected], valid_mask, settings)


def _learn_if_due(
    graph: Graph, state: State, unknown_count: Int[Array, ""], settings: Settings
) -> State:
    """Alternates message sweeps and learning in the first round; later, learns once if due."""
    is_due, is_first_round = state.remaining <= state.relearn_threshold, state.round == 0
    max_iterations = jnp.where(is_first_round, settings.warmup, is_due & ~state.has_converged)
    can_skip = marginals.can_skip_updates(graph, settings)

    def should_continue(carry: tuple[State, Array, Array, Array]) -> Array:
        _, iteration, _, has_converged = carry
        return (iteration < max_iterations) & ~has_converged

    def run_iteration(
        carry: tuple[State, Array, Array, Array],
    ) -> tuple[State, Array, Array, Array]:
        state, iteration, old_change, _ = carry
        old_beliefs, old_weights = marginals.softmax(state.beliefs.logits), state.weights
        sweep_count = is_first_round * _SWEEPS_PER_ITERATION
        state = jax.lax.fori_loop(
            0, sweep_count, lambda _, state: marginals.sweep_messages(graph, state, settings), state
        )
        state = learning.update_weights(graph, state, settings)
        differences = (marginals.softmax(state.beliefs.logits) - old_beliefs).ravel()
        # A CPU reduces a flat array many times faster than a fusion with a short last axis.
        change = jnp.abs(jax.lax.optimization_barrier(differences)).sum() / 2
        error = change
        if can_skip:  # If the changes decay quickly, their geometric series bounds what remains.
            error *= change / jnp.maximum(old_change - change, change + 1e-20)
        weight_changes = jnp.append(
            state.weights.relations - old_weights.relations,
            state.weights.compatibilities - old_weights.compatibilities,
        )
        has_converged = jnp.all(jnp.abs(weight_changes) < _WEIGHT_TOLERANCE)
        has_converged &= error < _CONVERGENCE_TOLERANCE * unknown_count
        beliefs = state.beliefs._replace(sent_beliefs=state.beliefs.sent_beliefs * has_converged)
        is_final = has_converged & ~is_first_round & can_skip
        state = state._replace(beliefs=beliefs, has_converged=is_final)
        return state, iteration + 1, change, has_converged

    initial_carry = state, jnp.array(0), jnp.zeros((), jnp.float32), jnp.array(False)
    state, *_ = jax.lax.while_loop(should_continue, run_iteration, initial_carry)
    evidence = jax.lax.cond(
        is_due, lambda: support.update_evidence(graph, state, settings), lambda: state.evidence
    )
    interval = jnp.ceil(settings.relearn_every * unknown_count).astype(jnp.int32)
    threshold = jnp.where(is_due, state.remaining - interval, state.relearn_threshold)
    return state._replace(evidence=evidence, relearn_threshold=threshold)


def _commit_labels(
    graph: Graph,
    state: State,
    variables: Int[Array, " selected"],
    valid_mask: Bool[Array, " selected"],
    settings: Settings,
) -> State:
    """Fixes the labels of `variables[valid_mask]`, and propagates them to their neighbors."""
    indices = jnp.where(valid_mask, variables, len(state.labels))
    labels = jnp.argmax(state.beliefs.logits[variables], axis=1).astype(jnp.int32)
    state = state._replace(
        labels=state.labels.at[indices].set(labels, mode="drop"),
        rounds=state.rounds.at[indices].set(state.round + 1, mode="drop"),
        round=state.round + 1,
        remaining=state.remaining - valid_mask.sum(dtype=jnp.int32),
    )
    state = marginals.update_messages(
        graph, state, variables, valid_mask, settings, is_outgoing=True
    )
    counts = support.count_neighbors(
        graph.edges, state.labels, state.evidence.neighbor_counts, variables, valid_mask
    )
    return state._replace(evidence=state.evidence._replace(neighbor_counts=counts))
