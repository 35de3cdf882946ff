"""A disk cache of a frozen encoder's word vectors, so that training runs the encoder once."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Float

from saecon_jax.encoder.network import Encoder, Words, pool_tokens
from saecon_jax.encoder.params import ModuleDef, Params, split_params
from saecon_jax.runtime.cache import ContentStore
from saecon_jax.runtime.devices import get_token_budget, replicate_locally
from saecon_jax.text.batching import (
    BatchLayout,
    PackedBatch,
    collate_tokens,
    compute_text_lengths,
    plan_batches,
)
from saecon_jax.text.tokenization import TokenizedTexts


def hash_encoder(encoder: Encoder) -> str:
    """Returns the SHA-256 of the encoder's shape and parameters."""
    digest = hashlib.sha256(repr(encoder.shape).encode())
    for _, array in sorted(split_params(encoder)[1].items()):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class WordCache:
    """Word vectors, keyed by the encoder's hash and each text's tokens and alignment."""

    def __init__(self, encoder: Encoder) -> None:
        definition, params = split_params(encoder)
        self._encode = partial(_encode_words, definition, replicate_locally(params))
        self._width, self._store = (
            encoder.shape.width,
            ContentStore("vectors", hash_encoder(encoder)),
        )

    def fill(self, texts: TokenizedTexts) -> None:
        """Computes and stores the vectors that are missing."""

        def compute(text_ids: Sequence[int]) -> Iterator[bytes]:
            missing = texts.take(np.array(text_ids))
            vectors: dict[int, np.ndarray] = {}
            for layout in plan_batches(compute_text_lengths(missing), get_token_budget()):
                words = np.asarray(self._encode(collate_tokens(missing, layout)))
                ends = missing.words.lengths[layout.text_ids].cumsum()
                vectors.update(zip(layout.text_ids.tolist(), np.split(words, ends), strict=False))
            return (vectors[index].tobytes() for index in range(len(missing)))

        self._store.fill(range(len(texts)), partial(_serialize_text, texts), compute)

    def read(self, texts: TokenizedTexts, layout: BatchLayout) -> Float[np.ndarray, "words width"]:
        """Returns the result of `Network.encode` for the batch. `fill` must have seen `texts`."""
        stored = self._store.read(map(partial(_serialize_text, texts), layout.text_ids.tolist()))
        words = np.frombuffer(b"".join(stored), np.float32).reshape(-1, self._width)
        return np.pad(words, ((0, layout.size - len(words)), (0, 0)))


@partial(jax.jit, static_argnums=0)
def _encode_words(definition: ModuleDef, params: Params, batch: PackedBatch) -> Words:
    return pool_tokens(definition.merge(params)(batch.tokens), batch)


def _serialize_text(texts: TokenizedTexts, text_id: int) -> bytes:
    sizes = np.array([texts.words.lengths[text_id], texts.tokens.lengths[text_id]])
    alignment = (texts.alignment.get_row(name, text_id) for name in ("token", "word"))
    parts = [sizes, texts.tokens.get_row("id", text_id), *alignment]
    return np.concatenate(parts).astype(np.int32).tobytes()
