"""The summary tables and the report, and the files that hold them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

import polars as pl

from saecon_jax.findings.settings import SETTINGS_FILE, RunSettings
from saecon_jax.io.excel import write_sheets
from saecon_jax.io.writers import write_delimited
from saecon_jax.runtime.cache import hash_file

REPORT_FILE, WORKBOOK_FILE = "report.html", "summary.xlsx"
_CSV_TABLES = ("themes", "competitors", "ranking")
SUMMARY_FILES = (REPORT_FILE, WORKBOOK_FILE, *(f"{n}.csv" for n in _CSV_TABLES), SETTINGS_FILE)
MAX_SHEET_ROWS = 100_000
_MAX_CELL_LENGTH = 16_000


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The summaries of mined reviews. Each table is also a sheet of `summary.xlsx`.

    Attributes:
        themes: A row for each product and theme, with its review counts and rating effect.
        theme_totals: The same for all products together.
        trends: A row for each tested product and theme. An empty `product` is all of them.
        rating_trends: The same test of the share of ratings up to `low_rating`.
        periods: The complaints about each theme in each period, by product in the same way.
        competitors: A row for each product and rival, with wins, losses and their themes.
        ranking: A row for each compared entity, with its Bradley-Terry score.
        breakdowns: A row for each `by` column, value and theme.
        duplicates: Each review that is left out because it repeats an earlier one.
        notes: What the summaries leave out, and why.
        report: The HTML report.
    """

    themes: pl.DataFrame
    theme_totals: pl.DataFrame
    trends: pl.DataFrame
    rating_trends: pl.DataFrame
    periods: pl.DataFrame
    competitors: pl.DataFrame
    ranking: pl.DataFrame
    breakdowns: pl.DataFrame
    duplicates: pl.DataFrame
    notes: list[str]
    report: str = field(repr=False)


def write_findings(findings: Findings, settings: RunSettings, paths: Mapping[str, Path]) -> None:
    """Writes each of `SUMMARY_FILES` to its path in `paths`."""
    paths[REPORT_FILE].write_bytes(findings.report.encode())
    for name in _CSV_TABLES:
        write_delimited([getattr(findings, name)], paths[f"{name}.csv"])
    values = {item.name: getattr(findings, item.name) for item in fields(Findings)}
    tables = {name: value for name, value in values.items() if isinstance(value, pl.DataFrame)}
    notes = findings.notes + [
        f"The sheet {name!r} has the first {MAX_SHEET_ROWS:,} of {len(table):,} rows."
        for name, table in tables.items()
        if len(table) > MAX_SHEET_ROWS
    ]
    tables["notes"] = pl.DataFrame({"note": notes})
    sheets = {name: [_fit_to_sheet(table)] for name, table in tables.items()}
    write_sheets(sheets, paths[WORKBOOK_FILE])
    hashes = {name: hash_file(paths[name]) for name in SUMMARY_FILES if name != SETTINGS_FILE}
    recorded = settings.model_copy(update={"summary_hashes": hashes})
    paths[SETTINGS_FILE].write_bytes(recorded.model_dump_json(indent=2).encode() + b"\n")


def _fit_to_sheet(table: pl.DataFrame) -> pl.DataFrame:
    """A name can exceed the format's cell limit, as when the product column holds reviews."""
    text = pl.col(pl.String)
    is_short = text.str.len_chars() <= _MAX_CELL_LENGTH
    shortened = pl.when(is_short).then(text).otherwise(text.str.head(_MAX_CELL_LENGTH) + "\u2026")
    return table.head(MAX_SHEET_ROWS).with_columns(shortened)
