"""Input sequences for aspect classification: a text followed by queries about its aspects."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from saecon_jax.annotations import Annotations, factorize_strings
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.ragged import Indices, Ragged, compute_offsets, expand_ranges, factorize
from saecon_jax.schema import Task
from saecon_jax.text.batching import compute_row_lengths
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts, find_mask_id, slice_texts, tokenize_texts

InputFormat = Literal["prompt", "span", "pair", "qa", "nli", "lcf", "separate"]
"""A `separate` query has its own special tokens and positions, and is encoded as a second text."""

MAX_QUERY_TOKENS = 48
PAIR_TEMPLATES = {"pair": "{}", "lcf": "{}", "qa": "what do you think of the {} ?", "nli": "{}"}
"""The formats whose query is a second segment. The text attends to it, so it is not shared."""

_MAX_QUERIES_PER_SEQUENCE = 16


def encode_queries(
    tokenizer: Tokenizer, annotations: Annotations, task: Task, input_format: InputFormat
) -> EncodedExamples:
    """Builds sequences whose words are tokens.

    Returns:
        Examples in which a relation's first target is the aspect's tokens, which a category
        lacks, and its second target the summary token: a prompt's mask, or else the first token.
    """
    texts, text_ids = annotations.texts["text"], annotations.text_ids
    tokens = tokenize_texts(tokenizer, texts)
    by_token = EncodedExamples.from_annotations(
        annotations, TokenizedTexts.from_tokens(texts, tokens)
    )
    aspects = by_token.target_words.take(by_token.pairs[:, 0])
    aspects = aspects.filter(np.full(aspects.offsets[-1], not task.has_category))
    queries = _tokenize_queries(tokenizer, annotations, task, input_format)
    if input_format == "span":  # Only an aspect without tokens needs its prompt.
        queries = queries.filter(aspects.lengths[queries.row_ids] == 0)

    has_prompts = input_format in ("prompt", "span")
    sequence_ids = np.arange(len(annotations))
    if has_prompts:
        sequence_ids = _assign_sequences(text_ids, tokens.lengths, queries.lengths)
    first_relations, sequence_ids = factorize(sequence_ids)
    members = Ragged.from_row_ids(
        sequence_ids, len(first_relations), id=np.arange(len(annotations))
    )
    tokens, ordered = tokens.take(text_ids[first_relations]), queries.take(members["id"])
    query_sequences = members.row_ids[ordered.row_ids]
    query_starts = 0 if input_format == "separate" else tokens.lengths[query_sequences]
    distances = _compute_distances(tokens, aspects) if input_format == "lcf" else 0 * tokens["id"]
    sequences = Ragged.from_row_ids(
        np.append(tokens.row_ids, query_sequences),
        len(tokens),
        id=np.append(tokens["id"], ordered["id"]),
        position=np.append(tokens.positions, query_starts + ordered.positions),
        query_id=np.append(0 * tokens["id"], members.positions[ordered.row_ids] + 1),
        distance=np.append(distances, 0 * ordered["id"]),
    )

    summaries = np.zeros(len(annotations), np.int64)
    if has_prompts:
        query_ends = ordered.offsets[1:] - ordered.offsets[members.offsets[members.row_ids]]
        mask_indices = tokens.lengths[members.row_ids] + query_ends - 2
        summaries[members["id"]] = np.where(ordered.lengths > 0, mask_indices, 0)
    words = np.append(aspects["word"], summaries)
    lengths = np.append(aspects.lengths, np.ones_like(summaries))
    return EncodedExamples(
        annotations,
        TokenizedTexts.from_tokens(texts[text_ids[first_relations]], sequences),
        np.tile(sequence_ids, 2),
        Ragged.from_lengths(lengths, first_word=words, end_word=words + 1),
        np.arange(len(lengths)).reshape(2, -1).T,
    )


def _assign_sequences(text_ids: Indices, text_lengths: Indices, query_lengths: Indices) -> Indices:
    """Lets a text's relations share sequences, with as many queries as fit the text's row."""
    by_text = Ragged.from_row_ids(text_ids, len(text_lengths), id=np.arange(len(text_ids)))
    longest = by_text.reduce(np.maximum, query_lengths[by_text["id"]], 0)
    free_tokens = compute_row_lengths(text_lengths + longest) - text_lengths
    capacities = np.where(longest > 0, free_tokens // np.maximum(longest, 1), len(text_ids))
    capacities = capacities.clip(1, _MAX_QUERIES_PER_SEQUENCE)
    first_sequences = compute_offsets(-(-by_text.lengths // capacities))
    sequence_ids = np.zeros_like(text_ids)
    rows = by_text.row_ids
    sequence_ids[by_text["id"]] = first_sequences[rows] + by_text.positions // capacities[rows]
    return sequence_ids


def _compute_distances(tokens: Ragged, aspects: Ragged) -> Indices:
    """Returns each token's distance from the nearest aspect token of its row, or 0 if none."""
    lengths = tokens.lengths[aspects.row_ids]
    indices = expand_ranges(tokens.offsets[aspects.row_ids], lengths)
    distances = tokens.lengths[tokens.row_ids] * (aspects.lengths[tokens.row_ids] > 0)
    np.minimum.at(
        distances, indices, abs(tokens.positions[indices] - aspects["word"].repeat(lengths))
    )
    return distances


def _tokenize_queries(
    tokenizer: Tokenizer, annotations: Annotations, task: Task, input_format: InputFormat
) -> Ragged:
    """Returns the token `id`s of each relation's query."""
    names = []
    if task.has_category:
        categories = annotations.relations["category"].str.to_lowercase()
        names.append(categories.str.replace_all(r"[#_/\s-]+", " ").str.strip_chars())
    if task.target_columns:
        # The text's own spelling, so that the letter case of the aspect's cell has no effect.
        mentions = annotations.get_mentions()
        starts, ends = (mentions[edge][mentions.offsets[:-1:2]] for edge in ("start", "end"))
        terms = slice_texts(annotations.texts["text"], annotations.text_ids, starts, ends)
        names.append(terms.str.strip_chars())
    separator, names = (" - ", names[::-1]) if input_format == "nli" else (" of ", names)
    subjects, indices = factorize_strings(
        pl.select(pl.concat_str(names, separator=separator)).to_series()
    )
    ids = [_tokenize_query(tokenizer, subject, input_format) for subject in subjects]
    flat_ids = np.array([token for query in ids for token in query], np.int64)
    return Ragged.from_lengths(np.array(list(map(len, ids)), np.int64), id=flat_ids).take(indices)


def _tokenize_query(tokenizer: Tokenizer, subject: str, input_format: InputFormat) -> Sequence[int]:
    if input_format == "separate":
        *ids, separator = tokenizer.encode(subject).ids
        return [*ids[: MAX_QUERY_TOKENS - 1], separator]
    if input_format in PAIR_TEMPLATES:
        ids = tokenizer.encode("", PAIR_TEMPLATES[input_format].format(subject)).ids
        *ids, separator = ids[len(tokenizer.encode("")) :]
        return [*ids[: MAX_QUERY_TOKENS - 1], separator]
    if (mask_id := find_mask_id(tokenizer)) is None:
        message = "the encoder has no mask token; set `classifier.reading` to pair"
        raise InputError(message, ErrorCode.INVALID_CONFIG, "classifier.reading")
    *ids, verb, period = tokenizer.encode(f" So the {subject} is.", add_special_tokens=False).ids
    return [*ids[: MAX_QUERY_TOKENS - 3], verb, mask_id, period]
