"""Each aspect's sentence and clause, and the discourse links between consecutive aspects."""

from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.annotations import Annotations
from saecon_jax.labeling.items import Items, compute_group_ids, get_column_keys
from saecon_jax.labeling.nodes import Link
from saecon_jax.ragged import Indices, compute_offsets, factorize
from saecon_jax.text.matching import find_names, iterate_mentions
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import slice_texts

SHIFT_WORDS = ("but", "however", "although", "though", "while", "yet", "except")


class Discourse(NamedTuple):
    """The fields of `Nodes` with the same names, for every item."""

    reviews: Indices
    texts: Indices
    previous: Indices
    links: Indices


def locate_items(items: Items) -> tuple[pl.DataFrame, pl.Series]:
    """Finds each item's first mention in its uncropped text. A category spans the whole text.

    Returns:
        The status of every item, after a frame with a row for each item that was found:

        - `item`, and its `mention_count`.
        - `start` and `end` of the first mention, and the number of shift words in the text before
          each, as `shifts_before_start` and `shifts_before_end`.
        - `sentence`, an index in the text, and whether it `has_shift` or `opens_with_shift`.
        - `clause`: the sentence, cut at the shift words nearest to the mention.
    """
    frames, statuses = [], []
    for annotations, chunk_statuses in iterate_mentions(items.examples, items.task):
        frame = _describe_mentions(annotations, has_spans=bool(items.task.target_columns))
        frames.append(frame.with_columns(item=annotations.relations["row_id"]))
        statuses.append(chunk_statuses)
    return pl.concat(frames), pl.concat(statuses)


def _describe_mentions(annotations: Annotations, *, has_spans: bool) -> pl.DataFrame:
    """Works on offsets into the concatenated texts, so that each lookup is one binary search."""
    texts, text_ids = annotations.texts["text"], annotations.text_ids
    offsets = compute_offsets(texts.str.len_chars().to_numpy())
    bases, mentions = offsets[text_ids], annotations.get_mentions()
    starts, ends, boundaries = bases, offsets[text_ids + 1], offsets
    if has_spans:
        starts, ends = (bases + mentions[e][mentions.offsets[:-1:2]] for e in ("start", "end"))
        sentences = split_sentences(texts)
        sentence_starts = offsets[sentences.row_ids] + sentences["start"]
        boundaries = np.union1d(offsets, sentence_starts[sentences.positions > 0])
    sentence_ids = boundaries.searchsorted(starts, "right") - 1
    sentence_starts, sentence_ends = boundaries[sentence_ids], boundaries[sentence_ids + 1]

    matches = find_names(texts, pl.Series(SHIFT_WORDS))
    # With a sentinel at each end, every mention has a previous and a next shift word.
    shifts = np.sort(np.append(offsets[matches["text_id"]] + matches["start"], [-1, offsets[-1]]))
    before_text, before_start, before_end = map(shifts.searchsorted, (bases, starts, ends))
    first_shifts = np.minimum(shifts[shifts.searchsorted(sentence_starts)], sentence_ends)
    has_shift = first_shifts < sentence_ends
    openings = slice_texts(texts, text_ids, sentence_starts - bases, first_shifts - bases)
    clause_starts = np.maximum(sentence_starts, shifts[before_start - 1])
    clause_ends = np.minimum(sentence_ends, shifts[before_end])
    return pl.DataFrame(
        {
            "mention_count": mentions.lengths[::2],
            "start": starts - bases,
            "end": ends - bases,
            "shifts_before_start": before_start - before_text,
            "shifts_before_end": before_end - before_text,
            "sentence": sentence_ids - boundaries.searchsorted(bases),
            "has_shift": has_shift,
            "opens_with_shift": has_shift & ~openings.str.contains(r"[^\W_]").to_numpy(),
            "clause": slice_texts(texts, text_ids, clause_starts - bases, clause_ends - bases),
        }
    )


def link_items(items: Items, mentions: pl.DataFrame) -> Discourse:
    """Links each item to the preceding one of its review, whose texts are in row order.

    Args:
        items: The items.
        mentions: Their frame from `locate_items`.
    """
    review_ids = compute_group_ids(get_column_keys(items.table, "review_id"))
    _, texts = factorize(review_ids, compute_group_ids(items.examples["text"]))
    _, reviews = factorize(np.where(review_ids < 0, -1 - texts, review_ids))
    first_rows = np.full(len(texts), len(items.row_items))
    np.minimum.at(first_rows, texts, items.first_rows)

    item_ids = mentions["item"].to_numpy()
    linked = (
        mentions.with_columns(review=reviews[item_ids], text_row=first_rows[texts[item_ids]])
        .sort("review", "text_row", "start", "end", "item")
        .select("item", previous=pl.col("item").shift(), link=_build_link_expression(items))
        .filter(pl.col("link") != Link.NONE.value)
    )
    previous, links = np.full(len(texts), -1), np.zeros(len(texts), int)
    previous[linked["item"].to_numpy()] = linked["previous"].to_numpy()
    links[linked["item"].to_numpy()] = linked["link"].to_numpy()
    return Discourse(reviews, texts, previous, links)


def _build_link_expression(items: Items) -> pl.Expr:
    """Returns the `Link` of each mention to the one in the preceding row."""
    review, text_row, has_shift = map(pl.col, ("review", "text_row", "has_shift"))
    is_same_text, sentence_distance = text_row == text_row.shift(), pl.col("sentence").diff()
    is_shift_between = has_shift
    if items.task.target_columns:
        is_shift_between = pl.col("shifts_before_start") > pl.col("shifts_before_end").shift()
    within_sentence = pl.when(~has_shift).then(Link.SAME_SENTENCE.value)
    across_sentences = pl.when(~has_shift).then(Link.NEXT_SENTENCE.value)
    return (
        pl.when(is_same_text & (sentence_distance == 0))
        .then(within_sentence.when(is_shift_between).then(Link.SHIFT.value))
        .when(
            review == review.shift(), ~is_same_text | (sentence_distance == 1), ~has_shift.shift()
        )
        .then(across_sentences.when("opens_with_shift").then(Link.SHIFT.value))
        .fill_null(Link.NONE.value)
    )
