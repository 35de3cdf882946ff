"""Tree distances, focus graphs and mention merging against per-sentence references."""

import jraph
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from saecon_jax.text.graphs import (
    build_focus_graphs,
    build_trees,
    compute_tree_distances,
    merge_mentions,
)
from tests.text.builders import (
    list_mention_words,
    list_rows,
    sample_examples,
    sample_heads,
    sample_texts,
    seeds,
)

text_lengths = st.lists(st.integers(0, 12), max_size=4)


def compute_shortest_paths(heads):
    if not (length := len(heads)):
        return np.zeros((0, 0))
    edges = coo_array((np.ones(length), (heads, np.arange(length))), shape=(length, length))
    return csgraph.shortest_path(edges.tocsr(), directed=False)


def compute_depth(heads, word):
    return 0 if heads[word] == word else 1 + compute_depth(heads, heads[word])


@given(st.integers(0, 30), st.integers(1, 3), seeds)
@example(0, 1, 0)
def test_tree_distances_match_shortest_paths(length, root_count, seed):
    heads = sample_heads(np.random.default_rng(seed), length, root_count)
    distances = compute_tree_distances(heads, *np.indices((length, length)).reshape(2, -1))
    np.testing.assert_array_equal(distances, compute_shortest_paths(heads).ravel())


@settings(max_examples=30)
@given(text_lengths, seeds)
@example([], 0)
def test_trees_have_an_edge_from_each_head(lengths, seed):
    words = sample_texts(np.random.default_rng(seed), lengths).words
    trees = build_trees(words)
    expected = [
        [(head + start, i + start, label) for i, (head, label) in enumerate(row) if head != i]
        for row, start in zip(list_rows(words, "head", "dependency"), words.offsets, strict=False)
    ]
    edges = list(zip(trees.senders, trees.receivers, trees.edges, strict=True))
    assert edges == [edge for row in expected for edge in row]
    assert trees.n_edge.tolist() == list(map(len, expected))
    assert trees.n_node.tolist() == lengths


@settings(max_examples=30)
@given(text_lengths, seeds)
@example([], 0)
def test_focus_graphs_match_the_reference(lengths, seed):
    examples = sample_examples(np.random.default_rng(seed), lengths)
    words = examples.texts.words
    focus = build_focus_graphs(
        words, examples.target_texts, examples.mentions, examples.target_words
    )
    assert len(focus.n_node) == len(examples.target_texts)
    graphs = jraph.unbatch_np(focus) if len(examples) else []
    rows = zip(examples.text_ids, examples.pairs, list_mention_words(examples), strict=True)
    for text_id, pair, targets in rows:
        length = lengths[text_id]
        paths = np.minimum(compute_shortest_paths(words.get_row("head", text_id)), length)
        for target_id, mentions in zip(pair, targets, strict=True):
            graph, target_words = graphs[target_id], np.concatenate(mentions).tolist()
            distances = np.min([paths[mention].mean(axis=0) for mention in mentions], axis=0)
            np.testing.assert_allclose(graph.nodes.distance, distances, rtol=1e-6)
            assert (graph.nodes.word - words.offsets[text_id]).tolist() == list(range(length))
            assert np.flatnonzero(graph.nodes.in_target).tolist() == target_words
            edges = list(zip(graph.receivers, graph.senders, strict=True))
            assert edges == [(word, other) for word in target_words for other in range(length)]


@settings(max_examples=30)
@given(text_lengths, seeds)
@example([], 0)
def test_merge_mentions_contracts_each_mention_to_its_shallowest_word(lengths, seed):
    examples = sample_examples(np.random.default_rng(seed), lengths)
    merged, words = merge_mentions(examples), examples.texts.words
    assert len(merged.texts) == len(examples)
    for index, targets in enumerate(list_mention_words(examples)):
        heads, labels = (words.get_row(c, examples.text_ids[index]) for c in ("head", "dependency"))
        mentions = targets[0] + targets[1]
        others = set(range(len(heads))).difference(*mentions)
        groups = sorted(mentions + [[word] for word in others])
        node_ids = [node_id for node_id, group in enumerate(groups) for _ in group]
        roots = [min(group, key=lambda w, h=heads: compute_depth(h, w)) for group in groups]
        assert list_rows(merged.texts.words, "start", "end", "head", "dependency")[index] == [
            (2 * group[0], 2 * group[-1] + 1, node_ids[heads[root]], labels[root])
            for group, root in zip(groups, roots, strict=True)
        ]
        assert merged.texts.alignment.get_row("word", index).tolist() == node_ids
        target_words = list_rows(merged.target_words.take(merged.pairs[index]), "word")
        assert target_words == [list(map(groups.index, target)) for target in targets]
