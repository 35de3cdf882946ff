"""P-SUM and H-SUM (Karimi et al., 2021): a classifier on each of the encoder's last layers."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray
from pydantic import Field

from saecon_jax.config.base import Count, Fraction, Section
from saecon_jax.encoder.network import Encoder, Network, Outputs, Words, pool_tokens
from saecon_jax.encoder.transformer import TransformerLayer, fold_key
from saecon_jax.models.aspect.config import AspectConfig
from saecon_jax.models.aspect.model import AspectModel
from saecon_jax.models.aspect.networks import QueryEncoder, QueryNetwork, SummaryClassifier
from saecon_jax.optimization.losses import Losses, Scalar, TrainingBatch, compute_cross_entropy
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch


class BranchConfig(Section):
    """The branches."""

    count: Count = Field(4, description="number of last layers that get one, if there are as many")
    hierarchical: bool = Field(False, description="H-SUM: add each branch to the one below")
    dropout: Fraction = Field(0.1, description="dropout rate of the classifier's input")


class PhSumConfig(AspectConfig):
    """PH-SUM's settings."""

    model: Literal["ph-sum"] = "ph-sum"
    branches: BranchConfig = BranchConfig()


class PhSum(QueryNetwork):
    """A new transformer layer for each branch, from the top layer down, and one classifier."""

    def __init__(
        self, encoder: QueryEncoder, class_count: int, config: BranchConfig, *, rngs: nnx.Rngs
    ) -> None:
        shape = encoder.transformer.shape
        self.encoder, self.is_hierarchical = encoder, config.hierarchical
        self.branches = nnx.List(
            [TransformerLayer(shape, rngs=rngs) for _ in range(min(config.count, shape.layers))]
        )
        self.classifier = SummaryClassifier(shape.width, class_count, config.dropout, rngs=rngs)

    def encode(self, batch: PackedBatch, key: PRNGKeyArray | None = None) -> Words:
        """Returns the concatenated outputs of the branches."""
        mask, inputs = self.encoder.build_mask(batch), self.encoder.embed(batch, key)
        layer_states = self.encoder.transformer.apply_layers(inputs, mask, key)
        outputs: list[jax.Array] = []
        for index, (branch, states) in enumerate(
            zip(self.branches, layer_states[::-1], strict=False)
        ):
            if self.is_hierarchical and outputs:
                states += outputs[-1]
            outputs.append(branch(states, mask, fold_key(key, len(layer_states) + 1 + index)))
        return pool_tokens(jnp.hstack(outputs), batch)

    def score_branches(
        self, words: Words, spans: SpanBatch, key: PRNGKeyArray | None = None
    ) -> list[Outputs]:
        """Classifies each branch's part of `words`."""
        parts = jnp.hsplit(words, len(self.branches))
        return [self.classifier(part, spans, fold_key(key, i)) for i, part in enumerate(parts)]

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        outputs = self.score_branches(words, spans, key)
        return jax.tree.map(lambda *arrays: jnp.stack(arrays).mean(axis=0), *outputs)


class PhSumModel(AspectModel[PhSumConfig]):
    """PH-SUM, trained on the sum of its branches' losses."""

    config_class = PhSumConfig

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        query_encoder = self.build_encoder(encoder, rngs)
        return PhSum(query_encoder, self.class_count, self.config.branches, rngs=rngs)

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        encoder_key, head_key = jax.random.split(key)
        words = network.encode(batch.inputs, encoder_key)
        terms = {
            f"branch_{index}": compute_cross_entropy(outputs.logits, batch.label_probs)
            for index, outputs in enumerate(network.score_branches(words, batch.spans, head_key))
        }
        return jnp.stack(list(terms.values())).sum(), terms
