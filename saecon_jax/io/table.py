"""An input table, with case-insensitive column access and the source line of each row."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from jaxtyping import Int

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.values import build_string_column

PathLike = str | os.PathLike[str]
Rows = tuple[pl.DataFrame, Int[np.ndarray, " rows"]]
"""A frame, and the line number of each of its rows."""


def resolve_file(path: PathLike) -> Path:
    """Returns `path` with `~` expanded, or raises an `InputError` if it is not a file."""
    file = Path(path).expanduser()
    if not file.exists() or file.is_dir():
        cause = "is a directory" if file.is_dir() else "no such file"
        raise InputError(f"{cause}; give the path of a file", ErrorCode.FILE_NOT_FOUND, None, file)
    return file


def normalize_column_name(name: str) -> str:
    """Returns the key by which column names are compared: `Entity A` equals `entity_a`."""
    return re.sub(r"\B_\B", "", re.sub(r"[\s_-]+", "_", name.strip().casefold()))


def rechunk_rows(parts: Iterable[Rows], chunk_size: int | None) -> Iterator[Rows]:
    """Regroups `parts` into chunks of `chunk_size` rows, or into one. The last may be empty."""
    frames, line_arrays = [], []
    for frame, lines in parts:
        frames.append(frame)
        line_arrays.append(lines)
        while chunk_size and sum(map(len, frames)) > chunk_size:
            frame, lines = pl.concat(frames), np.concatenate(line_arrays)
            yield frame[:chunk_size], lines[:chunk_size]
            frames, line_arrays = [frame[chunk_size:]], [lines[chunk_size:]]
    yield pl.concat(frames, rechunk=True), np.concatenate(line_arrays)


@dataclass(frozen=True)
class Table:
    """The input's columns, unchanged, and the location of each row.

    Attributes:
        frame: The rows.
        source: The file's path, or a description of rows in memory.
        lines: The number of each row in `source`.
        unit: What `lines` counts: lines, rows or sentences.
        aliases: Maps a standard column name to the input's name for it.
    """

    frame: pl.DataFrame
    source: str
    lines: Int[np.ndarray, " rows"]
    unit: str = "line"
    aliases: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.frame.height

    def take(self, rows: Sequence[int] | Int[np.ndarray, " selected"]) -> Self:
        """Returns the given rows, with their line numbers."""
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def with_columns(self, **columns: pl.Series) -> Self:
        """Adds or replaces columns, by their standard names."""
        renamed = {self.find_column(name) or name: values for name, values in columns.items()}
        return replace(self, frame=self.frame.with_columns(**renamed))

    def find_column(self, name: str) -> str | None:
        """Returns the input's spelling of a column, or None. Two matches are an `InputError`."""
        key = normalize_column_name(self.aliases.get(name, name))
        matches = [column for column in self.frame.columns if normalize_column_name(column) == key]
        if len(matches) > 1:
            message = f"{matches[0]!r} and {matches[1]!r} both name {name}; rename one"
            raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, name, self.source)
        return matches[0] if matches else None

    def has_column(self, name: str) -> bool:
        """Returns whether the column exists, in any letter case."""
        return self.find_column(name) is not None

    def get_strings(self, name: str) -> pl.Series:
        """Returns a column as untrimmed text. A missing column is all null."""
        input_name = self.find_column(name)
        if input_name is None:
            return pl.repeat(None, len(self), dtype=pl.String, eager=True)
        # Series methods would take a name like `^a.*$` for a regular expression.
        column = self.frame[input_name].alias(input_name.lstrip("^"))
        if column.dtype.is_nested():
            message = f"{input_name!r} holds lists or objects; give plain values"
            raise InputError(message, ErrorCode.INVALID_VALUE, name, self.source)
        if column.dtype == pl.Binary:
            return self._decode_binary(column, input_name)
        try:
            return column.cast(pl.String)
        except pl.exceptions.PolarsError:  # Durations and objects have no cast.
            return build_string_column(column.to_list()).alias(column.name)

    def get_numbers(
        self, name: str, *, null_values: Sequence[str] = (), invalid_value: float | None = None
    ) -> pl.Series:
        """Returns a column as floats. A decimal comma is read as a point.

        Args:
            name: The column. A missing column is all null.
            null_values: Cells that become null, besides blank ones.
            invalid_value: Replaces a cell that is not a finite number. If None, it is an error.
        """
        cells = self.get_strings(name).str.strip_chars().replace(["", *null_values], None)
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_invalid = cells.is_not_null() & ~values.is_finite().fill_null(False)
        if not is_invalid.any():
            return values
        if invalid_value is not None:
            return values.set(is_invalid, invalid_value)
        row = is_invalid.arg_true()[0]
        raise self.build_error(row, f"{name} is {cells[row]!r}; write a finite number", name)

    def format_location(self, row: int) -> str:
        """Returns the file and line of a row."""
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def build_error(self, row: int, message: str, column: str | None = None) -> InputError:
        """Builds the error for an invalid value in `row`."""
        return InputError(message, ErrorCode.INVALID_VALUE, column, self.format_location(row))

    def _decode_binary(self, column: pl.Series, name: str) -> pl.Series:
        texts: list[str | None] = []
        for row, cell in enumerate(column):
            try:
                texts.append(None if cell is None else cell.decode())
            except UnicodeDecodeError:
                message = f"{name!r} is binary and not UTF-8; store strings"
                raise self.build_error(row, message, name) from None
        return pl.Series(column.name, texts, pl.String)
