"""Marginals by belief propagation, with messages that persist between rounds.

A candidate's marginal needs only updated messages from its neighbors, whose logits already include
their unary factors and their labeled neighbors. This is inference on its two-hop subgraph, with
the stored messages of the rest of the graph as the boundary condition. It is exact on trees.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from gml_jax.edges import Edges, fold_incoming_slots, fold_slot_ranges, get_relations
from gml_jax.graph import Graph
from gml_jax.messages import EdgeFactors, build_edge_factors
from gml_jax.scatter import add_rows
from gml_jax.settings import Settings
from gml_jax.sharding import sum_over_shards
from gml_jax.state import Beliefs, State

_DAMPING = 0.3
_MASKED_LOGIT = -1e4
_PRIOR_PSEUDOCOUNT = 10
_MAX_UNROLLED_CLASSES = 8
_MIN_SLOTS_TO_SKIP = 2**17
_RESIDUAL_TOLERANCE = 0.01
"""The change in a belief, as a fraction of its messages' effect, that makes them outdated."""


def softmax(logits: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
    """Computes `jax.nn.softmax`. Unrolling a few classes makes it four times as fast on a CPU."""
    class_count = logits.shape[1]
    if class_count > _MAX_UNROLLED_CLASSES:
        return jax.nn.softmax(logits)
    odds = jnp.exp(logits - reduce(jnp.maximum, jnp.split(logits, class_count, axis=1)))
    return odds / reduce(jnp.add, jnp.split(odds, class_count, axis=1))


def compute_one_hot_logits(
    labels: Int[Array, " rows"], class_count: int
) -> Float[Array, "rows classes"]:
    """Returns logits whose softmax is one-hot. They are finite, so their differences are too."""
    return _MASKED_LOGIT * (1 - jax.nn.one_hot(labels, class_count, dtype=jnp.float32))


def can_skip_updates(graph: Graph, settings: Settings) -> bool:
    """Returns whether updates that would change the beliefs only slightly are skipped.

    A soft label changes no belief, so the rounds only refine the warm-up's fixed point. In a small
    graph, that refinement takes too little time to be worth skipping.
    """
    return not settings.hard_guesses and len(graph.edges.receivers) >= _MIN_SLOTS_TO_SKIP


def compute_cavity_logits(
    edges: Edges, state: State, slots: Int[Array, " chunk"], settings: Settings
) -> Float[Array, "chunk classes"]:
    """Returns the logits of each slot's sender, without the message from the slot's receiver."""
    senders = edges.receivers[slots ^ 1]
    logits = state.beliefs.logits[senders] - state.beliefs.messages[slots ^ 1]
    if not settings.hard_guesses:
        return logits
    labels = state.labels[senders]
    return jnp.where(labels[:, None] >= 0, compute_one_hot_logits(labels, logits.shape[1]), logits)


def compute_slot_messages(
    edges: Edges,
    factors: EdgeFactors,
    slots: Int[Array, " chunk"],
    cavity_logits: Float[Array, "chunk classes"],
) -> Float[Array, "chunk classes"]:
    """Returns the messages in `slots`, multiplied by their discounts."""
    messages = factors.compute_messages(cavity_logits.T, get_relations(edges, slots))
    messages = jax.lax.optimization_barrier(messages).T
    return messages * edges.discounts[slots, None] if len(edges.discounts) else messages


def sweep_messages(graph: Graph, state: State, settings: Settings) -> State:
    """Updates all messages synchronously. Only observed variables may be labeled."""
    beliefs = state.beliefs._replace(chance_distribution=estimate_chance_distribution(graph, state))
    factors = build_edge_factors(state.weights, beliefs.chance_distribution, settings)
    messages, sums = sum_over_shards(
        _sweep_shard, graph.edges, beliefs.messages, (beliefs.logits, factors)
    )
    logits = jnp.where(state.labels[:, None] < 0, beliefs.unary + sums, beliefs.logits)
    beliefs = beliefs._replace(
        logits=logits, messages=messages, sent_beliefs=softmax(beliefs.logits)
    )
    return state._replace(beliefs=beliefs)


def _sweep_shard(
    edges: Edges, messages: Float[Array, "slots classes"], inputs: tuple[Array, EdgeFactors]
) -> tuple[Float[Array, "slots classes"], Float[Array, "variables classes"]]:
    """Returns the damped new messages, and their sum for each receiver."""
    logits, factors = inputs

    def update_range(
        carry: tuple[Array, Array], get_range: Callable[[Array], Array], start: Array
    ) -> tuple[Array, Array]:
        messages, sums = carry
        receivers, old_messages = get_range(edges.receivers), get_range(messages)
        # The cavity logits of a slot's receiver are the input of the edge's other slot.
        receiver_logits = jax.lax.optimization_barrier(logits.at[receivers].get(mode="clip"))
        cavity_logits = (receiver_logits - old_messages).reshape(-1, 2, logits.shape[1])[:, ::-1]
        new_messages = factors.compute_messages(
            cavity_logits.reshape(old_messages.shape).T, jnp.repeat(get_range(edges.relations), 2)
        )
        if len(edges.discounts):
            new_messages *= get_range(edges.discounts)[None]
        new_messages = jax.lax.optimization_barrier(new_messages).T
        new_messages = (1 - _DAMPING) * new_messages + _DAMPING * old_messages
        messages = jax.lax.dynamic_update_slice_in_dim(messages, new_messages, start, axis=0)
        return messages, add_rows(sums, receivers, get_range(messages))

    return fold_slot_ranges(edges, update_range, (messages, jnp.zeros_like(logits)))


def update_messages(
    graph: Graph,
    state: State,
    variables: Int[Array, " selected"],
    valid_mask: Bool[Array, " selected"],
    settings: Settings,
    *,
    is_outgoing: bool,
) -> State:
    """Updates the messages to or from `variables[valid_mask]`, and their receivers' logits.

    Messages to labeled variables are constant. As in residual belief propagation, a variable may be
    skipped if its belief is still the one from which its messages were computed.
    """
    edges, beliefs = graph.edges, state.beliefs
    factors = build_edge_factors(state.weights, beliefs.chance_distribution, settings)
    if can_skip_updates(graph, settings):
        probabilities = softmax(beliefs.logits[variables])
        residuals = jnp.abs(probabilities - beliefs.sent_beliefs[variables]).sum(axis=1)
        # The tolerance is relative, so that a weak belief still propagates along a long path.
        effects = jnp.abs(probabilities - softmax(beliefs.unary[variables])).sum(axis=1)
        valid_mask &= residuals >= _RESIDUAL_TOLERANCE * effects

    def update_chunk(beliefs: Beliefs, incoming_slots: Array, slot_mask: Array) -> Beliefs:
        slots = incoming_slots ^ int(is_outgoing)
        receivers = edges.receivers[slots]
        cavity_logits = compute_cavity_logits(
            edges, state._replace(beliefs=beliefs), slots, settings
        )
        messages = compute_slot_messages(edges, factors, slots, cavity_logits)
        slot_mask &= state.labels[receivers] < 0
        deltas = jnp.where(slot_mask[:, None], messages - beliefs.messages[slots], 0)
        indices = jnp.where(slot_mask, slots, len(beliefs.messages) + jnp.arange(len(slots)))
        return beliefs._replace(
            logits=add_rows(beliefs.logits, receivers, deltas),
            messages=beliefs.messages.at[indices].add(deltas, mode="drop", unique_indices=True),
        )

    beliefs = fold_incoming_slots(edges, variables, valid_mask, update_chunk, beliefs)
    return state._replace(beliefs=beliefs)


def estimate_chance_distribution(graph: Graph, state: State) -> Float[Array, " classes"]:
    """Estimates the class distribution at the endpoint of a random edge."""
    beliefs, degrees = state.beliefs, jnp.maximum(jnp.diff(graph.edges.offsets), 1)
    # Each outgoing message excludes one incoming message, so subtract the mean incoming message.
    cavity_beliefs = softmax(beliefs.logits - (beliefs.logits - beliefs.unary) / degrees[:, None])
    counts = (
        graph.prior.variable_weights @ cavity_beliefs + _PRIOR_PSEUDOCOUNT * state.weights.prior
    )
    label_weights = graph.prior.label_weights
    return label_weights + (1 - label_weights.sum()) * counts / counts.sum()
