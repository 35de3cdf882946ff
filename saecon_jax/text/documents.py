"""Splitting long documents into overlapping windows that fit the encoder."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from saecon_jax.ragged import Indices
from saecon_jax.text.preprocessing import Preprocessor
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import get_special_tokens, slice_texts, tokenize_texts

_MAX_CONTEXT_TOKENS = 32
_SAFETY_TOKENS = 8
"""A window's first and last word can have more tokens alone than in the document."""


def split_documents(texts: pl.Series, preprocessor: Preprocessor) -> pl.DataFrame:
    """Splits normalized `texts` into windows, at sentence boundaries where there are any.

    Returns:
        A row for each window, in order: its `document_id`, its `text`, its `offset` in the
        document, and the `core_start` and `core_end` in it. The cores partition each document,
        and the rest of a window is context.
    """
    lengths, is_long = texts.str.len_chars().to_numpy(), preprocessor.find_overlong(texts)
    short_ids, long_ids = np.flatnonzero(~is_long), np.flatnonzero(is_long)
    zeros = np.zeros_like(short_ids)
    bounds = [np.column_stack([short_ids, zeros, zeros, lengths[short_ids], lengths[short_ids]])]
    if len(long_ids):
        tokens = tokenize_texts(preprocessor.tokenizer, texts[long_ids])
        sentences = split_sentences(texts[long_ids])
        prefix, suffix = map(len, get_special_tokens(preprocessor.tokenizer))
        capacity = preprocessor.max_tokens - prefix - suffix - _SAFETY_TOKENS
        for row, text_id in enumerate(long_ids):
            starts = tokens.get_row("start", row)[prefix : tokens.lengths[row] - suffix]
            offsets = np.concatenate([[0], starts[1:], [lengths[text_id]]])
            boundaries = starts.searchsorted(sentences.get_row("start", row))
            windows = offsets[np.array([*_plan_windows(len(starts), boundaries, capacity)])]
            bounds.append(np.insert(windows, 0, text_id, axis=1))
    rows = np.vstack(bounds).astype(np.int64)
    document_ids, starts, core_starts, core_ends, ends = rows[rows[:, 0].argsort(kind="stable")].T
    return pl.DataFrame(
        {
            "document_id": document_ids,
            "text": slice_texts(texts, document_ids, starts, ends),
            "offset": starts,
            "core_start": core_starts - starts,
            "core_end": core_ends - starts,
        }
    )


def _plan_windows(token_count: int, boundaries: Indices, capacity: int) -> Iterator[list[int]]:
    """Yields each window's start, core start, core end and end, in tokens."""
    context, start, core_start = min(_MAX_CONTEXT_TOKENS, capacity // 4), 0, 0
    while start + capacity < token_count:
        limit = start + capacity
        cuts = boundaries[(boundaries > limit - capacity // 2) & (boundaries <= limit)]
        # A cut inside a sentence needs context on both sides.
        core_end, end = (int(cuts[-1]),) * 2 if len(cuts) else (limit - context, limit)
        yield [start, core_start, core_end, end]
        previous = boundaries[(boundaries >= core_end - context) & (boundaries < core_end)]
        start, core_start = int(previous[-1]) if len(previous) else core_end - context, core_end
    yield [start, core_start, token_count, token_count]
