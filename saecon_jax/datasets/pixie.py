"""Pixie (Haque et al., 2022), which marks its entities by masks in a copy of each sentence."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.io.table import Table
from saecon_jax.schema import Span

MASKS = ("<current_entity>", "<other_entity>")

_MASK_PATTERN = re.compile(f"({'|'.join(MASKS)})")
_LABELS = {"T": "better", "O": "worse", "N": "none"}


class MaskedRow(NamedTuple):
    """A sentence, its masked copy, and a label that compares the reviewed app with the other."""

    text: str
    masked: str
    label: str

    def find_mentions(self, *, any_spacing: bool = False) -> list[tuple[Span, ...]] | None:
        """Returns the spans of each of `MASKS`, or None if the copy differs outside its masks."""
        parts = _MASK_PATTERN.split(self.masked)
        literals = [
            r"\s*".join(map(re.escape, ["", *part.split(), ""])) if any_spacing else re.escape(part)
            for part in parts[::2]
        ]
        match = re.fullmatch("(.+?)".join(literals), self.text, re.IGNORECASE | re.DOTALL)
        if match is None:
            return None
        spans = [(mask, Span(*match.span(i))) for i, mask in enumerate(parts[1::2], start=1)]
        return [tuple(span for mask, span in spans if mask == entity) for entity in MASKS]


def read_masked_rows(path: Path) -> list[MaskedRow]:
    """Reads all rows of a Pixie file."""
    rows = pl.read_csv(path)["sentence", "proc_sent", "preferred"].rows()
    return [MaskedRow(text.strip(), masked.strip(), _LABELS[label]) for text, masked, label in rows]


def read_pixie(path: Path) -> Table:
    """Reads the rows whose masks locate exactly one mention of each entity."""
    rows, row_numbers = [], []
    for row_number, row in enumerate(read_masked_rows(path), start=1):
        if all(row.masked.count(mask) == 1 for mask in MASKS) and (spans := row.find_mentions()):
            [a], [b] = spans
            name_a, name_b = row.text[a.start : a.end], row.text[b.start : b.end]
            rows.append((row.text, name_a, name_b, a.start, b.start, row.label))
            row_numbers.append(row_number)
    names = ["text", "entity_a", "entity_b", "entity_a_start", "entity_b_start", "label"]
    return Table(pl.DataFrame(rows, names, orient="row"), str(path), np.array(row_numbers), "row")
