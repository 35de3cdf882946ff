"""Writes result tables atomically, with formulas escaped for spreadsheets."""

import codecs
import io
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.delimited import FORMULA_PATTERN
from saecon_jax.io.excel import write_workbook
from saecon_jax.io.overwrite import OverwritePolicy
from saecon_jax.io.table import PathLike, normalize_column_name
from saecon_jax.io.values import to_json_types, to_scalars
from saecon_jax.runtime.cache import atomic_write

_log = logging.getLogger(__name__)

_NUMBER_PATTERN = r"^[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?$"
_PARQUET_GROUP_ROWS = 16_384

_Writer = Callable[[Iterable[pl.DataFrame], Path], None]


def append_results(frame: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """Returns the input columns, renamed where they conflict, and then the result columns."""
    return frame.rename(rename_conflicting_columns(frame.columns, results.columns)).hstack(results)


def rename_conflicting_columns(
    input_columns: Sequence[str], result_columns: Iterable[str]
) -> dict[str, str]:
    """Maps each input column that has a result column's name to a name that starts `input_`."""
    result_keys = set(map(normalize_column_name, result_columns))
    used_keys = result_keys | set(map(normalize_column_name, input_columns))
    new_names = {}
    for name in input_columns:
        if normalize_column_name(name) in result_keys:
            new_name = f"input_{name}"
            while normalize_column_name(new_name) in used_keys:
                new_name = f"input_{new_name}"
            used_keys.add(normalize_column_name(new_name))
            new_names[name] = new_name
    if new_names:
        columns = (", ".join(map(repr, names)) for names in (new_names, new_names.values()))
        _log.warning("the input's %s is kept as %s", *columns)
    return new_names


def validate_output_path(path: PathLike, policy: OverwritePolicy) -> Path:
    """Checks, before any slow work, that a table may be written to `path`.

    Returns:
        The path, with `~` expanded.

    Raises:
        InputError: The extension names no format, or `policy` protects the file.
    """
    file = Path(path).expanduser()
    _get_writer(file)
    policy.validate_path(file)
    return file


def validate_xlsx_limits(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """If `path` is an xlsx file, raises an `InputError` for rows that the format cannot hold."""
    if path.suffix.lower() == ".xlsx":
        with tempfile.TemporaryDirectory() as directory:
            write_workbook(frames, Path(directory) / path.name)


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: PathLike) -> None:
    """Writes a frame or its chunks in the format of the extension, with no overwrite check."""
    file = Path(path).expanduser()
    write = _get_writer(file)
    with atomic_write(file) as temporary_path:
        write([frames] if isinstance(frames, pl.DataFrame) else frames, temporary_path)


def write_tables(tables: Mapping[Path, Iterable[pl.DataFrame]], policy: OverwritePolicy) -> None:
    """Writes the chunks of each table to its path. If one table fails, no file is replaced.

    Raises:
        InputError: `policy` protects one of the paths, or a table does not fit its format.
    """
    with replace_results(list(tables), policy) as temporary_paths:
        for path, frames in zip(temporary_paths, tables.values(), strict=True):
            _get_writer(path)(frames, path)


@contextmanager
def replace_results(paths: Sequence[Path], policy: OverwritePolicy) -> Iterator[list[Path]]:
    """Yields a temporary path for each of `paths`, and renames them all if the block succeeds.

    Raises:
        InputError: `policy` protects one of `paths`. No file is replaced.
    """
    with ExitStack() as stack:
        temporary_paths = [stack.enter_context(atomic_write(path)) for path in paths]
        yield temporary_paths
        # Checked again because the user may have edited a file during the run.
        for path in paths:
            policy.validate_path(path)
        for path, temporary_path in zip(paths, temporary_paths, strict=True):
            policy.write_marker(path, temporary_path)


def write_delimited(frames: Iterable[pl.DataFrame], path: Path, separator: str = ",") -> None:
    """Writes frames that have the same columns under one header."""
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # Without it, Excel on Windows decodes with the ANSI code page.
        for index, frame in enumerate(frames):
            names = _escape_formulas(pl.Series(frame.columns))
            columns = (_escape_formulas(to_scalars(column)) for column in frame)
            escaped = pl.DataFrame(dict(zip(names, columns, strict=True)))
            # Python writes the file, so that a full disk raises an OSError with its errno.
            escaped.write_csv(buffer := io.BytesIO(), separator=separator, include_header=not index)
            file.write(buffer.getbuffer())


def _escape_formulas(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    is_formula = cells.str.contains(f"^{FORMULA_PATTERN}")
    if not is_formula.any():
        return cells
    is_formula &= ~cells.str.contains(_NUMBER_PATTERN)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            converted = pl.DataFrame({column.name: to_json_types(column) for column in frame})
            file.write(converted.write_ndjson().encode())


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """polars cannot append to a file, so each chunk is written beside `path` first."""
    parts: list[Path] = []
    try:
        for frame in frames:
            parts.append(path.with_name(f"{len(parts)}.part"))
            frame.write_parquet(parts[-1])
        pl.scan_parquet(parts, glob=False).sink_parquet(path, row_group_size=_PARQUET_GROUP_ROWS)
    except pl.exceptions.PolarsError as error:
        message = f"{error}; free some space, or write JSON Lines"
        raise InputError(message, ErrorCode.STORAGE_FAILED, location=path.name) from None


_WRITERS: dict[str, _Writer] = {
    ".csv": write_delimited,
    ".tsv": partial(write_delimited, separator="\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": write_workbook,
}


def _get_writer(path: Path) -> _Writer:
    if path.suffix.lower() not in _WRITERS:
        message = f"unsupported file extension; use one of {', '.join(_WRITERS)}"
        raise InputError(message, ErrorCode.UNSUPPORTED_FORMAT, location=path)
    return _WRITERS[path.suffix.lower()]
