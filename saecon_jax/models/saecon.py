"""SAECON: comparison steps that alternate with sentiment and domain steps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import BeforeValidator, Field, model_validator

from saecon_jax.annotations import Annotations
from saecon_jax.comparison.config import ArchitectureConfig
from saecon_jax.comparison.model import Saecon
from saecon_jax.config.base import Count, NonNegative, Positive, Probability, Section
from saecon_jax.config.training import ModelConfig
from saecon_jax.datasets.augmentation import AspectPairSampler, Augmenter
from saecon_jax.datasets.catalog import load_training_tables
from saecon_jax.datasets.labeled import (
    LabeledData,
    apply_soft_labels,
    read_labeled,
    require_two_classes,
)
from saecon_jax.datasets.records import build_annotations, build_records
from saecon_jax.encoder.network import Encoder, Network
from saecon_jax.errors import InputError
from saecon_jax.io.inputs import open_table
from saecon_jax.io.table import Table
from saecon_jax.models.base import Feature, Model
from saecon_jax.models.prior_correction import PRIOR_CORRECTION_FILE, PriorCorrection
from saecon_jax.models.storage import ArrayFiles, ModelMetadata
from saecon_jax.optimization.losses import (
    Losses,
    Scalar,
    TrainingBatch,
    compute_cross_entropy,
    run_network,
    sum_contrast_losses,
)
from saecon_jax.optimization.optimizers import Objective, Optimizer, build_adam
from saecon_jax.optimization.plan import Epoch, Step, schedule_epochs
from saecon_jax.optimization.sampling import BatchSampler, merge_layouts
from saecon_jax.ragged import Indices, Ragged
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Task
from saecon_jax.text.batching import compute_row_lengths

COMPARISON, SENTIMENT = "comparison", "sentiment"

_NONE = COMPARISON_LABELS.index("none")
_ASPECT_PAIR_RENAME_RATE = 0.7

_FromString = BeforeValidator(
    lambda value: re.split(r"[\s,:]+", value.strip()) if isinstance(value, str) else value
)


class AugmentationConfig(Section):
    """Soft labels, resampling and augmentation, none of which the paper has."""

    votes: Probability = Field(0.0, description="weight of better_count and the like in a label")
    none_limit: Probability = Field(1.0, description="maximum fraction of none rows in an epoch")
    names: Probability = Field(0.0, description="rate of renaming a row's entities")
    wording: Probability = Field(0.0, description="rate of adding a copy with another comparative")
    aspect_pairs: NonNegative = Field(
        0.0, le=10, description="comparisons generated from two aspects, per training row"
    )

    @property
    def varies_epochs(self) -> bool:
        """Whether epochs differ in their rows."""
        return bool(self.none_limit < 1 or self.names or self.wording or self.aspect_pairs)


class SentimentConfig(Section):
    """The auxiliary task."""

    datasets: Annotated[tuple[str, ...], _FromString] = Field(
        ("restaurants14", "restaurants15", "restaurants16"),
        min_length=1,
        description="corpora whose training sets are pooled",
    )
    train: str | None = Field(None, description="a table of labeled aspects to use instead")
    batch_ratio: Annotated[tuple[Count, Count], _FromString] = Field(
        (1, 1), description="comparison steps to sentiment steps, such as 2:3"
    )
    learning_rate: Positive = Field(2e-4, description="Adam learning rate of sentiment steps")
    loss_weight: NonNegative = Field(1.0, description="weight of the sentiment loss")
    contrast_weight: NonNegative = Field(
        0.0, description="weight of a loss that ranks the winner's sentiment above the loser's"
    )


class ImbalanceConfig(Section):
    """Remedies for the rarity of `better` and `worse`."""

    weighted_loss: bool = Field(True, description="weight the loss by class")
    class_weights: Annotated[tuple[Positive, Positive, Positive], _FromString] = Field(
        (2.0, 4.0, 1.0), description="loss weights of better, worse and none"
    )
    flip: bool = Field(False, description="add each preference again with its entities swapped")
    upsample: bool = Field(False, description="repeat rows until the classes are equally large")


class SaeconConfig(ArchitectureConfig, ModelConfig):
    """SAECON's settings. The defaults are the paper's."""

    model: Literal["saecon"] = "saecon"
    augmentation: AugmentationConfig = Field(AugmentationConfig(), alias="lessons")
    sentiment: SentimentConfig = SentimentConfig()
    imbalance: ImbalanceConfig = ImbalanceConfig()

    @property
    def corrects_prior(self) -> bool:
        """Whether a prior correction is fitted, which needs the sentiment task's reviews."""
        return self.analyzer.enabled and self.domain.prior_correction > 0

    @model_validator(mode="after")
    def _validate_frozen_analyzer(self) -> Self:
        if self.freezes_analyzer and self.encoder.is_trainable:
            raise ValueError(
                f"analyzer.pretrain_epochs={self.analyzer.pretrain_epochs} freezes the analyzer "
                "and requires encoder.fine_tune=false"
            )
        return self


class SaeconModel(Model[SaeconConfig]):
    """Trains on comparisons. It also predicts aspects if it has an analyzer."""

    config_class = SaeconConfig
    tasks = (Task.COMPARISON,)
    features = frozenset({Feature.DEPENDENCY_PARSE})

    _aspects: Annotations | None = None
    _fitted_correction: PriorCorrection | None = None

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        assert self.parser is not None
        return Saecon(self.config, encoder, len(self.parser.labels), rngs=rngs)

    def get_prediction_tasks(self) -> Sequence[Task]:
        return [Task.COMPARISON, Task.ASPECT] if self.config.analyzer.enabled else self.tasks

    @classmethod
    def load(cls, directory: Path, metadata: ModelMetadata) -> Self:
        model = super().load(directory, metadata)
        if model.config.corrects_prior:
            # The stored shift applies to calibrated logits, and the pipeline's to raw logits.
            correction = PriorCorrection.load(directory)
            shift = correction.shift * metadata.temperature
            model.prior_corrections[Task.COMPARISON] = correction._replace(shift=shift)
        return model

    def get_files(self) -> ArrayFiles:
        files = super().get_files()
        if self._fitted_correction is not None:
            files[PRIOR_CORRECTION_FILE] = self._fitted_correction.get_arrays()
        return files

    def prepare_training(self, data: LabeledData, encoding: str | None) -> Annotations:
        """Softens the labels by their votes, and loads the aspects of the sentiment task."""
        self.metadata.labels["sentiment"] = list(SENTIMENT_LABELS)
        parts, preprocessor = [], self.get_preprocessor(Task.ASPECT)
        for number, table in enumerate(self._open_aspect_tables(encoding), start=1):
            part, record = read_labeled(table, Task.ASPECT, SENTIMENT_LABELS, preprocessor)
            self.metadata.data[f"sentiment_{number}"] = record
            parts.append(part.annotations)
        self._aspects = Annotations.concatenate(parts).merge_equal_texts() if parts else None
        votes, annotations = self.config.augmentation.votes, data.annotations
        return annotations.with_label_probs(
            apply_soft_labels(annotations.label_probs, data.get_rows(), votes)
        )

    def _open_aspect_tables(self, encoding: str | None) -> list[Table]:
        config = self.config.sentiment
        if not self.config.analyzer.enabled:
            return []
        if config.train is not None:
            table, _ = open_table(config.train, [Task.ASPECT], encoding=encoding)
            require_two_classes(table, SENTIMENT_LABELS)
            return [table]
        try:
            tables = load_training_tables(config.datasets)
        except InputError as error:
            message = f"{error.message}, or give your own aspects in `sentiment.train`"
            raise InputError(message, error.code, "sentiment.datasets", error.location) from None
        return [open_table(table, [Task.ASPECT])[0] for table in tables if len(table)]

    def plan_epochs(self, annotations: Annotations, task: Task) -> list[Epoch]:
        """An epoch is one pass over the comparisons. The aspects cycle at their own pace."""
        config, comparisons = self.config, annotations.separate_relations()
        if config.corrects_prior:
            self._fitted_correction = self._fit_prior_correction(comparisons)
        epoch_count = config.training.count_epochs(len(comparisons))
        varies = config.augmentation.varies_epochs
        variants = self._augment_epochs(comparisons, epoch_count) if varies else [comparisons]
        random = np.random.default_rng(self.seed)
        balanced = (rebalance(variant, config.imbalance, random) for variant in variants)
        encoded = [self.encode_examples(part, task, cache=True) for part in balanced]
        steps_by_epoch = self.sample_steps(encoded if varies else encoded * epoch_count, COMPARISON)
        # An early epoch has seen few of the augmented rows, which dev does not measure.
        first_scored = epoch_count // 2 if varies else 0
        if self._aspects is None:
            return schedule_epochs(config.training, steps_by_epoch, first_scored)

        aspect_epochs = self._sample_aspect_epochs(self.build_sampler(encoded[0]), variants[0])
        if config.freezes_analyzer:
            pretraining = list(islice(aspect_epochs, config.analyzer.pretrain_epochs))
            epochs = schedule_epochs(config.training, pretraining, first_scored=len(pretraining))
            return epochs + schedule_epochs(config.training, steps_by_epoch, first_scored)
        aspect_steps, counter = (step for steps in aspect_epochs for step in steps), count(1)
        period, run_length = config.sentiment.batch_ratio
        for steps in steps_by_epoch:
            steps[:] = [
                step
                for comparison in steps
                for step in (
                    comparison,
                    *islice(aspect_steps, 0 if next(counter) % period else run_length),
                )
            ]
        return schedule_epochs(config.training, steps_by_epoch, first_scored)

    def _sample_aspect_epochs(
        self, sampler: BatchSampler, comparisons: Annotations
    ) -> Iterator[list[Step]]:
        """With domain adaptation, each batch also has the entities of random comparisons."""
        assert self._aspects is not None
        parts, config = [self._aspects.separate_relations()], self.config
        if config.adapts_domains:
            parts.append(_convert_to_unlabeled_aspects(comparisons))
        examples = self.encode_examples(Annotations.concatenate(parts), Task.ASPECT, cache=True)
        lengths = self.get_lengths(examples)
        aspect_ids, entity_ids = np.split(np.arange(len(lengths)), [len(self._aspects)])
        if not config.adapts_domains:
            while True:
                yield [Step(SENTIMENT, examples, layout) for layout in sampler.sample(lengths)]
        # Only the shortest rows are used for entities, since each row length is compiled.
        row_lengths = compute_row_lengths(lengths[entity_ids])
        entity_ids = entity_ids[row_lengths == row_lengths.min()]
        aspect_fraction, entity_fraction = (0.7, 0.3) if sampler.is_packed else (1.0, 0.5)
        entities = (
            one for _ in count() for one in sampler.sample(lengths, entity_ids, entity_fraction)
        )
        while True:
            layouts = sampler.sample(lengths, aspect_ids, aspect_fraction)
            yield [Step(SENTIMENT, examples, merge_layouts(one, next(entities))) for one in layouts]

    def _augment_epochs(self, comparisons: Annotations, epoch_count: int) -> list[Annotations]:
        config, random, records = (
            self.config.augmentation,
            Random(self.seed),
            build_records(comparisons),
        )
        aspect_records = [
            replace(record, aspects=tuple(relation.target_a[0] for relation in record.relations))
            for record in ([] if self._aspects is None else build_records(self._aspects))
        ]
        names = (r.text[slice(*t[0])] for r in records for _, a, b in r.relations for t in (a, b))
        augmenter = Augmenter(
            names, aspect_records, random, name_rate=config.names, wording_rate=config.wording
        )
        pair_sampler, epochs = AspectPairSampler(aspect_records), []
        for row_ids in sample_epoch_rows(
            comparisons.labels, config.none_limit, epoch_count, self.seed
        ):
            epoch = [
                variant for row_id in row_ids for variant in augmenter.augment(records[row_id])
            ]
            for _ in range(round(config.aspect_pairs * len(row_ids))):
                if pair := pair_sampler.sample(random):
                    is_renamed = config.names and random.random() < _ASPECT_PAIR_RENAME_RATE
                    epoch.append(
                        (augmenter.rename_entities(pair) if is_renamed else pair).to_record()
                    )
            epochs.append(
                self.get_preprocessor(Task.COMPARISON).drop_overlong(build_annotations(epoch))
            )
        return epochs

    def _fit_prior_correction(self, comparisons: Annotations) -> PriorCorrection:
        """At `domain.backoff = 1`, `none` is as likely on reviews as each other class."""
        assert self._aspects is not None
        none_count = np.count_nonzero(comparisons.labels == _NONE)
        none_odds = none_count / max((len(comparisons) - none_count) / 2, 1)
        shift = self.config.domain.prior_correction * float(np.log(max(none_odds, 1)))
        texts = pl.concat([comparisons.texts["text"], self._aspects.texts["text"]])
        tokens = self.get_preprocessor(Task.COMPARISON).tokenize(texts, cache=True).tokens
        is_review = np.arange(len(texts)) >= len(comparisons)
        return PriorCorrection.fit(tokens, is_review, self.metadata.encoder.shape.vocabulary, shift)

    def build_objectives(self, task: Task) -> dict[str, Objective]:
        """The analyzer has separate optimizer state in each objective; the encoder's is shared."""
        config, shared = self.config, self.build_encoder_optimizers()

        def build_optimizer(learning_rate: float, *layers: str) -> Optimizer:
            prefixes = tuple(f"{layer}." for layer in layers)
            return Optimizer(build_adam(learning_rate, config.training.l2), prefixes)

        layers = ["bilstm", "sgcn", "pooling", "comparison_head"]
        layers += [] if config.freezes_analyzer else ["analyzer"]
        own = {COMPARISON: build_optimizer(config.training.learning_rate, *layers)}
        objectives = {COMPARISON: Objective(partial(self.compute_loss, task), shared | own)}
        if config.analyzer.enabled:
            rate = config.sentiment.learning_rate
            own = {SENTIMENT: build_optimizer(rate, "analyzer", "sentiment_head")}
            if config.adapts_domains:
                own["domain"] = build_optimizer(config.training.learning_rate, "domain_head")
            objectives[SENTIMENT] = Objective(self.compute_sentiment_loss, shared | own)
        return objectives

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Returns the class-weighted comparison loss, plus the contrast loss if it has a weight."""
        config, label_probs = self.config, jnp.asarray(batch.label_probs)
        logits, entity_logits, _ = run_network(network, batch, task, key)[1]
        if config.imbalance.weighted_loss:
            label_probs *= jnp.array([config.imbalance.class_weights])
        terms = {"comparison": compute_cross_entropy(logits, label_probs)}
        if not config.sentiment.contrast_weight or entity_logits is None:
            return terms["comparison"], terms
        terms["contrast"] = sum_contrast_losses(entity_logits, label_probs) / label_probs.sum()
        return terms["comparison"] + config.sentiment.contrast_weight * terms["contrast"], terms

    def compute_sentiment_loss(
        self, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Returns the sentiment loss on the aspects, plus the domain loss on aspects and entities.

        Both domains are in one step, with equal weight. With one domain per step, the reversed
        gradient shifts all vectors alike until the analyzer saturates and learns no sentiment.
        """
        logits, _, embeddings = run_network(network, batch, Task.ASPECT, key)[1]
        terms = {"sentiment": compute_cross_entropy(logits, batch.label_probs)}
        total = self.config.sentiment.loss_weight * terms["sentiment"]
        if network.domain_head is not None:
            is_aspect = jnp.any(batch.label_probs, axis=1)
            domains = jnp.column_stack([is_aspect, ~is_aspect & batch.valid_mask])
            log_probs = jax.nn.log_softmax(network.domain_head(embeddings))
            terms["domain"] = -log_probs.mean(axis=0, where=domains).mean()
            total += self.config.domain.loss_weight * terms["domain"]
        return total, terms


def sample_epoch_rows(
    labels: Indices, none_limit: float, epoch_count: int, seed: int
) -> list[Indices]:
    """Returns each epoch's rows: all preferences, and a turn of the `none` rows that covers all."""
    preferences = np.flatnonzero(labels != _NONE)
    nones = np.random.default_rng(seed).permutation(np.flatnonzero(labels == _NONE))
    allowed = len(nones) if none_limit == 1 else len(preferences) * none_limit / (1 - none_limit)
    none_count = min(len(nones), max(round(allowed), -(-len(nones) // epoch_count)))
    return [np.append(preferences, turn) for turn in np.resize(nones, (epoch_count, none_count))]


def rebalance(
    comparisons: Annotations, config: ImbalanceConfig, random: np.random.Generator
) -> Annotations:
    """Flips and then upsamples `comparisons`, as `config` asks."""
    if config.flip:
        preferences = comparisons.take(np.flatnonzero(comparisons.labels != _NONE))
        flipped = preferences.swap_entities(np.ones(len(preferences), bool))
        comparisons = Annotations.concatenate([comparisons, flipped])
    if config.upsample:
        labels = comparisons.labels
        groups = [
            random.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)
        ]
        size = max(map(len, groups))
        comparisons = comparisons.take(np.hstack([np.resize(group, size) for group in groups]))
    return comparisons.separate_relations()


def _convert_to_unlabeled_aspects(comparisons: Annotations) -> Annotations:
    mentions, text_ids = comparisons.get_mentions(), comparisons.text_ids.repeat(2)
    mentions = Ragged.from_row_ids(2 * mentions.row_ids, 2 * len(mentions), **mentions.columns)
    relations = pl.DataFrame({"text_id": text_ids}).with_columns(task=pl.lit(Task.ASPECT.value))
    aspects = Annotations.from_mentions(comparisons.texts, relations, mentions)
    return aspects.with_label_probs(np.zeros((len(aspects), 3)))
