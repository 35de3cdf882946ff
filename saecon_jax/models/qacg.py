"""QACG-BERT (Wu and Ong, 2021): a category adds signed quasi-attention to every layer."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field

from saecon_jax.config.base import Fraction, Section
from saecon_jax.encoder.attention import AttentionMask, Heads
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_tokens
from saecon_jax.encoder.transformer import TokenStates, TransformerShape
from saecon_jax.models.aspect.config import AspectConfig
from saecon_jax.models.aspect.model import AspectModel
from saecon_jax.models.aspect.networks import (
    QueryEncoder,
    QueryNetwork,
    SummaryClassifier,
    average_states,
    build_part_masks,
)
from saecon_jax.models.aspect.queries import InputFormat
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch


class ClassifierConfig(Section):
    """The classifier on `[CLS]`."""

    dropout: Fraction = Field(0.1, description="dropout rate of its input")


class QacgConfig(AspectConfig):
    """QACG's settings."""

    model: Literal["qacg"] = "qacg"
    classifier: ClassifierConfig = ClassifierConfig()


class QuasiAttention(nnx.Module):
    """Attention with weights in (-1, 1). Its gates start at one half, where the weights are 0."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs) -> None:
        width, zeros = shape.width // shape.heads, nnx.initializers.zeros
        self.context = nnx.Linear(2 * shape.width, shape.width, rngs=rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, rngs=rngs)
        self.query_gate = nnx.Linear(2 * width, 1, use_bias=False, kernel_init=zeros, rngs=rngs)
        self.key_gate = nnx.Linear(2 * width, 1, use_bias=False, kernel_init=zeros, rngs=rngs)

    def __call__(
        self,
        categories: TokenStates,
        mask: AttentionMask,
        states: TokenStates,
        queries: Heads,
        keys: Heads,
        values: Heads,
    ) -> Heads:
        """With `categories` and `mask` bound, this is an `ExtraAttention`."""
        context = self.context(jnp.hstack([categories, states])) + categories
        context, queries, keys, values = (
            part.swapaxes(1, 2) for part in (context.reshape(queries.shape), queries, keys, values)
        )
        context_queries, context_keys = self.query(context), self.key(context)
        query_gates = jax.nn.sigmoid(
            self.query_gate(jnp.concat([queries, context_queries], axis=3))
        )
        key_gates = jax.nn.sigmoid(self.key_gate(jnp.concat([keys, context_keys], axis=3)))
        scores = context_queries @ context_keys.mT * queries.shape[3] ** -0.5
        weights = (1 - query_gates - key_gates.mT) * jax.nn.sigmoid(scores)
        return (jnp.where(mask, weights, 0) @ values).swapaxes(1, 2)


class Qacg(QueryNetwork):
    """An encoder with `QuasiAttention`, the only path from the category to the text."""

    def __init__(
        self, encoder: QueryEncoder, class_count: int, dropout_rate: float, *, rngs: nnx.Rngs
    ) -> None:
        self.encoder, shape = encoder, encoder.transformer.shape
        self.layers = nnx.List([QuasiAttention(shape, rngs=rngs) for _ in range(shape.layers)])
        self.classifier = SummaryClassifier(shape.width, class_count, dropout_rate, rngs=rngs)

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        mask, inputs = self.encoder.build_mask(batch), self.encoder.embed(batch, key)
        # The mean of its name's embeddings, so that a category need not occur in training.
        categories = average_states(inputs, build_part_masks(batch)[1])
        terms = [partial(layer, categories, mask) for layer in self.layers]
        states = self.encoder.transformer.apply_layers(inputs, mask, key, terms)[-1]
        return pool_tokens(states, batch)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        return self.classifier(words, spans, key)


class QacgModel(AspectModel[QacgConfig]):
    """QACG, for categories with or without a target."""

    config_class = QacgConfig
    tasks = (Task.TARGETED_CATEGORY, Task.CATEGORY)

    def get_input_format(self) -> InputFormat:
        return "separate"

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        rate = self.config.classifier.dropout
        return Qacg(self.build_encoder(encoder, rngs), self.class_count, rate, rngs=rngs)
