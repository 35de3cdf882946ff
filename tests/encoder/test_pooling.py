"""Token, target and text pooling against per-row means."""

import jax
import numpy as np
import pytest
from flax import nnx

from saecon_jax.comparison.model import pool_target_and_text
from saecon_jax.encoder.network import pool_targets, pool_tokens
from saecon_jax.schema import Task
from saecon_jax.text.batching import BatchLayout, SpanCapacity, collate_spans, collate_tokens
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts
from tests.support import perturb_params
from tests.text.builders import (
    build_ragged,
    build_relations,
    build_strings,
    list_mention_words,
    sample_examples,
    sample_texts,
)

CAPACITY = SpanCapacity(texts=4, relations=16)
VECTORS = np.random.default_rng(0).normal(size=(32, 6)).astype(np.float32)


def test_pool_tokens_averages_the_tokens_that_overlap_each_word():
    tokens = build_ragged([[(1, 0, 1), (2, 1, 3)], [], [(3, 0, 1)]], "id", "start", "end")
    words = build_ragged([[(0, 2), (2, 3), (4, 5)], [], [(0, 1)]], "start", "end")
    texts = TokenizedTexts.from_words(build_strings(["ab. c", "", "d"]), tokens, words)
    batch = collate_tokens(texts, BatchLayout([[0, 1], [2]], 16, 2))
    expected = np.zeros_like(VECTORS)
    expected[[0, 1, 3]] = VECTORS[:2].mean(axis=0), VECTORS[1], VECTORS[16]
    pooled = jax.jit(pool_tokens)(VECTORS.reshape(2, 16, 6), batch)
    np.testing.assert_allclose(pooled, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_pooling_projects_the_means_of_each_target_and_its_text(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(2, 10, 3)
    examples, layout = sample_examples(random, lengths), BatchLayout([[2, 1, 0]], 32, 1)
    spans = collate_spans(examples, layout, np.arange(len(examples)), CAPACITY)
    projection = perturb_params(nnx.Linear(12, 4, rngs=nnx.Rngs(0)))
    pooled = np.asarray(jax.jit(pool_target_and_text)(VECTORS, spans, projection))
    text_vectors = np.split(VECTORS, lengths[::-1].cumsum())[2::-1]
    for relation_id, targets in enumerate(list_mention_words(examples)):
        words = text_vectors[examples.text_ids[relation_id]]
        means = np.array([[*words[np.concatenate(t)].mean(0), *words.mean(0)] for t in targets])
        expected = np.tanh(projection(means))
        np.testing.assert_allclose(pooled[spans.pairs[relation_id]], expected, atol=1e-5)


def test_target_without_mentions_pools_to_zeros():
    texts = sample_texts(np.random.default_rng(0), [3])
    annotations = build_relations(texts.texts, [(0, Task.COMPARISON, [], [(2, 3)])])
    examples = EncodedExamples.from_annotations(annotations, texts)
    spans = collate_spans(examples, BatchLayout([[0]], 32, 1), np.array([0]), CAPACITY)
    pooled = np.asarray(jax.jit(pool_targets)(VECTORS, spans))
    np.testing.assert_allclose(pooled[spans.pairs[0]], [np.zeros(6), VECTORS[1]])
