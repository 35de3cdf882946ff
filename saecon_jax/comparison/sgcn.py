"""The syntactic graph convolution of Marcheggiani and Titov (2017), over jraph graphs."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from saecon_jax.text.graphs import dependency_graph

__all__ = ["SGCN", "dependency_graph"]


class Messages(nnx.Module):
    """The messages in one edge direction: a shared matrix and gate, with a bias for each label."""

    def __init__(
        self, in_width: int, width: int, relations: int, *, gated: bool, rngs: nnx.Rngs
    ) -> None:
        zeros = nnx.initializers.zeros
        self.project = nnx.Linear(in_width, width, use_bias=False, rngs=rngs)
        self.bias = nnx.Embed(relations, width, embedding_init=zeros, rngs=rngs)
        self.gate = nnx.Linear(in_width, 1, use_bias=False, rngs=rngs) if gated else None
        self.gate_bias = nnx.Embed(relations, 1, embedding_init=zeros, rngs=rngs) if gated else None

    def __call__(
        self,
        words: Float[Array, "words in_width"],
        senders: Int[ArrayLike, " edges"] | slice,
        relations: Int[ArrayLike, " edges"],
    ) -> Float[Array, "edges width"]:
        relations = jnp.asarray(relations)
        messages = self.project(words)[senders] + self.bias(relations)
        if self.gate is None or self.gate_bias is None:
            return messages
        return jax.nn.sigmoid(self.gate(words)[senders] + self.gate_bias(relations)) * messages


class SGCNLayer(nnx.Module):
    """Sums the messages from a word itself, its head and its children, and applies ReLU."""

    def __init__(
        self,
        in_width: int,
        width: int,
        relations: int,
        *,
        directed: bool = True,
        gated: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.loop = Messages(in_width, width, 1, gated=gated, rngs=rngs)
        self.down = Messages(in_width, width, relations, gated=gated, rngs=rngs)
        self.up = Messages(in_width, width, relations, gated=gated, rngs=rngs) if directed else None

    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        words, heads, children = jnp.asarray(graph.nodes), graph.senders, graph.receivers
        up = self.down if self.up is None else self.up
        total = (
            self.loop(words, slice(None), np.zeros(len(words), np.int32))
            + jraph.segment_sum(self.down(words, heads, graph.edges), children, len(words))
            + jraph.segment_sum(up(words, children, graph.edges), heads, len(words))
        )
        return graph._replace(nodes=jax.nn.relu(total))


class SGCN(nnx.Module):
    """Gated graph convolutions over batched `dependency_graph`s whose nodes are word vectors.

    Args:
        widths: The input width, then each layer's output width.
        relations: The number of dependency labels.
        directed: Whether each edge direction has its own parameters.
        gated: Whether a learned gate scales each message.
        rngs: Initializes the parameters.
    """

    def __init__(
        self,
        widths: Sequence[int],
        relations: int,
        *,
        directed: bool = True,
        gated: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.layers = nnx.List(
            [
                SGCNLayer(in_width, width, relations, directed=directed, gated=gated, rngs=rngs)
                for in_width, width in pairwise(widths)
            ]
        )

    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        for layer in self.layers:
            graph = layer(graph)
        return graph
