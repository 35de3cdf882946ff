"""The settings that all models share."""

import math
from typing import Literal

from pydantic import Field

from saecon_jax.config.base import Count, Fraction, NonNegative, Positive, Section

Precision = Literal["auto", "float32", "bfloat16"]


class EncoderConfig(Section):
    """The pretrained encoder, the parser, and how the encoder is fine-tuned."""

    name: str = Field(
        "google-bert/bert-base-uncased", description="hub name[@revision] or directory"
    )
    word_vectors: str | None = Field(None, description="a GloVe text file to use as the encoder")
    parser: str = Field("en_core_web_sm", description="spaCy pipeline, by name or directory")
    max_tokens: int = Field(256, ge=16, description="longer texts are cropped around mentions")
    fine_tune: bool = Field(False, description="train the encoder, except its token embeddings")
    learning_rate: Positive = Field(4e-5, description="AdamW learning rate of the top layer")
    layer_decay: Positive = Field(
        1.0, le=1, description="learning rate factor for each lower layer"
    )
    frozen_fraction: Fraction = Field(
        0.0, alias="frozen_share", description="fraction of the layers, from the lowest, to freeze"
    )
    precision: Precision = Field(
        "float32", description="matmul dtype in fine-tuning; auto is bfloat16 where that is faster"
    )

    @property
    def is_trainable(self) -> bool:
        """Whether training changes the encoder. Word vectors are always frozen."""
        return self.fine_tune and self.word_vectors is None


class TrainingConfig(Section):
    """Batches, the learning rate schedule, model selection and checkpoints."""

    epochs: Count | Literal["auto"] = Field(10, description="number of epochs, or auto")
    auto_steps: Count = Field(1000, description="epochs = auto: the number of steps to aim for")
    auto_rows: Count | None = Field(None, description="epochs = auto: rows to aim for instead")
    min_epochs: Count = Field(3, description="epochs = auto: the lower bound")
    max_epochs: Count = Field(20, description="epochs = auto: the upper bound")
    batch_size: Count = Field(16, le=1024, description="rows per step; on average, if packed")
    packed: bool = Field(False, description="give all steps the same number of tokens")
    step_tokens: int | None = Field(
        None, ge=128, multiple_of=128, description="tokens per packed step; overrides batch_size"
    )
    learning_rate: Positive = Field(5e-4, description="Adam learning rate above the encoder")
    l2: NonNegative = Field(1e-4, description="L2 coefficient, added to Adam's gradient")
    schedule: Literal["steps", "linear"] = Field("steps", description="steps or linear")
    decay_epochs: Count = Field(3, description="schedule = steps: epochs between decays")
    decay_rate: Positive = Field(0.8, description="schedule = steps: the factor of each decay")
    warmup: Fraction = Field(0.1, description="schedule = linear: the warm-up fraction of the run")
    averaging: Fraction = Field(0.0, description="decay of a moving average of the weights to save")
    dev_fraction: Fraction = Field(
        0.2, alias="dev_share", gt=0, description="fraction held out if no dev table is given"
    )
    checkpoint_steps: Count = Field(1000, description="steps between checkpoints within an epoch")

    def count_epochs(self, row_count: int) -> int:
        """Returns the number of epochs for a training set of `row_count` rows."""
        if self.epochs != "auto":
            return self.epochs
        total_rows = self.auto_rows or self.auto_steps * self.batch_size
        return min(max(math.ceil(total_rows / row_count), self.min_epochs), self.max_epochs)


class BaseModelConfig(Section):
    """The settings of every model. A subclass sets the default of `model` to its registry key."""

    model: str
    seed: int = Field(0, ge=0, lt=2**31, description="seed of weights, splits, order and dropout")


class ModelConfig(BaseModelConfig):
    """The settings of a network that is trained on top of a pretrained encoder."""

    training: TrainingConfig = TrainingConfig()
    encoder: EncoderConfig = EncoderConfig()
