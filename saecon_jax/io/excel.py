"""Reads and writes xlsx workbooks."""

import logging
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache, reduce
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
import python_calamine as calamine

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import MAX_LINE_LENGTH, build_length_error
from saecon_jax.io.header import (
    MAX_TITLE_ROWS,
    Layout,
    Row,
    build_header_error,
    find_header_index,
    name_columns,
)
from saecon_jax.io.table import Rows, rechunk_rows
from saecon_jax.io.values import to_scalars

_log = logging.getLogger(__name__)
_warn_once = lru_cache(maxsize=1)(_log.warning)  # A command may read a file several times.

MAX_UNPACKED_BYTES = 2**31
MAX_CELLS = 50_000_000
"""From A1 to a sheet's last row and column, since the reader holds the empty cells too."""

_CREATION_TIME = datetime(2000, 1, 1)
"""Constant, so that the same tables give the same bytes."""
_COLUMN_WIDTH = 18
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?r="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')


def read_workbook(
    path: Path, layouts: Sequence[Layout], chunk_size: int | None, encoding: str | None
) -> Iterator[Rows]:
    """Reads the first visible sheet that has the columns, whole, with every cell as text."""
    try:
        _validate_size(path)
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            sheet, header_index = _select_sheet(path, workbook, layouts)
            header, *body = _read_rows(sheet)[header_index:]
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError):
        message = "not a readable workbook; save it again as xlsx"
        raise InputError(message, ErrorCode.MALFORMED_FILE, location=path) from None
    schema = dict.fromkeys(map(str, range(len(header))), pl.String)
    grid = pl.DataFrame(body, schema, orient="row")
    frame = name_columns(path, grid, [cell or "" for cell in header])
    return rechunk_rows([(frame, np.arange(frame.height) + header_index + 2)], chunk_size)


def write_workbook(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Writes the chunks of a table to one sheet, with no cell as a formula."""
    write_sheets({"Sheet1": frames}, path)


def write_sheets(tables: Mapping[str, Iterable[pl.DataFrame]], path: Path) -> None:
    """Writes the chunks of each table to the sheet of its name, with no cell as a formula."""
    import xlsxwriter

    options = {"constant_memory": True, "nan_inf_to_errors": True, "tmpdir": path.parent}
    workbook = xlsxwriter.Workbook(path, options)
    workbook.set_properties({"created": _CREATION_TIME})
    try:
        with workbook:
            for name, frames in tables.items():
                _write_sheet(workbook.add_worksheet(name), frames, path)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _select_sheet(
    path: Path, workbook: calamine.CalamineWorkbook, layouts: Sequence[Layout]
) -> tuple[calamine.CalamineSheet, int]:
    """Returns the first visible sheet that has a header, and the header's row index."""
    sheets = {
        metadata.name: workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        for metadata in workbook.sheets_metadata
        if metadata.visible == calamine.SheetVisibleEnum.Visible
        and metadata.typ == calamine.SheetTypeEnum.WorkSheet
    }
    top_rows = {name: _read_rows(sheet, MAX_TITLE_ROWS + 1) for name, sheet in sheets.items()}
    header_indices = {
        name: index
        for name, rows in top_rows.items()
        if (index := find_header_index(rows, layouts)) is not None
    }
    if not header_indices:
        has_hidden_sheets = any(
            metadata.visible != calamine.SheetVisibleEnum.Visible
            for metadata in workbook.sheets_metadata
        )
        prefix = "hidden sheets are not read, and " if has_hidden_sheets else ""
        raise build_header_error(path, list(chain(*top_rows.values())), layouts, prefix)
    name, *others = header_indices
    if others:
        _warn_once(f"{path}: the sheet {name!r} is read, and not {', '.join(map(repr, others))}")
    return sheets[name], header_indices[name]


def _read_rows(sheet: calamine.CalamineSheet, row_count: int | None = None) -> list[Row]:
    rows = sheet.to_python(skip_empty_area=False, nrows=row_count, preserve_errors=True)
    return [
        [(cell or None) if type(cell) is str else _format_cell(cell) for cell in row]
        for row in rows
    ]


def _format_cell(cell: object) -> str:
    """Formats a typed cell: numbers in full precision, dates and times in ISO 8601."""
    match cell:
        case bool():
            return str(cell).lower()
        case float():
            return repr(cell).removesuffix(".0")
        case calamine.CellError():
            return cell.value
        case timedelta():
            hours, remainder = divmod(abs(cell), timedelta(hours=1))
            sign = "-" if cell < timedelta() else ""
            return f"{sign}{hours:02}{str(remainder).removeprefix('0')}"
        case _:
            return str(cell)


def _validate_size(path: Path) -> None:
    """Refuses a small file that expands beyond memory, on which the reader would abort."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".xml")]
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            message = "unpacks to over 2 GB; save it as CSV"
            raise InputError(message, ErrorCode.LIMIT_EXCEEDED, location=path)
        for member in members:
            with archive.open(member) as xml:
                height, width = _measure_sheet(path, xml)
            if height * width > MAX_CELLS:
                message = (
                    f"a sheet spans {height:,} rows and {width:,} columns, over {MAX_CELLS:,} "
                    "cells; delete any stray cell, or save it as CSV"
                )
                raise InputError(message, ErrorCode.LIMIT_EXCEEDED, location=path)


def _measure_sheet(path: Path, xml: IO[bytes]) -> tuple[int, int]:
    """Returns the numbers of the last row and the last column that hold a value."""
    height, columns, partial_tag = 0, set(), b""
    while block := xml.read(MAX_LINE_LENGTH):
        if len(block) == MAX_LINE_LENGTH and b"<" not in block:
            raise build_length_error(path)
        for column, row in _FILLED_CELL.findall(partial_tag + block):
            height = max(height, int(row))
            columns.add(column)
        partial_tag = block[block.rfind(b"<") :]
    numbers = (reduce(lambda total, letter: 26 * total + letter - 64, name, 0) for name in columns)
    return height, max(numbers, default=0)


def _write_sheet(sheet: Any, frames: Iterable[pl.DataFrame], path: Path) -> None:
    sheet.freeze_panes(1, 0)
    for index, row in enumerate(_iterate_sheet_rows(frames)):
        if not index:
            sheet.set_column(0, len(row) - 1, _COLUMN_WIDTH)
        if any(_write_cell(sheet, index, *cell) for cell in enumerate(row)):
            raise InputError(
                "xlsx holds at most 1,048,576 rows and 32,767 characters a cell; "
                "write CSV or Parquet instead",
                ErrorCode.LIMIT_EXCEEDED,
                location=f"{path.name}, row {index + 1}",
            )


def _iterate_sheet_rows(frames: Iterable[pl.DataFrame]) -> Iterator[Sequence[object]]:
    for index, frame in enumerate(frames):
        if not index:
            yield frame.columns
        # Times are formatted by polars, since Python's datetime ends at the year 9999.
        columns = (c.dt.to_string() if c.dtype.is_temporal() else c for c in map(to_scalars, frame))
        yield from zip(*(column.to_list() for column in columns), strict=True)


def _write_cell(sheet: Any, row: int, column: int, cell: object) -> int:
    """Returns a nonzero status if the cell exceeds a limit of the format."""
    if cell is None:
        return 0
    # Excel keeps 15 digits, so a longer integer (an id) is stored as text.
    if type(cell) is float or (type(cell) is int and abs(cell) < 10**15):
        return sheet.write_number(row, column, cell)
    return sheet.write_string(row, column, str(cell))
