"""How SAECON rebalances, reorders and augments its rows before training."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saecon_jax.config.base import load_config
from saecon_jax.datasets.markup import parse_markup
from saecon_jax.datasets.records import ONE_HOT, build_annotations
from saecon_jax.models.saecon import (
    ImbalanceConfig,
    SaeconConfig,
    SaeconModel,
    rebalance,
    sample_epoch_rows,
)
from saecon_jax.schema import Task
from saecon_jax.text.batching import BatchLayout, SpanCapacity, collate_spans
from saecon_jax.text.preprocessing import EncodedExamples
from tests.text.builders import build_relations, list_relations, sample_texts

BETTER, WORSE, NONE = range(3)


def build_comparisons(labels):
    texts = [f"A, B {number}" for number in range(len(labels))]
    relations = [(index, Task.COMPARISON, [(0, 1)], [(3, 4)]) for index in range(len(labels))]
    return build_relations(texts, relations).with_label_probs(ONE_HOT[labels])


def test_flip_appends_each_preference_with_the_opposite_label():
    comparisons = build_comparisons([BETTER, NONE, WORSE])
    flipped = rebalance(comparisons, ImbalanceConfig(flip=True), np.random.default_rng(0))
    assert flipped.labels.tolist() == [BETTER, NONE, WORSE, WORSE, BETTER]


def test_flip_swaps_each_entity_together_with_its_distances():
    random = np.random.default_rng(0)
    texts = sample_texts(random, [7])
    comparisons = build_relations(texts.texts, [(0, Task.COMPARISON, [(0, 1)], [(6, 9)])])
    comparisons = comparisons.with_label_probs(ONE_HOT[[BETTER]])
    flipped = rebalance(comparisons, ImbalanceConfig(flip=True), random)
    examples = EncodedExamples.from_annotations(flipped, texts.take(np.array([0, 0])))
    spans = collate_spans(examples, BatchLayout([[0, 1]], 128, 1), np.arange(2), SpanCapacity(2, 2))
    distances, in_target = (part[:28].reshape(4, 7)[spans.pairs] for part in spans.focus.nodes[1:])
    np.testing.assert_array_equal(distances[1], distances[0, ::-1])
    assert [np.flatnonzero(mask).tolist() for mask in in_target[1]] == [[3, 4], [0]]


def test_upsampling_equalizes_the_classes_and_keeps_every_row():
    comparisons = build_comparisons([BETTER] * 2 + [WORSE] + [NONE] * 5)
    upsampled = rebalance(comparisons, ImbalanceConfig(upsample=True), np.random.default_rng(0))
    assert np.bincount(upsampled.labels).tolist() == [5, 5, 5]
    actual, expected = (
        set(zip(map(repr, list_relations(part)), part.labels, strict=True))
        for part in (upsampled, comparisons)
    )
    assert actual == expected


@given(st.lists(st.integers(0, 2), min_size=2), st.floats(0, 1), st.integers(1, 5))
def test_epochs_cover_all_rows_and_each_has_every_preference(labels, none_limit, epoch_count):
    labels = np.array(labels)
    epochs = sample_epoch_rows(labels, none_limit, epoch_count, seed=0)
    assert set(np.concatenate(epochs)) == set(range(len(labels)))
    for rows in epochs:
        assert len(set(rows)) == len(rows)
        assert np.sum(labels[rows] != NONE) == np.sum(labels != NONE)


def test_none_rows_are_limited_to_their_fraction():
    labels = np.repeat([BETTER, WORSE, NONE], [15, 5, 80])
    assert list(map(len, sample_epoch_rows(labels, 0.6, 4, seed=0))) == [50] * 4


@pytest.fixture(scope="module")
def augment_epochs(tiny_settings):
    settings = {"lessons.names": 1, "lessons.wording": 1, "lessons.aspect_pairs": 0.5}
    config = load_config(SaeconConfig, "saecon-paper", tiny_settings | settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SaeconModel, "initialize_network", lambda self, encoder: None)
        model = SaeconModel.create(config, Task.COMPARISON, {})
    model._aspects = build_annotations([parse_markup("The [lid]+ is strong.")])
    texts = [*(f"Oak is stronger than pine {number}." for number in range(20)), "Oak, elm, oak"]
    relations = [(index, Task.COMPARISON, [(0, 3)], [(21, 25)]) for index in range(20)]
    relations.append((20, Task.COMPARISON, [(0, 3), (10, 13)], [(5, 8)]))
    comparisons = build_relations(texts, relations).with_label_probs(
        ONE_HOT[[BETTER] * 20 + [NONE]]
    )
    return lambda: [
        epoch.texts["text"].to_list() for epoch in model._augment_epochs(comparisons, 2)
    ]


def test_augmented_epochs_are_deterministic(augment_epochs):
    assert augment_epochs() == augment_epochs()


def test_augmented_epochs_differ_and_add_rows(augment_epochs):
    first, second = augment_epochs()
    assert first != second
    assert 41 <= len(first) <= 51


def test_row_with_a_repeated_entity_is_not_rewritten(augment_epochs):
    assert all("Oak, elm, oak" in texts for texts in augment_epochs())
