"""Name matching on examples, and against a regular expression."""

import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from saecon_jax.schema import Status, Task
from saecon_jax.text.matching import MAX_TEXT_CHARACTERS, find_names, locate_mentions
from tests.text.builders import build_examples, build_strings, list_relations, list_rows

PIECES = st.sampled_from(["a", "a", "A", "b", "É", "é", " ", " ", " ", "\n", "+", "#", "_", "."])
texts = st.lists(PIECES, max_size=14).map("".join)
names = st.lists(PIECES, max_size=3).map("".join)


def locate_rows(rows, task=Task.COMPARISON):
    """Returns each row's mentions of both targets, or its status."""
    annotations, statuses = locate_mentions(build_examples(rows), task)
    results = statuses.to_list()
    for row_id, row in zip(
        annotations.relations["row_id"], list_relations(annotations), strict=True
    ):
        results[row_id] = row[2:]
    return results


def mark_mentions(text, *targets):
    """Returns `text` with each target's mentions in its own brackets, or the status."""
    [result] = locate_rows([(text, *targets)], Task.COMPARISON if targets[1:] else Task.ASPECT)
    if isinstance(result, str):
        return result
    characters = list(text)
    for (opening, closing), spans in zip(["[]", "<>"], result, strict=True):
        for start, end in spans:
            characters[start] = opening + characters[start]
            characters[end - 1] += closing
    return "".join(characters)


def find_reference(text, name):
    if not (name := name.strip()):
        return []
    prefix = r"(?<![^\W_])" * name[0].isalnum()
    suffix = r"(?![^\W_]|\+\+|#(?!\w))" * name[-1].isalnum()
    pattern = prefix + r"\s+".join(map(re.escape, name.split())) + suffix
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def locate_reference(text, *targets):
    keys = [" ".join(name.lower().split()) for name in targets]
    if not text.strip():
        return Status.EMPTY_TEXT
    if keys[0] and keys[0] == keys[1]:
        return Status.SAME_ENTITY
    spans = [find_reference(text, name) for name in targets]
    winner, loser = sorted((0, 1), key=lambda side: (-len(keys[side]), keys[side]))
    spans[loser] = [
        (start, end)
        for start, end in spans[loser]
        if not any(start < other[1] and other[0] < end for other in spans[winner])
    ]
    return tuple(spans) if all(spans) else Status.NOT_FOUND


@pytest.mark.parametrize(
    ("text", "targets", "expected"),
    [
        ("A plain PAN and a pan.", ["pan"], "A plain [PAN] and a [pan]."),
        ("Japan makes pans.", ["pan"], "not_found"),
        ("R or R++ or R#?", ["R", "R++"], "[R] or <R++> or R#?"),
        ("Go 5 Max beats Go 5.", ["Go 5", "Go 5 Max"], "<Go 5 Max> beats [Go 5]."),
        ("Go 5 Max is fine.", ["Go 5", "Go 5 Max"], "not_found"),
        ("The rain\n cover leaks.", [" rain cover "], "The [rain\n cover] leaks."),
        ("🧑‍🚀 A pure\u0301e.", ["purée"], "🧑‍🚀 A [pure\u0301e]."),
        ("A purée.", ["pure\u0301e"], "A [purée]."),
        ("A pure\u0301e.", ["pure"], "not_found"),
        ("Ask Mo\u2019s or .NET.", ["Mo's", ".net"], "Ask [Mo\u2019s] or <.NET>."),
        ("A pan and a pan.", [("pan", 12, 15)], "A pan and a [pan]."),
        ("Nice,badspout", [("spout", 8, 13)], "Nice,bad[spout]"),
        ("It beats it.", [("it", 0, 2), ("it", 9, 11)], "[It] beats <it>."),
        ("A pan and a pan.", [("pan", 3, 6)], "bad_offsets"),
        ("A pan", [("pan", 2, 9)], "bad_offsets"),
        ("A pan and a pan.", ["pan", "Pan "], "same_entity"),
        (" \n", ["pan"], "empty_text"),
        ("A pan.", [" "], "not_found"),
    ],
)
def test_locate_mentions_returns_spans_or_a_status(text, targets, expected):
    assert mark_mentions(text, *targets) == expected


def test_text_over_the_character_limit_is_too_long():
    assert mark_mentions("pan " * (MAX_TEXT_CHARACTERS // 4 + 1), "pan") == Status.TOO_LONG


@given(st.lists(texts, max_size=4), st.lists(names, max_size=6))
@example([], [])
@example([], ["a"])
@example(["a"], [])
@example(["a a a a a", "a", "a ....."], ["a a", ".."])
def test_find_names_matches_a_regular_expression(all_texts, all_names):
    matches = find_names(build_strings(all_texts), build_strings(all_names))
    assert list_rows(matches, "text_id", "start", "end") == [
        [(i, *span) for i, text in enumerate(all_texts) for span in find_reference(text, name)]
        for name in all_names
    ]


@given(st.lists(st.tuples(texts, names), max_size=6))
@example([])
def test_find_names_searches_only_the_given_text(rows):
    all_texts, all_names = (build_strings([row[index] for row in rows]) for index in (0, 1))
    matches = find_names(all_texts.reverse(), all_names, np.arange(len(rows))[::-1])
    assert list_rows(matches, "start", "end") == [find_reference(*row) for row in rows]


@st.composite
def comparisons(draw):
    first, second = draw(names), draw(names)
    parts = draw(st.lists(st.sampled_from([first, second, " ", " "]) | PIECES, max_size=10))
    return "".join(parts), first, second


@given(st.lists(comparisons(), max_size=8))
@example([])
def test_locate_mentions_matches_the_reference(rows):
    assert locate_rows(rows) == [locate_reference(*row) for row in rows]


@given(comparisons())
def test_swapping_names_swaps_mentions(row):
    text, first, second = row
    forward, backward = locate_rows([row, (text, second, first)])
    assert forward == (backward if isinstance(backward, str) else backward[::-1])
