"""Sentence splitting by punctuation. A statistical splitter would be slower than the model."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from saecon_jax.ragged import Indices, Ragged, compute_offsets
from saecon_jax.schema import Span
from saecon_jax.text.characters import ALPHANUMERIC, SPACE, Characters

MAX_SENTENCE_CHARACTERS = 600

_ABBREVIATIONS = "vs approx mr mrs ms dr st mt ft e.g i.e cf fig incl esp ver vol u.s u.k a.m p.m"
_NO_ABBREVIATION = "".join(rf"(?<!\b{re.escape(word)}\.)" for word in _ABBREVIATIONS.split())
_CLOSERS = r"""["')\]\u201d\u2019]*"""
# The pattern opens with a character set, which lets `re` skip all other characters.
_SENTENCE_END = re.compile(
    r"[.!?\u2026\u3002\uff01\uff1f\r\n<](?:"
    # A single period ends a sentence before any word, since many reviews have no capitals.
    rf"(?:(?<=\.)(?<![.!?]\.)(?i:{_NO_ABBREVIATION})|(?<=[!?])(?<![!?][!?])[!?]*+|(?<=[!?]\.))"
    rf"{_CLOSERS}(?=\s)"
    rf"|(?:(?<=\.)(?<!\.\.)\.++|(?<=\u2026)){_CLOSERS}(?=\s+[A-Z])"
    r"|(?<=[a-z]{2}[.!?])[.!?]*+(?=[A-Z][a-z]|I )"
    r"|(?<=[\u3002\uff01\uff1f])"
    # A line break before a lowercase letter only wraps a line.
    r"|(?:(?<=\r)\n?+|(?<=\n))(?![ \t]*+[a-z])"
    r"|(?<=<)(?P<tag>(?i:br ?/?|/?p)>))"
)


def split_sentences(texts: pl.Series) -> Ragged:
    """Returns the `start` and `end` of each text's sentences, in order and trimmed.

    Every alphanumeric character outside an HTML break is in one sentence. A sentence of more than
    `MAX_SENTENCE_CHARACTERS` is split by `split_long_span`.
    """
    characters = Characters.from_texts(texts)
    bounds: list[int] = []
    for base, text in zip(characters.offsets.tolist(), texts, strict=False):
        bounds.append(base)
        for match in _SENTENCE_END.finditer(text):
            bounds += base + (match.start() if match["tag"] else match.end()), base + match.end()
        bounds.append(base + len(text))
    starts, ends = np.array(bounds, np.int64).reshape(-1, 2).T
    alphanumeric_counts = compute_offsets(characters.classes == ALPHANUMERIC)
    has_content = alphanumeric_counts[ends] > alphanumeric_counts[starts]
    starts, ends = starts[has_content], ends[has_content]
    text_ids = characters.offsets.searchsorted(starts, "right") - 1

    is_long = ends - starts > MAX_SENTENCE_CHARACTERS
    parts = [_trim_spans(characters, starts[~is_long], ends[~is_long])]
    for text_id, start, end in np.column_stack([text_ids, starts, ends])[is_long].tolist():
        base = characters.offsets[text_id]
        span = Span(start, end).shift(-base)
        parts.append(base + np.array([*split_long_span(texts[text_id], span)]))
    spans = np.vstack(parts)
    starts, ends = spans[spans[:, 0].argsort(kind="stable")].T
    sentences = Ragged(starts.searchsorted(characters.offsets), {})
    bases = characters.offsets[sentences.row_ids]
    return sentences.with_columns(start=starts - bases, end=ends - bases)


def _trim_spans(characters: Characters, starts: Indices, ends: Indices) -> np.ndarray:
    content = np.flatnonzero(characters.classes != SPACE)
    first, last = content.searchsorted(starts), content.searchsorted(ends) - 1
    return np.column_stack([content[first], content[last] + 1])


def split_long_span(
    text: str, span: Span, max_length: int = MAX_SENTENCE_CHARACTERS
) -> Iterator[Span]:
    """Yields trimmed parts of `span` of at most `max_length`, cut at punctuation or a space."""
    start, end = span
    while start < end:
        stop = min(start + max_length, end)
        if stop < end:
            earliest = start + max_length // 2
            cuts = (text.rfind(mark, earliest, stop) + 1 for mark in ("; ", ", ", " "))
            stop = next(filter(None, cuts), stop)
        if (part := text[start:stop]).strip():
            yield Span(stop - len(part.lstrip()), start + len(part.rstrip()))
        start = stop
