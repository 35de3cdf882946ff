"""A fast path for large CSV files that need none of `read_table`'s tolerance."""

import mmap
from collections.abc import Mapping

import numpy as np
import polars as pl

from saecon_jax.io.table import PathLike, Table, resolve_file

_MAX_HEADER_BYTES = 1024


def read_plain_csv(path: PathLike, dtypes: Mapping[str, pl.DataType]) -> Table | None:
    """Reads a CSV file into typed columns, if that loses nothing that `read_table` would return.

    Args:
        path: The file.
        dtypes: The type of each column that the file may have: UInt32, Categorical or String.

    Returns:
        The table, or None unless the file is UTF-8 without quotes, other columns, blank lines or
        short rows, and every integer is spelled as `str` would spell it.
    """
    file = resolve_file(path)
    if file.suffix.lower() != ".csv" or not file.is_file():
        return None
    with file.open("rb") as stream:
        header = stream.readline(_MAX_HEADER_BYTES)
        names = header.decode("utf-8-sig", "replace").rstrip("\r\n").split(",")
        if len(dtypes.keys() & names) < len(names):
            return None
        newline = b"\r\n" if header.endswith(b"\r\n") else b"\n"
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            # `read_table` removes an apostrophe that escapes a formula, and ends a line at any CR.
            special_bytes = [b'"', b"'"] if newline == b"\r\n" else [b'"', b"'", b"\r"]
            if any(content.find(byte) >= 0 for byte in special_bytes):
                return None
            body_size = len(content) - len(header) + len(newline) * (content[-1:] != b"\n")
    try:
        schema = {name: dtypes[name] for name in names}
        frame = pl.read_csv(file, schema=schema, quote_char=None, glob=False)
    except pl.exceptions.PolarsError:
        return None
    # Any other spelling of an integer, such as `007` or `+7`, is longer.
    separator_size = frame.height * (frame.width - 1 + len(newline))
    if sum(map(_count_bytes, frame)) + separator_size != body_size:
        return None
    return Table(frame, str(file), np.arange(2, frame.height + 2, dtype=np.uint32))


def _count_bytes(column: pl.Series) -> int:
    """Returns the total length of the cells as text."""
    if column.dtype.is_integer():
        return sum(int((column >= bound).sum()) for bound in [0, *(10**n for n in range(1, 10))])
    lengths = column.str.len_bytes() if column.dtype == pl.String else column.cat.len_bytes()
    return int(lengths.cast(pl.Int64).sum())
