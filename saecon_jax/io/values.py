"""Converts Python values to columns, and columns to the dtypes that text formats can hold."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_PANDAS_NULL_TYPES = ("NAType", "NaTType")
"""Matched by name, since pandas is not a dependency."""

_encode_json = partial(json.dumps, default=str, ensure_ascii=False)


def replace_surrogates(text: str) -> str:
    """Replaces each surrogate, which UTF-8 cannot encode, with U+FFFD. Offsets stay valid."""
    return text if text.isascii() else _SURROGATE_PATTERN.sub("\ufffd", text)


def build_column(values: Sequence[object]) -> pl.Series:
    """Builds an unnamed column of the dtype that holds all `values` exactly, or else of strings.

    NaN, `pd.NA` and `NaT` become null. The dtype is never `Object`.
    """
    types: set[Any] = set(map(type, values)) - {type(None)}
    if types in ({str}, {int}, {float}, {bool}):
        # A surrogate or a huge integer raises, and needs the conversion below.
        with suppress(TypeError, ValueError, OverflowError):
            column = pl.Series(values, dtype=next(iter(types)))
            return column.fill_nan(None) if types == {float} else column
    cells = [_normalize_value(value) for value in values]
    types = set(map(type, cells)) - {type(None)}
    mixes_numbers = types == {int, float}
    if bool in types and len(types) > 1:
        return _format_cells(cells)
    try:
        column = pl.Series(cells, strict=not mixes_numbers)
    except (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        return _format_cells(cells)
    # polars infers a list's dtype from the first row, and truncates [[1], [1.5]] to integers.
    needs_check = mixes_numbers or column.dtype.is_nested()
    if _contains_objects(column.dtype) or (needs_check and not _is_equal(cells, column.to_list())):
        return _format_cells(cells)
    return column


def build_string_column(values: Sequence[object]) -> pl.Series:
    """Builds a string column: numbers, booleans, lists and dicts as JSON, other values by `str`."""
    return _format_cells([_normalize_value(value) for value in values])


def to_strings(column: pl.Series) -> pl.Series:
    """Returns the column as unnamed strings, with lists and structs as JSON."""
    return to_scalars(column).cast(pl.String)


def to_scalars(column: pl.Series) -> pl.Series:
    """Returns an unnamed column that CSV can hold: lists and structs become JSON text."""
    column = to_json_types(column)
    return build_string_column(column.to_list()) if column.dtype.is_nested() else column


def to_json_types(column: pl.Series) -> pl.Series:
    """Returns an unnamed column that JSON can hold.

    Durations become ISO 8601, and bytes become their UTF-8 text or else `0x` and hexadecimal.
    """
    # Series methods fail on a name such as `^a.*$`, which polars parses as a selector.
    column = column.alias("")
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return to_json_types(column.ext.storage())
    if dtype == pl.Duration:
        return column.dt.to_string("iso")
    if dtype == pl.Binary:
        return pl.Series(
            [None if cell is None else _format_bytes(cell) for cell in column], dtype=pl.String
        )
    if not dtype.is_nested():
        return column
    if isinstance(dtype, pl.Map):
        entries = to_json_types(column.map.entries())
        return entries if entries.dtype != column.map.entries().dtype else column
    if isinstance(dtype, pl.Struct):
        fields = {field.name: to_json_types(field) for field in column.struct.unnest()}
        if [field.dtype for field in fields.values()] == [field.dtype for field in dtype.fields]:
            return column
        return pl.DataFrame(fields).to_struct().set(column.is_null(), None)
    inner_dtype = dtype.inner  # type: ignore[attr-defined]
    converted_dtype = to_json_types(pl.Series(dtype=inner_dtype)).dtype
    if converted_dtype == inner_dtype:
        return column
    rows = [None if row is None else to_json_types(row).to_list() for row in column]
    return pl.Series(rows, dtype=pl.List(converted_dtype))


def _format_cells(cells: Sequence[object]) -> pl.Series:
    texts = [None if cell is None else replace_surrogates(_format_cell(cell)) for cell in cells]
    return pl.Series(texts, dtype=pl.String)


def _format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    return _encode_json(cell) if isinstance(cell, int | float | list | dict) else str(cell)


def _format_bytes(value: bytes) -> str:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"
    return f"0x{value.hex()}" if "\0" in text else text


def _normalize_value(value: Any) -> object:
    """Converts NumPy values and containers to built-in types, and missing values to None."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, np.ndarray | np.generic):
        # `tolist` returns integers for times in nanoseconds.
        is_time = value.dtype.kind in "mM"
        value = value.astype(f"{value.dtype.kind}8[us]") if is_time else value
        builtin = value.tolist()
        return str(builtin) if isinstance(builtin, np.generic) else _normalize_value(builtin)
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    if isinstance(value, Mapping):
        return {replace_surrogates(str(key)): _normalize_value(item) for key, item in value.items()}
    return None if type(value).__name__ in _PANDAS_NULL_TYPES else value


def _contains_objects(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_contains_objects(field.dtype) for field in dtype.fields)
    return _contains_objects(dtype.inner) if dtype.is_nested() else dtype == pl.Object


def _is_equal(original: Any, converted: Any) -> bool:
    """Compares nested values. A struct column may add null fields to a dict."""
    if isinstance(original, dict) and isinstance(converted, dict):
        return all(_is_equal(item, converted.get(key)) for key, item in original.items())
    if isinstance(original, list) and isinstance(converted, list):
        return len(original) == len(converted) and all(map(_is_equal, original, converted))
    is_same_kind = isinstance(original, bool) == isinstance(converted, bool)
    return is_same_kind and (original == converted) is True
