"""BIO tags from spans, and spans from tags."""

from itertools import groupby

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from saecon_jax.datasets.markup import parse_markup
from saecon_jax.datasets.records import AnnotatedText, build_annotations
from saecon_jax.schema import Role, Span
from saecon_jax.text.characters import split_words
from saecon_jax.text.tagging import (
    BEGIN,
    INSIDE,
    OUTSIDE,
    SENTENCE_ROLES,
    decode_bio_spans,
    decode_spans,
    encode_tags,
)
from saecon_jax.text.tokenization import TokenizedTexts
from tests.text.builders import build_strings, list_rows, seeds


def split_texts(texts):
    return TokenizedTexts.from_tokens(texts, split_words(texts))


def encode_records(records):
    annotations = build_annotations(records)
    texts = split_texts(annotations.texts["text"])
    return texts, encode_tags(annotations, texts)


def test_decode_spans_inverts_encode_tags():
    record = parse_markup("{A-1}1, [lid]+ or [top rack]- {B}2.")
    assert decode_spans(*encode_records([record])).rows() == [
        *((0, *span, "aspect") for span in record.aspects),
        *((0, *span, "entity") for span in record.entities),
    ]


@settings(max_examples=50)
@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), max_size=5), max_size=4))
@example([])
def test_encode_tags_matches_the_reference(rows):
    """A row lists runs of `(role, word_count)`, in which role 2 is untagged."""
    records, expected = [], []
    for runs in rows:
        spans, start = [[], [], []], 0
        for role, word_count in runs:
            spans[role].append(Span(2 * start, 2 * (start + word_count) - 1))
            start += word_count
            for tag in [BEGIN, *[INSIDE] * (word_count - 1)]:
                expected.append([tag if role == index else OUTSIDE for index in (0, 1)])
        records.append(AnnotatedText(" ".join("w" * start), {}, *map(tuple, spans[:2]), True))
    one_hot = np.eye(3)[np.array(expected, int).reshape(-1, 2)]
    np.testing.assert_array_equal(encode_records(records)[1], one_hot)


def test_unknown_labels_and_untagged_capitalized_words_are_masked():
    _, tags = encode_records([AnnotatedText("The Oak beats Elm", entities=(Span(4, 7),))])
    assert tags.sum(axis=2).T.tolist() == [[0, 0, 0, 0], [1, 1, 1, 0]]


@given(st.lists(st.text("ab ,-+", max_size=12), max_size=4), seeds)
@example([], 0)
def test_decode_spans_merges_runs_and_trims_punctuation(texts, seed):
    tokenized = split_texts(build_strings(texts))
    tags = np.random.default_rng(seed).integers(3, size=(tokenized.words.offsets[-1], 2))
    expected = []
    for role, role_tags in zip(SENTENCE_ROLES, tags.T, strict=True):
        is_tagged = iter(role_tags != OUTSIDE)
        for text_id, words in enumerate(list_rows(tokenized.words, "start", "end")):
            text = texts[text_id]
            for is_span, group in groupby(words, lambda _, flags=is_tagged: next(flags)):
                run = list(group)
                if is_span and (starts := [start for start, _ in run if text[start].isalnum()]):
                    expected.append(
                        (text_id, starts[0], len(text[: run[-1][1]].rstrip(" ,-")), role)
                    )
    assert decode_spans(tokenized, np.eye(3)[tags]).rows() == expected


@pytest.mark.parametrize(
    ("role", "expected"),
    [(Role.OPINION, ["won't fit", "ok"]), (Role.ASPECT, ["won", "t fit", "ok"])],
)
def test_bio_spans_split_at_a_begin_tag_but_phrases_not_inside_a_contraction(role, expected):
    texts = pl.Series(["it won't fit ok"])
    tokenized = TokenizedTexts.from_tokens(texts, split_words(texts))
    tag_probs = np.eye(3)[[OUTSIDE, BEGIN, OUTSIDE, BEGIN, INSIDE, BEGIN], None]
    spans = decode_bio_spans(tokenized, tag_probs, {role: 0.5})
    assert [texts[0][start:end] for start, end in spans["start", "end"].rows()] == expected


@pytest.mark.parametrize(("first_prob", "expected"), [(0.45, ["very poor"]), (1, ["very", "poor"])])
def test_doubtful_first_word_does_not_split_a_phrase(first_prob, expected):
    texts = pl.Series(["very poor"])
    tag_probs = np.array([[[1 - first_prob, first_prob, 0]], [[0, 0.65, 0.35]]])
    spans = decode_bio_spans(split_texts(texts), tag_probs, {Role.OPINION: 0.4}, 0.6, 0.5)
    assert [texts[0][start:end] for start, end in spans["start", "end"].rows()] == expected
