"""Trains the theme encoder's adapters and its classifier of product nouns."""

import json
import logging
from pathlib import Path
from random import Random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from safetensors.numpy import save
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from saecon_jax.config.training import TrainingConfig
from saecon_jax.encoder.lora import add_adapters
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.optimization.losses import Losses, Scalar, compute_cross_entropy
from saecon_jax.optimization.optimizers import (
    Objective,
    Optimizer,
    build_adamw,
    build_step,
    compute_rate_scales,
    init_train_state,
)
from saecon_jax.runtime.cache import atomic_write
from saecon_jax.text.batching import Tokens
from saecon_jax.themes.examples import (
    WrittenExamples,
    load_corpus_examples,
    load_written_examples,
    sample_epoch,
)
from saecon_jax.themes.network import (
    ROW_LENGTH,
    Embeddings,
    compute_embeddings,
    load_encoder,
    normalize_vectors,
    pack_texts,
    pool_batch,
)
from saecon_jax.themes.theme_list import OVERALL

_log = logging.getLogger(__name__)

EPOCH_COUNT, ADAPTER_RANK, LEARNING_RATE, ROWS_PER_STEP, SEED = 4, 16, 2e-3, 12, 0
ASPECT_WEIGHT = 0.4
"""The aspect's weight in a target, which keeps "soup" and "cake" apart within "food"."""
TEMPERATURE, CONTRAST_WEIGHT = 0.07, 0.1


class ThemeBatch(NamedTuple):
    """One step's texts. The rows of padding, and `label_probs` without a theme, are zero."""

    tokens: Tokens
    targets: Float[ArrayLike, "texts width"]
    label_probs: Float[ArrayLike, "texts themes"]
    theme_vectors: Float[ArrayLike, "themes width"]


def build_theme_model(output_path: Path) -> None:
    """Trains the theme encoder on the examples of `data/` and the public corpora.

    Args:
        output_path: The safetensors file to write.

    Raises:
        InputError: The base encoder or a corpus cannot be downloaded.
    """
    written = load_written_examples()
    corpus, rng = load_corpus_examples(written), Random(SEED)
    epochs = [sample_epoch(written, corpus, rng) for _ in range(EPOCH_COUNT)]
    adapters = train_adapters(*load_encoder({}), epochs)
    arrays = adapters | _fit_output_layers(*load_encoder(adapters), written)
    names = json.dumps([name for name in written.themes if name != OVERALL])
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_bytes(save(arrays, {"theme_names": names}))


def train_adapters(
    base: Transformer, tokenizer: Tokenizer, epochs: list[pl.DataFrame]
) -> dict[str, np.ndarray]:
    """Trains adapters that move each text to the base embedding of its theme's name.

    The targets lie in the base encoder's space, so a name that no example has keeps its meaning.

    Args:
        base: The pretrained encoder, which is not modified.
        tokenizer: Its tokenizer.
        epochs: Results of `sample_epoch`.

    Returns:
        The adapters' matrices in float16, as `load_encoder` takes them.
    """
    examples = pl.concat(epochs)
    names = examples["theme"].drop_nulls().unique().sort()
    anchors = pl.concat([names, examples["aspect"].drop_nulls()]).unique(maintain_order=True)
    anchor_vectors = compute_embeddings(base, tokenizer, anchors)

    encoder, rngs = nnx.clone(base), nnx.Rngs(SEED)
    for layer in encoder.layers:
        add_adapters(layer, ADAPTER_RANK, rngs=rngs)
    definition, params = split_params(encoder)
    trainable = tuple(name for name in params if name.endswith((".down", ".up")))
    objective = Objective(_compute_loss, {"": Optimizer(build_adamw(LEARNING_RATE), trainable)})
    state, frozen = init_train_state(params, {"themes": objective})
    step, key = build_step(definition, objective), jax.random.key(SEED)
    rng, schedule = np.random.default_rng(SEED), TrainingConfig(schedule="linear")
    for index, epoch in enumerate(epochs):
        targets, label_probs = _build_targets(epoch, anchors, anchor_vectors, len(names))
        batches, losses = list(pack_texts(tokenizer, epoch["text"], ROWS_PER_STEP, rng)), []
        progress = index + (np.arange(len(batches)) + 0.5) / len(batches)
        scales = compute_rate_scales(schedule, progress, len(epochs))
        for (text_ids, tokens), scale in zip(batches, scales, strict=True):
            padding = [(0, ROWS_PER_STEP * ROW_LENGTH // 2 - len(text_ids)), (0, 0)]
            padded = [np.pad(array[text_ids], padding) for array in (targets, label_probs)]
            batch = ThemeBatch(tokens, padded[0], padded[1], anchor_vectors[: len(names)])
            state, terms = step(state, frozen, batch, key, scale)
            losses.append(float(terms["distance"]))
        _log.info("epoch %d of %d: cosine distance %.3f", index + 1, len(epochs), np.mean(losses))
    return {name: np.asarray(value, np.float16) for name, value in state.params.items()}


def _build_targets(
    epoch: pl.DataFrame, anchors: pl.Series, anchor_vectors: Embeddings, theme_count: int
) -> tuple[Embeddings, Float[np.ndarray, "texts themes"]]:
    """Returns each example's target vector and one-hot theme. `anchors` starts with the themes."""
    indices = {anchor: index for index, anchor in enumerate(anchors)}
    theme_ids, aspect_ids = (
        np.array([indices.get(value, -1) for value in epoch[column]])
        for column in ("theme", "aspect")
    )
    # The index -1 selects a zero row.
    vectors = np.pad(anchor_vectors, [(0, 1), (0, 0)])
    is_specific = epoch["theme"].ne_missing(OVERALL).to_numpy()[:, None]
    targets = vectors[theme_ids] + np.float32(ASPECT_WEIGHT) * is_specific * vectors[aspect_ids]
    one_hot = np.eye(theme_count + 1, theme_count, dtype=np.float32)
    return normalize_vectors(targets), one_hot[theme_ids]


def _compute_loss(
    encoder: Transformer, batch: ThemeBatch, key: PRNGKeyArray
) -> tuple[Scalar, Losses]:
    embeddings: Float[Array, "texts width"] = pool_batch(encoder, batch.tokens)
    # Targets have unit length, so their squares sum to the number of texts.
    distance = 1 - jnp.sum(embeddings * batch.targets) / jnp.square(batch.targets).sum()
    logits = embeddings @ jnp.transpose(batch.theme_vectors) / TEMPERATURE
    contrast = compute_cross_entropy(logits, batch.label_probs)
    return distance + CONTRAST_WEIGHT * contrast, {"distance": distance, "contrast": contrast}


def _fit_output_layers(
    encoder: Transformer, tokenizer: Tokenizer, written: WrittenExamples
) -> dict[str, np.ndarray]:
    """Fits the center of the embeddings, and a classifier of nouns for a whole product."""
    # All names share a direction, which would make unrelated subjects similar.
    center = compute_embeddings(encoder, tokenizer, pl.Series(list(written.themes))).mean(axis=0)
    products = [*written.products, *written.themes[OVERALL].aspects]
    parts = [a for name, theme in written.themes.items() if name != OVERALL for a in theme.aspects]
    embeddings = compute_embeddings(encoder, tokenizer, pl.Series([*products, *parts]))
    classifier = LogisticRegression(alpha=0.1, class_weight="balanced", max_iter=1000)
    is_product = np.arange(len(embeddings)) < len(products)
    classifier.fit(normalize_vectors(embeddings - center[None]), is_product)
    return {
        "center": center,
        "product.kernel": classifier.coef_[0],
        "product.bias": classifier.intercept_,
    }
