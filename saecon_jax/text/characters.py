"""A column of texts as one array of code points: word boundaries and normalization."""

import sys
import unicodedata
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, UInt8, UInt32

from saecon_jax.annotations import Annotations
from saecon_jax.ragged import Indices, Ragged, compute_offsets
from saecon_jax.text.symbols import expand_symbols

WHITESPACE = r"[\s\x1c-\x1f]"
"""The characters of `str.isspace`, as a polars pattern."""

SYMBOL, SPACE, ALPHANUMERIC, COMBINING = range(4)


@cache
def _build_class_table() -> UInt8[np.ndarray, " code_points"]:
    characters = np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1")
    table = np.full(len(characters), SYMBOL, np.uint8)
    table[np.strings.isspace(characters)] = SPACE
    table[np.strings.isalnum(characters)] = ALPHANUMERIC
    table[0x300:0x370] = COMBINING
    return table


@dataclass(frozen=True, eq=False)
class Characters:
    """Concatenated texts, each followed by a space. Text `i` starts at `offsets[i]`."""

    codes: UInt32[np.ndarray, " characters"]
    offsets: Indices

    @classmethod
    def from_texts(cls, texts: pl.Series) -> "Characters":
        """Concatenates `texts`, which must have no nulls."""
        joined = texts.str.join(" ").item() + " " if len(texts) else ""
        lengths = texts.str.len_chars().to_numpy() + 1
        return cls(np.frombuffer(joined.encode("utf-32-le"), np.uint32), compute_offsets(lengths))

    @cached_property
    def classes(self) -> UInt8[np.ndarray, " characters"]:
        """`SYMBOL`, `SPACE`, `ALPHANUMERIC` or `COMBINING` for each character."""
        return _build_class_table().take(self.codes)

    @cached_property
    def words(self) -> Ragged:
        """Each text's words, as `start` and `end` indices into `codes`.

        A word is an alphanumeric run or a single symbol, with any combining marks.
        """
        is_space = self.classes == SPACE
        base_classes = self.classes.copy()
        marks = np.flatnonzero(self.classes == COMBINING)
        # A mark takes the class of the character before its run of marks.
        run_starts = np.maximum.accumulate(np.where(np.diff(marks, prepend=-2) > 1, marks, 0))
        base_classes[marks] = self.classes[run_starts - 1]
        is_alphanumeric = base_classes == ALPHANUMERIC
        continues_word: Bool[np.ndarray, " characters"] = is_alphanumeric & np.roll(
            is_alphanumeric, 1
        )
        continues_word[marks] = ~is_space[marks - 1]
        starts = np.flatnonzero(~is_space & ~continues_word)
        ends = np.flatnonzero(~is_space & ~np.roll(continues_word, -1)) + 1
        return Ragged(starts.searchsorted(self.offsets), {"start": starts, "end": ends})


def fold_case(codes: UInt32[np.ndarray, " characters"]) -> UInt32[np.ndarray, " characters"]:
    """Folds letter case and apostrophes, one code point to one code point."""
    table = np.zeros(codes.max(initial=127) + 1, np.uint32)
    for code in (*range(128), *np.unique(codes[codes > 127]).tolist()):
        folded = chr(code).replace("\u2019", "'").casefold()
        table[code] = ord(folded if len(folded) == 1 else chr(code).lower()[0])
    return table.take(codes)


def split_words(texts: pl.Series) -> Ragged:
    """Returns the `start` and `end` of each text's words, without a parser."""
    characters = Characters.from_texts(texts)
    words = characters.words
    offsets = characters.offsets[words.row_ids]
    return words.with_columns(start=words["start"] - offsets, end=words["end"] - offsets)


class NormalizedTexts(NamedTuple):
    """Texts in NFC with single spaces, and the offset map to the source texts."""

    texts: pl.Series
    characters: Characters
    source_offsets: Indices
    """The start of each source text in the concatenated source."""
    source_starts: Indices
    """Where each normalized character starts in the concatenated source."""
    source_ends: Indices

    def map_from_source(self, text_ids: Indices, offsets: Indices) -> Indices:
        """Converts offsets in the source texts to offsets in the normalized texts."""
        indices = self.source_starts.searchsorted(self.source_offsets[text_ids] + offsets)
        text_offsets = self.characters.offsets
        return np.minimum(indices, text_offsets[text_ids + 1] - 1) - text_offsets[text_ids]

    def map_to_source(
        self, text_ids: Indices, starts: Indices, ends: Indices
    ) -> tuple[Indices, Indices]:
        """Converts non-empty spans of the normalized texts to spans of the source texts."""
        base, source_base = self.characters.offsets[text_ids], self.source_offsets[text_ids]
        return (
            self.source_starts[base + starts] - source_base,
            self.source_ends[base + ends - 1] - source_base,
        )


def normalize_texts(texts: pl.Series, *, symbols: bool = False) -> NormalizedTexts:
    """Composes accents and collapses whitespace, after `expand_symbols` if `symbols` is set."""
    source_offsets = compute_offsets(texts.str.len_chars().to_numpy() + 1)
    if symbols and (expansion := expand_symbols(texts)):
        expanded, starts, ends = expansion
        texts, characters, _, first, end = normalize_texts(expanded)
        return NormalizedTexts(texts, characters, source_offsets, starts[first], ends[end - 1])
    texts, boundaries = _compose_accents(texts, source_offsets)
    composed = Characters.from_texts(texts)
    is_space, separators = composed.classes == SPACE, composed.offsets[1:] - 1
    keep = ~(is_space & np.roll(is_space, 1))
    # The separator stands for a text's trailing whitespace.
    kept_indices = np.flatnonzero(keep)
    if len(kept_indices):
        keep[kept_indices[kept_indices.searchsorted(separators, "right") - 1]] = False
    keep[separators] = True
    kept_indices = np.flatnonzero(keep)
    codes = np.where(is_space, np.uint32(ord(" ")), composed.codes)[kept_indices]
    return NormalizedTexts(
        texts.str.replace_all(rf"{WHITESPACE}{{2,}}|[{WHITESPACE}&&[^ ]]", " ").str.strip_chars(),
        Characters(codes, kept_indices.searchsorted(composed.offsets)),
        source_offsets,
        kept_indices if boundaries is None else boundaries[kept_indices],
        kept_indices + 1 if boundaries is None else boundaries[kept_indices + 1],
    )


def _compose_accents(texts: pl.Series, offsets: Indices) -> tuple[pl.Series, Indices | None]:
    """Returns the texts in NFC and, if any changed, the source index of every boundary."""
    changed_ids = (texts.str.normalize("NFC") != texts).arg_true().to_list()
    if not changed_ids:
        return texts, None
    composed_texts, boundaries, done = [], [], 0
    for text_id in changed_ids:
        clusters = _split_clusters(texts[text_id])
        composed = [unicodedata.normalize("NFC", cluster) for cluster in clusters]
        starts = offsets[text_id] + compute_offsets(np.array(list(map(len, clusters))))[:-1]
        boundaries.append(np.arange(done, offsets[text_id]))
        boundaries.append(np.repeat(starts, list(map(len, composed))))
        composed_texts.append("".join(composed))
        done = offsets[text_id + 1] - 1
    boundaries.append(np.arange(done, offsets[-1] + 1))
    return texts.clone().scatter(changed_ids, composed_texts), np.concatenate(boundaries)


def _split_clusters(text: str) -> list[str]:
    """Splits `text` wherever NFC cannot combine the characters on both sides."""
    starts = [0]
    for index, character in enumerate(text[1:], start=1):
        is_boundary = character.isascii() or text[index - 1].isspace()
        if is_boundary or not (
            unicodedata.combining(character)
            or len(unicodedata.normalize("NFC", text[starts[-1] : index + 1])) == 1
        ):
            starts.append(index)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def normalize_annotations(annotations: Annotations, *, symbols: bool = False) -> Annotations:
    """Normalizes the texts of `annotations` and moves their spans to match."""
    normalized, spans = (
        normalize_texts(annotations.texts["text"], symbols=symbols),
        annotations.spans,
    )
    text_ids = spans["text_id"].to_numpy()
    offsets = {
        e: normalized.map_from_source(text_ids, spans[e].to_numpy()) for e in ("start", "end")
    }
    return replace(
        annotations,
        texts=annotations.texts.with_columns(text=normalized.texts),
        spans=spans.with_columns(**offsets),
    )
