"""Discourse links, clauses, and the lexicon's analysis of a clause."""

import numpy as np
import pytest

from saecon_jax.io.inputs import open_table
from saecon_jax.labeling import lexicon
from saecon_jax.labeling.discourse import link_items, locate_items
from saecon_jax.labeling.items import deduplicate_rows
from saecon_jax.labeling.nodes import Link
from saecon_jax.schema import SENTIMENT_TASKS
from saecon_jax.text import matching


def build_items(*rows, column="aspect"):
    records = [dict(zip(["text", column, "review_id"], row, strict=False)) for row in rows]
    return deduplicate_rows(*open_table(records, SENTIMENT_TASKS), np.full(len(rows), -1))


def find_links(*rows, column="aspect"):
    items = build_items(*rows, column=column)
    result, names = link_items(items, locate_items(items)[0]), items.table.get_strings(column)
    return {
        (names[int(previous)], name): Link(link)
        for name, previous, link in zip(names, result.previous, result.links, strict=True)
        if link
    }


@pytest.mark.parametrize(
    ("text", "link"),
    [
        ("The tea and the cake were fine.", Link.SAME_SENTENCE),
        ("The tea was fine, BUT the cake was dry.", Link.SHIFT),
        ("The tea and the cake were fine, but dear.", None),
        ("The tea had butter like the cake.", Link.SAME_SENTENCE),
        ("The tea was fine. The cake too!", Link.NEXT_SENTENCE),
        ('The tea was fine. "However, the cake was dry."', Link.SHIFT),
        ("The tea was fine. The cake was dry, though.", None),
        ("The tea was fine but dear. The cake too.", None),
        ("The tea was fine. We sat. The cake was dry.", None),
        ("The tea at St. Ann's beats the cake.", Link.SAME_SENTENCE),
        ("The tea was fine.<br>The cake too.", Link.NEXT_SENTENCE),
    ],
)
def test_link_depends_on_sentences_and_shift_words(text, link):
    assert find_links((text, "cake"), (text, "tea")) == ({("tea", "cake"): link} if link else {})


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
def test_texts_are_linked_only_within_a_review(chunk_bytes, monkeypatch):
    monkeypatch.setattr(matching, "_CHUNK_BYTES", chunk_bytes)
    rows = [
        ("Weak tea and jam.", "jam", "a"),
        ("Good soup.", "soup", "b"),
        ("Dry cake.", "cake", "A "),
        ("Dry cake.", "absent", "a"),
        ("Weak tea and jam.", "tea", "a"),
        ("Old fish.", "fish", ""),
        ("Hot pie.", "pie", ""),
    ]
    assert find_links(*rows) == {
        ("tea", "jam"): Link.SAME_SENTENCE,
        ("jam", "cake"): Link.NEXT_SENTENCE,
    }


def test_categories_are_linked_by_their_whole_text():
    rows = [("Tasty but dear.", "food"), ("Tasty but dear.", "price")]
    assert find_links(*rows, column="category") == {("food", "price"): Link.SHIFT}


@pytest.mark.parametrize(
    ("text", "aspect", "expected"),
    [
        ("Hi. Dull, but the lid fits, yet it leaks. Bye.", "lid", "but the lid fits, "),
        ("Caf\u00e9 \U0001f389 but the lid fits", "lid", "but the lid fits"),
        ("$ !", "$", "$ !"),
    ],
)
def test_clause_ends_at_shift_words_and_sentence_boundaries(text, aspect, expected):
    mentions, _ = locate_items(build_items(("A but", "a"), (text, aspect), ("but z", "z")))
    assert set(mentions["clause"]) == {"A ", expected, "but z"}


def analyze_text(text):
    return lexicon.analyze_clauses(locate_items(build_items((text, "lid")))[0])


LEXICON_CASES = [
    ("The lid is strong.", 1, "strong"),
    ("The lid isn't very strong.", 0, "not strong"),
    ("The lid isn\u2019t strong.", 0, "not strong"),
    ("No one would call the lid strong.", -1, "strong"),
    ("If only the lid were strong.", -1, "lid+strong"),
    ("The lid is strong and filthy.", -1, "filthi"),
    ("The base is filthy but the lid closes firmly.", -1, "lid+close"),
    ("A na\u00efve lid design.", -1, "lid+design"),
]


@pytest.mark.usefixtures("tiny_lexicon")
@pytest.mark.parametrize(("text", "label", "feature"), LEXICON_CASES)
class TestLexicon:
    def test_only_an_unambiguous_clause_has_an_easy_label(self, text, label, feature):
        labels = lexicon.compute_easy_labels(analyze_text(text), 1, ["negative", "positive"])
        assert labels.tolist() == [label]

    def test_features_are_stems_and_bigrams(self, text, label, feature):
        assert feature in lexicon.build_lexicon_features(analyze_text(text))["name"]

    def test_opinion_words_count_only_in_the_clause(self, text, label, feature):
        assert len(lexicon.find_opinion_nodes(analyze_text(text))) == ("strong" in text)


def test_negation_does_not_reach_the_next_row(tiny_lexicon):
    mentions, _ = locate_items(build_items(("A lid, or not", "lid"), ("Strong lid", "lid")))
    words = lexicon.analyze_clauses(mentions)
    assert lexicon.compute_easy_labels(words, 2, ["negative", "positive"]).tolist() == [-1, 1]
