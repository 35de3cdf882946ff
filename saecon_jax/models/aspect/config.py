"""The settings that the aspect classifiers share."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from saecon_jax.config.base import Section
from saecon_jax.config.training import EncoderConfig, ModelConfig, TrainingConfig


def _parse_class_names(value: Any) -> Any:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return names
    return [key for name in names if (key := str(name).strip().lower())]


class DataConfig(Section):
    """Which classes are learned."""

    classes: Annotated[tuple[str, ...], BeforeValidator(_parse_class_names)] = Field(
        (), description="learn only these labels, such as negative,positive"
    )
    unmentioned: bool = Field(
        False, description="also learn not_mentioned, from the categories that a text lacks"
    )


class AspectConfig(ModelConfig):
    """The classes, and the recipe that fine-tunes the encoder."""

    training: TrainingConfig = TrainingConfig(
        epochs="auto",
        auto_rows=6000,
        min_epochs=4,
        max_epochs=15,
        batch_size=32,
        packed=True,
        l2=0.0,
        schedule="linear",
        dev_share=0.1,
    )
    encoder: EncoderConfig = EncoderConfig(
        name="FacebookAI/roberta-base",
        max_tokens=128,
        fine_tune=True,
        learning_rate=8e-5,
        layer_decay=0.9,
        frozen_share=0.34,
        precision="auto",
    )
    data: DataConfig = DataConfig()

    @model_validator(mode="after")
    def _validate_encoder(self) -> Self:
        if not self.encoder.is_trainable:
            raise ValueError(
                f"{self.model} requires encoder.fine_tune=true and no encoder.word_vectors"
            )
        return self
