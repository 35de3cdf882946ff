"""The encoder of texts with queries, and the layers that several aspect classifiers use."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from saecon_jax.encoder.attention import AttentionMask
from saecon_jax.encoder.network import Network, Outputs, Words, pool_targets, pool_tokens
from saecon_jax.encoder.transformer import TokenStates, Transformer, build_segment_mask, dropout
from saecon_jax.models.aspect.queries import PAIR_TEMPLATES, InputFormat
from saecon_jax.text.batching import PackedBatch, SpanBatch


class QueryEncoder(nnx.Module):
    """A transformer over the sequences of `encode_queries`."""

    def __init__(self, transformer: Transformer, input_format: InputFormat) -> None:
        self.transformer, self.input_format = transformer, input_format
        self.width = transformer.shape.width
        if input_format in PAIR_TEMPLATES:
            self.second_segment = nnx.Param(jnp.zeros(self.width))

    def copy_token_types(self, extras: Mapping[str, np.ndarray]) -> None:
        """Copies the second segment's embedding from `load_extras`, if the format has one."""
        if self.input_format in PAIR_TEMPLATES:
            self.second_segment[...] = jnp.asarray(extras["second_segment"])

    def __call__(
        self,
        batch: PackedBatch,
        key: PRNGKeyArray | None = None,
        perturbation: TokenStates | None = None,
    ) -> Float[Array, "rows length width"]:
        """Returns the last layer's states. `perturbation` is added to the first layer's input."""
        states = self.embed(batch, key)
        if perturbation is not None:
            states += perturbation
        states = self.transformer.apply_layers(states, self.build_mask(batch), key)[-1]
        return states.reshape(*jnp.shape(batch.tokens.ids), -1)

    def embed(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> TokenStates:
        """Returns the first layer's input."""
        if self.input_format not in PAIR_TEMPLATES:
            return self.transformer.embed(batch.tokens, key)
        token_types = jnp.outer(jnp.asarray(batch.query_ids).ravel() > 0, self.second_segment[...])
        return self.transformer.embed(batch.tokens, key, token_types)

    def build_mask(self, batch: PackedBatch) -> AttentionMask:
        """Returns which tokens attend to which."""
        mask = build_segment_mask(batch.tokens.segments)
        if self.input_format in PAIR_TEMPLATES:
            return mask
        same_query = mask & build_segment_mask(jnp.asarray(batch.query_ids))
        if self.input_format == "separate":
            return same_query
        # A prompt attends to the text and itself, and nothing else attends to it. So a
        # prediction does not depend on the other aspects of its text.
        return same_query | build_part_masks(batch)[0]


class QueryNetwork(Network):
    """A network on a `QueryEncoder`."""

    encoder: QueryEncoder  # type: ignore[assignment]

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        return pool_tokens(self.encoder(batch, key), batch)


class SummaryClassifier(nnx.Module):
    """BERT's pooler and a linear classifier, on the first token of each relation's sequence."""

    def __init__(
        self, width: int, class_count: int, dropout_rate: float, *, rngs: nnx.Rngs
    ) -> None:
        self.dropout_rate = dropout_rate
        self.pooler = nnx.Linear(width, width, rngs=rngs)
        self.output = nnx.Linear(width, class_count, rngs=rngs)

    def __call__(self, words: Words, spans: SpanBatch, key: PRNGKeyArray | None = None) -> Outputs:
        pooled = jnp.tanh(self.pooler(select_summaries(words, spans)))
        return Outputs(self.output(dropout(pooled, self.dropout_rate, key)), embeddings=pooled)


def select_summaries(words: Words, spans: SpanBatch) -> Float[Array, "relations width"]:
    """Returns the vector of each relation's summary token."""
    return pool_targets(words, spans)[jnp.asarray(spans.pairs)[:, 1]]


def build_part_masks(batch: PackedBatch) -> tuple[AttentionMask, AttentionMask]:
    """Returns the masks under which each token attends to its sequence's text, and its queries."""
    mask = build_segment_mask(batch.tokens.segments)
    is_query = jnp.asarray(batch.query_ids)[:, None, None, :] > 0
    return mask & ~is_query, mask & is_query


def average_states(states: TokenStates, mask: AttentionMask) -> TokenStates:
    """Returns, for each token, the mean of the `states` that it attends to under `mask`."""
    weights = mask[:, 0] / jnp.maximum(mask[:, 0].sum(axis=2, keepdims=True), 1)
    return (weights @ states.reshape(*weights.shape[:2], -1)).reshape(states.shape)
