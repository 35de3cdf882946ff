"""The patterns of a row, against a plain reference, and their invariances."""

import re
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest

from saecon_jax.corrections.patterns import Kind
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.schema import EXAMPLE_SCHEMA, Task


def get_keys(kind, *rows, task=Task.ASPECT):
    examples = pl.from_dicts(rows, EXAMPLE_SCHEMA)
    patterns = ScoredRows.from_examples(examples, task, np.zeros((len(rows), 3)), None).patterns
    patterns = patterns.filter(np.isin(patterns["kind"], kind))
    return [set(patterns.get_row("key", row).tolist()) for row in range(len(rows))]


def list_ngrams(text):
    words = next(sentence for sentence in text.split(".") if "lid" in sentence)
    words = re.findall(r"\w+", words)
    words = words[max(words.index("lid") - 5, 0) : words.index("lid") + 6]
    return {*words, *pairwise(words)}


def test_shared_ngrams_match_the_reference():
    random = np.random.default_rng(0)
    parts = [" ".join(random.choice([*"abcd", "ab", "ba", ".", ","], n)) for n in range(20)]
    texts = [f"{before} lid {after}" for before, after in zip(parts, parts[::-1], strict=True)]
    keys = get_keys([Kind.NGRAM, Kind.NAME], *({"text": text, "name_a": "lid"} for text in texts))
    expected = [len(a & b) for a, b in combinations(map(list_ngrams, texts), 2)]
    assert [len(a & b) for a, b in combinations(keys, 2)] == expected


@pytest.mark.parametrize("kind", list(Kind))
def test_case_spacing_and_punctuation_change_no_pattern(kind):
    texts = "The café's lid leaks, badly.", "the CAFE\u0301'S  lid leaks badly!!"
    first, second = get_keys(kind, *({"text": text, "name_a": "lid"} for text in texts))
    assert first == second


def test_emoticons_distinguish_rows():
    first, second = get_keys(
        Kind.ROW, *({"text": f"the lid {x}", "name_a": "lid"} for x in (":)", ":("))
    )
    assert first != second


def test_each_aspect_of_a_sentence_has_its_own_key():
    rows = [{"text": "Good lid, bad jug.", "name_a": name} for name in ("lid", "jug")]
    first, second = get_keys(Kind.SENTENCE, *rows)
    assert first != second


def test_entity_order_changes_no_pattern():
    rows = [
        {"text": "Ava beats Bo.", "name_a": a, "name_b": b}
        for a, b in [("Ava", "Bo"), ("Bo", "Ava")]
    ]
    first, second = get_keys(Kind.ROW, *rows, task=Task.COMPARISON)
    assert first == second


def test_stored_keys_do_not_change():
    assert get_keys(Kind.ROW, {"text": "The lid leaks.", "name_a": "lid"}) == [
        {7572090064915051307}
    ]
