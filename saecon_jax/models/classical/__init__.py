"""The classical comparison baselines: fixed features and one of scikit-learn's learners."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field, model_validator
from tokenizers import Tokenizer

from saecon_jax.annotations import Annotations
from saecon_jax.config.base import Count, Fraction, Section
from saecon_jax.config.training import BaseModelConfig, EncoderConfig
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_texts
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.word_vectors import build_word_vectors
from saecon_jax.models.base import Feature, Model, RunNetwork
from saecon_jax.models.classical.features import FeatureSet, extract_features
from saecon_jax.models.classical.learners import Arrays, Learner, compute_logits, fit_candidates
from saecon_jax.models.storage import ArrayFiles, ModelMetadata, build_corruption_error, load_arrays
from saecon_jax.schema import Task
from saecon_jax.text.batching import SpanBatch
from saecon_jax.text.preprocessing import EncodedExamples

_LEARNER_FILE = "learner.safetensors"


class LearnerConfig(Section):
    """The learner that is fitted to the features."""

    learner: Learner = Field("prior", description="prior, logistic, svm or boosting")
    rounds: Count = Field(1000, description="boosting rounds, each with a tree for every class")
    dev_fraction: Fraction = Field(
        0.2, alias="dev_share", gt=0, description="fraction held out if no dev table is given"
    )


class ClassicalConfig(BaseModelConfig):
    """The settings of a classical baseline."""

    model: Literal["classical"] = "classical"
    features: FeatureSet = Field(
        "none", description="none, sentence, between, first, words or subpaths"
    )
    training: LearnerConfig = LearnerConfig()
    encoder: EncoderConfig = EncoderConfig()

    @property
    def uses_encoder(self) -> bool:
        """Whether the features are pooled encoder states."""
        return self.features not in ("none", "subpaths")

    @model_validator(mode="after")
    def _validate_features(self) -> Self:
        if self.training.learner == "boosting" and not self.uses_encoder:
            raise ValueError(f"boosting needs an encoder's features, but features={self.features}")
        if self.features == "first" and self.encoder.word_vectors is not None:
            raise ValueError("features=first needs a [CLS] token; omit encoder.word_vectors")
        if self.encoder.fine_tune:
            raise ValueError("a classical baseline cannot fine-tune; set encoder.fine_tune=false")
        return self


class MeanPooling(Network):
    """Returns the mean word vector of each relation's text, instead of logits."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        return Outputs(pool_texts(words, spans)[spans.pairs][:, 0])


class ClassicalModel(Model[ClassicalConfig]):
    """`majority`, `se-lin`, `se-xgb`, `svm-tree`, `bert-cls` and `avgwe`."""

    config_class = ClassicalConfig
    tasks = (Task.COMPARISON,)

    _learner: Arrays

    def __init__(
        self, config: ClassicalConfig, metadata: ModelMetadata, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, metadata, tokenizer)
        if config.features in ("between", "words", "subpaths") or config.encoder.word_vectors:
            self.features = frozenset({Feature.DEPENDENCY_PARSE})

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        return MeanPooling(encoder)

    @classmethod
    def load_encoder(cls, config: Any) -> tuple[Encoder, Tokenizer, str | None]:
        """Model format 1 requires an encoder, so features that use none get an empty one."""
        if config.uses_encoder:
            return super().load_encoder(config)
        return *build_word_vectors({}, width=1), None

    @classmethod
    def load(cls, directory: Path, metadata: ModelMetadata) -> Self:
        model = super().load(directory, metadata)
        model._learner = load_arrays(directory / _LEARNER_FILE)
        if "bias" not in model._learner:
            raise build_corruption_error(directory / _LEARNER_FILE, "the array bias is missing")
        return model

    def restore_network(self, arrays: Mapping[str, Any]) -> None:
        super().restore_network({f"encoder.{name}": array for name, array in arrays.items()})

    def get_files(self) -> ArrayFiles:
        encoder_params = split_params(self.network.encoder)[1]
        return {self.weights_file: encoder_params, _LEARNER_FILE: self._learner}

    def compute_outputs(self, examples: EncodedExamples, task: Task, run: RunNetwork) -> Outputs:
        features = extract_features(self.config.features, examples, run)
        return Outputs(compute_logits(self._learner, features))

    def fit_directly(
        self, annotations: Annotations, run: RunNetwork, evaluate: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """Fits the learner at each regularization strength, and keeps the best on dev."""
        examples = self.encode_examples(annotations, Task.COMPARISON, cache=True)
        features, config = (
            extract_features(self.config.features, examples, run),
            self.config.training,
        )
        candidates = []
        for settings, learner in fit_candidates(
            config.learner, features, annotations.labels, rounds=config.rounds, seed=self.seed
        ):
            self._learner = learner
            candidates.append((settings | {"dev": evaluate()}, learner))
        selected, self._learner = max(candidates, key=lambda pair: pair[0]["dev"]["accuracy"])
        return selected
