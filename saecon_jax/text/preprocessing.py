"""From input rows to the index arrays that a network reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from jaxtyping import Bool, Int
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from saecon_jax.annotations import Annotations
from saecon_jax.ragged import Indices, Ragged, expand_ranges, factorize
from saecon_jax.schema import Span, Status, Task
from saecon_jax.text.characters import normalize_annotations, split_words
from saecon_jax.text.matching import iterate_mentions
from saecon_jax.text.parsing import Parser
from saecon_jax.text.tokenization import (
    TokenizedTexts,
    find_overlaps,
    get_special_tokens,
    look_up_words,
    merge_excess_words,
    tokenize_texts,
)
from saecon_jax.text.windows import crop_texts, crop_to_sentences, find_token_window

_MAX_CHARACTERS_PER_TOKEN = 64
"""A text with longer tokens than this, such as an encoded file, would stall the parser."""
_MAX_WORDS = 1024
"""A run of unknown symbols is one token but many words, and attention is quadratic in both."""


@dataclass(frozen=True, eq=False)
class EncodedExamples:
    """Annotations as indices into their tokenized texts.

    Attributes:
        annotations: The source. Its relation `i` has the targets `pairs[i]`.
        texts: The sequences that the encoder reads.
        target_texts: The sequence of each distinct target.
        mentions: A row for each target, with each mention's `first_word` and `end_word`.
        pairs: Each relation's two targets. A relation with one target repeats it.
    """

    annotations: Annotations
    texts: TokenizedTexts
    target_texts: Indices
    mentions: Ragged
    pairs: Int[np.ndarray, "relations 2"]

    @classmethod
    def from_annotations(cls, annotations: Annotations, texts: TokenizedTexts) -> "EncodedExamples":
        """Maps the targets of `annotations` to the words of `texts`, which are its texts."""
        mentions, text_ids = annotations.get_mentions(), annotations.text_ids.repeat(2)
        sides = np.arange(len(mentions))
        sides[1::2] -= ~annotations.is_pair
        first_sides, target_ids = factorize(text_ids[sides], mentions.hash_rows()[sides])
        mentions, target_texts = mentions.take(sides[first_sides]), text_ids[first_sides]
        first, end = find_overlaps(
            texts.words, target_texts[mentions.row_ids], mentions["start"], mentions["end"]
        )
        mentions = Ragged(mentions.offsets, {"first_word": first, "end_word": end.clip(first)})
        return cls(annotations, texts, target_texts, mentions, target_ids.reshape(-1, 2))

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def text_ids(self) -> Indices:
        """The sequence of each relation."""
        return self.target_texts[self.pairs[:, 0]]

    @cached_property
    def relations_by_text(self) -> Ragged:
        """A row for each sequence, with the `id` of each of its relations."""
        return Ragged.from_row_ids(self.text_ids, len(self.texts), id=np.arange(len(self)))

    @cached_property
    def target_words(self) -> Ragged:
        """A row for each target, with the index of each `word` that its mentions touch, once."""
        first, end = self.mentions["first_word"], self.mentions["end_word"]
        first = np.where(self.mentions.positions > 0, np.maximum(first, np.roll(end, 1)), first)
        counts = np.maximum(end - first, 0)
        lengths = self.mentions.reduce(np.add, counts, 0)
        return Ragged.from_lengths(lengths, word=expand_ranges(first, counts))


@dataclass(frozen=True)
class Preprocessor:
    """Locates, crops, normalizes, tokenizes and parses. Training and prediction share it.

    Attributes:
        tokenizer: The encoder's tokenizer, after `configure_tokenizer`.
        max_tokens: Longer texts are cropped around their mentions.
        parser: Supplies words and dependency trees. Without it, words come from `split_words`.
        max_context_characters: If set, longer texts are cropped to their mentions' sentences.
        reads_opinions: Whether emoji and markup are spelled out, an aspect's opinion phrase counts
            as one of its mentions, and a comparison can have an unstated side.
    """

    tokenizer: Tokenizer
    max_tokens: int
    parser: Parser | None = None
    max_context_characters: int | None = None
    reads_opinions: bool = False

    def prepare(self, examples: pl.DataFrame, task: Task) -> tuple[Annotations, pl.Series]:
        """Converts input rows to annotations whose texts are normalized and fit the encoder.

        Args:
            examples: Rows in `EXAMPLE_SCHEMA`.
            task: The task of all rows.

        Returns:
            A relation for each usable row, with its index as `row_id`, and every row's status.
        """
        if task is Task.COMPARISON and not self.reads_opinions:
            examples = examples.with_columns(is_implicit=False)
        if task is Task.ASPECT and not self.reads_opinions:
            examples = examples.with_columns(name_b=pl.lit(None, pl.String))
        parts, statuses, failures = [], [], dict[int, str]()
        for located, part_statuses in iterate_mentions(examples, task):
            limit = self.max_context_characters
            part = located if limit is None else crop_to_sentences(located, limit)
            part = normalize_annotations(part, symbols=self.reads_opinions)
            parts.append(self._fit_to_encoder(part, failures))
            statuses.append(part_statuses)
        annotations = parts[0] if len(parts) == 1 else Annotations.concatenate(parts)
        all_statuses = pl.concat(statuses)
        if failures:
            all_statuses.scatter(list(failures), list(failures.values()))
        return annotations.merge_equal_texts(), all_statuses

    def tokenize(self, texts: pl.Series, *, cache: bool = False) -> TokenizedTexts:
        """Splits normalized `texts` into tokens and words. `cache` keeps parses on disk."""
        words = split_words(texts) if self.parser is None else self.parser.parse(texts, cache=cache)
        if isinstance(self.tokenizer.model, WordLevel):
            tokens = look_up_words(self.tokenizer, texts, words)
        else:
            tokens = tokenize_texts(self.tokenizer, texts)
        if self.parser is None:
            words = merge_excess_words(tokens, words, max(_MAX_WORDS, self.max_tokens))
        return TokenizedTexts.from_words(texts, tokens, words)

    def encode(self, annotations: Annotations, *, cache: bool = False) -> EncodedExamples:
        """Tokenizes prepared `annotations` and maps their targets to words."""
        texts = self.tokenize(annotations.texts["text"], cache=cache)
        return EncodedExamples.from_annotations(annotations, texts)

    def find_overlong(self, texts: pl.Series) -> Bool[np.ndarray, " texts"]:
        """Returns which normalized `texts` have more than `max_tokens` tokens."""
        text_ids, tokens = self._tokenize_candidates(texts)
        return np.isin(np.arange(len(texts)), text_ids[tokens.lengths > self.max_tokens])

    def drop_overlong(self, annotations: Annotations) -> Annotations:
        """Removes the texts that have more than `max_tokens` tokens, with their annotations."""
        return annotations.take_texts(
            np.flatnonzero(~self.find_overlong(annotations.texts["text"]))
        )

    def _tokenize_candidates(self, texts: pl.Series) -> tuple[Indices, Ragged]:
        """Skips short printable ASCII texts, which have at least one token and few enough."""
        is_candidate = (texts.str.len_bytes() > self.max_tokens - 4) | texts.str.contains("[^ -~]")
        text_ids = is_candidate.arg_true().to_numpy().astype(np.int64)
        if not len(text_ids):
            return text_ids, Ragged.from_lengths(text_ids)
        return text_ids, tokenize_texts(self.tokenizer, texts[text_ids])

    def _fit_to_encoder(self, annotations: Annotations, statuses: dict[int, str]) -> Annotations:
        """Crops overlong texts. A relation that cannot fit is dropped, and added to `statuses`."""
        prefix, suffix = map(len, get_special_tokens(self.tokenizer))
        # A window can have more tokens alone than it had in its text, so windows are checked too.
        for window_tokens in range(self.max_tokens - prefix - suffix, -1, -1):
            texts, text_ids = annotations.texts["text"], annotations.text_ids
            lengths = texts.str.len_chars().to_numpy().astype(np.int64)
            candidate_ids, tokens = self._tokenize_candidates(texts)
            token_counts = np.full(len(texts), self.max_tokens)
            token_counts[candidate_ids] = tokens.lengths
            is_overlong = (token_counts > self.max_tokens)[text_ids]
            is_noise = (lengths > _MAX_CHARACTERS_PER_TOKEN * self.max_tokens)[text_ids]
            failures = dict.fromkeys(
                np.flatnonzero(is_noise & ~is_overlong).tolist(), Status.TOO_LONG
            )
            is_empty = (token_counts == prefix + suffix)[text_ids]
            failures |= dict.fromkeys(np.flatnonzero(is_empty).tolist(), Status.EMPTY_TEXT)
            if is_overlong.any():
                mentions = annotations.get_mentions()
                spans = np.column_stack([np.zeros_like(text_ids), lengths[text_ids]])
                for index in np.flatnonzero(is_overlong).tolist():
                    row = int(candidate_ids.searchsorted(text_ids[index]))
                    content = slice(prefix, tokens.lengths[row] - suffix)
                    starts, ends = (tokens.get_row(e, row)[content] for e in ("start", "end"))
                    text, targets = texts[int(text_ids[index])], _get_targets(mentions, index)
                    window = find_token_window(text, targets, starts, ends, window_tokens)  # type: ignore[arg-type]
                    if isinstance(window, Status):
                        failures[index] = window
                    else:
                        spans[index] = window
                annotations = normalize_annotations(crop_texts(annotations, *spans.T))
            if failures:
                indices = sorted(failures)
                row_ids = annotations.relations["row_id"].gather(indices)
                statuses.update(zip(row_ids, (failures[i].value for i in indices), strict=True))
                annotations = annotations.take(np.setdiff1d(np.arange(len(annotations)), indices))
            if not is_overlong.any():
                break
        return annotations


def _get_targets(mentions: Ragged, relation_id: int) -> list[list[Span]]:
    sides = (side for side in (2 * relation_id, 2 * relation_id + 1) if mentions.lengths[side])
    return [
        list(map(Span, *(mentions.get_row(edge, side).tolist() for edge in ("start", "end"))))
        for side in sides
    ]
