"""The sentiment analyzer: local context focus (LCF-ASC; Phan and Ogunbona, 2020)."""

from typing import Literal

import jax
import jax.numpy as jnp
import jraph
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

Mode = Literal["cdw", "cdm"]


def compute_context_weights(
    distances: Float[ArrayLike, " nodes"],
    lengths: Int[ArrayLike, " nodes"],
    mode: Mode,
    threshold: float | int,
) -> Float[Array, " nodes"]:
    """Returns 1 up to `threshold`, and beyond it 0 (CDM) or `1 - excess / length` (CDW)."""
    excess = jnp.maximum(jnp.asarray(distances) - threshold, 0)
    return jnp.where(excess > 0, 0.0, 1.0) if mode == "cdm" else 1 - excess / lengths


class Analyzer(nnx.Module):
    """Computes a sentiment vector for each target, from word vectors and `SpanBatch.focus`.

    Args:
        in_width: The width of a word vector.
        width: The output width.
        heads: The number of attention heads.
        mode: Whether distant words are down-weighted (`cdw`) or masked (`cdm`).
        threshold: The tree distance up to which a word has full weight.
        rngs: Initializes the parameters.
    """

    def __init__(
        self,
        in_width: int,
        width: int,
        *,
        heads: int = 12,
        mode: Mode = "cdw",
        threshold: float | int = 4,
        rngs: nnx.Rngs,
    ) -> None:
        self.heads, self.mode, self.threshold = heads, mode, threshold
        # One layer over [weighted; plain], split in two: the context weight is a scalar, so it is
        # applied after the product, and all targets of a sentence share both products.
        half = nnx.initializers.variance_scaling(0.5, "fan_in", "truncated_normal")
        self.weighted = nnx.Linear(in_width, in_width, use_bias=False, kernel_init=half, rngs=rngs)
        self.plain = nnx.Linear(in_width, in_width, kernel_init=half, rngs=rngs)
        self.narrow = nnx.Linear(in_width, width, rngs=rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, rngs=rngs)
        self.value = nnx.Linear(width, width, rngs=rngs)
        self.pooled = nnx.Linear(width, width, rngs=rngs)

    def __call__(
        self, words: Float[Array, "words in_width"], focus: jraph.GraphsTuple
    ) -> Float[Array, "targets width"]:
        word, distance, in_target = focus.nodes
        targets = jnp.searchsorted(
            jnp.cumsum(focus.n_node), jnp.arange(len(word)), side="right", method="compare_all"
        )
        lengths = jnp.asarray(focus.n_node)[targets]
        weights = compute_context_weights(distance, lengths, self.mode, self.threshold)
        joined = weights[:, None] * self.weighted(words)[word] + self.plain(words)[word]
        attended = self._attend(self.narrow(jax.nn.relu(joined)), focus)
        target_count = len(focus.n_node)
        segment_ids = jnp.where(in_target, targets, target_count)
        return jnp.tanh(
            self.pooled(jraph.segment_mean(jnp.tanh(attended), segment_ids, target_count))
        )

    def _attend(
        self, nodes: Float[Array, "nodes width"], focus: jraph.GraphsTuple
    ) -> Float[Array, "nodes width"]:
        queries, keys, values = (
            projection(nodes).reshape(len(nodes), self.heads, -1)
            for projection in (self.query, self.key, self.value)
        )
        scores = (queries[focus.receivers] * keys[focus.senders]).sum(-1) * keys.shape[-1] ** -0.5
        attention = jraph.segment_softmax(scores, focus.receivers, len(nodes))
        messages = attention[:, :, None] * values[focus.senders]
        return jraph.segment_sum(messages, focus.receivers, len(nodes)).reshape(nodes.shape)
