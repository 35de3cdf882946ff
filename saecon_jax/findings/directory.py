"""Rebuilds the summaries of a directory that `mine` wrote, from its possibly edited tables."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.findings.building import build_findings
from saecon_jax.findings.results import REPORT_FILE, SUMMARY_FILES, Findings, write_findings
from saecon_jax.findings.settings import SETTINGS_FILE, RunSettings
from saecon_jax.findings.tables import get_cells
from saecon_jax.io.overwrite import OverwritePolicy
from saecon_jax.io.readers import read_chunks
from saecon_jax.io.table import Table
from saecon_jax.io.writers import replace_results
from saecon_jax.runtime.cache import hash_file
from saecon_jax.themes.theme_list import THEMES_FILE, ThemeList

_log = logging.getLogger(__name__)

READ_CHUNK_SIZE = 20_000
_LAYOUTS = {
    "aspects": ["document", "sentence", "prediction"],
    "comparisons": ["document", "sentence", "name_a", "name_b", "prediction"],
    "documents": ["document", "status"],
}
_UNRECORDED_SUMMARIES = (REPORT_FILE, "ranking.csv")
"""The summaries of the releases that wrote no `run.json`."""


def rebuild_directory(
    directory: Path, choices: Mapping[str, Any], encoding: str | None, overwrite: bool
) -> Findings:
    """Implements `saecon_jax.report`. `choices` override the fields of `RunSettings`."""
    paths = {name: _find_table(directory, name) for name in _LAYOUTS}
    renames: dict[str, str] = {}

    def read_table(name: str) -> Iterator[Table]:
        options: dict[str, Any] = {"chunk_size": READ_CHUNK_SIZE, "encoding": encoding}
        for table in read_chunks(paths[name], _LAYOUTS[name], **options):
            if renames and name != "documents" and table.has_column("theme"):
                yield table.with_columns(theme=get_cells(table, "theme").replace(renames))
            else:
                yield table

    columns = next(read_table("documents")).frame.columns
    if (settings_path := directory / SETTINGS_FILE).exists():
        settings, replaceable = RunSettings.read(settings_path), [settings_path]
    else:
        settings = _infer_settings(columns, next(read_table("aspects")))
        replaceable = [directory / name for name in _UNRECORDED_SUMMARIES]
    settings = settings.override(columns, str(paths["documents"]), choices)
    # The hashes in `run.json` move with the directory, unlike the markers in the cache.
    hashes = [hash_file(path) for path in replaceable if path.is_file()]
    hashes += settings.summary_hashes.values()
    policy = OverwritePolicy("mine", tuple(paths.values()), overwrite, tuple(hashes))
    output_paths = [directory / name for name in SUMMARY_FILES]
    for path in output_paths:
        policy.validate_path(path)
    if settings.text_column is None:
        _log.warning("duplicates are not detected; name the reviews' column with `text_column`")
    if settings.theme_examples and (themes_path := directory / THEMES_FILE).is_file():
        renames |= ThemeList.read(themes_path, encoding).find_renames(settings.theme_examples)
    for old_name, new_name in renames.items():
        _log.info("the theme %r is now %r, as in %s", old_name, new_name, THEMES_FILE)

    findings = build_findings(read_table, settings)
    with replace_results(output_paths, policy) as temporary_paths:
        write_findings(findings, settings, dict(zip(SUMMARY_FILES, temporary_paths, strict=True)))
    _log.info("the report is %s", directory / REPORT_FILE)
    return findings


def _find_table(directory: Path, name: str) -> Path:
    """Returns the table's CSV file, or the workbook that a spreadsheet saved beside it."""
    csv_path, workbook_path = directory / f"{name}.csv", directory / f"{name}.xlsx"
    if not workbook_path.is_file():
        if csv_path.is_file():
            return csv_path
        message = f"has no {csv_path.name}; give a directory that saecon mine has finished"
        raise InputError(message, ErrorCode.FILE_NOT_FOUND, "directory", directory)
    if csv_path.is_file() and csv_path.stat().st_mtime > workbook_path.stat().st_mtime:
        message = f"is newer than {workbook_path.name}; move away the one that should not be read"
        raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, "directory", csv_path)
    _log.info("reading %s instead of %s", workbook_path.name, csv_path.name)
    return workbook_path


def _infer_settings(columns: list[str], aspects: Table) -> RunSettings:
    """Takes the default columns, and for the text the first column that holds the sentences."""
    settings, sentences = RunSettings.from_columns(columns), get_cells(aspects, "sentence")
    text_columns = (
        column
        for column in columns
        if 2 * get_cells(aspects, column).str.contains(pl.lit(sentences), literal=True).sum()
        > len(aspects)
    )
    choices = {
        "text_column": next(text_columns, None),
        "by": [*filter(None, [settings.product_column])],
    }
    return settings.override(columns, aspects.source, choices)
