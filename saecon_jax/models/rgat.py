"""RGAT-BERT (Bai et al., 2020): attention along the labeled edges of a dependency tree."""

from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import jraph
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from saecon_jax.annotations import Annotations
from saecon_jax.comparison.model import add_reverse_edges_and_loops, attach_words
from saecon_jax.config.base import Count, Fraction, Section
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_targets, pool_tokens
from saecon_jax.encoder.transformer import dropout
from saecon_jax.models.aspect.config import AspectConfig
from saecon_jax.models.aspect.model import AspectModel
from saecon_jax.models.aspect.networks import QueryEncoder, QueryNetwork
from saecon_jax.models.base import Feature
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch
from saecon_jax.text.preprocessing import EncodedExamples


class GatConfig(Section):
    """The relational graph attention network."""

    layers: Count = Field(2, description="number of attention layers")
    width: Count = Field(100, description="width of each layer")
    heads: Count = Field(4, description="attention heads")
    relation_width: Count = Field(80, description="width of a dependency label's embedding")
    dropout: Fraction = Field(0.1, description="dropout rate of the word vectors")


class RgatConfig(AspectConfig):
    """RGAT's settings."""

    model: Literal["rgat"] = "rgat"
    gat: GatConfig = GatConfig()


class RelationalLayer(nnx.Module):
    """A transformer layer over edges, each of which adds its embedding to its key and value."""

    def __init__(self, config: GatConfig, *, rngs: nnx.Rngs) -> None:
        width, heads = config.width, (config.heads, -(-config.width // config.heads))
        self.attention_norm = nnx.LayerNorm(width, rngs=rngs)
        self.projections = nnx.LinearGeneral(width, (3, *heads), rngs=rngs)
        self.edge_projections = nnx.LinearGeneral(
            config.relation_width, (2, 1, heads[1]), rngs=rngs
        )
        self.attention_output = nnx.LinearGeneral(heads, width, axis=(1, 2), rngs=rngs)
        self.feed_forward = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, width, rngs=rngs),
            jax.nn.relu,
            nnx.Linear(width, width, rngs=rngs),
        )

    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        nodes, senders, receivers = jnp.asarray(graph.nodes), graph.senders, graph.receivers
        queries, keys, values = jnp.unstack(self.projections(self.attention_norm(nodes)), axis=1)
        edge_keys, edge_values = jnp.unstack(self.edge_projections(graph.edges), axis=1)
        scores = jnp.vecdot(queries[receivers], keys[senders] + edge_keys) * keys.shape[2] ** -0.5
        attention = jraph.segment_softmax(scores, receivers, len(nodes))
        messages = attention[:, :, None] * (values[senders] + edge_values)
        nodes += self.attention_output(jraph.segment_sum(messages, receivers, len(nodes)))
        return graph._replace(nodes=nodes + self.feed_forward(nodes))


class Rgat(QueryNetwork):
    """Gates the aspect's vector before and after the graph layers, and appends BERT's pooler.

    Args:
        encoder: Encodes the text and the aspect as a pair.
        class_count: The number of logits.
        label_count: The number of the parser's dependency labels. Self-loops get one more.
        config: The sizes of the graph layers.
        rngs: Initializes the parameters.
    """

    def __init__(
        self,
        encoder: QueryEncoder,
        class_count: int,
        label_count: int,
        config: GatConfig,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.encoder, self.dropout_rate, self.loop_label = encoder, config.dropout, label_count
        self.narrow = nnx.Linear(encoder.width, config.width, rngs=rngs)
        self.relations = nnx.Embed(label_count + 1, config.relation_width, rngs=rngs)
        self.layers = nnx.List([RelationalLayer(config, rngs=rngs) for _ in range(config.layers)])
        self.norm = nnx.LayerNorm(config.width, rngs=rngs)
        self.gate = nnx.Linear(2 * config.width, config.width, rngs=rngs)
        self.pooler = nnx.Linear(encoder.width, encoder.width, rngs=rngs)
        self.output = nnx.Linear(config.width + encoder.width, class_count, rngs=rngs)

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        """Appends `[CLS]`, which is part of no word, to each word's vector."""
        states = self.encoder(batch, key).reshape(-1, self.encoder.width)
        first_tokens = jnp.arange(len(states)) - jnp.ravel(batch.tokens.positions)
        return pool_tokens(jnp.hstack([states, states[first_tokens]]), batch)

    def propagate(
        self, nodes: Float[Array, "words width"], spans: SpanBatch
    ) -> Float[Array, "words width"]:
        """Runs the graph layers on the undirected trees with self-loops."""
        graph = add_reverse_edges_and_loops(attach_words(nodes, spans), self.loop_label)
        graph = graph._replace(edges=self.relations(graph.edges))
        for layer in self.layers:
            graph = layer(graph)
        return self.norm(graph.nodes[:-1])

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        words, summaries = jnp.hsplit(dropout(words, self.dropout_rate, key), 2)
        nodes, aspect_ids = self.narrow(words), jnp.asarray(spans.pairs)[:, 0]
        contextual, syntactic, summaries = (
            pool_targets(part, spans)[aspect_ids]
            for part in (nodes, self.propagate(nodes, spans), summaries)
        )
        gate = jax.nn.sigmoid(self.gate(jnp.hstack([syntactic, contextual])))
        fused = gate * syntactic + (1 - gate) * contextual
        features = jnp.hstack([fused, jnp.tanh(self.pooler(summaries))])
        return Outputs(self.output(features), embeddings=features)


class RgatModel(AspectModel[RgatConfig]):
    """RGAT. It classifies terms only, since a category has no node in the tree."""

    config_class = RgatConfig
    tasks = (Task.ASPECT,)
    features = frozenset({Feature.DEPENDENCY_PARSE, Feature.EMBEDDINGS})

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        assert self.parser is not None
        counts = self.class_count, len(self.parser.labels)
        return Rgat(self.build_encoder(encoder, rngs), *counts, self.config.gat, rngs=rngs)

    def encode_examples(
        self, annotations: Annotations, task: Task, *, cache: bool = False
    ) -> EncodedExamples:
        """Combines a pair's tokens with the parser's words. The text is the pair's prefix."""
        tokens = super().encode_examples(annotations, task).texts.tokens
        parsed = self.get_preprocessor(task).tokenize(annotations.texts["text"], cache=cache)
        texts = replace(parsed.take(annotations.text_ids), tokens=tokens)
        return EncodedExamples.from_annotations(annotations.separate_relations(), texts)
