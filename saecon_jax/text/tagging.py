"""Conversion between spans and BIO tags on words."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from jaxtyping import Float

from saecon_jax.annotations import Annotations
from saecon_jax.ragged import Indices, Ragged, compute_offsets, expand_ranges
from saecon_jax.schema import Coverage, Role
from saecon_jax.text.characters import ALPHANUMERIC, Characters
from saecon_jax.text.tokenization import TokenizedTexts, find_overlaps, slice_texts

OUTSIDE, BEGIN, INSIDE = range(3)
SENTENCE_ROLES = (Role.ASPECT, Role.ENTITY)

TagProbs = Float[np.ndarray, "words roles 3"]

_APOSTROPHES = [0x27, 0x2019]
_TRAILING_PUNCTUATION = " ,.;:!?-/(&'\u2019"


def encode_tags(
    annotations: Annotations, texts: TokenizedTexts, roles: Sequence[Role] = SENTENCE_ROLES
) -> TagProbs:
    """Returns one-hot tags for each word and role. A word outside the loss mask is all zeros."""
    words = texts.words
    tags = np.full((words.offsets[-1], len(roles)), OUTSIDE)
    for index, role in enumerate(roles):
        spans = annotations.spans.filter(role=role.value)
        text_ids, starts, ends = (spans[name].to_numpy() for name in ("text_id", "start", "end"))
        first, end = find_overlaps(words, text_ids, starts, ends)
        first, counts = (first + words.offsets[text_ids])[end > first], (end - first)[end > first]
        tags[expand_ranges(first, counts), index] = INSIDE
        tags[first, index] = BEGIN

    coverage = annotations.texts.select(f"{role}_coverage" for role in roles)
    is_known, is_complete = (
        coverage.select(pl.all().is_in(values)).to_numpy()[words.row_ids]
        for values in ([Coverage.PARTIAL.value, Coverage.COMPLETE.value], [Coverage.COMPLETE.value])
    )
    # Under partial coverage, an untagged word with a capital may be a name that was not annotated.
    is_doubtful = (words.positions > 0) & (tags == OUTSIDE).all(axis=1)
    ids = np.flatnonzero(is_doubtful & (is_known & ~is_complete).any(axis=1))
    strings = slice_texts(texts.texts, words.row_ids[ids], words["start"][ids], words["end"][ids])
    is_doubtful[ids] = (strings != strings.str.to_lowercase()) & (strings.str.len_chars() > 1)
    loss_mask = is_complete | is_known & ~is_doubtful[:, None]
    return np.eye(3, dtype=np.float32)[tags] * loss_mask[:, :, None]


def decode_bio_spans(
    texts: TokenizedTexts,
    tag_probs: TagProbs,
    thresholds: Mapping[Role, float],
    split_threshold: float = 0.5,
    join_threshold: float | None = None,
) -> pl.DataFrame:
    """Returns the `text_id`, `start`, `end`, `role` and `confidence` of each tagged span.

    Args:
        texts: The tagged texts.
        tag_probs: The tagger's probabilities.
        thresholds: For each role, in the tagger's order, the probability that a word needs in
            order to be in a span. A span's confidence is the mean of its words' probabilities.
        split_threshold: The probability from which a span begins right after another.
        join_threshold: The probability that a word continues the previous one's span, given that
            span, from which it does not begin another.
    """
    words, frames, stems = texts.words, [], _find_contraction_stems(texts)
    for index, (role, threshold) in enumerate(thresholds.items()):
        probs, is_phrase = tag_probs[:, index], role in (Role.OPINION, Role.PREDICATE)
        probs = probs[stems] if is_phrase else probs
        is_tagged = 1 - probs[:, OUTSIDE] > threshold
        is_first = (words.positions == 0) | ~np.roll(is_tagged, 1)
        is_split = probs[:, BEGIN] > split_threshold * (1 - probs[:, OUTSIDE])
        if join_threshold is not None:  # Doubt about the "very" of "very poor" is no boundary.
            is_split &= probs[:, INSIDE] < join_threshold * np.roll(1 - probs[:, OUTSIDE], 1)
        is_first |= is_split
        is_first &= (stems == np.arange(len(stems))) | (not is_phrase)
        tagged = np.flatnonzero(is_tagged)
        spans = Ragged(np.append(np.flatnonzero(is_first[tagged]), len(tagged)), {})
        first, last = tagged[spans.offsets[:-1]], tagged[spans.offsets[1:] - 1]
        columns = {
            "text_id": words.row_ids[first],
            "start": words["start"][first],
            "end": words["end"][last],
            "role": pl.repeat(role.value, len(spans), eager=True),
            "confidence": 1 - spans.reduce(np.add, probs[tagged, OUTSIDE], 0) / spans.lengths,
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _find_contraction_stems(texts: TokenizedTexts) -> Indices:
    """Returns each word's index or, for `'` and `t` in `don't`, the index of `don`."""
    words, characters = texts.words, Characters.from_texts(texts.texts)
    codes = characters.codes[characters.offsets[words.row_ids] + words["start"]]
    is_attached = (words.positions > 0) & (words["start"] == np.roll(words["end"], 1))
    is_inner = np.isin(codes, _APOSTROPHES) & is_attached & np.roll(is_attached, -1)
    is_suffix = is_inner | np.roll(is_inner, 1)
    return np.maximum.accumulate(np.where(is_suffix, 0, np.arange(len(codes))))


def decode_spans(texts: TokenizedTexts, tag_probs: Float[np.ndarray, "words 2 3"]) -> pl.DataFrame:
    """Returns the `text_id`, `start`, `end` and `role` of each run of tagged words.

    This is how sentence-level models decode: adjacent spans are merged, and a span neither
    starts nor ends with punctuation.
    """
    words, characters = texts.words, Characters.from_texts(texts.texts)
    counts, bases = compute_offsets(characters.classes == ALPHANUMERIC), characters.offsets
    bases = bases[words.row_ids]
    has_content = counts[bases + words["end"]] > counts[bases + words["start"]]
    frames = []
    for index, role in enumerate(SENTENCE_ROLES):
        is_tagged = tag_probs[:, index, OUTSIDE] < 0.5
        starts_run = is_tagged & (~np.roll(is_tagged, 1) | (words.positions == 0))
        tagged = np.flatnonzero(is_tagged)
        runs = Ragged.from_row_ids(np.cumsum(starts_run)[tagged] - 1, starts_run.sum(), word=tagged)
        last, content = runs["word"][runs.offsets[1:] - 1], runs.filter(has_content[runs["word"]])
        first = content["word"][content.offsets[:-1][content.lengths > 0]]
        text_ids, starts = words.row_ids[first], words["start"][first].astype(np.int64)
        names = slice_texts(texts.texts, text_ids, starts, words["end"][last[content.lengths > 0]])
        lengths = names.str.strip_chars_end(_TRAILING_PUNCTUATION).str.len_chars().to_numpy()
        spans = pl.DataFrame({"text_id": text_ids, "start": starts, "end": starts + lengths})
        frames.append(spans.with_columns(role=pl.lit(role.value)))
    return pl.concat(frames)
