"""The sentences behind the counts: their storage on disk, sampling and highlighting."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from saecon_jax.findings.tables import get_cells, get_numbers
from saecon_jax.io.table import Table
from saecon_jax.text.symbols import decode_markup

MAX_QUOTE_LENGTH = 400
"""Characters. A longer sentence is quoted in part, with ellipses."""

_CONTEXT_LENGTH = 120
_HEADLINE_LENGTHS = (35, 150)
_HEADLINE_CONFIDENCE = 0.9


class QuoteStore:
    """Keeps sentences in a temporary directory, so that memory does not grow with the text."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._paths, self._row_count = directory, list[Path](), 0

    def add_sentences(self, table: Table, *mention_columns: str) -> pl.DataFrame:
        """Stores the sentence of each row, with the two mentions that a quote highlights.

        Returns:
            Each row's `quote_id`, and its sentence's `length` and `hash`, which ignores case and
            punctuation. The hash is CRC-32, because polars' own may change between its releases.
        """
        sentences = get_cells(table, "sentence").fill_null("")
        columns = {"sentence": sentences}
        for side, name in zip("ab", mention_columns, strict=True):
            starts = get_numbers(table, f"{name}_start") - get_numbers(table, "sentence_start")
            columns[f"mention_{side}"] = get_cells(table, name)
            columns[f"start_{side}"] = starts.cast(pl.Int32, strict=False).cast(pl.Int64)
        sentence = pl.col("sentence")
        excess = sentence.str.len_chars().cast(pl.Int64) - MAX_QUOTE_LENGTH
        first_start = pl.min_horizontal("start_a", "start_b").fill_null(0)
        offset = pl.min_horizontal(first_start - _CONTEXT_LENGTH, excess).clip(0)
        prefix, suffix = (
            pl.when(cut).then(pl.lit("\u2026")) for cut in (offset > 0, offset < excess)
        )
        frame = pl.DataFrame(columns).with_columns(
            pl.col("start_a", "start_b") - offset,
            quote_id=pl.int_range(pl.len()) + self._row_count,
            sentence=pl.concat_str(
                prefix, sentence.str.slice(offset, MAX_QUOTE_LENGTH), suffix, ignore_nulls=True
            ),
        )
        self._row_count += len(frame)
        self._paths.append(self._directory / f"{len(self._paths)}.parquet")
        frame.write_parquet(self._paths[-1], compression="lz4", statistics=False)
        wordings = sentences.str.to_lowercase().str.replace_all(r"\W+", "").cast(pl.Binary)
        return frame.select(
            "quote_id",
            hash=pl.Series(map(zlib.crc32, wordings.to_list()), dtype=pl.UInt32),
            length=sentences.str.len_chars(),
        )

    def read_segments(self, quote_ids: pl.Series) -> dict[int, list[str]]:
        """Returns each quote as segments, of which those at odd indices are highlighted."""
        is_selected = pl.col("quote_id").is_in(quote_ids.implode())
        frames = (pl.read_parquet(path.read_bytes()).filter(is_selected) for path in self._paths)
        return {row["quote_id"]: _split_quote(row) for frame in frames for row in frame.to_dicts()}


def rank_quotes(rows: pl.DataFrame, groupings: Mapping[tuple[str, ...], int]) -> pl.DataFrame:
    """Sorts `rows` so that any prefix samples every group, by hash and not by confidence.

    Args:
        rows: With `hash`, `quote_id` and the columns of `groupings`.
        groupings: The columns that define each kind of group, and a weight. A group of weight 4
            gets a quarter of the quotes of one of weight 1.

    Returns:
        `rows` with a `priority`, in ascending order. Repeated sentences come last in their groups.
    """
    position = pl.int_range(1, pl.len() + 1)
    rows = rows.sort("hash", "quote_id").sort(
        position.over("hash", "theme_id"), maintain_order=True
    )
    ranks = (position.over(columns) * weight for columns, weight in groupings.items())
    return rows.with_columns(priority=pl.min_horizontal(ranks)).sort(
        "priority", maintain_order=True
    )


def select_headline_quotes(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Returns the row of each group of `keys` that is one-sided, short, confident and typical."""
    preferences = [
        ~pl.col("is_mixed"),
        pl.col("length").is_between(*_HEADLINE_LENGTHS),
        pl.col("confidence").fill_null(0) >= _HEADLINE_CONFIDENCE,
        pl.len().over(*keys, "phrase"),
        -pl.col("length").cast(pl.Int64),
        pl.col("hash"),
        -pl.col("quote_id"),
    ]
    return rows.sort(preferences, descending=True).unique(keys, keep="first", maintain_order=True)


def _split_quote(row: Mapping[str, Any]) -> list[str]:
    # Decoding, and a spreadsheet's edits, shift the offsets, so the nearest occurrence is taken.
    sentence, spans = decode_markup(row["sentence"]), []
    for side in "ab":
        if mention := decode_markup(row[f"mention_{side}"] or ""):
            starts = _find_occurrences(sentence, mention)
            expected = len(decode_markup(row["sentence"][: row[f"start_{side}"] or 0]))
            if starts:
                start = min((abs(start - expected), start) for start in starts)[1]
                spans.append((start, start + len(mention)))
    segments, position = [], 0
    for start, end in sorted(spans):
        segments += [sentence[position:start], sentence[max(start, position) : end]]
        position = max(end, position)
    return [*segments, sentence[position:]]


def _find_occurrences(text: str, substring: str) -> list[int]:
    starts = [text.find(substring)]
    while starts[-1] >= 0:
        starts.append(text.find(substring, starts[-1] + 1))
    return starts[:-1]
