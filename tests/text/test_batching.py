"""Packing and both collators against per-text references."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from saecon_jax.text.batching import (
    ROW_LENGTH,
    SpanCapacity,
    collate_spans,
    collate_tokens,
    get_word_indices,
    grow_capacity,
    pack_rows,
    plan_batches,
    split_relations,
)
from tests.text.builders import list_mention_words, list_rows, sample_examples, sample_texts, seeds

text_lengths = st.lists(st.integers(1, 300) | st.integers(1, 30), max_size=20)


@given(text_lengths, st.sampled_from([128, 1024, 16_384]))
@example([], 128)
def test_plan_batches_uses_each_text_once_within_the_budget(lengths, token_budget):
    lengths = np.array(lengths, np.int64)
    layouts = list(plan_batches(lengths, token_budget))
    assert sorted(i for layout in layouts for i in layout.text_ids) == list(range(len(lengths)))
    for layout in layouts:
        assert layout.size <= max(token_budget, layout.row_length)
        assert len(layout.rows) <= layout.row_count
        assert max(lengths[row].sum() for row in layout.rows) <= layout.row_length


def test_packed_rows_are_nearly_full():
    lengths = np.random.default_rng(0).integers(5, 60, 500)
    rows = pack_rows(np.arange(500), lengths, ROW_LENGTH)
    assert lengths.sum() > 0.97 * ROW_LENGTH * len(rows)


def test_short_texts_fill_the_rows_of_long_ones():
    layouts = plan_batches(np.array([100, 150, 120]), 1024)
    assert [(x.row_length, x.rows) for x in layouts] == [(256, [[1, 0]]), (128, [[2]])]


def test_capacities_are_sufficient_and_few():
    capacities = [grow_capacity(4, required) for required in range(4097)]
    assert all(capacity >= required for required, capacity in enumerate(capacities))
    assert len(set(capacities)) == 11


@settings(max_examples=30)
@given(text_lengths, seeds)
def test_collate_tokens_keeps_each_token_position_and_word(lengths, seed):
    texts = sample_texts(np.random.default_rng(seed), lengths)
    token_ids = list_rows(texts.tokens, "id")
    for layout in plan_batches(texts.tokens.lengths, 1024):
        batch, text_ids = collate_tokens(texts, layout), layout.text_ids.tolist()
        expected = np.zeros((layout.row_count, layout.row_length, 3), int)
        for index, row in enumerate(layout.rows):
            tokens = [
                (token_id, position, text_ids.index(text_id) + 1)
                for text_id in row
                for position, token_id in enumerate(token_ids[text_id])
            ]
            expected[index, : len(tokens)] = tokens
        np.testing.assert_array_equal(np.stack(batch.tokens, axis=-1), expected)
        is_valid = batch.aligned_words < layout.size
        np.testing.assert_array_equal(
            batch.aligned_tokens[is_valid], np.flatnonzero(expected[..., 2])
        )
        np.testing.assert_array_equal(batch.aligned_words[is_valid], np.arange(is_valid.sum()))


@settings(max_examples=30)
@given(text_lengths, seeds)
def test_collate_spans_indexes_the_words_of_every_relation(lengths, seed):
    examples = sample_examples(np.random.default_rng(seed), lengths)
    words, capacity, seen_ids = examples.texts.words, SpanCapacity(texts=2, relations=4), []
    mention_words = list_mention_words(examples)
    for layout in plan_batches(words.lengths, 1024):
        word_ids = get_word_indices(examples.texts, layout)
        for relation_ids in split_relations(examples, layout, capacity):
            spans = collate_spans(examples, layout, relation_ids, capacity)
            assert spans.pairs.shape == (capacity.relations, 2)
            seen_ids += relation_ids.tolist()
            for relation_id, pair in zip(relation_ids, spans.pairs, strict=False):
                start, end = words.offsets[examples.text_ids[relation_id] + np.arange(2)]
                for target, mentions in zip(pair, mention_words[relation_id], strict=True):
                    target_words = word_ids[spans.span_words[spans.span_targets == target]]
                    np.testing.assert_array_equal(target_words, start + np.concatenate(mentions))
                    in_text = np.flatnonzero(spans.word_texts == spans.target_texts[target])
                    np.testing.assert_array_equal(word_ids[in_text], np.arange(start, end))
    assert sorted(seen_ids) == list(range(len(examples)))


def test_collate_spans_without_relations_gives_only_padding():
    examples = sample_examples(np.random.default_rng(0), [1])
    [layout] = plan_batches(examples.texts.words.lengths, 128)
    spans = collate_spans(examples, layout, np.zeros(0, int), SpanCapacity(texts=2, relations=4))
    assert set(spans.span_targets) == {len(spans.target_texts)}
