"""Spelling out emoji, stars, markup and line breaks, with the map back to the source."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saecon_jax.text.characters import normalize_texts, split_words

PARTS = [
    "lid",
    "é",
    "e\u0301",
    " ",
    "\n",
    "👍",
    "👍🏽",
    "★",
    "☆",
    "&amp;",
    "<br>",
    "<b>",
    "www.a.b",
    "4",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("zip 👎👎", "zip :thumbs down sign:"),
        ("fit👍🏽ok", "fit :thumbs up sign: ok"),
        ("Seat ★★☆☆☆", "Seat 2/5 stars"),
        ("⭐⭐⭐⭐⭐", "5/5 stars"),
        ("4⭐ from me", "4 stars from me"),
        ("nuts &amp; bolts aren&#39;t there", "nuts & bolts aren't there"),
        ("See https://example.org/a?b=1.", "See URL."),
        ("Cons:\r\n- zip<br/>- <b>seam</b>\n", "Cons: ¶ - zip ¶ - seam"),
        ("2 < 3 & R&D; x", "2 < 3 & R&D; x"),
    ],
)
def test_symbols_are_spelled_out(text, expected):
    assert normalize_texts(pl.Series([text]), symbols=True).texts.to_list() == [expected]


@given(st.lists(st.lists(st.sampled_from(PARTS)).map("".join), min_size=1, max_size=4))
def test_every_word_maps_to_an_ordered_span_of_its_source(texts):
    normalized = normalize_texts(pl.Series(texts), symbols=True)
    words = split_words(normalized.texts)
    starts, ends = normalized.map_to_source(words.row_ids, words["start"], words["end"])
    assert (starts < ends).all()
    assert (np.diff(starts)[words.positions[1:] > 0] >= 0).all()
    for index, text_id in enumerate(words.row_ids.tolist()):
        word = normalized.texts[text_id][words["start"][index] : words["end"][index]]
        source = texts[text_id][starts[index] : ends[index]]
        assert source
        assert word != "lid" or source == "lid"
