"""A mining run: batches to shards, and shards to tables and a report."""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.findings.results import REPORT_FILE, SUMMARY_FILES, Findings, write_findings
from saecon_jax.findings.settings import DEFAULT_COLUMNS, RunSettings
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.tables import map_batches
from saecon_jax.io.overwrite import OverwritePolicy, select_paths
from saecon_jax.io.table import PathLike, Table
from saecon_jax.io.writers import replace_results, write_delimited
from saecon_jax.mining.naming import ProductNames
from saecon_jax.mining.opinions import NAME_COLUMNS, Opinions
from saecon_jax.mining.options import MiningOptions, ValidatedInput, validate_input
from saecon_jax.mining.shards import MemoryShardStore, ShardStore
from saecon_jax.mining.steps import (
    ReadFrames,
    add_themes,
    bind_miner,
    concatenate_tables,
    get_mining_classes,
    merges_acronyms,
)
from saecon_jax.runtime.cluster import Cluster
from saecon_jax.runtime.process import progress_bar
from saecon_jax.text.keys import collapse_whitespace
from saecon_jax.themes.theme_list import THEMES_FILE, ThemeList
from saecon_jax.version import __version__

_log = logging.getLogger(__name__)

_SHARD_DIRECTORY = ".unfinished"
_TABLE_FILES = {name: f"{name}.csv" for name in Opinions._fields}

GetPipelines = Callable[[], Sequence[Pipeline]]
"""Returns `[extractor]` or `[extractor, classifier]`. It is called after input validation."""


@dataclass(frozen=True, kw_only=True)
class Mined(Findings):
    """The results of `Predictor.mine`: the attributes of `Findings`, and these.

    Attributes:
        aspects: A row for each opinion, with its aspect, words, subject, sentiment and theme.
        comparisons: A row for each preference between two entities.
        documents: A row for each input row, with its status and counts.
        theme_list: Each theme's example phrases, as in `themes.txt`. `mine` takes it as `themes`.
    """

    aspects: pl.DataFrame
    comparisons: pl.DataFrame
    documents: pl.DataFrame
    theme_list: dict[str, list[str]]
    _settings: RunSettings = field(repr=False, compare=False)
    _paths: "_InputPaths" = field(repr=False, compare=False)

    def save(self, out: PathLike, *, overwrite: bool = False) -> None:
        """Writes the files of `saecon mine`.

        Args:
            out: The output directory.
            overwrite: Also replace files that are not unedited results of `mine`.

        Raises:
            InputError: An output file is an input, or would need `overwrite`.
        """
        theme_list = ThemeList([[name, *examples] for name, examples in self.theme_list.items()])
        output = _Output.validate(out, self._paths, overwrite)
        output.write(lambda name: [getattr(self, name)], theme_list, self, self._settings)


class _InputPaths(NamedTuple):
    """The absolute paths that a run reads, and among them the theme list's, if it is a file."""

    paths: tuple[Path, ...]
    themes: tuple[Path, ...]

    @classmethod
    def from_options(cls, options: MiningOptions) -> Self:
        return cls(options.get_input_paths(), select_paths(options.themes))


class _Output(NamedTuple):
    """The path of each output file, by name."""

    directory: Path
    paths: dict[str, Path]
    policy: OverwritePolicy

    @classmethod
    def validate(cls, out: PathLike, inputs: _InputPaths, overwrite: bool) -> Self:
        directory, policy = Path(out).expanduser(), OverwritePolicy("mine", inputs.paths, overwrite)
        if directory.exists() and not directory.is_dir():
            message = "is a file; give a directory for the results"
            raise InputError(message, ErrorCode.INVALID_OUTPUT, "out", directory)
        names = [*_TABLE_FILES.values(), *SUMMARY_FILES]
        # The directory's own list, edited and passed as `themes`, stays as the user wrote it.
        if (directory / THEMES_FILE).resolve() not in map(Path.resolve, inputs.themes):
            names.append(THEMES_FILE)
        for name in names:
            policy.validate_path(directory / name)
        return cls(directory, {name: directory / name for name in names}, policy)

    def write(
        self, read: ReadFrames, theme_list: ThemeList, findings: Findings, settings: RunSettings
    ) -> None:
        """Writes all files. None appears until all are complete."""
        with replace_results(list(self.paths.values()), self.policy) as temporary_paths:
            paths = dict(zip(self.paths, temporary_paths, strict=True))
            for table, name in _TABLE_FILES.items():
                write_delimited(read(table), paths[name])
            if THEMES_FILE in paths:
                paths[THEMES_FILE].write_bytes(theme_list.format().encode())
            examples = {row[0]: row[1] for row in theme_list.rows if row[1:]}
            write_findings(
                findings, settings.model_copy(update={"theme_examples": examples}), paths
            )


def mine_in_memory(options: MiningOptions, get_pipelines: GetPipelines) -> Mined:
    """Implements `Predictor.mine`."""
    validated, shards = validate_input(options), MemoryShardStore()
    _fill_shards(shards, validated, get_pipelines())
    read, theme_list = add_themes(shards, validated)
    tables = concatenate_tables(read)._asdict()
    findings, settings = _summarize(lambda name: [tables[name]], shards, validated)
    return Mined(
        **vars(findings),
        **tables,
        theme_list={name: examples for name, *examples in theme_list.rows},
        _settings=settings,
        _paths=_InputPaths.from_options(options),
    )


def mine_to_directory(
    options: MiningOptions,
    get_pipelines: GetPipelines,
    out: PathLike,
    *,
    cluster: Cluster | None = None,
    overwrite: bool = False,
) -> None:
    """Implements `mine_to_folder`."""
    output = _Output.validate(out, _InputPaths.from_options(options), overwrite)
    directory = output.directory
    validated, shards = validate_input(options), ShardStore(directory / _SHARD_DIRECTORY)
    _fill_shards(shards, validated, get_pipelines(), cluster)
    read, theme_list = add_themes(shards, validated)
    output.write(read, theme_list, *_summarize(read, shards, validated))
    # Renamed before deletion, so that an interruption cannot leave only some of the shards.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".partial-") as temporary_directory:
        (directory / _SHARD_DIRECTORY).rename(Path(temporary_directory) / _SHARD_DIRECTORY)
    for stale_directory in directory.glob(".partial-*"):
        shutil.rmtree(stale_directory)
    _log.info("the report is %s", directory / REPORT_FILE)


def _fill_shards(
    shards: ShardStore,
    validated: ValidatedInput,
    pipelines: Sequence[Pipeline],
    cluster: Cluster | None = None,
) -> None:
    """Mines the documents that `shards` does not hold yet."""
    classes = get_mining_classes(pipelines)
    metadata = [pipeline.model.metadata.model_dump_json() for pipeline in pipelines]
    model_hash = hashlib.sha256(json.dumps([metadata, classes, __version__]).encode()).hexdigest()
    if finished_count := shards.begin_run(validated.compute_fingerprint() | {"model": model_hash}):
        _log.info("resuming after document %d", finished_count)

    shards.merges_acronyms = merges_acronyms(pipelines, validated)
    build_miner = bind_miner(validated, first_document=finished_count + 1)
    read_batches = partial(validated.iterate_batches, finished_count)
    batches = map_batches(pipelines, build_miner, read_batches, cluster)
    with progress_bar("Mining", len(validated.stream), finished_count) as advance:
        for index, (batch, frames) in enumerate(batches, start=len(shards)):
            shards.add_shard(index, batch, Opinions(*frames))
            advance(len(batch))


def _summarize(
    read: ReadFrames, shards: ShardStore, validated: ValidatedInput
) -> tuple[Findings, RunSettings]:
    """Returns the summaries, and the settings with which `saecon report` reproduces them."""
    from saecon_jax.findings.building import build_findings  # Imports Jinja and plotly.

    counts = (
        frame.select(pl.len(), pl.col(*NAME_COLUMNS).sum())
        for frame in shards.scan_table("documents")
    )
    _log.info("%d documents: %d aspects, %d comparisons", *pl.concat(counts).sum().row(0))
    columns = next(iter(read("documents"))).columns
    settings, renames = validated.settings, shards.renames["documents"]
    choices: dict[str, Any] = {
        name: renames.get(getattr(settings, name)) for name in DEFAULT_COLUMNS
    }
    choices["by"] = [renames.get(column, column) for column in settings.by]
    if validated.entities is not None:
        cells = pl.Series(validated.products, dtype=pl.String)
        names = ProductNames(validated.products, validated.entities).resolve_cells(cells)
        pairs = zip(collapse_whitespace(cells), names, strict=True)
        choices["product_entities"] = {
            cell: name for cell, name in pairs if name not in (cell, None)
        }
    settings = settings.override(columns, validated.stream.source, choices)

    def read_table(name: str) -> Iterator[Table]:
        return (Table(frame, _TABLE_FILES[name], np.arange(len(frame))) for frame in read(name))

    return build_findings(read_table, settings), settings
