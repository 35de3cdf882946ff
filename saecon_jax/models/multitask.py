"""The sentence-level multi-task model, which stored models that were fine-tuned on it need."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import optax
import polars as pl
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field
from tokenizers import Tokenizer

from saecon_jax.comparison.analyzer import Analyzer
from saecon_jax.comparison.bilstm import BiLSTM
from saecon_jax.comparison.heads import ComparisonHead, SentimentHead
from saecon_jax.comparison.model import pool_contexts, pool_target_and_text
from saecon_jax.comparison.sgcn import SGCN
from saecon_jax.datasets.markup import parse_markup
from saecon_jax.datasets.records import AnnotatedText, build_annotations
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words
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
from saecon_jax.models.prior_correction import PriorCorrection
from saecon_jax.models.storage import ModelMetadata
from saecon_jax.optimization.losses import (
    Losses,
    Scalar,
    TrainingBatch,
    run_network,
    sum_contrast_losses,
)
from saecon_jax.schema import Task
from saecon_jax.text.batching import SpanBatch
from saecon_jax.text.preprocessing import EncodedExamples, Preprocessor
from saecon_jax.text.tagging import SENTENCE_ROLES, TagProbs, decode_spans, encode_tags
from saecon_jax.text.tokenization import TokenizedTexts

_LOSS_WEIGHTS = {"tag": 0.5, "sentiment": 1.0, "comparison": 1.0, "contrast": 0.3}


class NetworkConfig(BaseNetworkConfig):
    """The architecture of a sentence-level model."""

    parser: str | None = Field(None, description="a spaCy pipeline; enables SAECON's layers")
    module_width: int = Field(128, ge=4, multiple_of=4, description="width of each SAECON layer")


class MultiTaskNetwork(Network):
    """A shared encoder with tagging, sentiment and comparison heads.

    Args:
        config: The architecture.
        encoder: The transformer, to which any adapters are added in place.
        dependency_count: The number of the parser's dependency labels.
        rngs: Initializes the parameters.
    """

    def __init__(
        self, config: NetworkConfig, encoder: Transformer, dependency_count: int, *, rngs: nnx.Rngs
    ) -> None:
        width, module_width = encoder.shape.width, config.module_width
        self.encoder = config.adapt_encoder(encoder, rngs)
        outside_prior = nnx.initializers.constant(jnp.array([3.0, 0, 0] * 2))
        self.tagger = nnx.Linear(
            width, 2 * 3, kernel_init=nnx.initializers.zeros, bias_init=outside_prior, rngs=rngs
        )
        self.pooling = nnx.Linear(2 * width, config.width, rngs=rngs)
        self.saecon: Any = (
            nnx.Dict(
                bilstm=BiLSTM(width, module_width, rngs=rngs),
                sgcn=SGCN([width, module_width, module_width], dependency_count, rngs=rngs),
                analyzer=Analyzer(width, module_width, heads=4, rngs=rngs),
            )
            if config.parser
            else None
        )
        target_width = config.width + (3 * module_width if config.parser else 0)
        self.sentiment_head = SentimentHead(target_width, rngs=rngs)
        self.comparison_head = ComparisonHead(
            target_width, config.width, entity_layer=False, dropout_rate=DROPOUT_RATE, rngs=rngs
        )

    def tag(self, words: Words) -> Float[Array, "words roles 3"]:
        """Returns each word's BIO logits for aspects and for entities."""
        return self.tagger(words).reshape(-1, 2, 3)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        """Classifies aspects or comparisons. The embedding is the pooled vector of `target_a`."""
        pairs = jnp.asarray(spans.pairs)
        targets = pooled = pool_target_and_text(words, spans, self.pooling)
        if (layers := self.saecon) is not None:
            contexts = pool_contexts(words, spans, layers["bilstm"], layers["sgcn"])
            targets = jnp.hstack([pooled, *contexts, layers["analyzer"](words, spans.focus)[:-1]])
        entity_logits = self.sentiment_head(dropout(targets, DROPOUT_RATE, key, stream=1))[pairs]
        if task is Task.COMPARISON:
            return Outputs(self.comparison_head(targets, pairs, key), entity_logits)
        return Outputs(entity_logits[:, 0], embeddings=pooled[pairs[:, 0]])


class MultiTaskModel(FineTunableModel[NetworkConfig]):
    """Tags aspects and entities in one sentence, and classifies them."""

    config_class = MultiTaskConfig
    network_config_class = NetworkConfig
    tagged_roles = SENTENCE_ROLES
    parse_example = parse_markup

    def __init__(
        self, config: MultiTaskConfig, metadata: ModelMetadata, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, metadata, tokenizer)
        self.features = frozenset({Feature.EXTRACTION, Feature.EMBEDDINGS})
        if self.network_config.parser:
            self.features |= {Feature.DEPENDENCY_PARSE}

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        assert isinstance(encoder, Transformer)
        dependency_count = len(self.parser.labels) if self.parser else 0
        return MultiTaskNetwork(self.network_config, encoder, dependency_count, rngs=rngs)

    @classmethod
    def load(cls, directory: Path, metadata: ModelMetadata, *, keep_adapters: bool = False) -> Self:
        model = super().load(directory, metadata, keep_adapters=keep_adapters)
        for task in metadata.config.get("backoff", ()):
            model.prior_corrections[Task(task)] = PriorCorrection.load(directory, f"{task}.")
        return model

    def get_preprocessor(self, task: Task) -> Preprocessor:
        preprocessor = super().get_preprocessor(task)
        return replace(preprocessor, max_context_characters=MAX_CONTEXT_CHARACTERS)

    def decode_spans(self, texts: TokenizedTexts, tag_probs: TagProbs) -> pl.DataFrame:
        return decode_spans(texts, tag_probs)

    def encode_records(self, records: Sequence[AnnotatedText]) -> EncodedExamples:
        preprocessor = self.get_preprocessor(Task.ASPECT)
        annotations = preprocessor.drop_overlong(build_annotations(records))
        texts = preprocessor.tokenize(annotations.texts["text"], cache=True)
        texts = replace(texts, words=texts.words.with_columns(tags=encode_tags(annotations, texts)))
        return EncodedExamples.from_annotations(annotations, texts)

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Sums the cross-entropy of tags, sentiments and comparisons, and the contrast loss."""
        words, (logits, entity_logits, _) = run_network(network, batch, Task.COMPARISON, key)
        entity_logits = jnp.asarray(entity_logits)
        comparisons = jnp.where(jnp.asarray(batch.is_comparison)[:, None], batch.label_probs, 0)
        sentiments = batch.label_probs - comparisons
        sums = {
            "tag": optax.softmax_cross_entropy(network.tag(words), batch.tags).sum(),
            "sentiment": optax.softmax_cross_entropy(entity_logits[:, 0], sentiments).sum(),
            "comparison": optax.softmax_cross_entropy(logits, comparisons).sum(),
            "contrast": sum_contrast_losses(entity_logits, comparisons),
        }
        terms = {name: total * TOKENS_PER_RELATION / len(words) for name, total in sums.items()}
        return optax.tree.sum({name: _LOSS_WEIGHTS[name] * terms[name] for name in terms}), terms
