"""Whole-word matching of names, and the mentions of each input row's targets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
from jaxtyping import Bool, UInt32

from saecon_jax.annotations import Annotations, factorize_strings
from saecon_jax.ragged import Indices, Ragged, expand_ranges
from saecon_jax.schema import Status, Task
from saecon_jax.text.characters import (
    ALPHANUMERIC,
    COMBINING,
    WHITESPACE,
    Characters,
    fold_case,
    normalize_texts,
)

MAX_TEXT_CHARACTERS = 1_000_000

_CHUNK_BYTES = 2_000_000
"""Bounds the uncropped text that is held as arrays at one time."""


def normalize_names[Names: (pl.Series, pl.Expr)](names: Names) -> Names:
    """Returns the form in which names are compared: NFC, lower case and single spaces."""
    folded = names.str.normalize("NFC").str.to_lowercase()
    folded = folded.str.replace_many({"\u2019": "'", "\u00df": "ss", "\u03c2": "\u03c3"})
    return folded.str.replace_all(f"{WHITESPACE}+", " ").str.strip_chars()


def find_names(texts: pl.Series, names: pl.Series, text_ids: Indices | None = None) -> Ragged:
    """Finds whole-word occurrences of names, ignoring case, spacing and accent composition.

    Args:
        texts: The texts to search.
        names: The names to find. A blank one has no matches.
        text_ids: The text in which to search for each name. By default, all texts.

    Returns:
        A row for each name, with the `text_id`, `start` and `end` of its matches in text order.
    """
    normalized, patterns = normalize_texts(texts), normalize_texts(names).characters
    characters, name_lengths = normalized.characters, np.diff(patterns.offsets) - 1
    codes, pattern_codes = fold_case(characters.codes), fold_case(patterns.codes)

    # Candidates are the words that hash like a name's first word.
    name_ids = np.flatnonzero(name_lengths > 0)
    name_keys = _hash_words(pattern_codes, patterns.words)[patterns.words.offsets[name_ids]]
    word_keys = _hash_words(codes, characters.words)
    if text_ids is not None:
        name_keys += text_ids[name_ids] << 32
        word_keys += characters.words.row_ids << 32
    order = np.argsort(name_keys)
    first, last = (name_keys[order].searchsorted(word_keys, side) for side in ("left", "right"))
    word_ids = np.flatnonzero(last > first)
    counts = (last - first)[word_ids]
    name_ids, word_ids = (
        name_ids[order[expand_ranges(first[word_ids], counts)]],
        word_ids.repeat(counts),
    )

    starts, match_texts = characters.words["start"][word_ids], characters.words.row_ids[word_ids]
    lengths = name_lengths[name_ids]
    is_match = starts + lengths < characters.offsets[match_texts + 1]
    pending, position = np.flatnonzero(is_match), 0
    while len(pending):
        expected = pattern_codes[patterns.offsets[name_ids[pending]] + position]
        is_match[pending] = codes[starts[pending] + position] == expected
        position += 1
        pending = pending[is_match[pending] & (lengths[pending] > position)]
    is_match[is_match] = _is_word_end(characters, (starts + lengths)[is_match])

    columns = {"text_id": match_texts, "start": starts, "end": starts + lengths}
    matches = Ragged.from_row_ids(name_ids, len(names), **columns, is_match=is_match)
    matches = _drop_self_overlaps(matches.filter(matches["is_match"]))
    base = characters.offsets[matches["text_id"]]
    starts, ends = normalized.map_to_source(
        matches["text_id"], matches["start"] - base, matches["end"] - base
    )
    return Ragged(matches.offsets, {"text_id": matches["text_id"], "start": starts, "end": ends})


def _drop_self_overlaps(matches: Ragged) -> Ragged:
    """Removes each match that overlaps the previous kept one of its name, as `a a` in `a a a`."""
    starts, ends, kept_end = matches["start"], matches["end"], 0
    keep = (matches.positions == 0) | (starts >= np.roll(ends, 1))
    for index in np.flatnonzero(~keep).tolist():
        if keep[index - 1]:
            kept_end = ends[index - 1]
        keep[index] = starts[index] >= kept_end
    return matches.filter(keep)


def _hash_words(codes: UInt32[np.ndarray, " characters"], words: Ragged) -> Indices:
    sums = np.cumsum(codes * codes, dtype=np.uint32)
    starts, ends = words["start"], words["end"]
    return (sums[ends - 1] - sums[starts] + codes[starts] * np.uint32(65_599)).astype(np.int64)


def _is_word_end(characters: Characters, ends: Indices) -> Bool[np.ndarray, " matches"]:
    """Returns whether matches may end at `ends`. `C` is no match in `Cs`, `C++` or `C#`."""
    following, second = (characters.codes.take(ends + step, mode="clip") for step in (0, 1))
    is_second_word = characters.classes.take(ends + 1, mode="clip") == ALPHANUMERIC
    continues = (
        np.isin(characters.classes[ends], (ALPHANUMERIC, COMBINING))
        | ((following == ord("+")) & (second == ord("+")))
        | ((following == ord("#")) & ~is_second_word & (second != ord("_")))
    )
    return ~continues | (characters.classes[ends - 1] != ALPHANUMERIC)


def iterate_mentions(examples: pl.DataFrame, task: Task) -> Iterator[tuple[Annotations, pl.Series]]:
    """Yields `locate_mentions` for one or more chunks. `row_id` counts in all of `examples`."""
    sizes = examples["text"].str.len_bytes().fill_null(0).to_numpy().cumsum(dtype=np.int64)
    bounds = [0, *np.flatnonzero(np.diff(sizes // _CHUNK_BYTES)) + 1, len(examples)]
    for start, end in pairwise(bounds):
        annotations, statuses = locate_mentions(examples[start:end], task)
        relations = annotations.relations.with_columns(pl.col("row_id") + start)
        yield replace(annotations, relations=relations), statuses


def locate_mentions(examples: pl.DataFrame, task: Task) -> tuple[Annotations, pl.Series]:
    """Finds each row's targets: at their offsets if given, otherwise at every match of the name.

    Args:
        examples: Rows in `EXAMPLE_SCHEMA`.
        task: The task of all rows.

    Returns:
        A relation for each usable row, with its index as `row_id`, and the status of every row.
    """
    sides = "ab"[: len(task.target_columns)]
    rows = _validate_examples(examples.with_columns(pl.col("text").fill_null("")), task, sides)
    statuses, row_ids = rows["status"], (rows["status"] == Status.OK.value).arg_true().to_numpy()
    rows = rows[row_ids]
    texts, text_ids = factorize_strings(rows["text"])

    parts = [_find_target(rows, side, texts, text_ids) for side in sides]
    if task is Task.COMPARISON:
        # Offsets take precedence, then the longer name: `Nova 2` is no mention in `Nova 2 Pro`.
        length_a, length_b = (rows[f"key_{side}"].str.len_chars() for side in sides)
        is_longer = (length_a > length_b) | (length_a == length_b) & (rows["key_a"] < rows["key_b"])
        given_a, given_b = (rows[f"start_{side}"].is_not_null().to_numpy() for side in sides)
        a_wins = given_a | ~given_b & is_longer.to_numpy()
        a, b = parts
        parts = [_drop_overlaps(a, b, ~a_wins & ~given_a), _drop_overlaps(b, a, a_wins & ~given_b)]
    is_found, is_implicit = np.ones(len(rows), bool), rows["is_implicit"].fill_null(False)
    side_ids, starts, ends = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0, int)]
    for side_index, part in enumerate(parts):
        is_found &= (part.lengths > 0) | (rows[f"key_{sides[side_index]}"] == "").to_numpy()
        side_ids.append(2 * part.row_ids + side_index)
        starts.append(part["start"])
        ends.append(part["end"])
    if task is Task.ASPECT and len(phrase_rows := rows["name_b"].is_not_null().arg_true()):
        side_ids.append(2 * phrase_rows.to_numpy().astype(np.int64))
        starts.append(rows["start_b"].gather(phrase_rows).to_numpy())
        ends.append(rows["end_b"].gather(phrase_rows).to_numpy())
    mentions = Ragged.from_row_ids(
        np.concatenate(side_ids), 2 * len(rows), start=np.hstack(starts), end=np.hstack(ends)
    )
    relations = pl.DataFrame(
        {"text_id": text_ids, "row_id": row_ids.astype(np.int64), "category": rows["category"]}
    ).with_columns(task=pl.lit(task.value))
    if task is Task.ASPECT:
        relations = relations.with_columns(has_phrase=is_implicit | rows["name_b"].is_not_null())
    annotations = Annotations.from_mentions(texts.to_frame(), relations, mentions)
    if is_found.all():
        return annotations, statuses
    statuses = statuses.scatter(row_ids[~is_found], Status.NOT_FOUND.value)
    return annotations.take(np.flatnonzero(is_found)), statuses


def _validate_examples(examples: pl.DataFrame, task: Task, sides: str) -> pl.DataFrame:
    """Adds each target's normalized name as `key_<side>`, and the row's `status`."""
    text, blank = pl.col("text"), f"^{WHITESPACE}*$"
    keys = {f"key_{s}": normalize_names(pl.col(f"name_{s}").fill_null("")) for s in sides}
    is_missing = {key: pl.col(key) == "" for key in keys}
    if task is Task.COMPARISON:
        is_missing["key_a"] &= ~pl.col("is_implicit").fill_null(False)
    checks = [
        (text.str.contains(blank), Status.EMPTY_TEXT),
        (text.str.len_chars() > MAX_TEXT_CHARACTERS, Status.TOO_LONG),
        *((condition, Status.NOT_FOUND) for condition in is_missing.values()),
    ]
    if task.has_category:
        checks.append((pl.col("category").fill_null("").str.contains(blank), Status.NOT_FOUND))
    if task is Task.COMPARISON:
        differ = (pl.col("start_a") != pl.col("start_b")) | (pl.col("end_a") != pl.col("end_b"))
        is_same = (pl.col("key_a") == pl.col("key_b")) & ~differ.fill_null(False)
        checks.append((is_same, Status.SAME_ENTITY))
    if task is Task.ASPECT:  # Side `b` is an optional opinion phrase, always with offsets.
        keys["key_b"], sides = normalize_names(pl.col("name_b")), "ab"
    for side in sides:
        start, end = pl.col(f"start_{side}"), pl.col(f"end_{side}")
        mention = normalize_names(text.str.slice(start, (end - start).clip(0)))
        is_inside = (start >= 0) & (start < end) & (end <= text.str.len_chars())
        is_bad = start.is_not_null() & ~(is_inside & (mention == pl.col(f"key_{side}")))
        checks.append((is_bad, Status.BAD_OFFSETS))
    failures = (pl.when(condition).then(pl.lit(status.value)) for condition, status in checks)
    return examples.with_columns(**keys).with_columns(
        status=pl.coalesce(*failures, pl.lit(Status.OK.value))
    )


def _find_target(rows: pl.DataFrame, side: str, texts: pl.Series, text_ids: Indices) -> Ragged:
    has_offsets = rows[f"start_{side}"].is_not_null().to_numpy()
    row_ids, searched = np.flatnonzero(has_offsets), np.flatnonzero(~has_offsets)
    spans = {edge: rows[f"{edge}_{side}"][row_ids].to_numpy() for edge in ("start", "end")}
    if len(searched):
        matches = find_names(texts, rows[f"name_{side}"][searched], text_ids[searched])
        row_ids = np.append(row_ids, searched[matches.row_ids])
        spans = {edge: np.append(given, matches[edge]) for edge, given in spans.items()}
    return Ragged.from_row_ids(row_ids, len(rows), **spans)


def _drop_overlaps(spans: Ragged, others: Ragged, rows: Bool[np.ndarray, " rows"]) -> Ragged:
    """Removes, in the masked `rows`, the spans that overlap one of the same row of `others`."""
    base, other_base = (part.row_ids * MAX_TEXT_CHARACTERS for part in (spans, others))
    first = (other_base + others["end"]).searchsorted(base + spans["start"], "right")
    last = (other_base + others["start"]).searchsorted(base + spans["end"])
    return spans.filter((first >= last) | ~rows[spans.row_ids])
