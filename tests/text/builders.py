"""Builders of small inputs, and converters from columnar results to lists."""

import numpy as np
import polars as pl
from hypothesis import strategies as st

from saecon_jax.annotations import Annotations
from saecon_jax.ragged import Ragged
from saecon_jax.schema import EXAMPLE_SCHEMA, Task
from saecon_jax.text.characters import split_words
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts

DEPENDENCY_COUNT = 5

seeds = st.integers(0, 2**32 - 1)


def build_strings(texts):
    return pl.Series("text", texts, pl.String)


def build_ragged(rows, *names):
    """Builds a `Ragged` from rows of tuples, which have one integer for each of `names`."""
    elements = np.array([element for row in rows for element in row], np.int64)
    columns = dict(zip(names, elements.reshape(-1, len(names)).T, strict=True))
    return Ragged.from_lengths(np.array(list(map(len, rows)), np.int64), **columns)


def list_rows(ragged, *names):
    """Returns each row's values of one column, or its tuples of several columns."""
    columns = [ragged[name].tolist() for name in names]
    elements = columns[0] if len(names) == 1 else list(zip(*columns, strict=True))
    return [elements[ragged.offsets[row] : ragged.offsets[row + 1]] for row in range(len(ragged))]


def build_examples(rows):
    """Builds `EXAMPLE_SCHEMA` from `(text, *targets)`: names, or `(name, start, end)` tuples."""
    records = []
    for text, *targets in rows:
        records.append({"text": text})
        for side, target in zip("ab", targets, strict=False):
            values = (target, None, None) if isinstance(target, str) else target
            keys = (f"{column}_{side}" for column in ("name", "start", "end"))
            records[-1].update(zip(keys, values, strict=True))
    return pl.DataFrame(records, EXAMPLE_SCHEMA)


def build_relations(texts, relations):
    """Builds annotations from `(text_id, task, spans_a, spans_b)` tuples."""
    rows = [(text_id, str(task)) for text_id, task, *_ in relations]
    frame = pl.DataFrame(rows, {"text_id": pl.Int64, "task": pl.String}, orient="row")
    mentions = build_ragged([spans for row in relations for spans in row[2:]], "start", "end")
    return Annotations.from_mentions(build_strings(texts).to_frame(), frame, mentions)


def list_relations(annotations):
    """Returns `(text, task, spans_a, spans_b)` for each relation."""
    texts = annotations.texts["text"].to_list()
    mentions = list_rows(annotations.get_mentions(), "start", "end")
    return [
        (texts[text_id], task, *mentions[2 * index : 2 * index + 2])
        for index, (text_id, task) in enumerate(annotations.relations["text_id", "task"].rows())
    ]


def sample_heads(random, length, root_count=1):
    """Returns the heads of a random forest with `root_count` trees."""
    order, heads = random.permutation(length), np.arange(length, dtype=np.int32)
    for index in range(root_count, length):
        heads[order[index]] = order[random.integers(index)]
    return heads


def sample_texts(random, lengths):
    """Returns parsed texts of one-letter words, with one token for each word."""
    texts = build_strings([" ".join("w" * length) for length in lengths])
    words = split_words(texts)
    word_count = words.offsets[-1]
    heads = [sample_heads(random, length, random.integers(1, 3)) for length in lengths]
    parsed_words = words.with_columns(
        head=np.concatenate([np.zeros(0, np.int32), *heads]),
        dependency=random.integers(DEPENDENCY_COUNT, size=word_count),
    )
    tokens = words.with_columns(id=random.integers(5, 50, word_count))
    return TokenizedTexts.from_words(texts, tokens, parsed_words)


def sample_examples(random, lengths):
    """Returns 0 to 3 comparisons per text, whose disjoint mentions have one to three words."""
    texts, relations = sample_texts(random, lengths), []
    for text_id, length in enumerate(lengths):
        for _ in range(random.integers(text_id == 0, 4) if length >= 2 else 0):
            starts = np.sort(random.choice(length, min(length, random.integers(2, 5)), False))
            limits = np.append(starts[1:], length)
            ends = np.minimum(starts + random.integers(1, 4, len(starts)), limits)
            spans = list(zip(2 * starts, 2 * ends - 1, strict=True))
            relations.append((text_id, Task.COMPARISON, spans[::2], spans[1::2]))
    return EncodedExamples.from_annotations(build_relations(texts.texts, relations), texts)


def list_mention_words(examples):
    """Returns the word indices of each mention, target and relation of `sample_examples`."""
    return [
        [[list(range(start // 2, (end + 1) // 2)) for start, end in spans] for spans in targets]
        for _, _, *targets in list_relations(examples.annotations)
    ]
