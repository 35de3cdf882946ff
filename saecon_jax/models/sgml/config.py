"""The settings of supervised GML. The defaults are those of `configs/sgml.toml`."""

from typing import Literal

from pydantic import Field

from saecon_jax.config.base import Count, Fraction, NonNegative, Section
from saecon_jax.config.graph import LabelingConfig
from saecon_jax.models.aspect.config import AspectConfig

SgmlFormat = Literal["prompt", "span", "pair", "qa", "nli", "lcf"]


class ClassifierConfig(Section):
    """The polarity classifier."""

    input_format: SgmlFormat = Field(
        "prompt", alias="reading", description="input format: prompt, span, pair, qa, nli or lcf"
    )
    dropout: Fraction = Field(0.1, description="dropout rate of the hidden layer")
    perturbation: NonNegative = Field(
        0.0, description="norm of BAT's adversarial perturbation of each text; 0 disables it"
    )


class SiameseConfig(Section):
    """The network that predicts whether two rows have the same class."""

    enabled: bool = Field(True, description="also train the Siamese network")
    encoder: str | None = Field(
        None, description="its own encoder: a post-trained copy of the classifier's"
    )
    input_format: SgmlFormat = Field("span", alias="reading", description="its input format")
    width: Count = Field(128, description="width of its embedding")
    class_weight: NonNegative = Field(1.0, description="weight of its loss on each row's own class")


class SgmlConfig(LabelingConfig, AspectConfig):
    """Both networks and the graph."""

    model: Literal["sgml"] = "sgml"
    classifier: ClassifierConfig = ClassifierConfig()
    siamese: SiameseConfig = SiameseConfig()
