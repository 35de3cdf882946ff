"""Reads tables from files, directories and memory, whole or in chunks."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import open_text, validate_encoding
from saecon_jax.io.delimited import is_plain_text, read_delimited
from saecon_jax.io.excel import read_workbook
from saecon_jax.io.header import Layout, validate_columns
from saecon_jax.io.table import PathLike, Rows, Table, normalize_column_name, resolve_file
from saecon_jax.io.values import build_column, build_string_column, replace_surrogates
from saecon_jax.io.writers import rename_conflicting_columns

_log = logging.getLogger(__name__)
_warn_once = lru_cache(maxsize=1)(_log.warning)  # A run classifies its argument several times.

FILE_COLUMN = "source_file"

_MEMORY_SOURCE = "the given rows"
_IGNORED_PREFIXES = (".", "_", "~$")
"""Hidden files, and the marker and lock files of Spark and Excel."""


@runtime_checkable
class PandasFrame(Protocol):
    """The members that identify a pandas frame, since pandas is not a dependency."""

    columns: Any

    def items(self) -> Any: ...
    def to_records(self) -> Any: ...


InMemory = pl.DataFrame | PandasFrame | Sequence[dict] | Mapping[str, Any]


def read_table(
    path: PathLike,
    *layouts: Layout,
    aliases: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Table:
    """Reads a file that has all the columns of one of `layouts`. Blank rows are skipped."""
    [table] = read_chunks(path, *_apply_aliases(layouts, aliases), encoding=encoding)
    return replace(table, aliases=aliases or {})


def read_chunks(
    path: PathLike,
    *layouts: Layout,
    chunk_size: int | None = None,
    plain_text: bool = False,
    encoding: str | None = None,
) -> Iterator[Table]:
    """Reads a file in at least one chunk. A chunk may lack a column that is empty in it.

    Args:
        path: The file, whose extension names its format.
        layouts: The file must have all the columns of one of these.
        chunk_size: The maximum number of rows in a chunk, or None for one chunk.
        plain_text: Read a `.txt` file that is not a table as one row for each line.
        encoding: The codec of a text file that has no BOM, or None to detect it.
    """
    validate_encoding(encoding)
    file = resolve_file(path)
    if (suffix := file.suffix.lower()) not in _READERS:
        message = f"unsupported file extension; use one of {', '.join(_READERS)}"
        raise InputError(message, ErrorCode.UNSUPPORTED_FORMAT, location=file)
    is_plain = plain_text and suffix == ".txt" and is_plain_text(file, layouts[0], encoding)
    read = _read_plain_text if is_plain else _READERS[suffix]
    for frame, lines in read(file, layouts, chunk_size, encoding):
        if suffix in (".csv", ".tsv", ".txt", ".xlsx"):
            frame, lines = _drop_blank_rows(frame, lines)
        yield Table(frame, str(file), lines, "row" if suffix in (".parquet", ".xlsx") else "line")


def is_table_file(text: str) -> bool:
    """Returns whether `text` is an existing path with the extension of a readable format.

    If it is a single word with such an extension and does not exist, a warning is logged.
    """
    if not text.lower().endswith(tuple(_READERS)):
        return False
    # Unlike pathlib, os.path does not raise for a text that is not a valid file name.
    exists = "\0" not in text and os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111
    if not exists and len(text.split()) == 1:
        _warn_once("%s: no such file, so the string is read as a text", text)
    return exists


def build_table(
    rows: InMemory, *layouts: Layout, aliases: Mapping[str, str] | None = None
) -> Table:
    """Builds a table from rows in memory, which are numbered from 0."""
    if isinstance(rows, pl.DataFrame):
        objects = (column for column in rows if column.dtype == pl.Object)
        frame = rows.with_columns(build_string_column(c.to_list()).alias(c.name) for c in objects)
    elif isinstance(rows, PandasFrame):
        if rows.columns.has_duplicates:
            name = rows.columns[rows.columns.duplicated()][0]
            message = f"there are two columns named {name!r}; rename one"
            raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, str(name), _MEMORY_SOURCE)
        frame = _build_frame({name: column.tolist() for name, column in rows.items()})
    elif isinstance(rows, Mapping):
        frame = _build_frame(_broadcast_columns(rows))
    else:
        frame = _build_frame(_transpose_records(rows))
    input_layouts = _apply_aliases(layouts, aliases)
    if not frame.width:
        frame = pl.DataFrame(schema=dict.fromkeys(input_layouts[0], pl.String))
    validate_columns(_MEMORY_SOURCE, frame.columns, input_layouts)
    return Table(frame, _MEMORY_SOURCE, np.arange(frame.height), "row", aliases or {})


def list_files(path: Path) -> list[Path]:
    """Returns the data files under a directory in sorted order, or else `[path]`."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if not file.is_dir()
        and not any(part.startswith(_IGNORED_PREFIXES) for part in file.relative_to(path).parts)
    ]
    if not files:
        message = "the directory has no files; give a table, or a directory of tables"
        raise InputError(message, ErrorCode.FILE_NOT_FOUND, location=path)
    return files


def read_files(path: Path, read: Callable[[Path], Iterator[Table]]) -> Iterator[Table]:
    """Yields the chunks of a file, or those of a directory's files with `FILE_COLUMN` added.

    A column is spelled as in the first file that has it.
    """
    if not path.is_dir():
        yield from read(path)
        return
    spellings: dict[str, str] = {}
    for file in list_files(path):
        name = replace_surrogates(file.relative_to(path).as_posix())
        for table in read(file):
            keys = {column: normalize_column_name(column) for column in table.frame.columns}
            new_names = {}
            for column, key in keys.items():
                if key not in spellings:
                    renamed = rename_conflicting_columns([column], [FILE_COLUMN])
                    spellings[key] = renamed.get(column, column)
                is_unique = list(keys.values()).count(key) == 1
                new_names[column] = spellings[key] if is_unique else column
            if len({FILE_COLUMN, *new_names.values()}) <= len(new_names):
                message = f"has two columns like {FILE_COLUMN!r}; rename one"
                raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, FILE_COLUMN, file)
            frame = table.frame.rename(new_names).with_columns(pl.lit(name).alias(FILE_COLUMN))
            yield replace(table, frame=frame)


class TableStream:
    """A table of any size, which is validated in one pass and then read again in chunks.

    Iteration gives every chunk the same schema, even where the lines of a JSON file differ.

    Args:
        read: Returns the chunks. It is called once for each pass.
        inspect: Called with each chunk of the first pass, to find errors before any slow work.
    """

    def __init__(
        self, read: Callable[[], Iterable[Table]], inspect: Callable[[Table], object] | None = None
    ) -> None:
        self._read, self._row_count = read, 0
        dtypes: dict[str, list[pl.DataType]] = {}
        for chunk in read():
            self.source = chunk.source
            self._row_count += len(chunk)
            for name, dtype in chunk.frame.schema.items():
                if dtype not in dtypes.setdefault(name, []) and dtype != pl.Null:
                    dtypes[name].append(dtype)
            if inspect is not None:
                inspect(chunk)
        self.schema = {name: _find_common_dtype(found) for name, found in dtypes.items()}

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[Table]:
        for chunk in self._read():
            columns = {n: _cast_column(chunk.frame, n, dtype) for n, dtype in self.schema.items()}
            yield replace(chunk, frame=pl.DataFrame(columns))


def _find_common_dtype(dtypes: list[pl.DataType]) -> pl.DataType:
    """Returns the supertype of numeric or of nested `dtypes`, and `String` for another mixture."""
    if not dtypes:
        return pl.Null()
    if all(dtype.is_numeric() for dtype in dtypes) or all(dtype.is_nested() for dtype in dtypes):
        try:
            frames = (pl.DataFrame(schema={"value": dtype}) for dtype in dtypes)
            return pl.concat(frames, how="vertical_relaxed").dtypes[0]
        except pl.exceptions.PolarsError:
            return pl.String()
    return dtypes[0] if len(dtypes) == 1 else pl.String()


def _cast_column(frame: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Series:
    column = frame.get_column(name, default=None)
    if column is None or column.dtype == pl.Null:
        return pl.Series(dtype=dtype).extend_constant(None, frame.height)
    if column.dtype == dtype:
        return column
    values = column.to_list()
    return build_string_column(values) if dtype == pl.String else pl.Series(values, dtype=dtype)


def _apply_aliases(layouts: Sequence[Layout], aliases: Mapping[str, str] | None) -> list[Layout]:
    return [[(aliases or {}).get(name, name) for name in layout] for layout in layouts]


def _drop_blank_rows(frame: pl.DataFrame, lines: np.ndarray) -> Rows:
    is_blank = np.ones(frame.height, dtype=bool)
    for column in frame:
        is_blank &= ~column.alias("").str.contains(r"\S").fill_null(False).to_numpy()
        if not is_blank.any():
            return frame, lines
    return frame.filter(~is_blank), lines[~is_blank]


def _broadcast_columns(columns: Mapping[str, Any]) -> dict[str, list]:
    """Converts each column to a list, and repeats a scalar in every row."""
    lists = {
        name: list(values)
        for name, values in columns.items()
        if isinstance(values, Iterable) and not isinstance(values, str | bytes)
    }
    row_count, *other_counts = {len(values) for values in lists.values()} or {1}
    if other_counts:
        message = f"{' and '.join(lists)} differ in length; give one value for each row"
        raise InputError(message, ErrorCode.INVALID_VALUE)
    return {name: lists.get(name, [value] * row_count) for name, value in columns.items()}


def _transpose_records(records: Sequence[Mapping]) -> dict[str, list]:
    keys = dict.fromkeys(chain.from_iterable(records))
    return {key: [record.get(key) for record in records] for key in keys}


def _build_frame(columns: Mapping[Any, list]) -> pl.DataFrame:
    """Builds a frame in which a column of mixed types is text. `pl.DataFrame` would coerce it."""
    series = {}
    for key, values in columns.items():
        name = replace_surrogates(str(key))
        try:
            series[name] = build_column(values) if values else pl.Series(dtype=pl.String)
        except RecursionError:
            message = f"column {name!r} is nested too deeply; remove it"
            raise InputError(message, ErrorCode.LIMIT_EXCEEDED, name) from None
    return pl.DataFrame(series)


def _read_line_chunks(
    path: Path, chunk_size: int | None, encoding: str | None
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yields at least one chunk of non-blank lines, with their line numbers."""
    with open_text(path, encoding) as file:
        numbered = (item for item in enumerate(file, start=1) if not item[1].isspace())
        chunks = batched(numbered, chunk_size) if chunk_size else iter([tuple(numbered)])
        for chunk in chain([next(chunks, ())], chunks):
            yield [line for _, line in chunk], np.array([n for n, _ in chunk], dtype=int)


def _read_plain_text(
    path: Path, layouts: Sequence[Layout], chunk_size: int | None, encoding: str | None
) -> Iterator[Rows]:
    [[name]] = layouts
    for lines, line_numbers in _read_line_chunks(path, chunk_size, encoding):
        texts = pl.Series(lines, dtype=pl.String).str.strip_chars_end("\r\n")
        yield pl.DataFrame({name: texts}), line_numbers


def _read_json_lines(
    path: Path, layouts: Sequence[Layout], chunk_size: int | None, encoding: str | None
) -> Iterator[Rows]:
    """Parses with `json`, since polars coerces mixed types and rejects a lone surrogate."""
    for index, (lines, line_numbers) in enumerate(_read_line_chunks(path, chunk_size, encoding)):
        records = [_parse_record(path, *item) for item in zip(lines, line_numbers, strict=True)]
        frame = _build_frame(_transpose_records(records))
        if not index:
            validate_columns(path, frame.columns, layouts)
        yield frame, line_numbers


def _parse_record(path: Path, line: str, line_number: int) -> dict:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        message = "not a JSON object; write one on each line"
        raise InputError(message, ErrorCode.MALFORMED_FILE, location=f"{path}, line {line_number}")
    return record


def _read_parquet(
    path: Path, layouts: Sequence[Layout], chunk_size: int | None, encoding: str | None
) -> Iterator[Rows]:
    try:
        scan, row_offset = pl.scan_parquet(path, glob=False), 0
        validate_columns(path, scan.collect_schema().names(), layouts)
        batches = scan.collect_batches(chunk_size=chunk_size) if chunk_size else ()
        for frame in chain([(scan.head(0) if chunk_size else scan).collect()], batches):
            yield frame, np.arange(frame.height) + row_offset + 1
            row_offset += frame.height
    except pl.exceptions.PolarsError:
        message = "not a readable Parquet file; write it again"
        raise InputError(message, ErrorCode.MALFORMED_FILE, location=path) from None


_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".parquet": _read_parquet,
    ".xlsx": read_workbook,
}
