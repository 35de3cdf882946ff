"""The methods of `Annotations` against lists of `(text, task, spans_a, spans_b)`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from saecon_jax.annotations import Annotations, factorize_strings
from saecon_jax.schema import Task
from tests.text.builders import build_relations, build_strings, list_relations

TEXTS = ["first", "second", "first", "unused"]
TARGETS = [[], [(0, 1)], [(0, 2)], [(2, 3)], [(0, 1), (4, 5)]]


@pytest.fixture(params=[0, 1, 2, 9, 120])
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def relations(random, request):
    """As many relations as the seed."""
    rows = []
    for _ in range(request.node.callspec.params["random"]):
        a, b = (TARGETS[index] for index in random.integers(len(TARGETS), size=2))
        targets = (Task.COMPARISON, a, b) if random.random() < 0.7 else (Task.ASPECT, a, [])
        rows.append((int(random.integers(3)), *targets))
    return rows


@pytest.fixture
def annotations(random, relations):
    label_probs = random.dirichlet(np.ones(3), len(relations))
    return build_relations(TEXTS, relations).with_label_probs(label_probs)


@pytest.fixture
def rows(relations):
    return [(TEXTS[text_id], *rest) for text_id, *rest in relations]


@pytest.mark.parametrize("strings", [[], [""], ["b", "a", "", "b", "B", "a"]])
def test_factorize_strings_numbers_in_order_of_first_occurrence(strings):
    distinct, indices = factorize_strings(build_strings(strings))
    assert distinct.to_list() == list(dict.fromkeys(strings))
    assert [distinct[index] for index in indices.tolist()] == strings


def test_get_mentions_inverts_from_mentions(annotations, rows):
    assert list_relations(annotations) == rows


def test_get_mentions_ignores_span_order(annotations, rows):
    assert list_relations(replace(annotations, spans=annotations.spans.reverse())) == rows


def test_concatenate_renumbers_texts_and_targets(annotations, rows):
    other = build_relations(["other"], [(0, Task.ASPECT, [(1, 4)], [])])
    joined = Annotations.concatenate([annotations, build_relations([], []), other, annotations])
    assert list_relations(joined) == [*rows, ("other", Task.ASPECT, [(1, 4)], []), *rows]


def test_take_keeps_only_used_texts(random, annotations, rows):
    indices = random.choice(len(rows), len(rows) // 2)
    taken = annotations.take(indices)
    assert list_relations(taken) == [rows[index] for index in indices]
    assert len(taken.texts) == len(set(annotations.text_ids[indices]))
    np.testing.assert_array_equal(taken.label_probs, annotations.label_probs[indices])


@pytest.mark.parametrize("text_ids", [[], [3, 1, 0]])
def test_take_texts_keeps_their_relations(annotations, relations, rows, text_ids):
    taken = annotations.take_texts(np.array(text_ids, np.int64))
    assert taken.texts["text"].to_list() == [TEXTS[text_id] for text_id in text_ids]
    expected = [row for row, source in zip(rows, relations, strict=True) if source[0] in text_ids]
    assert list_relations(taken) == expected


def test_separate_relations_copies_texts(annotations, rows):
    separated = annotations.separate_relations()
    assert list_relations(separated) == rows
    assert separated.text_ids.tolist() == list(range(len(rows)))


def test_merge_equal_texts_stores_each_text_once(annotations, rows):
    merged = annotations.merge_equal_texts()
    assert list_relations(merged) == rows
    assert merged.texts["text"].to_list() == ["first", "second", "unused"]


def test_canonical_order_swaps_targets_and_labels(annotations, rows):
    ordered, is_swapped = annotations.canonicalize_pair_order()
    expected_mask = [task == Task.COMPARISON and a[:1] > b[:1] for _, task, a, b in rows]
    assert is_swapped.tolist() == expected_mask
    assert list_relations(ordered) == [
        (text, task, b, a) if swap else (text, task, a, b)
        for (text, task, a, b), swap in zip(rows, expected_mask, strict=True)
    ]
    assert ordered.label_probs.tolist() == [
        [worse, better, none] if swap else [better, worse, none]
        for (better, worse, none), swap in zip(annotations.label_probs, expected_mask, strict=True)
    ]


def test_deduplicate_returns_distinct_relations_and_their_inverse(annotations, relations, rows):
    distinct, inverse = annotations.deduplicate()
    distinct_rows = list_relations(distinct)
    assert [distinct_rows[index] for index in inverse] == rows
    assert len(distinct) == len(set(map(repr, relations)))


def test_deduplicate_distinguishes_categories():
    annotations = build_relations(["text"], [(0, Task.CATEGORY, [], [])] * 3)
    relations = annotations.relations.with_columns(category=pl.Series(["price", "food", "price"]))
    assert replace(annotations, relations=relations).deduplicate()[1].tolist() == [0, 1, 0]
