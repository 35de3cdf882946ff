"""Shortens the text in an opinion's row, so that output grows linearly with a document's length."""

from itertools import pairwise

import numpy as np
import polars as pl

from saecon_jax.io.values import to_strings
from saecon_jax.ragged import Indices, Ragged, factorize
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import find_overlaps, slice_texts

MAX_WHOLE_TEXT_LENGTH = 5000
"""Characters. The rows of a longer document hold a window of it."""
MIN_WINDOW_LENGTH = 1500
"""Characters. Well above the length up to which `predict` reads a text as one sentence."""


def apply_windows(
    batch: pl.DataFrame, document_ids: Indices, opinions: pl.DataFrame, text_column: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Repeats the input row of each opinion, with a long text cut to the opinion's window.

    A document's windows are consecutive runs of whole sentences, so that neighboring opinions
    share a text and `gml-infer` can still link them.

    Args:
        batch: The input columns, with a row for each document.
        document_ids: Each opinion's row in `batch`.
        opinions: The result columns, with offsets into the whole document.
        text_column: The name of the text's column in `batch`.

    Returns:
        The input and result columns. The latter gain `text_start`, from which their offsets count.
    """
    texts, inputs = to_strings(batch[text_column]), batch[document_ids]
    text_starts = np.zeros(len(opinions), np.int64)
    rows = (texts.str.len_chars() > MAX_WHOLE_TEXT_LENGTH).gather(document_ids).arg_true()
    if len(rows):
        long_ids, text_ids = np.unique(document_ids[rows], return_inverse=True)
        windows = _split_windows(long_texts := texts.gather(long_ids))
        starts = opinions["sentence_start"].gather(rows).to_numpy()
        ends = starts + opinions["sentence"].gather(rows).str.len_chars().to_numpy()
        # An opinion that spans two sentences can span two windows, and then gets both.
        first, end = find_overlaps(windows, text_ids, starts, ends) + windows.offsets[text_ids]
        text_starts[rows], (distinct, indices) = windows["start"][first], factorize(first, end)
        bounds = windows["start"][first[distinct]], windows["end"][end[distinct] - 1]
        excerpts = slice_texts(long_texts, text_ids[distinct], *bounds)
        texts = texts.gather(document_ids).scatter(rows, excerpts.gather(indices))
        inputs = inputs.with_columns(texts.alias(text_column))
    offsets = pl.col("^.*_(start|end)$") - text_starts
    text_start = pl.Series("text_start", text_starts)
    return inputs, opinions.with_columns(offsets).insert_column(1, text_start)


def _split_windows(texts: pl.Series) -> Ragged:
    sentences, windows = split_sentences(texts), []
    for text_id, length in enumerate(texts.str.len_chars()):
        boundaries = [0]
        for start in sentences.get_row("start", text_id).tolist():
            if boundaries[-1] + MIN_WINDOW_LENGTH <= start <= length - MIN_WINDOW_LENGTH:
                boundaries.append(start)
        windows += [(text_id, *span) for span in pairwise([*boundaries, length])]
    text_ids, starts, ends = np.array(windows).T
    return Ragged.from_row_ids(text_ids, len(texts), start=starts, end=ends)
