"""Reads CSV and TSV files.

polars accepts misplaced quotes and reports no line numbers, so it parses only records that a
regular expression has validated. Python's `csv` reads a file from its first irregular record on.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import (
    MAX_CELL_CHARACTERS,
    count_line_breaks,
    decode_blocks,
    open_text,
    split_lines,
)
from saecon_jax.io.header import (
    MAX_TITLE_ROWS,
    Layout,
    MissingColumnError,
    build_header_error,
    find_header_index,
    name_columns,
)
from saecon_jax.io.table import Rows, rechunk_rows

SEPARATORS = ",;\t|"
FORMULA_PATTERN = r"'*[=+\-@\t\r]"
"""A cell that starts like this is written after an apostrophe, which reading removes."""

_MAX_HEADER_CHARACTERS = 1_000_000
_CODE_FENCE = "```"
"""Encloses a table that was copied from Markdown."""

_Record = tuple[list[str], int]
"""The cells of a row, and the number of lines that it spans."""


def read_delimited(
    path: Path, layouts: Sequence[Layout], chunk_size: int | None, encoding: str | None
) -> Iterator[Rows]:
    """Reads a file whose separator is the one that splits a line into a layout's columns."""
    with closing(decode_blocks(path, encoding)) as blocks:
        head = ""
        for block in blocks:
            head += block
            if count_line_breaks(head) > MAX_TITLE_ROWS:
                break
        top_lines = list(islice(split_lines([head]), MAX_TITLE_ROWS + 1))
        separator, header, header_index = _find_separator(path, top_lines, layouts)
        *title_lines, header_line = top_lines = top_lines[: header_index + 1]
        is_padded = header_line.count(f"{separator} ") == header_line.count(separator) > 0
        is_fenced = any(line.startswith(_CODE_FENCE) for line in title_lines)
        parser = _BodyParser(path, separator, len(header), is_padded, header_index + 2)
        body = chain([head[sum(map(len, top_lines)) :]], blocks)
        names = unescape_formulas(pl.Series(header)).to_list()
        for grid, lines in rechunk_rows(parser.parse_blocks(body, chunk_size), chunk_size):
            if is_fenced:
                grid = grid.with_columns(pl.first().replace(_CODE_FENCE, None))
            yield (
                name_columns(path, pl.DataFrame(list(map(unescape_formulas, grid))), names),
                lines,
            )


def is_plain_text(path: Path, layout: Layout, encoding: str | None) -> bool:
    """Returns whether a file starts with neither a header nor tab-separated cells."""
    with open_text(path, encoding) as file:
        top = [line for line in islice(file, MAX_TITLE_ROWS + 1) if line.strip()]
    if len(top) > 1 and sum("\t" in line.strip() for line in top) > len(top) / 2:
        return False
    if not top or top[0].rstrip().endswith((".", "!", "?")):
        return True
    try:
        _find_separator(path, top[:1], [layout])
    except MissingColumnError:
        return True
    return False


def _find_separator(
    path: Path, top_lines: Sequence[str], layouts: Sequence[Layout]
) -> tuple[str, list[str], int]:
    """Returns the separator, the header's cells and the header's index in `top_lines`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = [line[:_MAX_HEADER_CHARACTERS] for line in top_lines]
    rows_by_separator = {
        separator: [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
        for separator in SEPARATORS
    }
    # A header of one column contains no separator, so the extension decides.
    default_separator = "," if path.suffix.lower() == ".csv" else "\t"
    candidates = [
        (index, -lines[index].count(separator), separator != default_separator, separator)
        for separator, rows in rows_by_separator.items()
        if (index := find_header_index(rows, layouts)) is not None
    ]
    if not candidates:
        all_rows = list(chain.from_iterable(zip(*rows_by_separator.values(), strict=True)))
        raise build_header_error(path, all_rows, layouts)
    index, *_, separator = min(candidates)
    return separator, rows_by_separator[separator][index], index


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Removes the apostrophe that the writer puts before `FORMULA_PATTERN`."""
    has_escapes = cells.str.starts_with("'").any()
    return cells.str.replace(f"^'({FORMULA_PATTERN})", "$1") if has_escapes else cells


@dataclass
class _BodyParser:
    """Parses the lines below a header into string columns, in which an empty cell is null."""

    path: Path
    separator: str
    column_count: int
    skip_spaces: bool
    line_number: int

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(dict.fromkeys(map(str, range(self.column_count)), pl.String))

    def parse_blocks(self, blocks: Iterator[str], chunk_size: int | None) -> Iterator[Rows]:
        """Yields at least one frame."""
        pattern, remainder = self._compile_records_pattern(), ""
        for block in () if self.skip_spaces else filter(None, blocks):
            remainder += block
            match = pattern.match(remainder)
            if match is None or match.end() > MAX_CELL_CHARACTERS:
                break
            yield self._parse_with_polars(match.group())
            remainder = remainder[match.end() :]
        yield from self._parse_with_csv(split_lines(chain([remainder], blocks)), chunk_size)

    def _compile_records_pattern(self) -> re.Pattern[str]:
        """Matches whole RFC 4180 records that have at most `column_count` cells."""
        separator = re.escape(self.separator)
        # In TSV, quotes around a tab may be ordinary characters.
        quoted = '[^"\t]' if self.separator == "\t" else '[^"]'
        cell = f'(?>(?:"{quoted}*+")++|[^"\r\n{separator}]*+)'
        return re.compile(f"(?:{cell}(?:{separator}{cell}){{0,{self.column_count - 1}}}+\r?\n)++")

    def _parse_with_polars(self, text: str) -> Rows:
        data = f"{self.separator.join(self.schema)}\n{text}".encode()
        grid = pl.read_csv(data, separator=self.separator, schema=self.schema, null_values="")
        line_counts = np.ones(grid.height, dtype=int)
        if count_line_breaks(text) != grid.height:
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\r\n?|\n"))
            line_counts += grid.select(breaks).to_series().to_numpy()
        lines = self.line_number + line_counts.cumsum() - line_counts
        self.line_number += int(line_counts.sum())
        return grid, lines

    def _parse_with_csv(self, lines: Iterator[str], chunk_size: int | None) -> Iterator[Rows]:
        width = self.column_count
        if self.separator == "\t":
            records = _split_tsv_records(lines, width)
        else:
            records = _split_csv_records(lines, self.separator, self.skip_spaces)
        while True:
            rows, line_numbers = [], []
            try:
                for cells, line_count in islice(records, chunk_size):
                    if any(cell.strip() for cell in cells[width:]):
                        raise csv.Error(f"{len(cells)} cells under a header of {width}")
                    rows.append([c or None for c in cells[:width]] + [None] * (width - len(cells)))
                    line_numbers.append(self.line_number)
                    self.line_number += line_count
            except csv.Error as error:
                raise self._build_error(error) from None
            yield pl.DataFrame(rows, self.schema, orient="row"), np.array(line_numbers, dtype=int)
            if len(rows) != chunk_size:
                return

    def _build_error(self, error: csv.Error) -> InputError:
        location = f"{self.path}, line {self.line_number}"
        if "field limit" in str(error):
            message = (
                f"a cell has over {MAX_CELL_CHARACTERS:,} characters; shorten it, or close its "
                "quotes"
            )
            return InputError(message, ErrorCode.LIMIT_EXCEEDED, location=location)
        message = (
            f"{error}; put a cell that holds {self.separator!r} or a quote between double quotes, "
            'and write a quote inside it as ""'
        )
        is_ambiguous = isinstance(error, _AmbiguousQuoteError)
        code = ErrorCode.AMBIGUOUS_INPUT if is_ambiguous else ErrorCode.MALFORMED_FILE
        return InputError(message, code, location=location)


def _split_csv_records(
    lines: Iterator[str], separator: str, skip_spaces: bool
) -> Iterator[_Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces, strict=True)
    line_count = 0
    for cells in reader:
        yield cells, reader.line_num - line_count
        line_count = reader.line_num


def _split_tsv_records(lines: Iterator[str], column_count: int) -> Iterator[_Record]:
    """Yields the records of a TSV file, with Excel's quoting or with none.

    Databases and scripts write TSV without quoting, where a quote is an ordinary character. A line
    is read that way if its quoting is invalid, or if the quotes enclose other complete rows.

    Raises:
        csv.Error: The quoting is ambiguous, or a cell exceeds the field size limit.
    """
    pending_lines: deque[str] = deque()
    record_lines: list[str] = []

    def read_line() -> str:
        if line := pending_lines.popleft() if pending_lines else next(lines, ""):
            record_lines.append(line)
        return line

    while True:
        try:
            for cells in csv.reader(iter(read_line, ""), delimiter="\t", strict=True):
                if _is_unquoted(record_lines, cells, column_count):
                    break
                yield cells, len(record_lines)
                record_lines.clear()
            else:
                return
        except _AmbiguousQuoteError:
            raise
        except csv.Error:
            pass
        yield next(csv.reader(record_lines[:1], delimiter="\t", quoting=csv.QUOTE_NONE)), 1
        pending_lines.extendleft(reversed(record_lines[1:]))
        record_lines.clear()


class _AmbiguousQuoteError(csv.Error):
    pass


def _is_unquoted(lines: Sequence[str], cells: Sequence[str], column_count: int) -> bool:
    """Returns whether `lines`, which parse as the one record `cells`, are each a row instead."""
    if column_count == 1 or lines[0].count("\t") < column_count - 1:
        return False
    if len(lines) == 1:
        return len(cells) < column_count
    # A line that starts with a tab is an indented paragraph, unless the first row starts so too.
    is_complete_row = [
        line.count("\t") >= column_count - 1 and (line[0] != "\t" or lines[0][0] == "\t")
        for line in lines[1:]
        if line.strip("\r\n")
    ]
    if any(is_complete_row) and not all(is_complete_row):
        raise _AmbiguousQuoteError("a quote opens a cell that contains other rows")
    return any(is_complete_row)
