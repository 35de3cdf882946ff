"""The SAECON network: an encoder, up to four vectors for each entity, and three heads."""

import jax.numpy as jnp
import jraph
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from saecon_jax.comparison.analyzer import Analyzer
from saecon_jax.comparison.bilstm import BiLSTM
from saecon_jax.comparison.config import ArchitectureConfig
from saecon_jax.comparison.heads import ComparisonHead, DomainHead, SentimentHead
from saecon_jax.comparison.sgcn import SGCN
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_targets, pool_texts
from saecon_jax.schema import Task
from saecon_jax.text.batching import SpanBatch

TargetVectors = Float[Array, "targets _width"]


def attach_words(words: Words, spans: SpanBatch) -> jraph.GraphsTuple:
    """Returns the batch's trees with `words` as nodes, plus the padding node that jraph needs."""
    assert spans.trees is not None, "the model must declare Feature.DEPENDENCY_PARSE"
    return spans.trees._replace(nodes=jnp.pad(words, ((0, 1), (0, 0))))


def add_reverse_edges_and_loops(trees: jraph.GraphsTuple, loop_label: int = 0) -> jraph.GraphsTuple:
    """Returns a batch of trees as one undirected graph, whose self-loops have `loop_label`."""
    loops = jnp.arange(len(trees.nodes))
    senders = jnp.concatenate([trees.senders, trees.receivers, loops])
    receivers = jnp.concatenate([trees.receivers, trees.senders, loops])
    labels = jnp.concatenate([trees.edges, trees.edges, jnp.full_like(loops, loop_label)])
    sizes = jnp.array([len(loops)]), jnp.array([len(senders)])
    return jraph.GraphsTuple(trees.nodes, labels, receivers, senders, None, *sizes)


def pool_contexts(
    words: Words, spans: SpanBatch, bilstm: BiLSTM | None, sgcn: SGCN | None
) -> list[TargetVectors]:
    """Returns each target's global and syntactic context vector, for the layers that are given."""
    trees, contexts = attach_words(words, spans), []
    if bilstm is not None:
        contexts.append(bilstm(words, (trees.n_node * jraph.get_graph_padding_mask(trees))[:-1]))
    if sgcn is not None:
        contexts.append(sgcn(trees).nodes[:-1])
    return [pool_targets(context, spans) for context in contexts]


def pool_target_and_text(words: Words, spans: SpanBatch, projection: nnx.Linear) -> TargetVectors:
    """Projects the mean vector of each target together with that of its text."""
    return jnp.tanh(projection(jnp.hstack([pool_targets(words, spans), pool_texts(words, spans)])))


class Saecon(Network):
    """SAECON (Li et al., 2021). A layer that `config` disables is None.

    Args:
        config: Which layers to build, and their sizes.
        encoder: Produces the word vectors.
        relations: The number of the parser's dependency labels.
        rngs: Initializes the parameters.
    """

    def __init__(
        self, config: ArchitectureConfig, encoder: Encoder, relations: int, *, rngs: nnx.Rngs
    ) -> None:
        width, sgcn, analyzer = encoder.shape.width, config.sgcn, config.analyzer
        self.encoder = encoder
        self.bilstm = (
            BiLSTM(width, config.bilstm.width, rngs=rngs) if config.bilstm.enabled else None
        )
        widths = [width, *[sgcn.hidden_width] * (sgcn.layers - 1), sgcn.width]
        self.sgcn = (
            SGCN(widths, relations, directed=sgcn.directed, gated=sgcn.gated, rngs=rngs)
            if sgcn.enabled
            else None
        )
        self.analyzer = (
            Analyzer(
                width,
                analyzer.width,
                heads=analyzer.heads,
                mode=analyzer.focus,
                threshold=analyzer.threshold,
                rngs=rngs,
            )
            if analyzer.enabled
            else None
        )
        self.pooling = (
            nnx.Dict(project=nnx.Linear(2 * width, config.pooling.width, rngs=rngs))
            if config.pooling.enabled
            else None
        )
        parts = (config.bilstm, sgcn, analyzer, config.pooling)
        self.comparison_head = ComparisonHead(
            sum(part.width for part in parts if part.enabled),
            config.head.width,
            entity_layer=config.head.entity_layer,
            dropout_rate=config.head.dropout,
            rngs=rngs,
        )
        self.sentiment_head = SentimentHead(analyzer.width, rngs=rngs) if analyzer.enabled else None
        self.domain_head = (
            DomainHead(analyzer.width, alpha=config.domain.alpha, rngs=rngs)
            if config.adapts_domains
            else None
        )

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        """Classifies comparisons, or aspects by the analyzer, whose vectors are the embeddings."""
        pairs, entity_logits, sentiments = jnp.asarray(spans.pairs), None, []
        if self.analyzer is not None and self.sentiment_head is not None:
            sentiments.append(self.analyzer(words, spans.focus)[:-1])
            entity_logits = self.sentiment_head(sentiments[0])[pairs]
            if task is not Task.COMPARISON:
                return Outputs(entity_logits[:, 0], embeddings=sentiments[0][pairs[:, 0]])
        vectors = pool_contexts(words, spans, self.bilstm, self.sgcn)
        if self.pooling is not None:
            vectors.append(pool_target_and_text(words, spans, self.pooling["project"]))
        logits = self.comparison_head(jnp.hstack([*vectors, *sentiments]), pairs, key)
        return Outputs(logits, entity_logits)
