"""Small mined tables, written by hand so that no test depends on a model."""

import polars as pl

from saecon_jax.findings.building import build_findings
from saecon_jax.findings.settings import RunSettings
from saecon_jax.io.readers import build_table
from saecon_jax.io.writers import write_table

_DEFAULTS = {
    "documents": {"document": 0, "status": "ok", "text": "Fine."},
    "aspects": {
        "document": 0,
        "sentence": "Fine.",
        "prediction": "negative",
        "theme": "lid",
        "label": None,
    },
    "comparisons": {
        "document": 0,
        "sentence": "Fine.",
        "name_a": None,
        "name_b": None,
        "prediction": "worse",
        "theme": "lid",
        "label": None,
    },
}


def build_tables(documents, aspects=(), comparisons=()):
    """Fills in default cells. The row at index `i` of any table belongs to document `i + 1`."""
    tables = {}
    for (name, defaults), rows in zip(
        _DEFAULTS.items(), (documents, aspects, comparisons), strict=True
    ):
        rows = [defaults | {"document": index + 1} | row for index, row in enumerate(rows)]
        tables[name] = pl.DataFrame(rows or [defaults], infer_schema_length=None)[: len(rows)]
    return tables


def summarize(*rows, **choices):
    """Returns the `Findings` of `build_tables(*rows)`."""
    tables = build_tables(*rows)
    columns = tables["documents"].columns
    settings = RunSettings.from_columns(columns).override(columns, "documents", choices)
    return build_findings(lambda name: [build_table(tables[name], ["document"])], settings)


def write_directory(directory, tables):
    for name, table in tables.items():
        write_table(table, directory / f"{name}.csv")
    return directory
