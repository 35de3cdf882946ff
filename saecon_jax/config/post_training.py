"""The settings of masked-language post-training."""

from typing import Final, Literal

from pydantic import Field

from saecon_jax.config.base import Count, Positive
from saecon_jax.config.training import BaseModelConfig, Precision, TrainingConfig

POST_TRAINING_KEY: Final = "post-training"
"""The `model` in the metadata of a post-trained encoder."""


class PostTrainingConfig(BaseModelConfig):
    """The encoder, the length of the run and its learning rates."""

    model: Literal["post-training"] = POST_TRAINING_KEY
    encoder: str = Field(
        "google-bert/bert-base-uncased", description="hub name[@revision] or directory"
    )
    epochs: Count = Field(3, description="number of passes over the reviews")
    max_steps: Count | None = Field(None, description="shortens the run to this many steps")
    head_steps: int = Field(
        200, ge=0, description="earlier steps that train only a new head, if the encoder has none"
    )
    step_tokens: int = Field(2048, ge=128, multiple_of=128, description="tokens per step")
    mask_fraction: Positive = Field(0.15, lt=1, description="fraction of the tokens to predict")
    learning_rate: Positive = Field(5e-5, description="peak AdamW learning rate")
    head_learning_rate: Positive = Field(2e-3, description="the same, for a new head")
    precision: Precision = Field("auto", description="matmul dtype: auto, float32 or bfloat16")
    checkpoint_steps: Count = Field(1000, description="steps between checkpoints")

    @property
    def training(self) -> TrainingConfig:
        """The settings that the sampler and the training loop read."""
        return TrainingConfig(
            step_tokens=self.step_tokens, schedule="linear", checkpoint_steps=self.checkpoint_steps
        )
