"""The arguments of a mining run, and a first pass over its input that finds errors early."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.findings.settings import DEFAULT_COLUMNS, DateOrder, RunSettings
from saecon_jax.io.header import MissingColumnError
from saecon_jax.io.inputs import Source
from saecon_jax.io.overwrite import select_paths
from saecon_jax.io.readers import (
    TableStream,
    build_table,
    is_table_file,
    list_files,
    read_chunks,
    read_files,
)
from saecon_jax.io.table import Table
from saecon_jax.io.values import replace_surrogates, to_json_types, to_strings
from saecon_jax.runtime.cache import hash_file
from saecon_jax.text.names import NameList, Names
from saecon_jax.themes.theme_list import ThemeList

READ_CHUNK_SIZE = 4000
BATCH_CHARACTERS = 200_000
"""An interrupted run loses one batch of about this size."""

_ROW_OVERHEAD_CHARACTERS = 20
"""Added to each document's length, so that a batch of empty documents is bounded too."""
_MAX_PRODUCTS = 100_000


class MiningOptions(NamedTuple):
    """The arguments of `Predictor.mine`."""

    documents: Source | Sequence[str]
    text_column: str = "text"
    product_column: str | None = None
    entities: Names | None = None
    aspects: Names | None = None
    by: Sequence[str] = ()
    encoding: str | None = None
    themes: Names | None = None
    rating_column: str | None = None
    date_column: str | None = None
    date_order: DateOrder | None = None

    def get_input_paths(self) -> tuple[Path, ...]:
        """Returns the absolute paths of the files and directories that the run reads."""
        documents = self.documents if _is_path(self.documents) else None
        return select_paths(documents, self.entities, self.aspects, self.themes)


@dataclass(frozen=True)
class ValidatedInput:
    """Validated `MiningOptions`. Column names are spelled as in the table.

    Attributes:
        products: The distinct values of the product column, most frequent first.
    """

    documents: Path | Table
    stream: TableStream
    settings: RunSettings
    products: list[str]
    entities: NameList | None
    aspects: NameList | None
    themes: ThemeList | None
    encoding: str | None

    @property
    def text_column(self) -> str:
        """The column that holds each review."""
        assert self.settings.text_column is not None
        return self.settings.text_column

    def iterate_batches(self, skipped_count: int = 0) -> Iterator[pl.DataFrame]:
        """Yields the documents after the first `skipped_count`, in order."""
        for table in self.stream:
            frame, skipped_count = table.frame[skipped_count:], max(skipped_count - len(table), 0)
            lengths = to_strings(frame[self.text_column]).str.len_chars().fill_null(0).to_numpy()
            ends = (lengths.astype(np.int64) + _ROW_OVERHEAD_CHARACTERS).cumsum()
            starts = np.flatnonzero(np.diff(ends // BATCH_CHARACTERS, prepend=-1)).tolist()
            yield from (frame[start:end] for start, end in pairwise([*starts, len(frame)]))

    def compute_fingerprint(self) -> dict[str, Any]:
        """Returns everything besides the model that determines the rows, by parameter name."""
        if isinstance(self.documents, Path):
            root = self.documents
            digest: object = [(str(f.relative_to(root)), hash_file(f)) for f in list_files(root)]
        else:
            frame = pl.DataFrame({c.name: to_json_types(c) for c in self.documents.frame})
            digest = hashlib.sha256(frame.write_ndjson().encode()).hexdigest()
        return {
            "documents": digest,
            "text_column": self.text_column,
            "product_column": self.settings.product_column,
            "entities": self.entities and self.entities.rows,
            "aspects": self.aspects and self.aspects.rows,
            "encoding": self.encoding,
        }


def validate_input(options: MiningOptions) -> ValidatedInput:
    """Reads the name lists, and all documents in chunks, or raises an `InputError`."""
    read_names = partial(NameList, encoding=options.encoding)
    entities = aspects = None
    if options.entities is not None:
        entities = read_names(options.entities, parameter="entities")
    if options.aspects is not None:
        aspects = read_names(options.aspects, plurals=True, parameter="aspects")
    themes = None if options.themes is None else ThemeList.read(options.themes, options.encoding)
    by = [options.by] if isinstance(options.by, str) else options.by
    product_counts = Counter[str]()

    def inspect_chunk(table: Table) -> None:
        table.get_strings(options.text_column)  # Rejects nested values and duplicate columns.
        for name in by:
            table.has_column(name)  # Rejects duplicate columns.
        if len(product_counts) < _MAX_PRODUCTS:
            cells = table.get_strings(options.product_column or "product").drop_nulls()
            counts = cells.unique(maintain_order=True), cells.unique_counts()
            product_counts.update(dict(zip(*counts, strict=True)))

    try:
        documents = _open_documents(options)
        read = partial(_read_documents, documents, options.text_column, options.encoding)
        stream = TableStream(read, inspect_chunk)
    except MissingColumnError as error:
        hint = "name the reviews' column with `text_column`"
        raise error.replace_hint(hint, "text_column") from None
    if not len(stream):
        message = "there are no documents; add a row for each"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "documents", stream.source)
    choices = {name: getattr(options, name) for name in (*DEFAULT_COLUMNS, "date_order")}
    choices["source"] = replace_surrogates(documents.name) if isinstance(documents, Path) else None
    settings = RunSettings.from_columns(stream.schema).override(
        stream.schema, stream.source, choices
    )
    by = by or [*filter(None, [settings.product_column])]
    settings = settings.override(stream.schema, stream.source, {"by": by})
    products = [name for name, _ in product_counts.most_common()]
    return ValidatedInput(
        documents, stream, settings, products, entities, aspects, themes, options.encoding
    )


def _is_path(documents: object) -> bool:
    return isinstance(documents, os.PathLike) or (
        isinstance(documents, str) and is_table_file(documents)
    )


def _open_documents(options: MiningOptions) -> Path | Table:
    rows: Any = options.documents
    if _is_path(rows):
        return Path(rows).expanduser()
    rows = [rows] if isinstance(rows, str) else rows
    if isinstance(rows, Table):
        return replace(rows, aliases={})
    if hasattr(rows, "__iter__") and not (hasattr(rows, "columns") or isinstance(rows, Mapping)):
        rows = [row if isinstance(row, dict) else {options.text_column: row} for row in rows]
    return build_table(rows, [options.text_column])


def _read_documents(
    documents: Path | Table, text_column: str, encoding: str | None
) -> Iterator[Table]:
    if isinstance(documents, Table):
        return iter([documents])
    # With an explicit `text_column`, a `.txt` file must be a table that has that column.
    options: dict[str, Any] = {"plain_text": text_column == "text", "encoding": encoding}
    return read_files(
        documents,
        lambda file: read_chunks(file, [text_column], chunk_size=READ_CHUNK_SIZE, **options),
    )
