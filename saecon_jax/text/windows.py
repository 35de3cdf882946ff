"""Cropping long texts around the mentions of each relation."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from saecon_jax.annotations import Annotations
from saecon_jax.ragged import Indices
from saecon_jax.schema import Span, Status
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import find_overlaps, slice_texts

CONTEXT_TOKENS = 32
"""Tokens kept on each side of the mentions. Models train on single sentences."""


def crop_texts(annotations: Annotations, starts: Indices, ends: Indices) -> Annotations:
    """Crops each relation's text to `starts[i]:ends[i]`, and drops mentions outside it."""
    mentions = annotations.get_mentions()
    relation_ids = mentions.row_ids // 2
    lower, upper = starts[relation_ids], ends[relation_ids]
    clipped = {edge: mentions[edge].clip(lower, upper) - lower for edge in ("start", "end")}
    mentions = mentions.with_columns(**clipped).filter(clipped["start"] < clipped["end"])
    texts = slice_texts(annotations.texts["text"], annotations.text_ids, starts, ends)
    relations = annotations.relations.with_columns(text_id=np.arange(len(annotations)))
    return Annotations.from_mentions(texts.to_frame(), relations, mentions).merge_equal_texts()


def crop_to_sentences(annotations: Annotations, min_characters: int) -> Annotations:
    """Crops texts of over `min_characters` to the sentences from first to last mention."""
    texts, text_ids = annotations.texts["text"], annotations.text_ids
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    relation_ids = np.flatnonzero(lengths[text_ids] > min_characters)
    if not len(relation_ids):
        return annotations
    mentions = annotations.get_mentions()
    hull_starts = mentions.reduce(np.minimum, mentions["start"], int(lengths.max()))
    hull_starts = hull_starts.reshape(-1, 2).min(axis=1)[relation_ids]
    hull_ends = mentions.reduce(np.maximum, mentions["end"], 0)
    hull_ends = hull_ends.reshape(-1, 2).max(axis=1)[relation_ids]

    long_ids, sentence_rows = np.unique(text_ids[relation_ids], return_inverse=True)
    sentences = split_sentences(texts[long_ids])
    first, last = find_overlaps(sentences, sentence_rows, hull_starts, hull_ends)
    touched = first < last
    base = sentences.offsets[sentence_rows[touched]]
    hull_starts[touched] = hull_starts[touched].clip(max=sentences["start"][base + first[touched]])
    hull_ends[touched] = hull_ends[touched].clip(min=sentences["end"][base + last[touched] - 1])
    starts, ends = np.zeros(len(annotations), np.int64), lengths[text_ids]
    starts[relation_ids], ends[relation_ids] = hull_starts, hull_ends
    return crop_texts(annotations, starts, ends)


def find_token_window(
    text: str,
    targets: Sequence[Sequence[Span]],
    token_starts: Sequence[int],
    token_ends: Sequence[int],
    max_tokens: int,
) -> Span | Status:
    """Finds at most `max_tokens` tokens that hold every target and as many mentions as fit.

    Args:
        text: A text of more than `max_tokens` tokens.
        targets: The mentions of each target.
        token_starts: The start of each token, without special tokens.
        token_ends: The end of each token.
        max_tokens: The size limit of the window.

    Returns:
        The window in characters, or the reason why there is none.
    """
    if not targets:
        return Status.TOO_LONG
    mentions = sorted(
        (bisect_right(token_ends, span.start), bisect_left(token_starts, span.end), target_index)
        for target_index, spans in enumerate(targets)
        for span in spans
    )
    if (hull := _find_best_hull(mentions, len(targets), max_tokens)) is None:
        is_too_long = any(last - first > max_tokens for first, last, _ in mentions)
        return Status.TOO_LONG if is_too_long else Status.TOO_FAR_APART
    margin = min(CONTEXT_TOKENS, (max_tokens - (hull.end - hull.start)) // 2)
    first, last = max(hull.start - margin, 0), min(hull.end + margin, len(token_starts))
    while 0 < first < hull.start and _is_inside_word(text, token_starts[first]):
        first += 1
    while hull.end < last < len(token_starts) and _is_inside_word(text, token_ends[last - 1]):
        last -= 1
    if first >= last:
        return Status.NOT_FOUND
    window = Span(token_starts[first], token_ends[last - 1])
    return window if all(any(map(window.overlaps, t)) for t in targets) else Status.NOT_FOUND


def _is_inside_word(text: str, offset: int) -> bool:
    return text[offset - 1 : offset + 1].isalnum()


def _find_best_hull(
    mentions: Sequence[tuple[int, int, int]], target_count: int, max_tokens: int
) -> Span | None:
    """Returns the shortest token range with the most mentions that holds every target."""
    best_hull, best_rank = None, (0, 0)
    for index, (first, _, _) in enumerate(mentions):
        stop = bisect_right(mentions, first + max_tokens, lo=index, key=lambda mention: mention[0])
        inside = [mention for mention in mentions[index:stop] if mention[1] - first <= max_tokens]
        if len({target_index for _, _, target_index in inside}) == target_count:
            last = max(last for _, last, _ in inside)
            if (rank := (len(inside), first - last)) > best_rank:
                best_hull, best_rank = Span(first, last), rank
    return best_hull
