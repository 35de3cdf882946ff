"""The polarity classifier and the Siamese network, which share one encoder architecture."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from tokenizers import Tokenizer

from saecon_jax.encoder.network import Outputs, Words, pool_targets
from saecon_jax.encoder.transformer import (
    TokenStates,
    Transformer,
    TransformerLayer,
    build_segment_mask,
    dropout,
)
from saecon_jax.models.aspect.networks import QueryEncoder, QueryNetwork
from saecon_jax.models.aspect.queries import PAIR_TEMPLATES, InputFormat
from saecon_jax.models.sgml.config import SiameseConfig
from saecon_jax.schema import Task
from saecon_jax.text.batching import PackedBatch, SpanBatch

_LCF_THRESHOLD = 3
"""Tokens up to this distance from the aspect have full weight."""
_CLASS_WORDS = {
    "negative": "bad terrible poor awful",
    "neutral": "okay there available average",
    "positive": "good great excellent amazing",
}


class AspectEncoder(QueryEncoder):
    """A transformer, pooling, and a hidden layer for each view of the aspect.

    The `prompt` format has two views: the aspect's span and its prompt's mask token. The prompt
    needs few labels, and only the span distinguishes two mentions of one word.
    """

    def __init__(
        self, transformer: Transformer, input_format: InputFormat, *, rngs: nnx.Rngs
    ) -> None:
        super().__init__(transformer, input_format)
        width = self.width
        self.view_count = 2 if input_format == "prompt" else 1
        self.hidden = nnx.Linear(width, width, rngs=rngs)
        if input_format == "prompt":
            self.transform = nnx.Linear(width, width, rngs=rngs)
            self.norm = nnx.LayerNorm(width, epsilon=transformer.shape.norm_epsilon, rngs=rngs)
        if input_format == "lcf":
            self.fuse = nnx.Linear(2 * width, width, rngs=rngs)
            self.mix = TransformerLayer(transformer.shape, rngs=rngs)

    def copy_language_head(self, extras: Mapping[str, np.ndarray]) -> bool:
        """Copies the head in `load_extras`, and returns whether there is one and a use for it."""
        if self.input_format != "prompt" or "transform.kernel" not in extras:
            return False
        for name in ("transform.kernel", "transform.bias", "norm.scale", "norm.bias"):
            layer, parameter = name.split(".")
            getattr(getattr(self, layer), parameter)[...] = jnp.asarray(extras[name])
        return True

    def __call__(
        self,
        batch: PackedBatch,
        key: PRNGKeyArray | None = None,
        perturbation: TokenStates | None = None,
    ) -> Float[Array, "rows length width"]:
        states = super().__call__(batch, key, perturbation)
        if self.input_format != "lcf":
            return states
        # LCF mixes the states with a copy in which distant tokens are down-weighted.
        mask, flat = build_segment_mask(batch.tokens.segments), states.reshape(-1, self.width)
        excess = jnp.maximum(jnp.asarray(batch.distances).ravel() - _LCF_THRESHOLD, 0)
        weights = 1 - excess / mask.sum(axis=3).ravel()
        fused = self.fuse(jnp.hstack([weights[:, None] * flat, flat]))
        return self.mix(fused, mask).reshape(states.shape)

    def pool_views(self, words: Words, spans: SpanBatch) -> Float[Array, "relations views width"]:
        """Returns the vectors of each relation from `encode_queries`."""
        aspect_ids, summary_ids = jnp.asarray(spans.pairs).T
        summaries = pool_targets(words, spans)[summary_ids]
        if self.input_format in PAIR_TEMPLATES:
            return jnp.tanh(self.hidden(summaries))[:, None]
        target_count = jnp.size(spans.target_texts)
        maxima = jax.ops.segment_max(words[spans.span_words], spans.span_targets, target_count)
        # A category has no span, so its prompt's mask token is used instead.
        aspects = jnp.where(jnp.isneginf(maxima[aspect_ids]), summaries, maxima[aspect_ids])
        views = [jax.nn.relu(self.hidden(aspects))]
        if self.input_format == "prompt":
            views.append(self.norm(jax.nn.gelu(self.transform(summaries), approximate=False)))
        return jnp.stack(views, axis=1)


class AspectNetwork(QueryNetwork):
    """A network on an `AspectEncoder`."""

    encoder: AspectEncoder


class PolarityClassifier(AspectNetwork):
    """A linear classifier on each view. They are trained separately, and their logits averaged."""

    def __init__(
        self, encoder: AspectEncoder, class_count: int, dropout_rate: float, *, rngs: nnx.Rngs
    ) -> None:
        self.encoder, self.dropout_rate = encoder, dropout_rate
        shape = encoder.view_count, encoder.width, class_count
        self.kernel = nnx.Param(0.02 * rngs.params.normal(shape))
        self.bias = nnx.Param(jnp.zeros((1, encoder.view_count, class_count)))

    def initialize_from_words(self, classes: Sequence[str], tokenizer: Tokenizer) -> None:
        """Makes the prompt's view score each class as the language model scores its words."""
        table = self.encoder.transformer.token_embedding.embedding[...]
        words = (" " + _CLASS_WORDS.get(name, name.replace("_", " ")) for name in classes)
        ids = (tokenizer.encode(text, add_special_tokens=False).ids or [0] for text in words)
        rows = jnp.stack([table[jnp.array(tokens)].mean(axis=0) for tokens in ids])
        self.kernel[...] = self.kernel[...].at[-1].set((rows - rows.mean(axis=0, keepdims=True)).T)

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        views = self.encoder.pool_views(words, spans)
        logits = self.score_views(views, key).mean(axis=1)
        return Outputs(logits, embeddings=views.reshape(len(views), -1))

    def score_views(
        self, views: Float[Array, "relations views width"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "relations views classes"]:
        """Returns the logits of each view. A `key` enables dropout."""
        views = dropout(views, self.dropout_rate, key)
        return jnp.einsum("rvw,vwk->rvk", views, self.kernel[...]) + self.bias[...]


class PairHead(nnx.Module):
    """A linear layer on `|u - v|` and `u * v`, initialized as a similarity."""

    def __init__(self, width: int) -> None:
        self.difference = nnx.Param(jnp.full(width, -1 / width))
        self.product = nnx.Param(jnp.full(width, 4 / width))
        self.bias = nnx.Param(jnp.zeros(()))

    def __call__(
        self, left: Float[ArrayLike, "*#pairs width"], right: Float[ArrayLike, "*#pairs width"]
    ) -> Float[Array, " *pairs"]:
        """Returns the log odds that the two embeddings have the same class."""
        left, right = jnp.asarray(left), jnp.asarray(right)
        distance = jnp.abs(left - right) @ self.difference[...]
        return distance + (left * right) @ self.product[...] + self.bias[...]


class SiameseNetwork(AspectNetwork):
    """Embeds rows for `pair`. Pairing a row with a prototype of each class gives its logits."""

    def __init__(
        self, encoder: AspectEncoder, class_count: int, config: SiameseConfig, *, rngs: nnx.Rngs
    ) -> None:
        self.encoder, self.class_weight = encoder, config.class_weight
        self.project = nnx.Linear(encoder.view_count * encoder.width, config.width, rngs=rngs)
        self.pair = PairHead(config.width)
        self.prototypes = nnx.Param(jnp.sign(rngs.params.normal((class_count, config.width))))

    def score(
        self, words: Words, spans: SpanBatch, task: Task, key: PRNGKeyArray | None = None
    ) -> Outputs:
        views = self.encoder.pool_views(words, spans)
        embeddings = jnp.tanh(self.project(views.reshape(len(views), -1)))
        # With `class_weight = 0`, only the pair loss shapes the embedding.
        rows = embeddings if self.class_weight else jax.lax.stop_gradient(embeddings)
        return Outputs(self.pair(rows[:, None], self.prototypes[...][None]), embeddings=embeddings)
