"""The networks of supervised GML (Wang et al., 2023), and its classifier baselines."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import PRNGKeyArray

from saecon_jax.annotations import Annotations
from saecon_jax.config.training import EncoderConfig
from saecon_jax.datasets.labeled import LabeledData
from saecon_jax.encoder.network import Encoder, Network, pool_tokens
from saecon_jax.encoder.pretrained import hash_checkpoint, load_extras, load_pretrained
from saecon_jax.encoder.transformer import TokenStates, Transformer
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.table import Table
from saecon_jax.models.aspect.model import AspectModel
from saecon_jax.models.aspect.queries import InputFormat
from saecon_jax.models.base import Feature, Labels, Model
from saecon_jax.models.sgml.adversarial import scale_perturbation
from saecon_jax.models.sgml.config import SgmlConfig
from saecon_jax.models.sgml.networks import (
    AspectEncoder,
    AspectNetwork,
    PolarityClassifier,
    SiameseNetwork,
)
from saecon_jax.optimization.losses import (
    Losses,
    Scalar,
    TrainingBatch,
    compute_cross_entropy,
    run_network,
)
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch


class _SgmlPart(AspectModel[SgmlConfig]):
    """What the classifier and the Siamese network share. Each fine-tunes its own encoder."""

    network: AspectNetwork

    def get_input_format(self) -> InputFormat:
        return getattr(self.config, self.run_name).input_format

    def build_encoder(self, transformer: Encoder, rngs: nnx.Rngs) -> AspectEncoder:
        assert isinstance(transformer, Transformer)
        return AspectEncoder(transformer, self.get_input_format(), rngs=rngs)

    def initialize_network(self, encoder: Encoder) -> None:
        super().initialize_network(encoder)
        has_head = self.network.encoder.copy_language_head(load_extras(self.encoder_config.name))
        if has_head and isinstance(self.network, PolarityClassifier):
            self.network.initialize_from_words(self.get_classes(Task.ASPECT), self.tokenizer)

    def get_temperature(self, task: Task) -> float:
        return self.metadata.temperatures.get(self.run_name, 1.0)

    def record_result(self, task: Task, selected: dict[str, Any], temperature: float) -> None:
        self.metadata.selected[self.run_name] = selected
        self.metadata.temperatures[self.run_name] = temperature


class SiameseModel(_SgmlPart):
    """The companion of `SgmlModel`, which predicts whether two rows have the same class."""

    run_name = "siamese"
    weights_file = "siamese.safetensors"

    @property
    def seed(self) -> int:
        return 2 * self.config.seed + 1

    @property
    def encoder_config(self) -> EncoderConfig:
        name = self.config.siamese.encoder or self.config.encoder.name
        return self.config.encoder.model_copy(update={"name": name})

    def load_own_encoder(self) -> Transformer:
        """Loads the pretrained encoder. Both networks share one tokenizer and one architecture."""
        encoder, tokenizer = load_pretrained(self.encoder_config.name)
        if encoder.shape != self.shape or tokenizer.get_vocab() != self.tokenizer.get_vocab():
            message = (
                f"its architecture or vocabulary differs from that of {self.config.encoder.name}; "
                "give a post-trained copy of that encoder as `siamese.encoder`"
            )
            location = self.encoder_config.name
            raise InputError(message, ErrorCode.INVALID_CONFIG, "siamese.encoder", location)
        return encoder

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        aspect_encoder = self.build_encoder(encoder, rngs)
        return SiameseNetwork(aspect_encoder, self.class_count, self.config.siamese, rngs=rngs)

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Pairs each row with all others of its batch. Same and different pairs weigh equally."""
        class_logits, _, embeddings = run_network(network, batch, task, key)[1]
        embeddings, valid_mask = jnp.asarray(embeddings), jnp.asarray(batch.valid_mask)
        labels = jnp.argmax(batch.label_probs, axis=1)
        is_same = labels[:, None] == labels[None, :]
        is_pair = jnp.outer(valid_mask, valid_mask) & ~jnp.eye(len(labels), dtype=bool)
        logits = network.pair(embeddings[:, None], embeddings[None, :])
        losses = optax.sigmoid_binary_cross_entropy(logits, is_same.astype(logits.dtype))
        same, different = (
            losses.sum(where=mask) / jnp.maximum(mask.sum(), 1)
            for mask in (is_pair & is_same, is_pair & ~is_same)
        )
        class_loss = compute_cross_entropy(class_logits, batch.label_probs)
        terms = {"pair": (same + different) / 2, "class": (network.class_weight or 1) * class_loss}
        return terms["pair"] + terms["class"], terms


class SgmlModel(_SgmlPart):
    """The polarity classifier, which predicts each row alone."""

    config_class = SgmlConfig
    run_name = "classifier"
    features = frozenset({Feature.EMBEDDINGS, Feature.STORED_EVIDENCE})

    @property
    def seed(self) -> int:
        return 2 * self.config.seed

    @cached_property
    def companions(self) -> Sequence[Model]:
        """The Siamese network, if it is enabled. It is loaded on first use."""
        if not self.config.siamese.enabled:
            return ()
        siamese = SiameseModel(self.config, self.metadata, self.tokenizer)
        if self.directory is None:
            siamese.initialize_network(siamese.load_own_encoder())
        else:
            siamese.load_weights(self.directory)
        return [siamese]

    def build_network(self, encoder: Encoder, *, rngs: nnx.Rngs) -> Network:
        aspect_encoder, rate = self.build_encoder(encoder, rngs), self.config.classifier.dropout
        return PolarityClassifier(aspect_encoder, self.class_count, rate, rngs=rngs)

    @classmethod
    def select_labels(
        cls, config: SgmlConfig, task: Task, tables: Sequence[Table]
    ) -> tuple[Labels, Sequence[Table]]:
        if not config.graph.needs_networks:
            message = "this config has no network to train; use it with gml-infer"
            raise InputError(message, ErrorCode.INVALID_CONFIG, "config")
        return super().select_labels(config, task, tables)

    def prepare_training(self, data: LabeledData, encoding: str | None) -> Annotations:
        """Validates and records `siamese.encoder`, before the classifier trains."""
        if (name := self.config.siamese.encoder) is not None and self.companions:
            self.metadata.data["siamese_encoder"] = hash_checkpoint(name)
        return data.annotations

    def compute_loss(
        self, task: Task, network: Any, batch: TrainingBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        """Returns the mean of the views' cross-entropies. BAT adds that of a perturbed input."""
        (encoder_key, head_key), inputs = jax.random.split(key), batch.inputs
        assert isinstance(inputs, PackedBatch)

        def compute_class_loss(network: Any, perturbation: TokenStates | None = None) -> Scalar:
            words = pool_tokens(network.encoder(inputs, encoder_key, perturbation), inputs)
            logits = network.score_views(network.encoder.pool_views(words, batch.spans), head_key)
            return jax.vmap(compute_cross_entropy, (1, None))(logits, batch.label_probs).mean()

        loss = compute_class_loss(network)
        if not (norm := self.config.classifier.perturbation):
            return loss, {"class": loss}
        zeros = jnp.zeros((jnp.size(inputs.tokens.ids), network.encoder.width))
        gradient = jax.grad(compute_class_loss, 1)(jax.lax.stop_gradient(network), zeros)
        adversarial = compute_class_loss(network, scale_perturbation(gradient, inputs.tokens, norm))
        return loss + adversarial, {"class": loss, "adversarial": adversarial}
