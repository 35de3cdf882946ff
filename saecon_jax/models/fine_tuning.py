"""What the multi-task models share: adapters on a pretrained base, and fine-tuning on a table."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Literal, Self

from flax import nnx
from jax.typing import DTypeLike
from pydantic import Field
from tokenizers import Tokenizer

from saecon_jax.annotations import Annotations
from saecon_jax.config.base import Count, Fraction, NonNegative, Positive, Section, parse_config
from saecon_jax.config.training import BaseModelConfig, EncoderConfig, Precision, TrainingConfig
from saecon_jax.corrections.corrector import Corrector, list_labels
from saecon_jax.datasets.markup import read_synthetic_lines
from saecon_jax.datasets.records import AnnotatedText, build_records
from saecon_jax.encoder.hub import pin_revision, resolve_revision
from saecon_jax.encoder.lora import add_adapters, merge_adapters
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.encoder.pretrained import load_base
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import read_labels
from saecon_jax.io.table import Table
from saecon_jax.models import storage
from saecon_jax.models.base import MODEL_CLASSES, Labels, Model
from saecon_jax.models.storage import EncoderMetadata, ModelMetadata
from saecon_jax.optimization.optimizers import (
    Objective,
    Optimizer,
    build_adamw,
    compute_layer_rates,
    scale_by_prefix,
)
from saecon_jax.optimization.plan import Epoch, schedule_epochs
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Task
from saecon_jax.text.parsing import Parser
from saecon_jax.text.preprocessing import EncodedExamples

DROPOUT_RATE = 0.1
TOKENS_PER_RELATION = 20
"""Losses are sums scaled by this over the batch size, so a relation weighs the same in any step."""
MAX_CONTEXT_CHARACTERS = 200
"""Longer texts are cropped to sentences. A text as short as a tweet is about one thing."""

_OBJECTIVE = "opinions"
_CORRECTOR_FILE = "{}-corrector.safetensors"


class FineTuningConfig(TrainingConfig):
    """`TrainingConfig` for a trained network, in which `learning_rate` is the encoder's."""

    learning_rate: Positive = Field(1e-4, description="AdamW learning rate of the top layer")
    layer_decay: Positive = Field(
        0.9, le=1, description="learning rate factor for each lower layer"
    )
    head_learning_rate: Positive = Field(2e-4, description="AdamW learning rate above the encoder")
    l2: Literal[0] = Field(0, description="unused: AdamW decays the weights")
    precision: Precision = Field(
        "auto", description="matmul dtype in training; auto is bfloat16 where that is faster"
    )


class MultiTaskConfig(BaseModelConfig):
    """Fine-tuning of a built-in model."""

    model: Literal["miner", "joint"] = "miner"
    start: str = Field("fast", description="fast, accurate, or a directory fine-tuned from one")
    fine_tune: Literal["auto", "always", "never"] = Field(
        "auto", description="change the network; auto needs typical rows, and 500 or given epochs"
    )
    domain_only: bool = Field(
        True, description="without fine-tuning, adapt only rows whose words are like the table's"
    )
    rehearsal: NonNegative = Field(
        0.5, description="synthetic examples per training row, against forgetting other tasks"
    )
    training: FineTuningConfig = FineTuningConfig(
        epochs="auto",
        auto_rows=2000,
        max_epochs=10,
        step_tokens=512,
        schedule="linear",
        dev_share=0.1,
        checkpoint_steps=500,
    )


class BaseNetworkConfig(Section):
    """The architecture, which fine-tuning inherits."""

    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="hub name[@revision] or directory"
    )
    adapter_rank: int = Field(0, ge=0, description="LoRA rank; 0 trains the encoder's own matrices")
    frozen_fraction: Fraction = Field(
        0.0, alias="frozen_share", description="fraction of the layers, from the lowest, to freeze"
    )
    width: Count = Field(384, description="width of the heads' hidden layers")
    max_tokens: int = Field(256, ge=16, description="longer texts are split or cropped")

    def adapt_encoder(self, encoder: Transformer, rngs: nnx.Rngs) -> Transformer:
        """Adds any adapters to the trainable layers of `encoder`, in place, and returns it."""
        depth = encoder.shape.layers
        for index in range(int(self.frozen_fraction * depth), depth) if self.adapter_rank else ():
            add_adapters(encoder.layers[index], self.adapter_rank, rngs=rngs)
        return encoder


class FineTunableModel[NetworkConfig: BaseNetworkConfig](Model[MultiTaskConfig]):
    """A model that is trained on a mixture of corpora, and that a user's table then adjusts."""

    tasks = (Task.COMPARISON, Task.ASPECT)
    network_config_class: ClassVar[type[BaseNetworkConfig]]
    parse_example: ClassVar[Callable[[str], AnnotatedText]]
    """Parses a line of the synthetic examples."""

    def __init__(
        self, config: MultiTaskConfig, metadata: ModelMetadata, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, metadata, tokenizer)
        parsed: Any = parse_config(self.network_config_class, metadata.network or {})
        self.network_config: NetworkConfig = parsed

    def encode_records(self, records: Sequence[AnnotatedText]) -> EncodedExamples:
        """Encodes `records` with their tagger labels. Texts that are too long are dropped."""
        raise NotImplementedError

    @classmethod
    def select_labels(
        cls, config: MultiTaskConfig, task: Task, tables: Sequence[Table]
    ) -> tuple[Labels, Sequence[Table]]:
        """The classes are the start model's, and corrections may all have one label."""
        classes = COMPARISON_LABELS if task is Task.COMPARISON else SENTIMENT_LABELS
        read_labels(tables[0], list_labels(classes), required=True)
        return {}, tables

    @classmethod
    def create(cls, config: MultiTaskConfig, task: Task, labels: Labels) -> Any:
        """Loads the model `config.start`, whose class the result has."""
        start = storage.load_metadata(directory := storage.resolve_model_directory(config.start))
        model_class = MODEL_CLASSES.get(start.model, Model)
        if not issubclass(model_class, FineTunableModel):
            message = "`start` must be fast, accurate, or a model that was fine-tuned from one"
            raise InputError(message, ErrorCode.INVALID_CONFIG, "start", directory)
        model = model_class.load(directory, start, keep_adapters=True)
        revision = start.encoder.revision
        if start.base_sha256 is not None:
            revision = resolve_revision(pin_revision(model.network_config.encoder, revision))
        model.config, model.prior_corrections = config, {}  # The new rows set the prior.
        model.metadata = ModelMetadata(
            model=start.model,
            seed=config.seed,
            labels=start.labels,
            config=config.model_dump(mode="json"),
            encoder=EncoderMetadata.from_encoder(model.network.encoder, revision),
            network=start.network,
            temperatures=start.temperatures,
        )
        return model

    @classmethod
    def load(cls, directory: Path, metadata: ModelMetadata, *, keep_adapters: bool = False) -> Self:
        """Loads the model. Adapters are merged into their kernels unless `keep_adapters` is set."""
        config = parse_config(cls.network_config_class, metadata.network or {}, source=directory)
        arrays: dict[str, Any] = storage.load_arrays(directory / cls.weights_file)
        parser: str | Path | None = getattr(config, "parser", None)
        if metadata.base_sha256 is None:
            tokenizer = storage.load_tokenizer(directory)
            parser = parser and directory / storage.PARSER_DIRECTORY
        else:
            name = pin_revision(config.encoder, metadata.encoder.revision)
            base, tokenizer = load_base(name, metadata.base_sha256)
            arrays = {f"encoder.{name}": array for name, array in base.items()} | arrays
        model = cls(MultiTaskConfig(), metadata, tokenizer)
        model.directory, model.parser = directory.resolve(), Parser(parser) if parser else None
        if not keep_adapters:
            arrays = merge_adapters(arrays)
            model.network_config = model.network_config.model_copy(update={"adapter_rank": 0})
        model.restore_network(arrays)
        for task in metadata.corrected_tasks:
            path = directory / _CORRECTOR_FILE.format(task)
            try:
                model.correctors[task] = Corrector.from_arrays(storage.load_arrays(path))
            except KeyError as error:
                raise storage.build_corruption_error(path, f"it has no array {error}") from None
        return model

    def get_files(self) -> storage.ArrayFiles:
        files = {_CORRECTOR_FILE.format(k): v.get_arrays() for k, v in self.correctors.items()}
        return {**super().get_files(), **files}

    @property
    def encoder_config(self) -> EncoderConfig:
        network, training = self.network_config, self.config.training
        values = network.model_dump(include={"max_tokens", "frozen_fraction"})
        values |= training.model_dump(include={"learning_rate", "layer_decay", "precision"})
        return EncoderConfig(name=network.encoder, fine_tune=True, **values)

    @property
    def inference_dtype(self) -> DTypeLike:
        """bfloat16 wherever that is faster, which includes some CPUs."""
        return resolve_dtype()

    def get_temperature(self, task: Task) -> float:
        return self.metadata.temperatures.get(task, 1.0)

    def record_result(self, task: Task, selected: dict[str, Any], temperature: float) -> None:
        self.metadata.selected, self.metadata.temperatures[task] = selected, temperature

    def plan_epochs(self, annotations: Annotations, task: Task) -> list[Epoch]:
        """Mixes a new sample of the synthetic examples into each epoch."""
        records, lines = build_records(annotations), read_synthetic_lines()
        random, parse = Random(self.seed), type(self).parse_example
        rehearsal_count = min(round(self.config.rehearsal * len(annotations)), len(lines))
        return self.schedule_examples(
            [
                self.encode_records([*records, *map(parse, random.sample(lines, rehearsal_count))])
                for _ in range(self.training_config.count_epochs(len(annotations)))
            ]
        )

    def schedule_examples(self, epochs: Sequence[EncodedExamples]) -> list[Epoch]:
        """Plans a run from the examples of each epoch."""
        return schedule_epochs(self.training_config, self.sample_steps(epochs, _OBJECTIVE))

    def build_objectives(self, task: Task) -> dict[str, Objective]:
        """Trains the heads and the unfrozen layers, except the kernels that have an adapter."""
        config, names = self.config.training, list(split_params(self.network)[1])
        depth = self.network.encoder.shape.layers  # type: ignore[union-attr]
        rates = compute_layer_rates("encoder.", depth, self.encoder_config)
        layers = [name for name in names if name.startswith(tuple(rates))]
        if self.network_config.adapter_rank:
            layers = [name for name in layers if not name.endswith("kernel")]
        heads = [name for name in names if not name.startswith("encoder.")]
        encoder_transform = build_adamw(config.learning_rate, scale_by_prefix(rates))
        optimizers = {
            "encoder": Optimizer(encoder_transform, (*layers,)),
            "heads": Optimizer(build_adamw(config.head_learning_rate), (*heads,)),
        }
        return {_OBJECTIVE: Objective(partial(self.compute_loss, task), optimizers)}
