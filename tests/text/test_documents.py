"""Splitting documents into overlapping windows."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.text.documents import split_documents
from saecon_jax.text.preprocessing import Preprocessor
from saecon_jax.text.tokenization import configure_tokenizer

WORDS = st.sampled_from(["the", "lid", "Good.", "zzqqxx", "bad!", "a,b"])


@pytest.fixture(scope="module")
def preprocessor(tiny_encoder):
    return Preprocessor(configure_tokenizer(load_pretrained(str(tiny_encoder))[1]), 48)


@given(
    texts=st.lists(st.lists(WORDS, min_size=1, max_size=150).map(" ".join), min_size=1, max_size=3)
)
def test_windows_fit_the_encoder_and_their_cores_partition_each_document(preprocessor, texts):
    windows = split_documents(pl.Series(texts), preprocessor)
    assert not preprocessor.find_overlong(windows["text"]).any()
    cores = [""] * len(texts)
    for document_id, text, offset, core_start, core_end in windows.iter_rows():
        assert texts[document_id][offset:].startswith(text)
        cores[document_id] += text[core_start:core_end]
    assert cores == texts


def test_window_starts_with_the_previous_sentence_as_context(preprocessor):
    windows = split_documents(pl.Series([" ".join(["The lid is good."] * 12)]), preprocessor)
    _, text, _, core_start, _ = windows.row(1)
    assert text[:core_start] == "The lid is good. "
