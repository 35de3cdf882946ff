"""The sentence encoder of themes: packing short texts, and pooling their token states."""

from collections.abc import Iterator, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from flax import nnx
from jaxtyping import Array, Float
from tokenizers import Tokenizer

from saecon_jax.encoder.lora import merge_adapters
from saecon_jax.encoder.params import ModuleDef, Params, restore_params, split_params
from saecon_jax.encoder.pretrained import load_base
from saecon_jax.encoder.transformer import Transformer, TransformerShape
from saecon_jax.ragged import Indices
from saecon_jax.runtime.devices import CPU_TOKEN_BUDGET
from saecon_jax.text.batching import BatchLayout, Tokens, collate_tokens, pack_rows
from saecon_jax.text.tokenization import TokenizedTexts, configure_tokenizer, tokenize_texts

BASE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BASE_SHA256 = "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"
BASE_SHAPE = TransformerShape(
    vocabulary=30522,
    positions=512,
    width=384,
    layers=6,
    heads=12,
    feed_forward=1536,
    norm_epsilon=1e-12,
    dropout=0.0,
)
ROW_LENGTH = 32
"""Texts average 7 tokens, so short rows save attention. A longer text is truncated."""

Embeddings = Float[np.ndarray, "texts width"]


def load_encoder(adapters: Mapping[str, np.ndarray]) -> tuple[Transformer, Tokenizer]:
    """Returns the base encoder with `adapters` merged into its kernels, and its tokenizer."""
    weights, tokenizer = load_base(BASE_ENCODER, BASE_SHA256)
    abstract = nnx.eval_shape(lambda: Transformer(BASE_SHAPE, rngs=nnx.Rngs(0)))
    with jax.default_matmul_precision("float32"):
        encoder = restore_params(abstract, merge_adapters({**weights, **adapters}))
    return encoder, configure_tokenizer(tokenizer)


def pack_texts(
    tokenizer: Tokenizer, texts: pl.Series, row_count: int, rng: np.random.Generator | None = None
) -> Iterator[tuple[Indices, Tokens]]:
    """Yields the text indices and the tokens of batches that all have one shape.

    Args:
        tokenizer: The encoder's tokenizer.
        texts: One or more normalized texts.
        row_count: The number of rows in a batch.
        rng: Shuffles the rows, which are otherwise ordered by text length.
    """
    tokens = tokenize_texts(tokenizer, texts)
    tokenized = TokenizedTexts.from_tokens(texts, tokens.filter(tokens.positions < ROW_LENGTH))
    rows = pack_rows(np.arange(len(texts)), tokenized.tokens.lengths, ROW_LENGTH)
    if rng is not None:
        rng.shuffle(rows)
    for start in range(0, len(rows), row_count):
        layout = BatchLayout(rows[start : start + row_count], ROW_LENGTH, row_count)
        yield layout.text_ids, collate_tokens(tokenized, layout).tokens


def pool_batch(encoder: Transformer, tokens: Tokens) -> Float[Array, "texts width"]:
    """Returns the normalized mean state of each text, followed by zero rows as padding."""
    segments = jnp.ravel(tokens.segments)
    states = encoder(tokens).reshape(len(segments), -1)
    # A text has at least its two special tokens. Padding gets the index -1, which is dropped.
    sums = jax.ops.segment_sum(states, segments - 1, len(segments) // 2)
    return sums * jax.lax.rsqrt(jnp.square(sums).sum(axis=1, keepdims=True) + 1e-12)


def compute_embeddings(encoder: Transformer, tokenizer: Tokenizer, texts: pl.Series) -> Embeddings:
    """Returns a unit vector for each of one or more `texts`."""
    definition, params = split_params(encoder)
    embeddings = np.empty((len(texts), encoder.shape.width), np.float32)
    for text_ids, tokens in pack_texts(tokenizer, texts, CPU_TOKEN_BUDGET // ROW_LENGTH):
        embeddings[text_ids] = np.asarray(_embed_batch(definition, params, tokens))[: len(text_ids)]
    return embeddings


def normalize_vectors(
    vectors: Float[np.ndarray, "*rows width"],
) -> Float[np.ndarray, "*rows width"]:
    """Scales each vector to unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@partial(jax.jit, static_argnums=0)
def _embed_batch(
    definition: ModuleDef, params: Params, tokens: Tokens
) -> Float[Array, "texts width"]:
    # A GPU's default precision would make a theme depend on the device.
    with jax.default_matmul_precision("float32"):
        return pool_batch(definition.merge(params), tokens)
