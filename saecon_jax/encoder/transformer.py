"""The BERT architecture, which RoBERTa, XLM-R and MiniLM share, over packed rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from saecon_jax.encoder.attention import AttentionMask, Heads, compute_attention
from saecon_jax.encoder.precision import dot_bfloat16
from saecon_jax.runtime.devices import shard_tokens
from saecon_jax.text.batching import Tokens

TokenStates = Float[Array, "tokens width"]
ExtraAttention = Callable[[TokenStates, Heads, Heads, Heads], Heads]
"""Maps a layer's input, queries, keys and values to a term that is added to its attention."""


@dataclass(frozen=True)
class TransformerShape:
    """The sizes of a checkpoint. Positions count from 0, whatever the checkpoint's own offset."""

    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    norm_epsilon: float
    dropout: float


def fold_key(key: PRNGKeyArray | None, stream: int) -> PRNGKeyArray | None:
    """Returns an independent dropout key for each `stream`, or None if dropout is off."""
    return None if key is None else jax.random.fold_in(key, stream)


def dropout(
    values: Float[Array, "*shape"], rate: float, key: PRNGKeyArray | None, stream: int = 0
) -> Float[Array, "*shape"]:
    """Applies dropout if there is a `key`. Each `stream` draws its own mask from the same key."""
    if key is None or rate == 0:
        return values
    keep = jax.random.bernoulli(jax.random.fold_in(key, stream), 1 - rate, values.shape)
    return jnp.where(keep, values / (1 - rate), 0)


def build_segment_mask(segments: Int[ArrayLike, "rows length"]) -> AttentionMask:
    """Returns the mask under which each token attends to its own segment only."""
    segments = jnp.asarray(segments)
    return segments[:, None, :, None] == segments[:, None, None, :]


class TransformerLayer(nnx.Module):
    """Self-attention and a feed-forward network, each with a residual connection and LayerNorm."""

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.dtype: DTypeLike = jnp.dtype("float32")
        self.query = nnx.Linear(shape.width, shape.width, rngs=rngs)
        self.key = nnx.Linear(shape.width, shape.width, rngs=rngs)
        self.value = nnx.Linear(shape.width, shape.width, rngs=rngs)
        self.attention_output = nnx.Linear(shape.width, shape.width, rngs=rngs)
        self.attention_norm = _build_layer_norm(shape, rngs)
        self.expand = nnx.Linear(shape.width, shape.feed_forward, rngs=rngs)
        self.contract = nnx.Linear(shape.feed_forward, shape.width, rngs=rngs)
        self.output_norm = _build_layer_norm(shape, rngs)

    def __call__(
        self,
        states: Float[Array, "tokens width"],
        mask: AttentionMask,
        key: PRNGKeyArray | None = None,
        extra_attention: ExtraAttention | None = None,
    ) -> Float[Array, "tokens width"]:
        rows, _, length, _ = mask.shape
        queries, keys, values = (
            projection(states).reshape(rows, length, self.shape.heads, -1)
            for projection in (self.query, self.key, self.value)
        )
        context = compute_attention(
            queries, keys, values, mask, dtype=self.dtype, is_training=key is not None
        )
        if extra_attention is not None:
            context += extra_attention(states, queries, keys, values)
        attended = self.attention_output(context.reshape(states.shape))
        states = self.attention_norm(states + dropout(attended, self.shape.dropout, key, 0))
        update = self.contract(_gelu(self.expand(states)))
        return self.output_norm(states + dropout(update, self.shape.dropout, key, 1))


class Transformer(nnx.Module):
    """A BERT-style encoder over rows that each hold several texts.

    Args:
        shape: The sizes of the network.
        rngs: Initializes the parameters.
    """

    def __init__(self, shape: TransformerShape, *, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.token_embedding = nnx.Embed(shape.vocabulary, shape.width, rngs=rngs)
        self.position_embedding = nnx.Embed(shape.positions, shape.width, rngs=rngs)
        self.embedding_norm = _build_layer_norm(shape, rngs)
        self.layers = nnx.List([TransformerLayer(shape, rngs=rngs) for _ in range(shape.layers)])

    def set_dtype(self, dtype: DTypeLike) -> None:
        """Sets the dtype of the layers' matmuls. Parameters and activations stay float32."""
        dot_general = dot_bfloat16 if dtype == jnp.bfloat16 else jax.lax.dot_general
        for layer in self.layers:
            layer.dtype = jnp.dtype(dtype)
            for child in vars(layer).values():
                if isinstance(child, nnx.Linear):
                    child.dot_general = dot_general

    def __call__(
        self, tokens: Tokens, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length width"]:
        """Encodes packed rows.

        Args:
            tokens: The ids, positions and segments. A token attends within its segment only.
            key: Enables dropout.

        Returns:
            Each token's state in the last layer.
        """
        states = self.embed(tokens, key)
        states = self.apply_layers(states, build_segment_mask(tokens.segments), key)[-1]
        return states.reshape(*jnp.shape(tokens.ids), -1)

    def embed(
        self,
        tokens: Tokens,
        key: PRNGKeyArray | None = None,
        token_type_embeddings: TokenStates | None = None,
    ) -> TokenStates:
        """Returns the input of the first layer. A `key` enables dropout."""
        ids, positions, _ = map(jnp.asarray, tokens)
        states = self.token_embedding(ids.ravel()) + self.position_embedding(positions.ravel())
        if token_type_embeddings is not None:
            states += token_type_embeddings
        return dropout(self.embedding_norm(states), self.shape.dropout, key)

    def apply_layers(
        self,
        states: TokenStates,
        mask: AttentionMask,
        key: PRNGKeyArray | None = None,
        extra_attention: Sequence[ExtraAttention] = (),
    ) -> list[TokenStates]:
        """Returns each layer's output. `extra_attention` is empty, or has a term for each layer."""
        outputs = []
        for index, layer in enumerate(self.layers):
            term = extra_attention[index] if extra_attention else None
            states = layer(shard_tokens(states), mask, fold_key(key, index + 1), term)
            outputs.append(states)
        return outputs


def _gelu(values: Float[Array, "tokens inner"]) -> Float[Array, "tokens inner"]:
    """`jax.nn.gelu` uses `erfc`, which makes a forward pass on a CPU 10% slower."""
    return values * (0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5))


def _build_layer_norm(shape: TransformerShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # The one-pass variance loses precision on these models' few very large activations.
    return nnx.LayerNorm(
        shape.width, epsilon=shape.norm_epsilon, use_fast_variance=False, rngs=rngs
    )
