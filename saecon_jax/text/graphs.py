"""Dependency trees and focus graphs, as jraph graphs over the concatenated words of a batch."""

from dataclasses import replace
from typing import NamedTuple

import jraph
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from saecon_jax.ragged import Indices, Ragged, compute_offsets, expand_ranges
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts


class FocusNodes(NamedTuple):
    """The nodes of focus graphs: for each target, one for every word of its text."""

    word: Int[ArrayLike, " nodes"]
    """The node's index among the words of the batch."""
    distance: Float[ArrayLike, " nodes"]
    """The tree distance to the nearest mention, averaged over that mention's words."""
    in_target: Bool[ArrayLike, " nodes"]


def dependency_graph(
    heads: Int[np.ndarray, " words"], relations: Int[np.ndarray, " words"]
) -> jraph.GraphsTuple:
    """Builds a graph with an edge from each word's head to the word.

    Args:
        heads: The index of each word's head. A root is its own head.
        relations: The dependency label of each word, which becomes its edge's feature.

    Returns:
        One graph, without node features.
    """
    children = np.flatnonzero(heads != np.arange(len(heads))).astype(np.int32)
    return jraph.GraphsTuple(
        nodes=None,
        edges=relations[children],
        senders=heads[children],
        receivers=children,
        globals=None,
        n_node=np.array([len(heads)], np.int32),
        n_edge=np.array([len(children)], np.int32),
    )


def get_global_heads(words: Ragged) -> Int[np.ndarray, " words"]:
    """Returns each word's head as an index into the concatenated `words`."""
    return (words["head"] + words.offsets[words.row_ids]).astype(np.int32)


def build_trees(words: Ragged) -> jraph.GraphsTuple:
    """Returns the `dependency_graph` of each row of parsed `words`, batched."""
    graph = dependency_graph(get_global_heads(words), words["dependency"].astype(np.int32))
    edge_counts = np.bincount(words.row_ids[graph.receivers], minlength=len(words))
    return graph._replace(
        n_node=words.lengths.astype(np.int32), n_edge=edge_counts.astype(np.int32)
    )


def compute_depths(heads: Int[np.ndarray, " words"]) -> Int[np.ndarray, " words"]:
    """Returns each word's distance from its root."""
    depths = (heads != np.arange(len(heads))).astype(np.int64)
    while (heads[heads] != heads).any():
        depths, heads = depths + depths[heads], heads[heads]
    return depths


def compute_tree_distances(
    heads: Int[np.ndarray, " words"], sources: Indices, destinations: Indices
) -> Float[np.ndarray, " pairs"]:
    """Returns the length of the undirected path between each pair of words, or infinity."""
    depths, distances = compute_depths(heads), np.zeros(len(sources))
    pending = np.arange(len(sources))
    # The deeper word of each pair moves to its head until the two meet.
    while len(pending):
        is_deeper = depths[sources] >= depths[destinations]
        deeper, other = np.where(is_deeper, [sources, destinations], [destinations, sources])
        distances[pending] += np.where(deeper == other, 0, np.where(depths[deeper], 1, np.inf))
        active = (deeper != other) & (depths[deeper] > 0)
        pending, sources, destinations = pending[active], heads[deeper[active]], other[active]
    return distances


def build_focus_graphs(
    words: Ragged, target_texts: Indices, mentions: Ragged, target_words: Ragged
) -> jraph.GraphsTuple:
    """Builds a graph for each target, with an edge from every word to each of the target's words.

    Args:
        words: The parsed words of the batch's texts.
        target_texts: The row of `words` that each target is in.
        mentions: Each target's `first_word` and `end_word` ranges.
        target_words: Each target's distinct `word` indices.

    Returns:
        The batched graphs, with `FocusNodes`.
    """
    lengths, first_words = words.lengths[target_texts], words.offsets[target_texts]
    first_nodes = compute_offsets(lengths)

    # One row for each mention, and one path for each pair of a mention's word and a text's word.
    targets, widths = mentions.row_ids, mentions["end_word"] - mentions["first_word"]
    by_mention = Ragged.from_lengths(lengths[targets] * (widths > 0))
    path_counts = widths[by_mention.row_ids]
    sources = expand_ranges(first_words[targets], by_mention.lengths).repeat(path_counts)
    mention_starts = (first_words[targets] + mentions["first_word"])[by_mention.row_ids]
    paths = compute_tree_distances(
        get_global_heads(words), sources, expand_ranges(mention_starts, path_counts)
    )
    paths = np.minimum(paths, by_mention.lengths[by_mention.row_ids].repeat(path_counts))
    means = Ragged.from_lengths(path_counts).reduce(np.add, paths, 0) / path_counts
    distances = np.full(first_nodes[-1], np.inf, np.float32)
    np.minimum.at(distances, expand_ranges(first_nodes[targets], by_mention.lengths), means)

    owners = target_words.row_ids
    own_nodes = first_nodes[owners] + target_words["word"]
    in_target = np.zeros(first_nodes[-1], bool)
    in_target[own_nodes] = True
    node_words = expand_ranges(first_words, lengths).astype(np.int32)
    return jraph.GraphsTuple(
        nodes=FocusNodes(node_words, np.nan_to_num(distances, posinf=0), in_target),
        edges=None,
        senders=expand_ranges(first_nodes[owners], lengths[owners]).astype(np.int32),
        receivers=own_nodes.repeat(lengths[owners]).astype(np.int32),
        globals=None,
        n_node=lengths.astype(np.int32),
        n_edge=(lengths * target_words.lengths).astype(np.int32),
    )


def merge_mentions(examples: EncodedExamples) -> EncodedExamples:
    """Contracts each mention to one word, attached where its shallowest word was attached.

    Each relation gets its own copy of its text, since its mentions determine the tree.
    """
    texts = examples.texts.take(examples.text_ids)
    words, mentions = texts.words, examples.mentions.take(examples.pairs.ravel())
    first = words.offsets[mentions.row_ids // 2] + mentions["first_word"]
    widths = mentions["end_word"] - mentions["first_word"]
    starts_node = np.ones(words.offsets[-1], bool)
    starts_node[expand_ranges(first + 1, np.maximum(widths - 1, 0))] = False
    nodes, heads = words.filter(starts_node), get_global_heads(words)
    node_ids = np.cumsum(starts_node) - 1
    shallowest = np.lexsort((compute_depths(heads), node_ids))[starts_node]
    local_ids = node_ids - nodes.offsets[words.row_ids]
    nodes = nodes.with_columns(
        end=words["end"][np.roll(starts_node, -1)],
        head=local_ids[heads[shallowest]],
        dependency=words["dependency"][shallowest],
    )
    aligned_words = words.offsets[texts.alignment.row_ids] + texts.alignment["word"]
    alignment = texts.alignment.with_columns(word=local_ids[aligned_words])
    merged: TokenizedTexts = replace(texts, words=nodes, alignment=alignment)
    return EncodedExamples.from_annotations(examples.annotations.separate_relations(), merged)
