"""Texts as flat arrays of tokens and words, with the alignment between them."""

from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from saecon_jax.annotations import factorize_strings
from saecon_jax.ragged import Indices, Ragged, compute_offsets, expand_ranges

_CHUNKS_PER_INPUT = 256
_TEXT_STRIDE = 2**32
"""Added to offsets once for each preceding text, so that one sorted array covers all texts."""


@dataclass(frozen=True, eq=False)
class TokenizedTexts:
    """The tokens and words of texts. Each `Ragged` has a row for each text.

    Attributes:
        texts: The normalized texts.
        tokens: `id`, `start` and `end`. Query segments add `position`, `query_id` and `distance`.
        words: `start` and `end`. A parser adds `head` and `dependency`.
        alignment: The `token` and `word` index of each overlap. A word's vector is the mean of its
            tokens' states.
    """

    texts: pl.Series
    tokens: Ragged
    words: Ragged
    alignment: Ragged

    @classmethod
    def from_words(cls, texts: pl.Series, tokens: Ragged, words: Ragged) -> "TokenizedTexts":
        """Aligns `tokens` with the `words` that they overlap."""
        first, last = find_overlaps(words, tokens.row_ids, tokens["start"], tokens["end"])
        counts = np.maximum(last - first, 0)
        columns = {"token": tokens.positions.repeat(counts), "word": expand_ranges(first, counts)}
        return cls(texts, tokens, words, Ragged(compute_offsets(counts)[tokens.offsets], columns))

    @classmethod
    def from_tokens(cls, texts: pl.Series, tokens: Ragged) -> "TokenizedTexts":
        """Treats each token as a word."""
        alignment = Ragged(tokens.offsets, {"token": tokens.positions, "word": tokens.positions})
        return cls(texts, tokens, tokens, alignment)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, text_ids: Indices) -> "TokenizedTexts":
        """Returns the given texts, in the given order."""
        parts = (part.take(text_ids) for part in (self.tokens, self.words, self.alignment))
        return TokenizedTexts(self.texts[text_ids], *parts)


def find_overlaps(
    units: Ragged, text_ids: Indices, starts: Indices, ends: Indices
) -> tuple[Indices, Indices]:
    """Returns, for each span, the index range of the `units` of its text that overlap it.

    Args:
        units: The ordered `start` and `end` of each text's words, tokens or sentences.
        text_ids: The text of each span.
        starts: The start of each span.
        ends: The end of each span.
    """
    unit_base, base = units.row_ids * _TEXT_STRIDE, text_ids * _TEXT_STRIDE
    first = (unit_base + units["end"]).searchsorted(base + starts, "right")
    last = (unit_base + units["start"]).searchsorted(base + ends)
    return first - units.offsets[text_ids], last - units.offsets[text_ids]


def merge_excess_words(tokens: Ragged, words: Ragged, max_word_count: int) -> Ragged:
    """In each text of over `max_word_count` words, merges the words that start in one token."""
    is_excessive = words.lengths > max_word_count
    if not is_excessive.any():
        return words
    first_tokens, _ = find_overlaps(tokens, words.row_ids, words["start"], words["end"])
    is_first = (words.positions == 0) | (first_tokens != np.roll(first_tokens, 1))
    is_first |= ~is_excessive[words.row_ids]
    return words.filter(is_first).with_columns(end=words["end"][np.roll(is_first, -1)])


def configure_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """Turns off truncation and padding, and makes a literal `[SEP]` in a text plain text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def get_special_tokens(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Returns the ids that the tokenizer puts before and after a text."""
    encoding = tokenizer.encode("a")
    content = np.flatnonzero(np.logical_not(encoding.special_tokens_mask))
    return encoding.ids[: content[0]], encoding.ids[content[-1] + 1 :]


def find_mask_id(tokenizer: Tokenizer) -> int | None:
    """Returns the id of the masked language model's mask token, if the tokenizer has one."""
    ids = map(tokenizer.token_to_id, ("<mask>", "[MASK]"))
    return next((token_id for token_id in ids if token_id is not None), None)


def tokenize_texts(tokenizer: Tokenizer, texts: pl.Series) -> Ragged:
    """Returns the `id`, `start` and `end` of each normalized text's tokens, as `encode` would.

    No supported tokenizer merges across a space, so each distinct space-separated chunk is
    tokenized once. Special tokens get an empty span at the text's start or end.
    """
    split_texts = texts.str.split(" ")
    chunks = split_texts.explode(empty_as_null=False)
    by_text = Ragged.from_lengths(split_texts.list.len().to_numpy())
    chunk_starts = compute_offsets(chunks.str.len_chars().to_numpy() + 1)
    distinct, chunk_ids = factorize_strings(chunks)
    # Byte-level tokenizers encode a chunk differently at the start of a text.
    first_chunks = by_text.offsets[:-1]
    leading_ids, inverse = np.unique(chunk_ids[first_chunks], return_inverse=True)
    chunk_ids = chunk_ids.copy()
    chunk_ids[first_chunks] = len(distinct) + inverse
    # An empty text's chunk gets no space, which would become a token of the following chunk.
    inner_chunks = (" " + distinct).str.strip_chars_end(" ")
    tokens = _tokenize_chunks(tokenizer, inner_chunks, distinct[leading_ids]).take(chunk_ids)
    # A chunk that is not the first was tokenized with its leading space.
    shifts = (
        chunk_starts[:-1] - chunk_starts[first_chunks][by_text.row_ids] - (by_text.positions > 0)
    )

    prefix, suffix = get_special_tokens(tokenizer)
    content = Ragged(tokens.offsets[by_text.offsets], {})
    result = Ragged.from_lengths(content.lengths + len(prefix) + len(suffix))
    ids, starts, ends = np.zeros((3, result.offsets[-1]), np.int64)
    indices = expand_ranges(result.offsets[:-1] + len(prefix), content.lengths)
    ids[indices] = tokens["id"]
    starts[indices], ends[indices] = (tokens[e] + shifts[tokens.row_ids] for e in ("start", "end"))
    ids[result.offsets[:-1, None] + np.arange(len(prefix))] = prefix
    indices = result.offsets[1:, None] + np.arange(-len(suffix), 0)
    ids[indices] = suffix
    starts[indices] = ends[indices] = texts.str.len_chars().to_numpy()[:, None]
    return result.with_columns(id=ids, start=starts, end=ends)


def _tokenize_chunks(tokenizer: Tokenizer, inner: pl.Series, leading: pl.Series) -> Ragged:
    """Tokenizes `inner` chunks many to a call, since a call costs more than a token."""
    chunks = pl.concat([inner, leading])
    offsets = compute_offsets(chunks.str.len_chars().to_numpy())
    bounds = [*range(0, len(inner), _CHUNKS_PER_INPUT), *range(len(inner), len(chunks) + 1)]
    joined, input_starts = chunks.str.join("").item(), offsets[bounds]
    inputs = [joined[start:end] for start, end in pairwise(input_starts.tolist())]
    encodings = tokenizer.encode_batch(inputs, add_special_tokens=False)
    ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64)
    spans = chain.from_iterable(chain.from_iterable(encoding.offsets for encoding in encodings))
    bases = input_starts[:-1].repeat(list(map(len, encodings)))
    starts, ends = np.fromiter(spans, np.int64).reshape(-1, 2).T + bases[None, :]
    chunk_ids = offsets.searchsorted(starts, "right") - 1
    spans_in_chunk = {"start": starts - offsets[chunk_ids], "end": ends - offsets[chunk_ids]}
    return Ragged.from_row_ids(chunk_ids, len(chunks), id=ids, **spans_in_chunk)


def look_up_words(tokenizer: Tokenizer, texts: pl.Series, words: Ragged) -> Ragged:
    """Returns one token for each of `words`, from a word-level vocabulary such as GloVe's."""
    strings = slice_texts(texts, words.row_ids, words["start"], words["end"]).str.to_lowercase()
    distinct, indices = factorize_strings(strings)
    ids = np.array([tokenizer.token_to_id(word) or 0 for word in distinct], np.int64)
    return Ragged(words.offsets, {"id": ids[indices], "start": words["start"], "end": words["end"]})


def slice_texts(texts: pl.Series, text_ids: Indices, starts: Indices, ends: Indices) -> pl.Series:
    """Returns `texts[text_id][start:end]` for each span."""
    spans = pl.DataFrame({"text": texts.gather(text_ids), "start": starts, "length": ends - starts})
    return spans.select(pl.col("text").str.slice("start", pl.col("length"))).to_series()
