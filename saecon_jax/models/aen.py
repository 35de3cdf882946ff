"""AEN-BERT (Song et al., 2019): attention between a text and an aspect that are encoded apart."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field

from saecon_jax.config.base import Count, Fraction, Section
from saecon_jax.encoder.attention import AttentionMask
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_tokens
from saecon_jax.encoder.transformer import TokenStates, dropout
from saecon_jax.models.aspect.config import AspectConfig
from saecon_jax.models.aspect.model import AspectModel
from saecon_jax.models.aspect.networks import (
    QueryEncoder,
    QueryNetwork,
    average_states,
    build_part_masks,
    select_summaries,
)
from saecon_jax.models.aspect.queries import InputFormat
from saecon_jax.optimization.losses import Losses, Scalar, TrainingBatch
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch


class AttentionConfig(Section):
    """The attentional encoder."""

    width: Count = Field(300, description="width of its layers")
    heads: Count = Field(8, description="attention heads")
    dropout: Fraction = Field(0.1, description="dropout rate of its inputs and outputs")
    label_smoothing: Fraction = Field(0.2, description="weight of the uniform distribution")


class AenConfig(AspectConfig):
    """AEN's settings."""

    model: Literal["aen"] = "aen"
    aen: AttentionConfig = AttentionConfig()


class AdditiveAttention(nnx.Module):
    """Multi-head attention with the score `tanh(w · [k; q])`, whose values are its keys."""

    def __init__(self, in_features: int, config: AttentionConfig, *, rngs: nnx.Rngs) -> None:
        shape = config.heads, -(-in_features // config.heads)
        self.key = nnx.LinearGeneral(in_features, shape, rngs=rngs)
        self.query = nnx.LinearGeneral(in_features, shape, rngs=rngs)
        self.key_score = nnx.Linear(shape[1], 1, use_bias=False, rngs=rngs)
        self.query_score = nnx.Linear(shape[1], 1, use_bias=False, rngs=rngs)
        self.output = nnx.Linear(shape[0] * shape[1], config.width, rngs=rngs)

    def __call__(self, states: TokenStates, mask: AttentionMask) -> TokenStates:
        rows = states.reshape(len(mask), -1, states.shape[1])
        keys, queries = (projection(rows).swapaxes(1, 2) for projection in (self.key, self.query))
        scores = jnp.tanh(self.query_score(queries) + self.key_score(keys).mT)
        context = jax.nn.softmax(scores, where=mask) @ keys
        return self.output(context.swapaxes(1, 2).reshape(len(states), -1))


class AttentionalLayer(nnx.Module):
    """`AdditiveAttention`, then the paper's point-wise convolution: two linear layers."""

    def __init__(self, in_features: int, config: AttentionConfig, *, rngs: nnx.Rngs) -> None:
        self.attention = AdditiveAttention(in_features, config, rngs=rngs)
        self.hidden = nnx.Linear(config.width, config.width, rngs=rngs)
        self.output = nnx.Linear(config.width, config.width, rngs=rngs)

    def __call__(self, states: TokenStates, mask: AttentionMask) -> TokenStates:
        return self.output(jax.nn.elu(self.hidden(self.attention(states, mask))))


class Aen(QueryNetwork):
    """The text attends to itself, the aspect to the text, and that result to the text's result."""

    def __init__(
        self, encoder: QueryEncoder, class_count: int, config: AttentionConfig, *, rngs: nnx.Rngs
    ) -> None:
        self.encoder, self.dropout_rate = encoder, config.dropout
        self.text_layer = AttentionalLayer(encoder.width, config, rngs=rngs)
        self.aspect_layer = AttentionalLayer(encoder.width, config, rngs=rngs)
        self.interaction = AdditiveAttention(config.width, config, rngs=rngs)
        self.output = nnx.Linear(3 * config.width, class_count, rngs=rngs)

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        """Gives every token the means of its sequence's three representations."""
        states = self.encoder(batch, key).reshape(-1, self.encoder.width)
        states = dropout(states, self.dropout_rate, key, self.encoder.transformer.shape.layers + 1)
        text_mask, aspect_mask = build_part_masks(batch)
        text, aspect = self.text_layer(states, text_mask), self.aspect_layer(states, text_mask)
        is_aspect = jnp.asarray(batch.query_ids).reshape(-1, 1) > 0
        interaction = self.interaction(jnp.where(is_aspect, aspect, text), text_mask)
        text_means = average_states(text, text_mask)
        aspect_means = average_states(jnp.hstack([aspect, interaction]), aspect_mask)
        return pool_tokens(jnp.hstack([text_means, aspect_means]), batch)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        means = select_summaries(words, spans)
        return Outputs(self.output(dropout(means, self.dropout_rate, key)), embeddings=means)


class AenModel(AspectModel[AenConfig]):
    """AEN, trained with label smoothing."""

    config_class = AenConfig

    def get_input_format(self) -> InputFormat:
        return "separate"

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        return Aen(self.build_encoder(encoder, rngs), self.class_count, self.config.aen, rngs=rngs)

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        # Unlike `optax.smooth_labels`, this leaves a padding row's probabilities at zero.
        probs, weight = jnp.asarray(batch.label_probs), self.config.aen.label_smoothing
        smoothed = (1 - weight) * probs + weight * probs.mean(axis=1, keepdims=True)
        return super().compute_loss(task, network, batch._replace(label_probs=smoothed), key)
