"""Detects the task of an input table, and reads its examples and labels."""

import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Int

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import validate_encoding
from saecon_jax.io.delimited import FORMULA_PATTERN
from saecon_jax.io.header import Layout, MissingColumnError
from saecon_jax.io.readers import InMemory, build_table, read_chunks, read_files
from saecon_jax.io.semeval import CORPUS_READERS, is_semeval, read_semeval
from saecon_jax.io.table import PathLike, Table, normalize_column_name, resolve_file
from saecon_jax.schema import EXAMPLE_SCHEMA, Span, Task

Source = PathLike | Table | InMemory
"""A file, a polars or pandas frame, a list of dicts, or a dict of columns."""

_COMPSENT_ALIASES = {
    "text": "sentence",
    "entity_a": "object_a",
    "entity_b": "object_b",
    "label": "most_frequent_label",
}
_NULL_OFFSETS = ("NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL")
_INVALID_OFFSET = -1


def open_table(
    source: Source,
    tasks: Sequence[Task],
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> tuple[Table, Task]:
    """Reads a table with the standard columns, or a file in a public corpus's format.

    Args:
        source: The file or rows.
        tasks: The acceptable tasks. Of several that fit, one with a column in `columns` is
            preferred, and then the first.
        columns: Maps a standard column name to the input's name for it.
        encoding: The codec of a text file that has no BOM, or None to detect it.

    Returns:
        The table and its task.

    Raises:
        InputError: The source is unreadable, or lacks a column of every task.
    """
    [result] = iterate_tables(source, tasks, columns=columns, encoding=encoding, chunk_size=None)
    return result


def iterate_tables(
    source: Source,
    tasks: Sequence[Task],
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    chunk_size: int | None,
) -> Iterator[tuple[Table, Task]]:
    """As `open_table`, for chunks of a file or directory. Corpus files and frames come whole."""
    validate_encoding(encoding)
    aliases = dict(columns or {})
    tasks = _rank_tasks(tasks, aliases)
    layouts = [[aliases.get(name, name) for name in ("text", *task.columns)] for task in tasks]
    if Task.COMPARISON in tasks:
        layouts.append([_COMPSENT_ALIASES[name] for name in ("text", *Task.COMPARISON.columns)])
    try:
        tables = _read_source(source, layouts, chunk_size, encoding, tasks[0].has_category)
        first = next(tables)
    except MissingColumnError as error:
        standard_names = {alias: name for name, alias in (_COMPSENT_ALIASES | aliases).items()}
        parameter = f"columns.{standard_names.get(str(error.parameter), error.parameter)}"
        raise error.replace_hint(
            f"rename it, or name yours with `{parameter}`", parameter
        ) from None
    if not first.has_column(aliases.get("text", "text")):
        aliases = {k: v for k, v in _COMPSENT_ALIASES.items() if first.has_column(v)} | aliases
    has_column = replace(first, aliases=aliases).has_column
    task = next((task for task in tasks if all(map(has_column, ("text", *task.columns)))), None)
    if task is None:
        message = f"the table is for another task; it needs {', '.join(layouts[0])}"
        raise InputError(message, ErrorCode.MISSING_COLUMN, location=first.source)
    for table in chain([first], tables):
        yield replace(table, aliases=aliases), task


def read_examples(table: Table, task: Task) -> pl.DataFrame:
    """Returns the rows in `EXAMPLE_SCHEMA`. A blank text, name or category is an empty string.

    A target has both offsets or neither. Unreadable offsets are -1, which gives `bad_offsets`.
    In the aspect rows of `mine`, side `b` is the opinion phrase.
    """
    columns = {"text": table.get_strings("text").fill_null("")}
    if task.has_category:
        columns["category"] = table.get_strings("category").fill_null("")
    has_phrases = task is Task.ASPECT and all(map(table.has_column, ("opinion", "opinion_start")))
    target_columns = ("aspect", "opinion") if has_phrases else task.target_columns
    for suffix, column in zip("ab", target_columns, strict=False):
        columns[f"name_{suffix}"] = names = table.get_strings(column).fill_null("")
        if table.has_column(f"{column}_start") or table.has_column(f"{column}_end"):
            offsets = _read_offsets(table, column, names)
            starts, ends = _realign_offsets(offsets.with_columns(text=columns["text"]))
            columns |= {f"start_{suffix}": starts, f"end_{suffix}": ends}
    if task is Task.COMPARISON and all(map(table.has_column, ("opinion", "entity_b_start"))):
        columns["is_implicit"] = columns["name_a"].str.strip_chars() == ""
    examples = pl.DataFrame(columns).match_to_schema(EXAMPLE_SCHEMA, missing_columns="insert")
    return assign_opinion_phrases(examples) if has_phrases else examples


def assign_opinion_phrases(examples: pl.DataFrame) -> pl.DataFrame:
    """Makes the phrase the target of a row with an implicit aspect, and drops unusable phrases."""
    is_implicit, has_phrase = (pl.col(f"name_{side}").str.strip_chars() == "" for side in "ab")
    has_phrase = ~has_phrase & pl.col("start_b").is_not_null()
    columns = {"is_implicit": is_implicit}
    for field in ("name", "start", "end"):
        aspect, phrase = pl.col(f"{field}_a"), pl.col(f"{field}_b")
        columns[f"{field}_a"] = pl.when(is_implicit).then(phrase).otherwise(aspect)
        columns[f"{field}_b"] = pl.when(has_phrase & ~is_implicit).then(phrase)
    return examples.with_columns(**columns)


def read_labels(
    table: Table, classes: Sequence[str], *, required: bool = False
) -> Int[np.ndarray, " rows"]:
    """Returns the index in `classes` of each row's label, or -1 if it is blank.

    Raises:
        InputError: A label is not in `classes`, or `required` is set and no row has a label.
    """
    if required:
        require_column(table, "label")
    cells = table.get_strings("label")
    labels = normalize_labels(cells)
    if (is_unknown := labels.is_not_null() & ~labels.is_in(list(classes))).any():
        row = is_unknown.arg_true()[0]
        matches = difflib.get_close_matches(labels[row], classes, n=1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"use {', '.join(classes)}"
        raise table.build_error(row, f"unknown label {cells[row]!r}; {hint}", "label")
    if required and labels.is_null().all():
        message = f"no row has a label; fill in {', '.join(classes)}"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "label", table.source)
    indices = labels.cast(pl.Enum(classes)).to_physical().cast(pl.Int64)
    return indices.fill_null(-1).to_numpy(writable=True)


def require_column(table: Table, name: str) -> None:
    """Raises an `InputError` if `table` lacks the standard column `name`."""
    if not table.has_column(name):
        message = (
            f"no column {table.aliases.get(name, name)!r} (found "
            f"{', '.join(table.frame.columns)}); add one, or name it with `columns.{name}`"
        )
        raise InputError(message, ErrorCode.MISSING_COLUMN, f"columns.{name}", table.source)


def normalize_labels(labels: pl.Series) -> pl.Series:
    """Returns the keys by which labels are compared: trimmed, lowercase, and null if blank."""
    trimmed = labels.cast(pl.String).str.strip_chars()
    return trimmed.str.normalize("NFC").str.to_lowercase().replace("", None)


def compute_class_keys(labels: pl.Series) -> pl.Series:
    """As `normalize_labels`, also equating full-width letters, `good.` and `good`, 1.0 and 1."""
    return normalize_labels(labels).str.normalize("NFKC").str.replace(r"(\w)\.0*$", "${1}")


def unify_spellings(
    names: pl.Series, compute_keys: Callable[[pl.Series], pl.Series] = normalize_labels
) -> pl.Series:
    """Replaces the names that share a key with their most frequent spelling."""
    counts = names.alias("name").value_counts().sort(-pl.col("count").cast(pl.Int64), "name")
    spellings = counts.select(pl.col("name").first().over(compute_keys(counts["name"])))["name"]
    return names if spellings.equals(counts["name"]) else names.replace(counts["name"], spellings)


def _rank_tasks(tasks: Sequence[Task], aliases: Mapping[str, str]) -> list[Task]:
    # A `category` or `target` column that is mapped to the label does not identify a task.
    mapped_keys = set(map(normalize_column_name, aliases.values()))
    candidates = [
        task
        for task in tasks
        if mapped_keys.isdisjoint(map(normalize_column_name, task.columns - aliases.keys()))
    ]
    return sorted(candidates or tasks, key=lambda task: not aliases.keys() & task.columns)


def _read_source(
    source: Source,
    layouts: Sequence[Layout],
    chunk_size: int | None,
    encoding: str | None,
    prefer_categories: bool,
) -> Iterator[Table]:
    def read_file(file: Path) -> Iterator[Table]:
        if is_semeval(resolve_file(file)):
            yield read_semeval(file, categories=prefer_categories or None)
        elif read_corpus := CORPUS_READERS.get(file.suffix.lower()):
            yield read_corpus(file, encoding)
        else:
            yield from read_chunks(file, *layouts, chunk_size=chunk_size, encoding=encoding)

    if isinstance(source, Table):
        yield replace(source, aliases={})
    elif not isinstance(source, str | os.PathLike):
        yield build_table(source, *layouts)
    elif chunk_size is None:
        yield from read_file(resolve_file(source))
    else:
        yield from read_files(Path(source).expanduser(), read_file)


def _read_offsets(table: Table, column: str, names: pl.Series) -> pl.DataFrame:
    """Returns `name`, `start` and `end`. A missing offset is derived from the name's length."""
    offsets = {
        edge: table.get_numbers(
            f"{column}_{edge}", null_values=_NULL_OFFSETS, invalid_value=_INVALID_OFFSET
        )
        for edge in Span._fields
    }
    start, end = pl.col("start"), pl.col("end")
    length = pl.col("name").str.strip_chars().str.len_chars()
    is_invalid = (start % 1 != 0) | (end % 1 != 0) | (start.abs() + end.abs() > 2**53)
    edges = [pl.when(is_invalid).then(_INVALID_OFFSET).otherwise(edge) for edge in (start, end)]
    return (
        pl.DataFrame({"name": names, **offsets})
        .with_columns(start.fill_null(end - length), end.fill_null(start + length))
        .with_columns(start=edges[0].cast(pl.Int64), end=edges[1].cast(pl.Int64))
    )


def _realign_offsets(targets: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Returns `start` and `end`, corrected where a spreadsheet changed `text` when saving it.

    Excel turns a CRLF inside a cell into LF, and an xlsx file saved from our CSV keeps the
    apostrophe that escapes a formula. Offsets that are wrong for another reason are unchanged.
    """
    text, name, start, end = map(pl.col, ("text", "name", "start", "end"))
    length = name.str.len_chars()
    is_aligned = (end - start == length) & (text.str.slice(start, length) == name)
    candidates = targets.with_row_index().filter(
        start >= 0, ~is_aligned, text.str.contains(f"\n|^'{FORMULA_PATTERN}")
    )
    spans = {
        row["index"]: span
        for row in candidates.iter_rows(named=True)
        if (span := _find_moved_span(row["text"], row["name"], Span(row["start"], row["end"])))
    }
    starts, ends = targets["start"], targets["end"]
    if spans:
        starts = starts.scatter(list(spans), [span.start for span in spans.values()])
        ends = ends.scatter(list(spans), [span.end for span in spans.values()])
    return starts, ends


def _find_moved_span(text: str, name: str, span: Span) -> Span | None:
    if not name.strip() or _selects_name(text, span, name):
        return None
    positions = [index for index, character in enumerate(text) if character != "\r"]
    for prefix_length in (0, 1) if re.match(f"'{FORMULA_PATTERN}", text) else (0,):
        for newline in ("\r\n", "\n"):
            original = re.sub("\r?\n", newline, text[prefix_length:])
            if _selects_name(original, span, name):
                start, end = (prefix_length + i - original.count("\r", 0, i) for i in span)
                return Span(positions[start], positions[end - 1] + 1)
    return None


def _selects_name(text: str, span: Span, name: str) -> bool:
    mention = text[span.start : span.end]
    return span.end <= len(text) and mention.casefold().split() == name.casefold().split()
