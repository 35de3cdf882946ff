"""Packing texts into batches of a few fixed shapes, with spans as index arrays."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jraph
import numpy as np
from jaxtyping import ArrayLike, Int

from saecon_jax.ragged import Indices, Ragged, compute_offsets, expand_ranges
from saecon_jax.text.graphs import build_focus_graphs, build_trees
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts

ROW_LENGTH = 128
"""Attention is quadratic in this length, and all but a few sentences in a thousand fit it."""

_FOCUS_NODES_PER_WORD, _FOCUS_EDGES_PER_NODE = 2, 2


class Tokens(NamedTuple):
    """Packed rows. A token attends only within its segment; segment 0 is padding."""

    ids: Int[ArrayLike, "rows length"]
    positions: Int[ArrayLike, "rows length"]
    segments: Int[ArrayLike, "rows length"]


class PackedBatch(NamedTuple):
    """The encoder's input. Words are numbered through the batch's texts, in order."""

    tokens: Tokens
    aligned_tokens: Int[ArrayLike, " words"]
    aligned_words: Int[ArrayLike, " words"]
    """With `aligned_tokens`, each overlap of a token and a word. Padding is out of range."""
    query_ids: Int[ArrayLike, "rows length"] | None = None
    """0 for a text's tokens, and from 1 for the tokens of each query that follows it."""
    distances: Int[ArrayLike, "rows length"] | None = None
    """The distance of each token from its sequence's aspect."""


class SpanBatch(NamedTuple):
    """The targets and relations in a `PackedBatch`. Padding segment ids are out of range."""

    word_texts: Int[ArrayLike, " words"]
    target_texts: Int[ArrayLike, " targets"]
    span_words: Int[ArrayLike, " span_words"]
    span_targets: Int[ArrayLike, " span_words"]
    """With `span_words`, each word of each target."""
    pairs: Int[ArrayLike, "relations 2"]
    """Each relation's targets. A relation with one target repeats it."""
    trees: jraph.GraphsTuple | None
    """If the texts are parsed: their trees, padded to one node more than there are words."""
    focus: jraph.GraphsTuple | None
    """If the texts are parsed: a focus graph for each target, and one for padding."""


class BatchLayout(NamedTuple):
    """Which texts go into which row of a batch."""

    rows: Sequence[Sequence[int]]
    row_length: int
    row_count: int
    """The number of rows including padding."""

    @property
    def text_ids(self) -> Indices:
        """The batch's texts, in order."""
        return np.array([text_id for row in self.rows for text_id in row], np.int64)

    @property
    def size(self) -> int:
        """The padded number of tokens, and of words."""
        return self.row_count * self.row_length


class SpanCapacity(NamedTuple):
    """The padded sizes of a `SpanBatch`. Each is doubled until the batch fits."""

    texts: int
    relations: int


def compute_row_lengths(lengths: Indices) -> Indices:
    """Returns the shortest row length, `ROW_LENGTH` times a power of two, that fits each text."""
    return 1 << np.ceil(np.log2(np.maximum(lengths, ROW_LENGTH))).astype(np.int64)


def compute_text_lengths(texts: TokenizedTexts) -> Indices:
    """Returns the capacity that each text needs, for its tokens, words and their alignment."""
    return np.max([part.lengths for part in (texts.tokens, texts.words, texts.alignment)], axis=0)


def pack_rows(text_ids: Indices, lengths: Indices, row_length: int) -> list[list[int]]:
    """Packs texts into rows by best-fit decreasing. `lengths` is indexed by text id."""
    text_ids = text_ids[np.argsort(-lengths[text_ids], kind="stable")]
    rows: list[list[int]] = []
    free_space: list[tuple[int, int]] = []
    for text_id, length in zip(text_ids.tolist(), lengths[text_ids].tolist(), strict=True):
        index = bisect_left(free_space, (length, 0))
        if index == len(free_space):
            free_space.append((row_length, len(rows)))
            rows.append([])
        remaining, row = free_space.pop(index)
        rows[row].append(text_id)
        insort(free_space, (remaining - length, row))
    return rows


def group_by_row_length(text_ids: Indices, lengths: Indices) -> Iterator[tuple[int, Indices]]:
    """Yields each row length, with the texts that need it."""
    row_lengths = compute_row_lengths(lengths[text_ids])
    for row_length in np.unique(row_lengths).tolist():
        yield row_length, text_ids[row_lengths == row_length]


def list_row_counts(row_length: int, token_budget: int, *, exact: bool = False) -> list[int]:
    """Returns the row counts that `plan_batches` chooses among, in ascending order."""
    max_rows = max(token_budget // row_length, 1)
    counts = (1, 2, 4, 8, 64) if exact else (1, 8, 64)
    return [*(count for count in counts if count < max_rows), max_rows]


def plan_batches(
    lengths: Indices, token_budget: int, *, exact: bool = False
) -> Iterator[BatchLayout]:
    """Plans inference batches of at most `token_budget` tokens, or of one long row.

    Small inputs use 1, 8 or 64 rows instead, so that they do little work on padding. With `exact`,
    no batch has a padding row, at the cost of more shapes.
    """
    row_lengths, text_ids = compute_row_lengths(lengths), np.arange(len(lengths))
    while len(text_ids):
        row_length = int(row_lengths[text_ids].max())
        # A long text leaves much of its row free, which shorter texts fill.
        rows = pack_rows(text_ids, lengths, row_length)
        rows = [row for row in rows if row_lengths[row[0]] == row_length]
        text_ids = np.setdiff1d(text_ids, np.concatenate(rows), assume_unique=True)
        counts, start = list_row_counts(row_length, token_budget, exact=exact), 0
        while start < len(rows):
            limit = len(rows) - start if exact else 2 * len(rows) - 1
            row_count = max(count for count in counts if count <= limit)
            yield BatchLayout(rows[start : start + row_count], row_length, row_count)
            start += row_count


def collate_tokens(texts: TokenizedTexts, layout: BatchLayout) -> PackedBatch:
    """Packs the texts of `layout`."""
    text_ids, size = layout.text_ids, layout.size
    tokens, alignment = texts.tokens.take(text_ids), texts.alignment.take(text_ids)
    by_row = Ragged.from_lengths(np.array(list(map(len, layout.rows))))
    row_shifts = np.arange(len(by_row)) * layout.row_length - tokens.offsets[by_row.offsets[:-1]]
    starts = tokens.offsets[:-1] + row_shifts[by_row.row_ids]
    indices = starts[tokens.row_ids] + tokens.positions

    def scatter(values: np.ndarray) -> np.ndarray:
        packed = np.zeros(size, np.int32)
        packed[indices] = values
        return packed.reshape(-1, layout.row_length)

    positions = tokens.columns.get("position", tokens.positions)
    first_words = compute_offsets(texts.words.lengths[text_ids])
    return PackedBatch(
        Tokens(*map(scatter, (tokens["id"], positions, tokens.row_ids + 1))),
        pad_indices(starts[alignment.row_ids] + alignment["token"], size),
        pad_indices(first_words[alignment.row_ids] + alignment["word"], size, size),
        *(scatter(tokens[name]) for name in ("query_id", "distance") if name in tokens.columns),
    )


def split_relations(
    examples: EncodedExamples,
    layout: BatchLayout,
    capacity: SpanCapacity,
    fixed_size: int | None = None,
) -> Iterator[Indices]:
    """Yields the relations of the batch's texts, in groups that bound a `SpanBatch`'s size.

    With `fixed_size`, every group of several relations fits that size in `collate_spans`.
    """
    relation_ids = examples.relations_by_text.take(layout.text_ids)["id"]
    if not len(relation_ids):
        return
    word_counts = examples.target_words.lengths[examples.pairs[relation_ids]].sum(axis=1)
    if "head" in examples.texts.words.columns:  # Focus graphs have an edge for each pair of words.
        costs = word_counts * examples.texts.words.lengths[examples.text_ids[relation_ids]]
        limit = 4 * _FOCUS_NODES_PER_WORD * _FOCUS_EDGES_PER_NODE * layout.size
        if fixed_size is not None:
            limit = fixed_size - 1  # One node is for padding.
    else:
        costs, limit = word_counts, layout.size
    totals, start = compute_offsets(costs), 0
    while start < len(relation_ids):
        end = int(totals.searchsorted(totals[start] + limit, "right")) - 1
        end = min(max(end, start + 1), start + capacity.relations)
        yield relation_ids[start:end]
        start = end


def collate_spans(
    examples: EncodedExamples,
    layout: BatchLayout,
    relation_ids: Indices,
    capacity: SpanCapacity,
    fixed_size: int | None = None,
) -> SpanBatch:
    """Indexes the targets of `relation_ids`, which must be in the texts of `layout`.

    `fixed_size` replaces the initial capacity for span words and for focus nodes.
    """
    text_ids, size = layout.text_ids, layout.size
    lengths = examples.texts.words.lengths[text_ids]
    target_ids, pairs = np.unique(examples.pairs[relation_ids].ravel(), return_inverse=True)
    order = text_ids.argsort()
    target_texts = order[text_ids[order].searchsorted(examples.target_texts[target_ids])]
    target_words = examples.target_words.take(target_ids)
    span_words = compute_offsets(lengths)[target_texts][target_words.row_ids] + target_words["word"]
    relation_count = grow_capacity(capacity.relations, len(relation_ids))
    target_count = 2 * relation_count
    span_size = grow_capacity(fixed_size or size, len(span_words))

    trees = focus = None
    if "head" in examples.texts.words.columns:
        words = examples.texts.words.take(text_ids)
        text_count = grow_capacity(capacity.texts, len(text_ids))
        trees = jraph.pad_with_graphs(build_trees(words), size + 1, size, text_count + 1)
        mentions = examples.mentions.take(target_ids)
        focus = build_focus_graphs(words, target_texts, mentions, target_words)
        required = max(focus.n_node.sum(), focus.n_edge.sum() // _FOCUS_EDGES_PER_NODE) + 1
        node_count = grow_capacity(fixed_size or _FOCUS_NODES_PER_WORD * size, required)
        edge_count = _FOCUS_EDGES_PER_NODE * node_count
        focus = jraph.pad_with_graphs(focus, node_count, edge_count, target_count + 1)
    return SpanBatch(
        pad_indices(np.arange(len(text_ids)).repeat(lengths), size, size),
        pad_indices(target_texts, target_count),
        pad_indices(span_words, span_size),
        pad_indices(target_words.row_ids, span_size, target_count),
        pad_indices(pairs, 2 * relation_count).reshape(-1, 2),
        trees,
        focus,
    )


def get_word_indices(texts: TokenizedTexts, layout: BatchLayout) -> Indices:
    """Returns the index in `texts.words` of each word of the batch."""
    return expand_ranges(texts.words.offsets[layout.text_ids], texts.words.lengths[layout.text_ids])


def pad_indices(values: Indices, size: int, fill_value: int = 0) -> Int[np.ndarray, " size"]:
    """Returns `values` as int32, padded to `size`."""
    padded = np.full(size, fill_value, np.int32)
    padded[: len(values)] = values
    return padded


def grow_capacity(capacity: int, required: int | np.integer) -> int:
    """Doubles `capacity` until it reaches `required`, which keeps compiled shapes few."""
    while capacity < required:
        capacity *= 2
    return capacity
