"""The interface of a network on top of an encoder, and the pooling operations that it needs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from saecon_jax.encoder.transformer import Transformer
from saecon_jax.encoder.word_vectors import WordVectors
from saecon_jax.text.batching import PackedBatch, SpanBatch

Encoder = Transformer | WordVectors
Words = Float[Array, "words width"]


class Outputs(NamedTuple):
    """A network's outputs for each relation of a batch.

    Attributes:
        logits: The logits of the requested task's classes.
        entity_logits: For a comparison, the sentiment logits of both entities, if available.
        embeddings: A vector for nearest-neighbor search, if available.
    """

    logits: Float[ArrayLike, "relations classes"]
    entity_logits: Float[ArrayLike, "relations 2 3"] | None = None
    embeddings: Float[ArrayLike, "relations embedding_width"] | None = None


class Network(nnx.Module):
    """An encoder and heads, run in two calls so that mining can decode spans in between.

    A subclass sets `encoder` and implements `score`.
    """

    encoder: Encoder

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        """Returns each word's vector. A `key` enables dropout."""
        return pool_tokens(self.encoder(batch.tokens, key), batch)

    def tag(self, words: Words) -> Float[Array, "words roles 3"] | None:
        """Returns each word's BIO logits, if the network has a tagger."""
        return None

    def score(
        self, words: Words, spans: SpanBatch, task: Any, key: PRNGKeyArray | None = None
    ) -> Outputs:
        """Classifies the relations of a batch.

        Args:
            words: The result of `encode`.
            spans: The targets and relations.
            task: The `Task` to predict for each relation. It is a static argument.
            key: Enables dropout.

        Returns:
            The outputs for each relation, including padding.
        """
        raise NotImplementedError


def with_dtype[Module: nnx.Module](network: Module, dtype: DTypeLike) -> Module:
    """Returns a copy of `network` whose transformer multiplies in `dtype`."""
    network = nnx.clone(network)
    for _, module in nnx.iter_modules(network):
        if isinstance(module, Transformer):
            module.set_dtype(dtype)
    return network


def pool_tokens(states: Float[Array, "*tokens width"], batch: PackedBatch) -> Words:
    """Averages the token `states` of each word."""
    states = states.reshape(-1, states.shape[-1])
    return _compute_segment_means(states[batch.aligned_tokens], batch.aligned_words, len(states))


def pool_targets(words: Words, spans: SpanBatch) -> Float[Array, "targets width"]:
    """Averages the `words` of each target's mentions. A target without mentions gets zeros."""
    target_count = jnp.size(spans.target_texts)
    return _compute_segment_means(words[spans.span_words], spans.span_targets, target_count)


def pool_texts(words: Words, spans: SpanBatch) -> Float[Array, "targets width"]:
    """Averages the `words` of each target's whole text."""
    return _compute_segment_means(words, spans.word_texts, len(words))[spans.target_texts]


def _compute_segment_means(
    values: Float[Array, "elements width"], segment_ids: Int[ArrayLike, " elements"], count: int
) -> Float[Array, "_segments width"]:
    sizes = jax.ops.segment_sum(jnp.ones(len(values), values.dtype), segment_ids, count)
    return jax.ops.segment_sum(values, segment_ids, count) / jnp.maximum(sizes, 1)[:, None]
