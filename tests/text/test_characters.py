"""Normalization and word splitting against `unicodedata` and regular expressions."""

import re
import unicodedata

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from saecon_jax.schema import Task
from saecon_jax.text.characters import normalize_annotations, normalize_texts, split_words
from tests.text.builders import build_relations, build_strings, list_relations, list_rows

# Whitespace, combining marks, Hangul jamo, and characters that NFC replaces or decomposes.
ALPHABET = "aeZ1_. \t\r\n\x1c\xa0\u2003é\u0301\u0323\u1100\u1161\u11a8\u212b\u0958🙂"
text_lists = st.lists(st.text(ALPHABET, max_size=12) | st.text(max_size=6), max_size=5)
WORD = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f])*|\S[\u0300-\u036f]*")


def normalize_text(text):
    return " ".join(unicodedata.normalize("NFC", text).split())


@given(text_lists)
@example([])
@example(["", " ", "", " a ", "\n"])
def test_normalize_texts_composes_and_collapses_whitespace(texts):
    normalized, expected = normalize_texts(build_strings(texts)), list(map(normalize_text, texts))
    assert normalized.texts.to_list() == expected
    assert "".join(map(chr, normalized.characters.codes)) == "".join(f"{t} " for t in expected)
    assert np.diff(normalized.characters.offsets).tolist() == [len(t) + 1 for t in expected]


@given(text_lists)
@example([])
@example([" \u0301\u212b"])
def test_offset_map_converts_each_chunk_in_both_directions(texts):
    normalized = normalize_texts(build_strings(texts))
    source, target = (
        np.array(
            [(i, *m.span()) for i, text in enumerate(part) for m in re.finditer(r"\S+", text)], int
        )
        .reshape(-1, 3)
        .T
        for part in (texts, normalized.texts)
    )
    np.testing.assert_array_equal(normalized.map_to_source(*target), source[1:])
    for edge in (1, 2):
        offsets = normalized.map_from_source(source[0], source[edge])
        np.testing.assert_array_equal(offsets, target[edge])


@given(st.text(), st.text(min_size=1, max_size=8).filter(str.strip), st.text())
def test_normalize_annotations_keeps_the_mention(before, name, after):
    span = (len(before) + 1, len(before + name) + 1)
    annotations = build_relations([f"{before}({name}){after}"], [(0, Task.ASPECT, [span], [])])
    [(text, _, [(start, end)], _)] = list_relations(normalize_annotations(annotations))
    assert text[start:end].split() == unicodedata.normalize("NFC", name).split()
    assert text == " ".join(text.split())


@given(text_lists)
@example([])
@example(["\u0301a", "", "a\u0301\u0301b .\u0301c"])
def test_split_words_matches_a_regular_expression(texts):
    expected = [[match.span() for match in WORD.finditer(text)] for text in texts]
    assert list_rows(split_words(build_strings(texts)), "start", "end") == expected
