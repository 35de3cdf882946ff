"""ED-GAT (Ma et al., 2020): graph attention over a dependency tree with merged entities."""

from typing import Literal, Self

import jax
import jax.numpy as jnp
import jraph
from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field, model_validator

from saecon_jax.annotations import Annotations
from saecon_jax.comparison.model import add_reverse_edges_and_loops, attach_words
from saecon_jax.config.base import Count, Fraction, Section
from saecon_jax.config.training import ModelConfig
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_targets
from saecon_jax.encoder.transformer import dropout
from saecon_jax.models.base import Feature, Model
from saecon_jax.schema import COMPARISON_LABELS, Task
from saecon_jax.text.batching import SpanBatch
from saecon_jax.text.graphs import merge_mentions
from saecon_jax.text.preprocessing import EncodedExamples


class GatConfig(Section):
    """The graph attention network."""

    layers: Count = Field(8, description="number of attention layers")
    width: Count = Field(300, description="width of each layer")
    heads: Count = Field(6, description="attention heads; must divide the width")
    dropout: Fraction = Field(0.3, description="dropout rate of the word vectors")

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"gat.heads={self.heads} does not divide gat.width={self.width}")
        return self


class EdGatConfig(ModelConfig):
    """ED-GAT's settings."""

    model: Literal["ed-gat"] = "ed-gat"
    gat: GatConfig = GatConfig()


class GATLayer(nnx.Module):
    """Multi-head attention over each node's incoming edges (Veličković et al., 2018), then ELU."""

    def __init__(self, width: int, heads: int, *, rngs: nnx.Rngs) -> None:
        glorot = nnx.initializers.glorot_uniform()
        self.project = nnx.Linear(width, width, use_bias=False, kernel_init=glorot, rngs=rngs)
        self.sending = nnx.Param(glorot(rngs(), (heads, width // heads)))
        self.receiving = nnx.Param(glorot(rngs(), (heads, width // heads)))
        self.bias = nnx.Param(jnp.zeros((1, width)))

    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        count, senders, receivers = len(graph.nodes), graph.senders, graph.receivers
        nodes = self.project(jnp.asarray(graph.nodes)).reshape(count, *self.sending.shape)
        sender_scores, receiver_scores = (
            (nodes * vector[...][None]).sum(-1) for vector in (self.sending, self.receiving)
        )
        scores = jax.nn.leaky_relu(sender_scores[senders] + receiver_scores[receivers], 0.2)
        attention = jraph.segment_softmax(scores, receivers, count)
        sums = jraph.segment_sum(attention[:, :, None] * nodes[senders], receivers, count)
        return graph._replace(nodes=jax.nn.elu(sums.reshape(count, -1) + self.bias[...]))


class EdGat(Network):
    """A stack of `GATLayer`s, and a linear classifier on both entities' nodes."""

    def __init__(self, config: GatConfig, encoder: Encoder, *, rngs: nnx.Rngs) -> None:
        self.encoder, self.dropout_rate = encoder, config.dropout
        self.narrow = nnx.Linear(encoder.shape.width, config.width, rngs=rngs)
        self.layers = nnx.List(
            [GATLayer(config.width, config.heads, rngs=rngs) for _ in range(config.layers)]
        )
        self.output = nnx.Linear(2 * config.width, len(COMPARISON_LABELS), rngs=rngs)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        nodes = self.narrow(dropout(words, self.dropout_rate, key))
        graph = add_reverse_edges_and_loops(attach_words(nodes, spans))
        for layer in self.layers:
            graph = layer(graph)
        entities = pool_targets(graph.nodes[:-1], spans)[spans.pairs]
        return Outputs(self.output(entities.reshape(-1, self.output.in_features)))


class EdGatModel(Model[EdGatConfig]):
    """The strongest baseline of SAECON's paper."""

    config_class = EdGatConfig
    tasks = (Task.COMPARISON,)
    features = frozenset({Feature.DEPENDENCY_PARSE})

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        return EdGat(self.config.gat, encoder, rngs=rngs)

    def encode_examples(
        self, annotations: Annotations, task: Task, *, cache: bool = False
    ) -> EncodedExamples:
        return merge_mentions(super().encode_examples(annotations, task, cache=cache))
