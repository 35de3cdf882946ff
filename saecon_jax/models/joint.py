"""The built-in models: opinions, their subjects and comparisons from one pass over a review."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
import polars as pl
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from saecon_jax.comparison.heads import ComparisonHead
from saecon_jax.config.base import Fraction, Section
from saecon_jax.datasets.opinions import add_negative_relations, add_preferences, parse_example
from saecon_jax.datasets.records import AnnotatedText, build_annotations
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_targets
from saecon_jax.encoder.transformer import Transformer, dropout
from saecon_jax.models.base import Feature
from saecon_jax.models.fine_tuning import (
    DROPOUT_RATE,
    MAX_CONTEXT_CHARACTERS,
    TOKENS_PER_RELATION,
    BaseNetworkConfig,
    FineTunableModel,
    MultiTaskConfig,
)
from saecon_jax.optimization.losses import (
    Losses,
    Scalar,
    TrainingBatch,
    run_network,
    sum_contrast_losses,
)
from saecon_jax.optimization.sampling import BatchSampler
from saecon_jax.schema import JOINT_RELATIONS, SINGLE_TARGET_RELATIONS, Head, Role, Task
from saecon_jax.text.batching import SpanBatch, compute_row_lengths
from saecon_jax.text.preprocessing import EncodedExamples, Preprocessor
from saecon_jax.text.tagging import TagProbs, decode_bio_spans, encode_tags
from saecon_jax.text.tokenization import TokenizedTexts

_ROLES = (Role.ASPECT, Role.OPINION, Role.ENTITY, Role.PREDICATE)
_MINING_PAIRS = (Head.OPINION_LINK, Head.PREFERENCE, Head.PREDICATE_LINK)
_BINARY_HEADS = (Head.SUBJECT, Head.OPINION_LINK, Head.PREDICATE_LINK)
_GAP_BUCKETS = (0, 1, 2, 3, 4, 5, 6, 8, 11, 15, 20, 28)
"""The lower bounds, in words, of the distances that share an embedding."""
_MAX_REVIEW_CHARACTERS = 1000
"""About 256 tokens. A longer text would need a window of its own for each aspect."""
_LOSS_WEIGHTS = {
    "tag": 0.7,
    "contrast": 0.3,
    Task.ASPECT: 0.7,
    Task.COMPARISON: 1.0,
    Head.SUBJECT: 0.4,
    Head.ENTITY_TYPE: 0.4,
    Head.OPINION_LINK: 0.7,
    Head.PREFERENCE: 0.8,
    Head.PREDICATE_LINK: 0.4,
}


class Thresholds(Section):
    """The probabilities from which mining reports a span or a relation."""

    aspect: Fraction = Field(0.5, description="of a word being in an aspect")
    opinion: Fraction = Field(0.5, description="of a word being in an opinion phrase")
    entity: Fraction = Field(0.5, description="of a word being in an entity")
    predicate: Fraction = Field(0.5, description="of a word being in the comparing words")
    split: Fraction = Field(0.5, description="of a span beginning right after another")
    join: Fraction | None = Field(None, description="of that other span continuing instead")
    phrase: Fraction = Field(0.5, description="of a whole opinion phrase")
    link: Fraction = Field(0.3, description="of a phrase's best link")
    extra_link: Fraction = Field(0.5, description="of a phrase's further aspects")
    bare_aspect: Fraction = Field(0.9, description="of an aspect that has no phrase")
    predicate_link: Fraction = Field(0.2, description="of both sides' summed links to a predicate")
    compared_aspect: Fraction = Field(0.5, description="of a predicate's link to its aspect")
    preference: Fraction = Field(0.5, ge=0.5, description="of the winner of a comparison")
    implied_preference: Fraction = Field(
        0.5, ge=0.5, description="the same, without comparing words"
    )


class JointNetworkConfig(BaseNetworkConfig):
    """The architecture of the joint model, and its decoding."""

    thresholds: Thresholds = Thresholds()


class JointConfig(MultiTaskConfig):
    """Fine-tuning of a joint model. The key `miner` reaches it too, through `start`."""

    model: Literal["joint"] = "joint"


class JointNetwork(Network):
    """An encoder with four BIO taggers, and a head for each of `JOINT_RELATIONS`.

    Args:
        config: The architecture.
        encoder: The transformer, to which any adapters are added in place.
        rngs: Initializes the parameters.
    """

    def __init__(self, config: JointNetworkConfig, encoder: Transformer, *, rngs: nnx.Rngs) -> None:
        word_width, width = encoder.shape.width, config.width
        self.encoder = config.adapt_encoder(encoder, rngs)
        self.tagger = nnx.Linear(
            word_width,
            3 * len(_ROLES),
            kernel_init=nnx.initializers.zeros,
            bias_init=nnx.initializers.constant(jnp.array([3.0, 0, 0] * len(_ROLES))),
            rngs=rngs,
        )
        self.pooling = nnx.Linear(3 * word_width, width, rngs=rngs)
        self.unstated = nnx.Param(0.5 * jax.random.normal(rngs.params(), (width,)))
        self.target_head = nnx.Linear(width, 3 * len(SINGLE_TARGET_RELATIONS), rngs=rngs)
        self.comparison_head = ComparisonHead(
            width, width, entity_layer=False, dropout_rate=DROPOUT_RATE, rngs=rngs
        )
        self.pair_hidden = nnx.Linear(3 * width, width, rngs=rngs)
        self.gap_embedding = nnx.Embed(2 * len(_GAP_BUCKETS) + 2, width, rngs=rngs)
        self.pair_head = nnx.Linear(width, 3 * len(_MINING_PAIRS), rngs=rngs)

    def tag(self, words: Words) -> Float[Array, "words roles 3"]:
        """Returns each word's BIO logits for aspects, opinion phrases, entities and predicates."""
        return self.tagger(words).reshape(-1, len(_ROLES), 3)

    def score(
        self, words: Words, spans: SpanBatch, task: Task | None, key: PRNGKeyArray | None = None
    ) -> Outputs:
        """Without a `task`, returns three logits for each of `JOINT_RELATIONS`, side by side."""
        pairs, target_count = jnp.asarray(spans.pairs), jnp.size(spans.target_texts)
        first = jax.ops.segment_min(spans.span_words, spans.span_targets, target_count)
        last = jax.ops.segment_max(spans.span_words, spans.span_targets, target_count)
        is_stated = first <= last
        first, last = (jnp.where(is_stated, edge, 0) for edge in (first, last))
        pooled = self.pooling(jnp.hstack([pool_targets(words, spans), words[first], words[last]]))
        pooled = jnp.tanh(jnp.where(is_stated[:, None], pooled, self.unstated[None]))
        targets = dropout(pooled, DROPOUT_RATE, key, stream=1)
        target_logits = self.target_head(targets)[pairs]
        entity_logits = target_logits[:, :, :3]
        if task is Task.ASPECT:
            return Outputs(entity_logits[:, 0], embeddings=pooled[pairs[:, 0]])
        comparison_logits = self.comparison_head(targets, pairs, key)
        if task is Task.COMPARISON:
            return Outputs(comparison_logits, entity_logits)

        a, b = jnp.unstack(targets[pairs], axis=1)
        buckets = _bucket_gaps(first[pairs], last[pairs]) * is_stated[pairs[:, 0]]
        hidden = self.pair_hidden(jnp.hstack([a, b, a * b])) + 4 * self.gap_embedding(buckets)
        pair_logits = self.pair_head(dropout(jax.nn.gelu(hidden), DROPOUT_RATE, key, stream=2))
        logits = jnp.hstack([target_logits[:, 0], comparison_logits, pair_logits])
        is_unused = [i == 2 and h in _BINARY_HEADS for h in JOINT_RELATIONS for i in range(3)]
        return Outputs(jnp.where(jnp.array([is_unused]), -1e4, logits), entity_logits)


def _bucket_gaps(first: Int[Array, "pairs 2"], last: Int[Array, "pairs 2"]) -> Int[Array, " pairs"]:
    """Numbers the signed distances between targets from 1, leaving 0 for an unstated target."""
    gap_after, gap_before = first[:, 1] - last[:, 0], first[:, 0] - last[:, 1]
    gaps = jnp.maximum(jnp.maximum(gap_after, gap_before), 0)
    buckets = (gaps[:, None] >= jnp.array([_GAP_BUCKETS])).sum(axis=1)
    return buckets + len(_GAP_BUCKETS) * (gap_before > 0)


class JointModel(FineTunableModel[JointNetworkConfig]):
    """`fast`, `accurate`, and the models that are fine-tuned from them.

    Attributes:
        teacher: If set, it adds labels to the examples of each epoch.
    """

    config_class = JointConfig
    network_config_class = JointNetworkConfig
    features = frozenset({Feature.EXTRACTION, Feature.EMBEDDINGS, Feature.OPINIONS})
    tagged_roles = _ROLES
    parse_example = parse_example
    teacher: Callable[[EncodedExamples], EncodedExamples] | None = None

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        assert isinstance(encoder, Transformer)
        return JointNetwork(self.network_config, encoder, rngs=rngs)

    def get_preprocessor(self, task: Task) -> Preprocessor:
        """An aspect is read in its whole review. Given pairs were annotated in sentences."""
        limit = MAX_CONTEXT_CHARACTERS if task is Task.COMPARISON else _MAX_REVIEW_CHARACTERS
        preprocessor = super().get_preprocessor(task)
        return replace(preprocessor, max_context_characters=limit, reads_opinions=True)

    def decode_spans(self, texts: TokenizedTexts, tag_probs: TagProbs) -> pl.DataFrame:
        thresholds = self.network_config.thresholds
        by_role = {role: getattr(thresholds, role) for role in _ROLES}
        return decode_bio_spans(texts, tag_probs, by_role, thresholds.split, thresholds.join)

    def encode_records(self, records: Sequence[AnnotatedText]) -> EncodedExamples:
        preprocessor = self.get_preprocessor(Task.ASPECT)
        annotations = build_annotations(list(map(add_preferences, records)), symbols=True)
        annotations = add_negative_relations(preprocessor.drop_overlong(annotations))
        texts = preprocessor.tokenize(annotations.texts["text"])
        words = texts.words.with_columns(tags=encode_tags(annotations, texts, _ROLES))
        examples = EncodedExamples.from_annotations(annotations, replace(texts, words=words))
        return examples if self.teacher is None else self.teacher(examples)

    def build_sampler(self, examples: EncodedExamples) -> BatchSampler:
        """All rows have the length of the longest text, so the step is compiled once."""
        lengths = self.get_lengths(examples)
        row_length = int(compute_row_lengths(lengths).max())
        return BatchSampler(self.training_config, lengths.mean(), self.seed, row_length)

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Sums the cross-entropy of the tags and of each relation's head, and the contrast loss."""
        words, (logits, entity_logits, _) = run_network(network, batch, None, key)
        assert batch.head_ids is not None
        assert entity_logits is not None
        head_masks = jax.nn.one_hot(batch.head_ids, len(JOINT_RELATIONS))
        labels = head_masks[:, :, None] * jnp.asarray(batch.label_probs)[:, None]
        by_head = optax.softmax_cross_entropy(jnp.reshape(logits, labels.shape), labels).sum(axis=0)
        comparisons = labels[:, JOINT_RELATIONS.index(Task.COMPARISON)]
        sums = {
            "tag": optax.softmax_cross_entropy(network.tag(words), batch.tags).sum(),
            "contrast": sum_contrast_losses(entity_logits, comparisons),
            **dict(zip(map(str, JOINT_RELATIONS), by_head, strict=True)),
        }
        terms = {name: total * TOKENS_PER_RELATION / len(words) for name, total in sums.items()}
        return optax.tree.sum({name: _LOSS_WEIGHTS[name] * terms[name] for name in terms}), terms
