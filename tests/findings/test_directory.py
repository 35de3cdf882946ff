"""`saecon report` on edited, moved and old directories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import python_calamine

import saecon_jax
from saecon_jax import ErrorCode, InputError
from tests.cli.test_round_trip import open_in_excel, save_as_xlsx
from tests.findings.builders import build_tables, write_directory

RELEASED = Path(__file__).with_name("released")
"""The tables that commit 18b94d2 wrote with `--text-column review`."""
DOCUMENTS = [{"product": "Orly", "date": f"0{day}/02/2024"} for day in range(1, 6)]
EDITED_ASPECTS = [
    {"label": "Positive ", "sentence": "- Café lid."},
    {"label": "none"},
    {"theme": " Lid"},
    {"theme": "=hinge"},
    {"theme": None},
]
EDITED_COUNTS = {("lid", 1, 1), ("=hinge", 0, 1), ("other", 0, 1)}


@pytest.fixture
def directory(tmp_path):
    comparisons = [
        {"name_a": "Orly", "name_b": "Vesk", "label": label} for label in ("better", "none")
    ]
    return write_directory(tmp_path, build_tables(DOCUMENTS, EDITED_ASPECTS, comparisons))


def get_counts(findings):
    counts = findings.themes.select(
        pl.col("theme").str.to_lowercase(), "positive_count", "negative_count"
    )
    return set(counts.rows())


def test_edits_are_honored_and_the_tables_are_unchanged(directory):
    tables = {path: path.read_bytes() for path in directory.iterdir()}
    findings = saecon_jax.report(directory)
    assert get_counts(findings) == EDITED_COUNTS
    assert findings.competitors["wins", "losses"].rows() == [(1, 0)]
    assert {path: path.read_bytes() for path in tables} == tables
    with python_calamine.CalamineWorkbook.from_path(directory / "summary.xlsx") as workbook:
        assert {"themes", "trends", "competitors", "notes"} < set(workbook.sheet_names)
        rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert ["Orly", "=hinge"] in [row[:2] for row in rows]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_edits_survive_sorting_and_saving_in_excel(directory, suffix):
    header, *rows = open_in_excel(directory / "aspects.csv")
    rows = [header, *rows[::-1]]
    if suffix == "xlsx":
        save_as_xlsx(rows, directory).rename(directory / "aspects.xlsx")
    else:
        text = "".join(";".join(row) + "\r\n" for row in rows)
        (directory / "aspects.csv").write_bytes(text.encode("cp1252"))
    assert get_counts(saecon_jax.report(directory)) == EDITED_COUNTS


def test_workbook_older_than_its_csv_is_ambiguous(directory):
    (directory / "aspects.xlsx").touch()
    os.utime(directory / "aspects.xlsx", (0, 0))
    with pytest.raises(InputError) as error:
        saecon_jax.report(directory)
    assert error.value.code == ErrorCode.AMBIGUOUS_INPUT


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"label": "postive"}, "line 2: unknown label 'postive'; did you mean 'positive'?"),
        ({"subject": "rival"}, "line 2: unknown subject 'rival'"),
        ({"document": None}, "line 2: document is ''"),
    ],
)
def test_invalid_edit_is_reported_with_its_line(run_cli, tmp_path, row, expected):
    status, _, stderr = run_cli("report", write_directory(tmp_path, build_tables([{}], [row])))
    assert status == 1
    assert f"aspects.csv, {expected}" in stderr
    assert not (tmp_path / "report.html").exists()


def test_repeated_document_is_rejected(tmp_path):
    with pytest.raises(InputError, match="document 1 has two rows"):
        saecon_jax.report(write_directory(tmp_path, build_tables([{}, {"document": 1}])))


def test_directory_without_tables_is_rejected(run_cli, tmp_path):
    assert "has no aspects.csv" in run_cli("report", tmp_path)[2]


def test_date_order_is_requested_and_then_recorded(run_cli, directory):
    assert "Set --date-order to" in run_cli("report", directory)[2]
    assert run_cli("report", directory, "--date-order", "mdy")[0] == 0
    assert "2024-01-02 to 2024-05-02" in saecon_jax.report(directory).report


def test_moved_directory_is_rebuilt_unless_a_summary_was_edited(directory, tmp_path_factory):
    saecon_jax.report(directory)
    moved = shutil.copytree(directory, tmp_path_factory.mktemp("moved") / "results")
    saecon_jax.report(moved)
    (moved / "themes.csv").write_text("my remarks")
    with pytest.raises(InputError) as error:
        saecon_jax.report(moved)
    assert error.value.code == ErrorCode.OUTPUT_EXISTS
    assert (moved / "themes.csv").read_text() == "my remarks"


def test_released_directory_opens_whole(tmp_path):
    directory = shutil.copytree(RELEASED, tmp_path / "results")
    (directory / "report.html").write_text("the released report")
    findings = saecon_jax.report(directory)
    assert findings.theme_totals["theme", "positive_count", "negative_count"].rows() == [
        ("battery", 0, 2),
        ("speaker", 0, 1),
        ("screen", 1, 0),
    ]
    assert findings.ranking.equals(pl.read_csv(RELEASED / "ranking.csv"))
    assert findings.competitors.row(0)[:5] == ("Vesk M2", "Orly K5", 2, 0, 2)
    assert findings.duplicates.rows() == [(3, 2)]
    assert findings.periods["period"].unique().sort().to_list() == ["2024-02", "2024-03"]


@pytest.mark.integration
def test_command_imports_no_jax(directory):
    script = (
        "import sys; from saecon_jax.cli.main import main; "
        "print(main(['report', sys.argv[1]]), 'jax' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, directory], text=True) == "0 False\n"
    )
