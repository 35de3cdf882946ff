"""The settings of the graph that `gml-infer` builds from text."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from gml_jax import GraphError, Settings
from saecon_jax.config.base import Positive, Section

Strength = Annotated[float, Field(ge=1e-3, le=8)]

# Learning from inferred labels would teach the engine to trust edges that only repeat the scores.
# The labels of text rows are corrections or rule-made, so they are too biased for calibration.
_ENGINE_DEFAULTS: dict[str, Any] = {
    "guess_weight": 0.0,
    "feature_penalty": 25.0,
    "calibration": False,
}


class GraphConfig(Section):
    """Which factors the graph has."""

    stored_rows: Literal["none", "held_out", "all"] = Field(
        "held_out", description="the model's own rows to use as evidence: none, held_out or all"
    )
    scores: Literal["none", "classifier", "both"] = Field(
        "both", description="the networks whose scores are a factor: none, classifier or both"
    )
    discourse: bool = Field(True, description="link consecutive aspects")
    tied_discourse: bool = Field(False, description="share one weight within and across sentences")
    opinion_words: bool = Field(
        False, description="with neutral, link only if both or neither has an opinion word"
    )
    reviews: bool = Field(True, description="use a review's other sentences as a factor")
    neighbors: int = Field(5, ge=0, le=100, description="nearest rows to link to each row")
    max_distance: Positive = Field(0.01, description="maximum cosine distance of those rows")
    labeled_neighbors: int = Field(
        3, alias="labelled_neighbors", ge=0, le=100, description="nearest labeled rows to link"
    )
    labeled_distance: Positive = Field(
        0.5, alias="labelled_distance", description="maximum cosine distance of those rows"
    )
    partners: int = Field(
        3, ge=0, le=100, description="random pairs per row for the Siamese network"
    )
    adapt: bool = Field(True, description="learn word and embedding weights from the given labels")
    lexicon: bool = Field(False, description="take easy labels and word features from a lexicon")
    clusters: str | None = Field(None, description="an encoder whose word clusters are features")
    folds: int = Field(5, ge=0, le=20, description="cross-validation folds; 0 skips validation")
    fallback: bool = Field(True, description="use the classifier unless the graph beats it")

    @property
    def needs_networks(self) -> bool:
        """Whether any factor comes from a trained model."""
        has_edges = self.neighbors or self.labeled_neighbors or self.partners
        return bool(has_edges or self.adapt or (self.scores, self.stored_rows) != ("none", "none"))

    @model_validator(mode="after")
    def _validate_folds(self) -> Self:
        if self.folds == 1:
            raise ValueError("`graph.folds` is 1, which leaves no evidence; use 0, or 2 or more")
        return self


class StrengthConfig(Section):
    """Each relation's initial weight. Relations that repeat the networks' scores start weak."""

    same_sentence: Strength = Field(0.1, description="weight of aspects in one sentence")
    next_sentence: Strength = Field(0.5, description="weight of aspects in adjacent sentences")
    shift: Strength = Field(0.5, description="weight of aspects with a shift word between them")
    neighbors: Strength = Field(0.02, description="weight of nearest rows")
    labeled_neighbors: Strength = Field(
        0.2, alias="labelled_neighbors", description="weight of nearest labeled rows"
    )
    siamese: Strength = Field(0.02, description="weight of the Siamese network's pairs")


class LabelingConfig(Section):
    """The graph's factors, their initial weights, and the engine's settings."""

    seed: int = Field(0, ge=0, lt=2**31, description="seed of all random choices")
    graph: GraphConfig = GraphConfig()
    strength: StrengthConfig = StrengthConfig()
    engine: dict[str, bool | int | float] = Field(_ENGINE_DEFAULTS, description="gml_jax.Settings")

    @property
    def engine_settings(self) -> Settings:
        """The `engine` section as the engine's own type."""
        return Settings(**self.engine)  # type: ignore[arg-type]

    @field_validator("engine")
    @classmethod
    def _validate_engine(cls, values: dict[str, Any]) -> dict[str, Any]:
        names = [field.name for field in fields(Settings)]
        if unknown := sorted(values.keys() - set(names)):
            raise ValueError(f"unknown setting engine.{unknown[0]}; use {', '.join(names)}")
        try:
            Settings(**values)
        except GraphError as error:
            raise ValueError(f"engine.{error}") from None
        return _ENGINE_DEFAULTS | values
