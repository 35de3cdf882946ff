from dataclasses import replace
from random import Random

import numpy as np
import polars as pl
import pytest
from flax import nnx
from tokenizers import Tokenizer

from benchmarks.themes import compute_purity, compute_shares
from saecon_jax.encoder.hub import resolve_checkpoint
from saecon_jax.encoder.lora import merge_adapters
from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.text.tokenization import configure_tokenizer
from saecon_jax.themes.building import train_adapters
from saecon_jax.themes.embedding import WEIGHTS_PATH, load_theme_encoder
from saecon_jax.themes.examples import (
    Example,
    load_corpus_examples,
    load_written_examples,
    sample_epoch,
)
from saecon_jax.themes.network import BASE_ENCODER, BASE_SHAPE, compute_embeddings

WRITTEN = load_written_examples()


def test_weights_have_the_written_themes():
    assert ["overall", *load_theme_encoder().theme_names] == list(WRITTEN.themes)


def test_weights_are_under_two_megabytes():
    assert WEIGHTS_PATH.stat().st_size < 2e6


def test_every_example_of_an_epoch_has_a_target():
    epoch = sample_epoch(WRITTEN, [Example("!", None, None)], Random(0))
    assert set(epoch["theme"]) == set(WRITTEN.themes)


@pytest.mark.large
def test_corpus_examples_have_written_themes(corpora):
    assert {example.theme for example in load_corpus_examples(WRITTEN)} <= {None, *WRITTEN.themes}


@pytest.mark.large
def test_training_moves_texts_to_their_theme():
    path = resolve_checkpoint(BASE_ENCODER) / "tokenizer.json"
    tokenizer = configure_tokenizer(Tokenizer.from_file(str(path)))
    shape = replace(BASE_SHAPE, width=24, layers=1, feed_forward=24)
    base = Transformer(shape, rngs=nnx.Rngs(0))
    texts, themes = pl.Series(["price staff staff", "staff price price"]), ["price", "staff"]
    epoch = pl.DataFrame({"text": texts, "theme": themes}).with_columns(aspect=pl.lit(None, str))
    adapters = train_adapters(base, tokenizer, [epoch] * 100)
    trained = restore_params(base, merge_adapters(split_params(base)[1] | adapters))
    names = compute_embeddings(base, tokenizer, pl.Series(themes))
    similarities = compute_embeddings(trained, tokenizer, texts) @ names.T
    np.testing.assert_array_equal(similarities.argmax(axis=1), [0, 1])


def test_purity_counts_the_majority_of_each_theme():
    rows = pl.DataFrame({"theme": list("aaabb"), "category": list("xxyyz")})
    assert compute_purity(rows, "theme") == 3 / 5


def test_named_coverage_excludes_overall_and_other():
    shares = compute_shares(pl.Series(["overall", "overall", "other", "price"]))
    assert shares["top named themes"] == 25
