"""The base class of the models that classify an aspect with a fine-tuned encoder."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import optax
from flax import nnx

from saecon_jax.annotations import Annotations
from saecon_jax.datasets.classes import (
    NOT_MENTIONED,
    add_unmentioned_categories,
    drop_labels,
    infer_classes,
)
from saecon_jax.encoder.network import Encoder
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.pretrained import load_extras
from saecon_jax.encoder.transformer import Transformer, TransformerShape
from saecon_jax.io.table import Table
from saecon_jax.models.aspect.config import AspectConfig
from saecon_jax.models.aspect.networks import QueryEncoder, QueryNetwork
from saecon_jax.models.aspect.queries import MAX_QUERY_TOKENS, InputFormat, encode_queries
from saecon_jax.models.base import Feature, Labels, Model
from saecon_jax.optimization.optimizers import (
    Objective,
    Optimizer,
    build_adam,
    build_adamw,
    compute_layer_rates,
    scale_by_prefix,
)
from saecon_jax.optimization.plan import Epoch, schedule_epochs
from saecon_jax.schema import SENTIMENT_TASKS, Task
from saecon_jax.text.preprocessing import EncodedExamples, Preprocessor

_ROWS_PER_CHECKPOINT = 2000
"""Writing a checkpoint takes longer than an epoch of a small file."""


class AspectModel[Config: AspectConfig](Model[Config]):
    """A `QueryNetwork` on the sequences of `encode_queries`, with the training table's classes."""

    tasks: ClassVar[Sequence[Task]] = SENTIMENT_TASKS
    features = frozenset({Feature.EMBEDDINGS})
    network: QueryNetwork

    @property
    def shape(self) -> TransformerShape:
        """The encoder's architecture."""
        assert isinstance(self.metadata.encoder.shape, TransformerShape)
        return self.metadata.encoder.shape

    @property
    def class_count(self) -> int:
        """The number of logits."""
        return len(self.get_classes(Task.ASPECT))

    def get_input_format(self) -> InputFormat:
        """Returns how the aspect follows the text. By default, as the second segment of a pair."""
        return "pair"

    def build_encoder(self, transformer: Encoder, rngs: nnx.Rngs) -> QueryEncoder:
        """Wraps `transformer` for the model's input format."""
        assert isinstance(transformer, Transformer)
        return QueryEncoder(transformer, self.get_input_format())

    def initialize_network(self, encoder: Encoder) -> None:
        super().initialize_network(encoder)
        self.network.encoder.copy_token_types(load_extras(self.encoder_config.name))

    def get_prediction_tasks(self) -> Sequence[Task]:
        return list(dict.fromkeys([*super().get_prediction_tasks(), *self.tasks]))

    @classmethod
    def select_labels(
        cls, config: Config, task: Task, tables: Sequence[Table]
    ) -> tuple[Labels, Sequence[Table]]:
        """Takes the classes from the tables' own labels."""
        classes, left_out = infer_classes(tables[0], config.data.classes)
        tables = [drop_labels(table, left_out) for table in tables]
        if config.data.unmentioned:
            tables = [add_unmentioned_categories(table, task, config.seed) for table in tables]
            classes.append(NOT_MENTIONED)
        for dev_table in [] if config.data.classes else tables[1:]:
            classes += infer_classes(dev_table, min_count=1)[0]
        return {"sentiment": sorted(set(classes)), "left_out": left_out}, tables

    def get_preprocessor(self, task: Task) -> Preprocessor:
        """A category has no mention to crop around, so it gets all that the encoder can take."""
        max_tokens = self.shape.positions - MAX_QUERY_TOKENS
        if task.target_columns:
            max_tokens = min(max_tokens, self.config.encoder.max_tokens)
        return Preprocessor(self.tokenizer, max_tokens, self.parser)

    def encode_examples(
        self, annotations: Annotations, task: Task, *, cache: bool = False
    ) -> EncodedExamples:
        return encode_queries(self.tokenizer, annotations, task, self.get_input_format())

    def plan_epochs(self, annotations: Annotations, task: Task) -> list[Epoch]:
        """Selects among the later epochs only: at high learning rates, dev scores are noisy."""
        count = self.training_config.count_epochs(len(annotations))
        examples = self.encode_examples(annotations, task, cache=True)
        steps = self.sample_steps([examples] * count, task)
        period = math.ceil(_ROWS_PER_CHECKPOINT / len(annotations))
        return [
            epoch._replace(is_checkpointed=(count - 1 - index) % period == 0)
            for index, epoch in enumerate(schedule_epochs(self.training_config, steps, count // 2))
        ]

    def build_objectives(self, task: Task) -> dict[str, Objective]:
        """Freezes the embeddings. Layers from the checkpoint get the encoder's learning rate."""
        encoder, training = self.config.encoder, self.config.training
        rates = compute_layer_rates("encoder.transformer.", self.shape.layers, encoder)
        rates |= dict.fromkeys(
            ("encoder.transform.", "encoder.norm.", "encoder.second_segment"), 1.0
        )
        pretrained = ("encoder.transformer.", *rates)
        heads = tuple(n for n in split_params(self.network)[1] if not n.startswith(pretrained))
        transform = optax.chain(build_adamw(encoder.learning_rate), scale_by_prefix(rates))
        optimizers = {
            "encoder": Optimizer(transform, tuple(rates)),
            "heads": Optimizer(build_adam(training.learning_rate, training.l2), heads),
        }
        return {task: Objective(partial(self.compute_loss, task), optimizers)}
