"""A new model in one file and one TOML: aspect sentiment from an SGCN over the dependency tree."""

from pathlib import Path
from typing import Literal

from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field

import saecon_jax
from saecon_jax.comparison.model import attach_words
from saecon_jax.comparison.sgcn import SGCN
from saecon_jax.config.base import Count, Section
from saecon_jax.config.training import ModelConfig
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_targets
from saecon_jax.models.base import Feature, Model
from saecon_jax.schema import SENTIMENT_LABELS, Task
from saecon_jax.text.batching import SpanBatch


class GraphConfig(Section):
    """The `[graph]` section of the TOML file."""

    width: Count = Field(32, description="width of the graph convolution")


class SyntaxConfig(ModelConfig):
    """Adds `graph` to the `training` and `encoder` sections. `model` is the registry key."""

    model: Literal["syntax-sentiment"] = "syntax-sentiment"
    graph: GraphConfig = GraphConfig()


class SyntaxNetwork(Network):
    """One graph convolution, and a linear classifier on the mean of the aspect's words."""

    def __init__(self, encoder: Encoder, width: int, dependency_count: int, *, rngs: nnx.Rngs):
        self.encoder = encoder
        self.sgcn = SGCN([encoder.shape.width, width], dependency_count, rngs=rngs)
        self.classifier = nnx.Linear(width, len(SENTIMENT_LABELS), rngs=rngs)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        words = self.sgcn(attach_words(words, spans)).nodes[:-1]  # The last node is padding.
        aspects = pool_targets(words, spans)[spans.pairs[:, 0]]
        return Outputs(self.classifier(aspects))


class SyntaxModel(Model[SyntaxConfig]):
    """Defining this class registers it, so import it before `train` or `load`."""

    config_class = SyntaxConfig
    tasks = (Task.ASPECT,)
    features = frozenset({Feature.DEPENDENCY_PARSE})

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        return SyntaxNetwork(encoder, self.config.graph.width, len(self.parser.labels), rngs=rngs)


if __name__ == "__main__":
    directory = Path(__file__).parent
    rows = directory / "data/aspects.csv"
    saecon_jax.train(config=directory / "new_model.toml", train=rows, out="out/syntax")

    model = saecon_jax.load("out/syntax")
    report = model.evaluate(rows)
    print(f"accuracy on the training and dev rows: {report['accuracy']:.0%}")
    print(model.sentiment("The screen is wonderful.", "screen"))
