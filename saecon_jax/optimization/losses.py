"""The training batch, and the loss functions that several models share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from saecon_jax.encoder.network import Network, Outputs, Words
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch

Scalar = Float[Array, ""]
Losses = dict[str, Scalar]


class TrainingBatch(NamedTuple):
    """One step's inputs and labels. A row of `label_probs` or `tags` without a label is zero."""

    inputs: PackedBatch | Float[ArrayLike, "words width"]
    """The packed tokens, or a frozen encoder's cached word vectors."""
    spans: SpanBatch
    label_probs: Float[ArrayLike, "relations classes"]
    is_comparison: Bool[ArrayLike, " relations"]
    valid_mask: Bool[ArrayLike, " relations"]
    tags: Float[ArrayLike, "words roles 3"] | None
    head_ids: Int[ArrayLike, " relations"] | None = None


def run_network(
    network: Network, batch: TrainingBatch, task: Task | None, key: PRNGKeyArray
) -> tuple[Words, Outputs]:
    """Runs `encode`, unless the batch has cached word vectors, and then `score`, with dropout."""
    encoder_key, head_key = jax.random.split(key)
    if isinstance(batch.inputs, PackedBatch):
        words = network.encode(batch.inputs, encoder_key)
    else:
        words = jnp.asarray(batch.inputs)
    return words, network.score(words, batch.spans, task, head_key)


def compute_cross_entropy(
    logits: Float[ArrayLike, "rows classes"], label_probs: Float[ArrayLike, "rows classes"]
) -> Scalar:
    """Returns the mean cross-entropy, weighting each row by the sum of its `label_probs`."""
    return optax.softmax_cross_entropy(logits, label_probs).sum() / jnp.sum(label_probs)


def sum_contrast_losses(
    entity_logits: Float[ArrayLike, "rows 2 3"], label_probs: Float[ArrayLike, "rows 3"]
) -> Scalar:
    """Sums the negative log probability that each winner's sentiment is above the loser's."""
    log_a, log_b = jnp.unstack(jax.nn.log_softmax(entity_logits), axis=1)
    joint, is_above = log_a[:, :, None] + log_b[:, None, :], jnp.tri(3, k=-1, dtype=bool)[None]
    better, worse = (jax.nn.logsumexp(joint, (1, 2), where=m) for m in (is_above, is_above.mT))
    return -jnp.sum(jnp.column_stack([better, worse]) * jnp.asarray(label_probs)[:, :2])
