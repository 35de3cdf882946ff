"""A run's finished batches on disk, from which it resumes and from which its results are built."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.values import to_strings
from saecon_jax.io.writers import rename_conflicting_columns
from saecon_jax.mining.opinions import NAME_COLUMNS, Opinions
from saecon_jax.mining.windows import apply_windows
from saecon_jax.runtime.cache import atomic_write
from saecon_jax.text.keys import compute_initials

SCAN_SHARD_COUNT = 16
"""The shards that are aggregated together. It bounds the memory of an aggregation."""

_OUTPUT_CHUNK_BYTES = 2**23


def count_rows(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Returns the distinct rows of one or more `frames` with a `count`, in order of occurrence."""
    counts: list[pl.DataFrame] = []
    for frame in frames:
        merged = pl.concat([*counts, frame.with_columns(count=pl.lit(1, pl.Int64))])
        counts = [merged.group_by(frame.columns, maintain_order=True).sum()]
    return counts[0]


class ShardStore:
    """A subdirectory for each batch, with its input and `Opinions`. Each appears atomically.

    Attributes:
        merges_acronyms: Whether an entity such as `BA` takes the one name that it abbreviates.
        renames: For each table that `iterate_output` has begun, the input columns that it renames.
    """

    merges_acronyms = False

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.renames: dict[str, dict[str, str]] = {}

    def __len__(self) -> int:
        return sum(1 for _ in self._directory.glob("[0-9]*"))

    def begin_run(self, fingerprint: Mapping[str, Any]) -> int:
        """Records `fingerprint`, or compares it with that of the run being resumed.

        Returns:
            The number of documents that are already finished.

        Raises:
            InputError: A value of `fingerprint` has changed, or the shards are damaged.
        """
        path = self._directory / "run.json"
        if not len(self):
            with atomic_write(path) as temporary_path:
                temporary_path.write_text(json.dumps(fingerprint))
            return 0
        try:
            recorded = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise self._build_corruption_error() from None
        for name, value in json.loads(json.dumps(fingerprint)).items():
            if recorded.get(name) != value:
                label = "other documents" if name == "documents" else f"another `{name}`"
                message = (
                    f"holds an unfinished run with {label}; resume with the same, or give a new "
                    "directory"
                )
                raise InputError(message, ErrorCode.RUN_MISMATCH, name, self._directory.parent)
        return sum(len(self._read_file(index, "documents")) for index in range(len(self)))

    def add_shard(self, index: int, batch: pl.DataFrame, opinions: Opinions) -> None:
        """Stores batch number `index` with its results."""
        with atomic_write(self._directory / str(index)) as directory:
            directory.mkdir()
            for name, frame in {"input": batch, **opinions._asdict()}.items():
                with (directory / f"{name}.arrow").open("wb") as file:
                    frame.write_ipc(file, compression="lz4")

    def scan_table(self, table: str, **input_columns: str | None) -> Iterator[pl.DataFrame]:
        """Yields a finished run's result columns, in frames that hold whole documents.

        Args:
            table: A field of `Opinions`.
            input_columns: Input columns to add as strings, by new name. None gives nulls.
        """
        for indices in batched(range(len(self)), SCAN_SHARD_COUNT):
            frames = (self._read_with_inputs(index, table, input_columns) for index in indices)
            yield self._unify_names(table, pl.concat(frames, rechunk=True))

    def iterate_output(
        self, table: str, text_column: str, add_themes: Callable[[str, pl.DataFrame], pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yields the input columns followed by the result columns, in at least one chunk."""
        for index in range(len(self)):
            inputs = self._read_file(index, "input")
            results = self._unify_names(table, self._read_file(index, table))
            if table in NAME_COLUMNS:
                document_ids = results["document"].to_numpy() - self._first_documents[index]
                inputs, results = apply_windows(inputs, document_ids, results, text_column)
                results = add_themes(table, results).with_columns(label=pl.lit(None, pl.String))
            if table not in self.renames:
                self.renames[table] = rename_conflicting_columns(inputs.columns, results.columns)
            frame = inputs.rename(self.renames[table]).hstack(results)
            # Rows share their document's strings in memory, but a writer copies each.
            row_count = len(frame) * _OUTPUT_CHUNK_BYTES // max(int(frame.estimated_size()), 1)
            yield from frame.iter_slices(max(row_count, 1)) if len(frame) else [frame]

    def _unify_names(self, table: str, frame: pl.DataFrame) -> pl.DataFrame:
        """Replaces each name with the most frequent spelling of its key."""
        for column in NAME_COLUMNS.get(table, ()):
            keys, names = self._spellings[table]
            spellings = names.gather(keys.search_sorted(frame[f"{column}_key"]))
            frame = frame.with_columns(spellings.alias(column)).drop(f"{column}_key")
        if table != "comparisons":
            return frame
        is_a_better = pl.col("prediction") == "better"
        winner = pl.when(is_a_better).then("name_a").when(~is_a_better).then("name_b")
        return frame.with_columns(winner_name=winner)

    @cached_property
    def _spellings(self) -> dict[str, pl.DataFrame]:
        """For each table, the sorted `key`s, including null, and the `name` of each."""
        spellings = {}
        for table, columns in NAME_COLUMNS.items():
            groups = (
                pl.concat(self._read_file(index, table) for index in indices)
                for indices in batched(range(len(self)), SCAN_SHARD_COUNT)
            )
            counts = count_rows(
                frame.select(key=f"{c}_key", name=c) for frame in groups for c in columns
            )
            names = counts.sort("count", "name").unique("key", keep="last").drop("count")
            if table == "comparisons" and self.merges_acronyms:
                expansions = names.select("name", key=compute_initials(pl.col("name")))
                names = names.update(expansions.drop_nulls().unique("key", keep="none"), on="key")
            spellings[table] = names.sort("key").rechunk()
        return spellings

    def _read_with_inputs(
        self, index: int, table: str, input_columns: Mapping[str, str | None]
    ) -> pl.DataFrame:
        results = self._read_file(index, table)
        columns: dict[str, Any] = dict.fromkeys(input_columns, pl.lit(None, pl.String))
        if requested := {name: column for name, column in input_columns.items() if column}:
            batch = self._read_file(index, "input")
            rows = results["document"] - self._first_documents[index]
            columns |= {name: to_strings(batch[c]).gather(rows) for name, c in requested.items()}
        return results.with_columns(**columns)

    @cached_property
    def _first_documents(self) -> list[int]:
        return [self._read_file(index, "documents")["document"][0] for index in range(len(self))]

    def _read_file(self, index: int, name: str) -> pl.DataFrame:
        try:
            return pl.read_ipc((self._directory / str(index) / f"{name}.arrow").read_bytes())
        except (pl.exceptions.PolarsError, OSError):
            raise self._build_corruption_error() from None

    def _build_corruption_error(self) -> InputError:
        message = "holds a damaged unfinished run; give a new directory"
        return InputError(message, ErrorCode.MALFORMED_FILE, "out", self._directory.parent)


class MemoryShardStore(ShardStore):
    """The shards of a run that is never resumed, and whose reviews are not written to disk."""

    def __init__(self) -> None:
        super().__init__(Path())
        self._shards: list[dict[str, pl.DataFrame]] = []

    def __len__(self) -> int:
        return len(self._shards)

    def begin_run(self, fingerprint: Mapping[str, Any]) -> int:
        return 0

    def add_shard(self, index: int, batch: pl.DataFrame, opinions: Opinions) -> None:
        self._shards.append({"input": batch, **opinions._asdict()})

    def _read_file(self, index: int, name: str) -> pl.DataFrame:
        return self._shards[index][name]
