"""Hashes of the words around each relation's targets. Models store them, so keep them stable."""

from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import UInt64

from saecon_jax.annotations import Annotations
from saecon_jax.datasets.markup import parse_markup, read_synthetic_lines
from saecon_jax.datasets.records import build_annotations
from saecon_jax.ragged import Indices, Ragged, expand_ranges, factorize
from saecon_jax.text.characters import Characters, fold_case, normalize_annotations
from saecon_jax.text.tokenization import find_overlaps

Hashes = UInt64[np.ndarray, " _"]

MIN_SPECIFIC_WORDS = 3
"""A label on a shorter text or sentence says little about the other rows that have it."""

_ROW_RADIUS, _SENTENCE_RADIUS, _WORD_RADIUS = 8, 24, 5
_SENTENCE_ENDS = list(map(ord, ".!?"))
_IGNORED_PUNCTUATION = list(map(ord, ".!,;-'\""))
"""Other symbols can carry the opinion, as in `:(`."""
_REFERENCE_STRIDE = 4


class Kind(IntEnum):
    """What a pattern hashes. Letter case, spacing and plain punctuation do not count."""

    ROW = 0
    """The targets and their context, across sentences."""
    SENTENCE = 1
    """The targets in their sentence."""
    SHORT_ROW = 2
    """A whole text of a word or two, which many unrelated reviews can share."""
    PHRASE = 3
    """An aspect and its opinion phrase, or a sentence that is as short as one."""
    NGRAM = 4
    """One or two words near a target, or in an opinion phrase and its aspect."""
    NAME = 5
    """The same, with a word of an entity or of an aspect that has no phrase."""
    CONTEXT = 6
    """A word of the context. These identify a domain."""


def extract_patterns(annotations: Annotations) -> Ragged:
    """Returns a row for each relation, with the `key` and `kind` of its distinct patterns.

    Args:
        annotations: Uncropped texts, with pairs in canonical order.
    """
    annotations = normalize_annotations(annotations)
    words, mentions, count = _hash_words(annotations), annotations.get_mentions(), len(annotations)
    relation_ids, sides = np.divmod(mentions.row_ids, 2)
    text_ids = annotations.text_ids[relation_ids]
    text_bounds = words.offsets[text_ids], words.offsets[text_ids + 1]
    first, end = find_overlaps(words, text_ids, mentions["start"], mentions["end"]) + text_bounds[0]
    end, sentence_ids = end.clip(first), np.append(words["sentence"], -1)
    sentence_bounds = (
        words["sentence"].searchsorted(sentence_ids[first]).clip(text_bounds[0], first),
        words["sentence"].searchsorted(sentence_ids[end - 1], "right").clip(end, text_bounds[1]),
    )

    def get_windows(radius: int, lower: Indices, upper: Indices) -> Ragged:
        starts, ends = np.maximum(first - radius, lower), np.minimum(end + radius, upper)
        indices, mention_ids = expand_ranges(starts, ends - starts), np.arange(len(starts))
        mention_ids = mention_ids.repeat(ends - starts)
        return Ragged.from_row_ids(
            relation_ids[mention_ids],
            count,
            word=words["hash"][indices],
            position=indices - first[mention_ids],
            role=(indices >= first[mention_ids]) * (indices < end[mention_ids]) * 2
            + sides[mention_ids],
        )

    context = get_windows(_ROW_RADIUS, *text_bounds)
    sentences = get_windows(_SENTENCE_RADIUS, *sentence_bounds)
    nearby, targets = get_windows(_WORD_RADIUS, *sentence_bounds), get_windows(0, first, end)
    all_ids, phrase_ids = np.arange(count), np.flatnonzero(annotations.has_phrase)
    is_long = sentences.lengths >= MIN_SPECIFIC_WORDS
    bigrams = np.flatnonzero((np.diff(nearby["position"]) == 1) & (np.diff(nearby.row_ids) == 0))
    unigrams = combine_hashes(nearby["word"], nearby["role"])
    row_kinds = np.where(context.lengths >= MIN_SPECIFIC_WORDS, Kind.ROW, Kind.SHORT_ROW)
    is_name = (nearby["role"] >= 2) & ~annotations.has_phrase[nearby.row_ids]
    ngram_kinds = Kind.NGRAM + is_name
    parts: list[tuple[Indices, Hashes, Any]] = [
        (all_ids, context.hash_rows(), row_kinds),
        (all_ids[is_long], sentences.hash_rows()[is_long], Kind.SENTENCE),
        (all_ids[~is_long], sentences.hash_rows()[~is_long], Kind.PHRASE),
        (phrase_ids, targets.hash_rows()[phrase_ids], Kind.PHRASE),
        (nearby.row_ids, unigrams, ngram_kinds),
        (
            nearby.row_ids[bigrams],
            combine_hashes(*unigrams[[bigrams, bigrams + 1]]),
            ngram_kinds[[bigrams, bigrams + 1]].max(axis=0),
        ),
        (context.row_ids, context["word"], Kind.CONTEXT),
    ]
    row_ids = np.concatenate([ids for ids, _, _ in parts])
    kinds = np.concatenate([np.full(len(ids), kind, np.int8) for ids, _, kind in parts])
    keys = combine_hashes(np.concatenate([keys for _, keys, _ in parts]), kinds)
    distinct, _ = factorize(row_ids, keys)
    return Ragged.from_row_ids(row_ids[distinct], count, key=keys[distinct], kind=kinds[distinct])


def combine_hashes(first: np.ndarray, second: np.ndarray) -> Hashes:
    """Returns a hash of each ordered pair of integers."""
    return Ragged(np.arange(len(first) + 1), {"first": first, "second": second}).hash_rows()


def find_keys(sorted_keys: Hashes, keys: Hashes) -> Indices:
    """Returns the index of each of `keys` in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    indices = sorted_keys.searchsorted(keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)


def count_keys(sorted_keys: Hashes, keys: Hashes) -> Indices:
    """Returns how often each of `sorted_keys` occurs in `keys`."""
    return np.bincount(find_keys(sorted_keys, keys) + 1, minlength=len(sorted_keys) + 1)[1:]


@cache
def load_reference_patterns() -> Ragged:
    """Returns the patterns of some bundled sentences, which stand for text of other domains."""
    lines = read_synthetic_lines()[::_REFERENCE_STRIDE]
    return extract_patterns(build_annotations(list(map(parse_markup, lines))))


def _hash_words(annotations: Annotations) -> Ragged:
    """Returns the `start`, `end`, `hash` and `sentence` of each word and other symbol."""
    characters = Characters.from_texts(annotations.texts["text"])
    words, codes = characters.words, fold_case(characters.codes)
    starts, lengths = words["start"], words["end"] - words["start"]
    letters = Ragged.from_lengths(lengths, code=codes[expand_ranges(starts, lengths)])
    text_starts, is_end = characters.offsets[words.row_ids], np.isin(codes[starts], _SENTENCE_ENDS)
    return words.with_columns(
        start=starts - text_starts,
        end=words["end"] - text_starts,
        hash=letters.with_columns(position=letters.positions).hash_rows(),
        sentence=np.cumsum(is_end) - is_end,
    ).filter(~np.isin(codes[starts], _IGNORED_PUNCTUATION))
