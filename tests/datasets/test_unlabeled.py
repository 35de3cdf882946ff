"""The unlabeled corpora have no text that a model is scored on."""

import polars as pl
import pytest

from saecon_jax import InputError, load_dataset
from saecon_jax.datasets import reviews, unlabeled
from saecon_jax.datasets.catalog import get_sentence_keys
from saecon_jax.datasets.mixture import list_text_keys

LONG_SENTENCE = "The battery lasts for two whole days of travel"


def test_review_that_repeats_a_held_out_text_or_long_sentence_is_left_out(monkeypatch):
    held_out = [f"Great. {LONG_SENTENCE}.", "It is too loud!"]
    kept = ["Great. It works.", "The fan is odd. It is too loud"]
    texts = [*kept, "it is TOO loud .", f"I like it! {LONG_SENTENCE.lower()} . Buy it.", ""]
    monkeypatch.setattr(reviews, "read_unlabeled", lambda name: texts)
    monkeypatch.setattr(
        unlabeled, "load_held_out_keys", lambda: set().union(*list_text_keys(held_out))
    )
    assert unlabeled.load_unlabeled_reviews("amazon-home") == kept


def test_unknown_corpus_is_rejected_with_the_known_names():
    with pytest.raises(InputError, match="all, amazon-electronics"):
        unlabeled.load_unlabeled_reviews("laptops14")


def test_reader_blanks_the_reviews_of_a_dev_set(corpora):
    dev_reviews = pl.read_csv(corpora / "reviews" / "reviews.csv")["text"].to_list()
    texts = reviews.read_unlabeled("unlabelled/amazon/home.txt")
    assert set(get_sentence_keys(texts)).isdisjoint(get_sentence_keys(dev_reviews))


@pytest.mark.large
def test_corpora_lose_their_dev_and_test_reviews(corpora):
    files = [f"dmaste/electronics/{split}.txt" for split in ("dev", "test")]
    held_out = set(get_sentence_keys([text for file in files for text in reviews.read_texts(file)]))
    raw = reviews.read_unlabeled("unlabelled/amazon/electronics.txt")
    assert held_out & set(get_sentence_keys(raw))

    # The sentiment benchmark draws its dev rows from the training files.
    for name, split in [("laptops14", "train"), ("laptops14", "test"), ("sentihood", "dev")]:
        held_out.update(get_sentence_keys(load_dataset(name, split)["text"]))
    assert held_out <= unlabeled.load_held_out_keys()
    dev_reviews = pl.read_csv(corpora / "reviews" / "reviews.csv")["text"].to_list()
    held_out.update(key for keys in list_text_keys(dev_reviews) for key in keys)
    kept = unlabeled.load_unlabeled_reviews("all")
    assert len(kept) > 40_000
    assert held_out.isdisjoint(key for keys in list_text_keys(kept) for key in keys)
