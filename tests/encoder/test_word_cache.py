import sqlite3
from contextlib import closing

import jax
import numpy as np
import pytest

from saecon_jax.encoder import word_cache
from saecon_jax.encoder.network import pool_tokens
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.encoder.word_cache import WordCache
from saecon_jax.text.batching import BatchLayout, collate_tokens, plan_batches
from tests.support import perturb_params
from tests.text.builders import sample_texts

LENGTHS = [*range(1, 60), 127, 128, 129, 300]
TEXTS = sample_texts(np.random.default_rng(0), LENGTHS)


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return load_pretrained(str(tiny_encoder))[0]


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SAECON_CACHE", str(tmp_path))


@jax.jit
def encode_words(encoder, batch):
    return pool_tokens(encoder(batch.tokens), batch)


def fill_and_read(encoder, *lengths):
    """Caches the texts of the given lengths, and returns their vectors as one batch."""
    cache, texts = WordCache(encoder), TEXTS.take(np.array(lengths) - 1)
    cache.fill(texts)
    return cache.read(texts, BatchLayout([range(len(texts))], 128, 1))


def test_word_vectors_are_batch_invariant(encoder):
    cache = WordCache(encoder)
    cache.fill(TEXTS)
    for text_id, length in enumerate(LENGTHS):
        layout = BatchLayout([[text_id]], 128 if length <= 128 else 512, 1)
        expected = encode_words(encoder, collate_tokens(TEXTS, layout))
        np.testing.assert_allclose(cache.read(TEXTS, layout), expected, atol=1e-5)


def test_only_new_texts_are_encoded(encoder, monkeypatch):
    encoded_lengths = []

    def record_lengths(lengths, token_budget):
        encoded_lengths.extend(lengths)
        return plan_batches(lengths, token_budget)

    monkeypatch.setattr(word_cache, "plan_batches", record_lengths)
    fill_and_read(encoder, 3, 5, 5)
    words = fill_and_read(encoder, 5, 8, 3)
    assert encoded_lengths == [3, 5, 8]
    expected = encode_words(encoder, collate_tokens(TEXTS, BatchLayout([[4, 7, 2]], 128, 1)))
    np.testing.assert_allclose(words, expected, atol=1e-5)


def test_other_weights_do_not_read_a_stale_entry(encoder):
    first, second = fill_and_read(encoder, 4), fill_and_read(perturb_params(encoder), 4)
    assert np.abs(first - second).max() > 0.1


def test_truncated_entry_is_recomputed(encoder, tmp_path):
    expected = fill_and_read(encoder, 4)
    with closing(sqlite3.connect(next(tmp_path.glob("vectors-*")))) as database, database:
        database.execute("UPDATE entries SET value = substr(value, 1, 64)")
    np.testing.assert_array_equal(fill_and_read(encoder, 4), expected)
