"""The base class of all models."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import polars as pl
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray
from tokenizers import Tokenizer

from saecon_jax.annotations import Annotations
from saecon_jax.config.base import parse_config
from saecon_jax.config.training import BaseModelConfig, EncoderConfig, TrainingConfig
from saecon_jax.corrections.corrector import Corrector
from saecon_jax.datasets.labeled import LabeledData, require_two_classes
from saecon_jax.encoder.hub import resolve_revision
from saecon_jax.encoder.network import Encoder, Network, Outputs
from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.encoder.transformer import TransformerShape
from saecon_jax.encoder.word_vectors import load_word_vectors
from saecon_jax.io.table import Table
from saecon_jax.models import storage
from saecon_jax.models.prior_correction import PriorCorrection
from saecon_jax.models.storage import ArrayFiles, EncoderMetadata, ModelMetadata
from saecon_jax.optimization.losses import (
    Losses,
    Scalar,
    TrainingBatch,
    compute_cross_entropy,
    run_network,
)
from saecon_jax.optimization.optimizers import (
    Objective,
    Optimizer,
    build_adam,
    build_adamw,
    compute_layer_rates,
    scale_by_prefix,
)
from saecon_jax.optimization.plan import Epoch, Step, schedule_epochs
from saecon_jax.optimization.sampling import BatchSampler
from saecon_jax.ragged import Indices
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Role, Task
from saecon_jax.text.batching import compute_text_lengths
from saecon_jax.text.parsing import Parser
from saecon_jax.text.preprocessing import EncodedExamples, Preprocessor
from saecon_jax.text.tagging import TagProbs, decode_bio_spans
from saecon_jax.text.tokenization import TokenizedTexts, configure_tokenizer

MODEL_CLASSES: dict[str, type["Model"]] = {}
"""Every imported model, by the `model` key of its config."""

RunNetwork = Callable[[EncodedExamples, Task], Outputs]
Labels = dict[str, list[str]]


class Feature(Enum):
    """What a model needs or offers besides its tasks."""

    DEPENDENCY_PARSE = auto()
    """Its words come from the parser, and `SpanBatch` has `trees` and `focus`."""
    EXTRACTION = auto()
    """Its network implements `tag`, so it finds its own spans in `mine`."""
    OPINIONS = auto()
    """It also tags opinion phrases, and predicts `JOINT_RELATIONS` over whole reviews."""
    EMBEDDINGS = auto()
    """Its outputs have `embeddings`, so `gml-infer` can use it."""
    STORED_EVIDENCE = auto()
    """Its directory keeps its training and dev rows as evidence for `gml-infer`."""


class Model[Config: BaseModelConfig]:
    """A network with its tokenizer and metadata, and the hooks that the trainer and pipeline call.

    A subclass sets `config_class`, `tasks` and `features`, and implements `build_network`.
    Defining it registers it under the default of its config's `model` field.

    Attributes:
        config_class: The model's settings.
        tasks: The tasks that it can be trained on, the preferred one first.
        features: What it needs or offers.
        network: The Flax module.
        directory: Where it was loaded from, if it was.
        prior_corrections: By task.
        correctors: By task, what was learned from labels without changing the network.
    """

    config_class: ClassVar[type[BaseModelConfig]]
    tasks: ClassVar[Sequence[Task]]
    features: frozenset[Feature] = frozenset()
    weights_file: ClassVar[str] = storage.WEIGHTS_FILE
    run_name: ClassVar[str] = ""
    """The subdirectory of its checkpoints and metrics, if it shares a directory with companions."""

    tagged_roles: ClassVar[Sequence[Role]] = ()
    """With `Feature.EXTRACTION`, the roles that `Network.tag` predicts."""

    network: Network
    directory: Path | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "config_class" in vars(cls):
            MODEL_CLASSES[cls.config_class.model_fields["model"].default] = cls

    def __init__(self, config: Config, metadata: ModelMetadata, tokenizer: Tokenizer) -> None:
        self.config, self.metadata = config, metadata
        self.tokenizer = configure_tokenizer(tokenizer)
        self.parser: Parser | None = None
        self.prior_corrections: dict[Task, PriorCorrection] = {}
        self.correctors: dict[Task, Corrector] = {}

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        """Returns the network on top of `encoder`, with newly initialized heads."""
        raise NotImplementedError

    # Creating, loading and saving.

    @classmethod
    def create(cls, config: Config, task: Task, labels: Labels) -> Self:
        """Returns an untrained model on a pretrained encoder.

        Args:
            config: The settings.
            task: The task of the training table.
            labels: The label sets from `select_labels`.
        """
        encoder, tokenizer, revision = cls.load_encoder(config)
        metadata = ModelMetadata(
            model=config.model,
            seed=config.seed,
            labels=labels,
            config=config.model_dump(mode="json"),
            encoder=EncoderMetadata.from_encoder(encoder, revision),
            task=task,
        )
        model = cls(config, metadata, tokenizer)
        if Feature.DEPENDENCY_PARSE in model.features:
            model.parser = Parser(model.encoder_config.parser)
        model.initialize_network(encoder)
        return model

    @classmethod
    def load_encoder(cls, config: Any) -> tuple[Encoder, Tokenizer, str | None]:
        """Returns the pretrained encoder that `config` names, its tokenizer and its revision."""
        if config.encoder.word_vectors is not None:
            return *load_word_vectors(config.encoder.word_vectors), None
        return *load_pretrained(config.encoder.name), resolve_revision(config.encoder.name)

    def initialize_network(self, encoder: Encoder) -> None:
        """Sets `network` to its initial state for training."""
        rngs = nnx.Rngs(jax.random.key(self.seed, impl="rbg"))  # The quickest to compile.
        self.network = self.build_network(encoder, rngs=rngs)

    @classmethod
    def load(cls, directory: Path, metadata: ModelMetadata) -> Self:
        """Loads a trained model, or raises `InputError` if its files are damaged."""
        config: Any = parse_config(cls.config_class, metadata.config, source=directory)
        model = cls(config, metadata, storage.load_tokenizer(directory))
        if Feature.DEPENDENCY_PARSE in model.features:
            model.parser = Parser(directory / storage.PARSER_DIRECTORY)
        model.load_weights(directory)
        return model

    def load_weights(self, directory: Path) -> None:
        """Sets `directory`, and `network` from its `weights_file`."""
        self.directory = directory.resolve()
        self.restore_network(storage.load_arrays(directory / self.weights_file))

    def restore_network(self, arrays: Mapping[str, Any]) -> None:
        """Sets `network` from stored `arrays`."""
        build_encoder = self.metadata.encoder.build_encoder
        abstract = nnx.eval_shape(lambda: self.build_network(build_encoder(), rngs=nnx.Rngs(0)))
        try:
            self.network = restore_params(abstract, arrays)
        except ValueError as error:
            raise storage.build_corruption_error(self.directory or Path(), error) from None

    def get_files(self) -> ArrayFiles:
        """Returns the arrays to save."""
        return {self.weights_file: split_params(self.network)[1]}

    @property
    def companions(self) -> Sequence["Model"]:
        """Further networks that are trained on the same data and stored in the same directory."""
        return ()

    # Settings.

    @property
    def training_config(self) -> TrainingConfig:
        """The `training` section of the config."""
        return self.config.training  # type: ignore[attr-defined]

    @property
    def encoder_config(self) -> EncoderConfig:
        """The `encoder` section of the config."""
        return self.config.encoder  # type: ignore[attr-defined]

    @property
    def seed(self) -> int:
        """The seed of this network's initialization, batch order and dropout."""
        return self.config.seed

    @property
    def inference_dtype(self) -> DTypeLike:
        """The encoder's matmul dtype in prediction. On a CPU it is float32."""
        return jnp.float32 if jax.default_backend() == "cpu" else resolve_dtype()

    def get_prediction_tasks(self) -> Sequence[Task]:
        """Returns the tasks that the trained model predicts, the preferred one first."""
        return self.tasks if self.metadata.task is None else [self.metadata.task]

    def get_classes(self, task: Task) -> Sequence[str]:
        """Returns the classes of `task`, in the order of the logits."""
        if task is Task.COMPARISON:
            return COMPARISON_LABELS
        return self.metadata.labels.get("sentiment", SENTIMENT_LABELS)

    def get_temperature(self, task: Task) -> float:
        """Returns the calibration temperature of `task`."""
        return self.metadata.temperature

    # Preprocessing and prediction.

    def get_preprocessor(self, task: Task) -> Preprocessor:
        """Returns the preprocessor for rows of `task`."""
        max_tokens, shape = self.encoder_config.max_tokens, self.metadata.encoder.shape
        if isinstance(shape, TransformerShape):
            max_tokens = min(max_tokens, shape.positions)
        return Preprocessor(self.tokenizer, max_tokens, self.parser)

    def encode_examples(
        self, annotations: Annotations, task: Task, *, cache: bool = False
    ) -> EncodedExamples:
        """Converts prepared `annotations` to network inputs. `cache` keeps parses on disk."""
        return self.get_preprocessor(task).encode(annotations, cache=cache)

    def compute_outputs(self, examples: EncodedExamples, task: Task, run: RunNetwork) -> Outputs:
        """Returns the uncalibrated outputs of each relation. `run` runs `network` in batches."""
        return run(examples, task)

    def decode_spans(self, texts: TokenizedTexts, tag_probs: TagProbs) -> pl.DataFrame:
        """Returns the `text_id`, `start`, `end` and `role` of the spans that the tagger found."""
        return decode_bio_spans(texts, tag_probs, dict.fromkeys(self.tagged_roles, 0.5))

    # Training.

    @classmethod
    def select_labels(
        cls, config: Config, task: Task, tables: Sequence[Table]
    ) -> tuple[Labels, Sequence[Table]]:
        """Validates the labels before the encoder loads.

        Args:
            config: The settings.
            task: The task of the tables.
            tables: The training table, followed by the dev table if there is one.

        Returns:
            `ModelMetadata.labels`, and the tables to read.
        """
        is_comparison = task is Task.COMPARISON
        classes = COMPARISON_LABELS if is_comparison else SENTIMENT_LABELS
        require_two_classes(tables[0], classes)
        return {"comparison" if is_comparison else "sentiment": list(classes)}, tables

    def prepare_training(self, data: LabeledData, encoding: str | None) -> Annotations:
        """Returns the annotations to train on. An override may also load auxiliary data."""
        return data.annotations

    def plan_epochs(self, annotations: Annotations, task: Task) -> list[Epoch]:
        """Plans every step of the run. By default, each epoch has each relation once."""
        examples = self.encode_examples(annotations.separate_relations(), task, cache=True)
        epoch_count = self.training_config.count_epochs(len(annotations))
        return schedule_epochs(
            self.training_config, self.sample_steps([examples] * epoch_count, task)
        )

    def sample_steps(self, epochs: Sequence[EncodedExamples], objective: str) -> list[list[Step]]:
        """Shuffles each epoch's examples into steps of one `objective`."""
        sampler = self.build_sampler(epochs[0])
        return [
            [
                Step(objective, examples, layout)
                for layout in sampler.sample(self.get_lengths(examples))
            ]
            for examples in epochs
        ]

    def build_sampler(self, examples: EncodedExamples) -> BatchSampler:
        """Returns a sampler whose packed batches hold about `batch_size` of `examples`."""
        mean_length = self.get_lengths(examples).sum() / max(len(examples), 1)
        return BatchSampler(self.training_config, mean_length, self.seed)

    def get_lengths(self, examples: EncodedExamples) -> Indices:
        """Returns each text's size in a training batch. A frozen encoder's has no tokens."""
        if self.encoder_config.is_trainable:
            return compute_text_lengths(examples.texts)
        return examples.texts.words.lengths

    def build_objectives(self, task: Task) -> dict[str, Objective]:
        """Returns the objectives that the steps name. By default, `compute_loss` under Adam."""
        config = self.training_config
        heads = tuple(n for n in split_params(self.network)[1] if not n.startswith("encoder."))
        optimizers = {str(task): Optimizer(build_adam(config.learning_rate, config.l2), heads)}
        optimizers |= self.build_encoder_optimizers()
        return {task: Objective(partial(self.compute_loss, task), optimizers)}

    def build_encoder_optimizers(self) -> dict[str, Optimizer]:
        """Returns AdamW with layer-wise learning rates, or nothing if the encoder is frozen."""
        config, shape = self.encoder_config, self.metadata.encoder.shape
        if not config.is_trainable or not isinstance(shape, TransformerShape):
            return {}
        rates = compute_layer_rates("encoder.", shape.layers, config)
        if len(rates) == shape.layers:
            embeddings = ("encoder.embedding_norm.", "encoder.position_embedding.")
            rates |= dict.fromkeys(embeddings, config.layer_decay**shape.layers)
        transform = build_adamw(config.learning_rate, scale_by_prefix(rates))
        return {"encoder": Optimizer(transform, tuple(rates))}

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Returns the loss, and its terms for the metrics log. By default, the cross-entropy."""
        loss = compute_cross_entropy(
            run_network(network, batch, task, key)[1].logits, batch.label_probs
        )
        return loss, {str(task): loss}

    def fit_directly(
        self, annotations: Annotations, run: RunNetwork, evaluate: Callable[[], dict[str, Any]]
    ) -> dict[str, Any] | None:
        """Fits a model that takes no gradient steps, and returns its `selected` entry.

        Args:
            annotations: The training data.
            run: Runs `network` in batches.
            evaluate: Returns the dev scores of the model in its current state.

        Returns:
            None, by default, which makes the trainer run the steps of `plan_epochs`.
        """
        return None

    def record_result(self, task: Task, selected: dict[str, Any], temperature: float) -> None:
        """Stores the selected epoch and the fitted temperature in `metadata`."""
        self.metadata.selected, self.metadata.temperature = selected, temperature
