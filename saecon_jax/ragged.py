"""Variable-length rows stored as flat arrays, and the index arithmetic on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt64

Indices = Int[np.ndarray, " _"]


def compute_offsets(lengths: Indices) -> Indices:
    """Returns the start of each row when rows are concatenated, followed by the total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_ranges(starts: Indices | int, lengths: Indices) -> Indices:
    """Returns the concatenation of `range(start, start + length)` over all rows."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def factorize(*columns: Shaped[np.ndarray, " rows"]) -> tuple[Indices, Indices]:
    """Numbers the distinct rows of `columns` in sorted order.

    Returns:
        The index of each distinct row's first occurrence, and the number of every row.
    """
    order = np.lexsort(columns[::-1])
    is_first = np.arange(len(order)) == 0
    for column in columns:
        is_first[1:] |= column[order[1:]] != column[order[:-1]]
    codes = np.empty(len(order), np.int64)
    codes[order] = np.cumsum(is_first) - 1
    return order[is_first], codes


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of varying length. Row `i` is `column[offsets[i]:offsets[i + 1]]` of every column."""

    offsets: Indices
    columns: Mapping[str, np.ndarray]

    @classmethod
    def from_lengths(cls, lengths: Indices, **columns: np.ndarray) -> Self:
        """Builds rows of the given lengths from flat columns."""
        return cls(compute_offsets(lengths), columns)

    @classmethod
    def from_row_ids(cls, row_ids: Indices, row_count: int, **columns: np.ndarray) -> Self:
        """Groups elements by `row_ids`, keeping their order within each row."""
        order = np.argsort(row_ids, kind="stable")
        lengths = np.bincount(row_ids, minlength=row_count)
        return cls.from_lengths(lengths, **{name: one[order] for name, one in columns.items()})

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @cached_property
    def lengths(self) -> Indices:
        """The number of elements in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def row_ids(self) -> Indices:
        """The row of each element."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> Indices:
        """The index of each element within its row."""
        return expand_ranges(0, self.lengths)

    def get_row(self, name: str, row: int) -> np.ndarray:
        """Returns one row of the column `name`."""
        return self[name][self.offsets[row] : self.offsets[row + 1]]

    def take(self, rows: Indices) -> "Ragged":
        """Returns the given rows, in the given order."""
        lengths = self.lengths[rows]
        elements = expand_ranges(self.offsets[rows], lengths)
        return Ragged.from_lengths(lengths, **{name: self[name][elements] for name in self.columns})

    def filter(self, mask: Bool[np.ndarray, " elements"]) -> "Ragged":
        """Returns every row, with only the elements for which `mask` is true."""
        offsets = compute_offsets(mask)[self.offsets]
        return Ragged(offsets, {name: self[name][mask] for name in self.columns})

    def with_columns(self, **columns: np.ndarray) -> "Ragged":
        """Returns the same rows with columns added or replaced."""
        return Ragged(self.offsets, {**self.columns, **columns})

    def reduce(self, operation: np.ufunc, values: np.ndarray, initial: float) -> np.ndarray:
        """Reduces per-element `values` over each row. An empty row gives `initial`."""
        result = np.full(len(self), initial, values.dtype)
        operation.at(result, self.row_ids, values)
        return result

    def hash_rows(self) -> UInt64[np.ndarray, " rows"]:
        """Returns a 64-bit hash of each row's integer columns that ignores element order."""
        hashes = np.ones(self.offsets[-1], np.uint64)
        for column in self.columns.values():
            hashes += column.astype(np.uint64)
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # From SplitMix64.
                hashes *= np.uint64(multiplier)
                hashes ^= hashes >> np.uint64(29)
        return self.reduce(np.add, hashes, 0)
