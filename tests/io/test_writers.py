import codecs
import os
import re
import zipfile

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.overwrite import OverwritePolicy, select_paths
from saecon_jax.io.readers import read_table
from saecon_jax.io.writers import (
    append_results,
    replace_results,
    validate_output_path,
    write_table,
    write_tables,
)

FORMULAS = pl.DataFrame({"text": ["=SUM(A1)", "-3", "@home", "007"]})


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
@given(st.lists(st.text(min_size=1) | st.text("'=-@1\t\r\",", min_size=1), min_size=1, max_size=5))
def test_round_trip_is_lossless(tmp_path_factory, suffix, cells):
    # A TSV cell with a line break and then a tab may look like unquoted rows, and is read as those.
    assume(suffix != "tsv" or not any(re.search(r"(?s)[\r\n].*\t", cell) for cell in cells))
    path = tmp_path_factory.mktemp("round_trip") / f"rows.{suffix}"
    frame = pl.DataFrame({"id": ["007"] * len(cells), "=text": cells})
    write_table(frame, path)
    assert read_table(path, ["id"]).frame.equals(frame)


def test_list_is_written_to_csv_as_json(tmp_path):
    write_table(pl.DataFrame({"tags": [["a"]]}), path := tmp_path / "a.csv")
    assert read_table(path, ["tags"]).get_strings("tags").item() == '["a"]'


def test_formula_is_escaped_in_csv(tmp_path):
    write_table(FORMULAS, path := tmp_path / "a.csv")
    assert path.read_text("utf-8-sig").split() == ["text", "'=SUM(A1)", "-3", "'@home", "007"]


def test_formula_is_text_in_xlsx(tmp_path):
    write_table(FORMULAS, path := tmp_path / "a.xlsx")
    assert read_table(path, ["text"]).frame.equals(FORMULAS)
    with zipfile.ZipFile(path) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_delimited_file_has_one_bom(suffix, tmp_path):
    write_table([pl.DataFrame({"a": [1]})] * 2, path := tmp_path / f"rows.{suffix}")
    assert path.read_bytes() == codecs.BOM_UTF8 + b"a\n1\n1\n"


def test_failed_write_leaves_only_the_old_file(tmp_path):
    (tmp_path / "a.xlsx").write_text("old")
    with pytest.raises(InputError) as caught:
        write_table(pl.DataFrame({"text": ["x" * 40_000]}), tmp_path / "a.xlsx")
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_input_column_with_a_result_name_is_renamed():
    frame = pl.DataFrame({"Status": ["open"], "input_status": ["x"]})
    assert append_results(frame, pl.DataFrame({"status": ["ok"]})).to_dicts() == [
        {"input_input_Status": "open", "input_status": "x", "status": "ok"}
    ]


def test_unedited_result_is_replaced(tmp_path):
    for value in "ab":
        write_tables({tmp_path / "a.csv": [pl.DataFrame({"x": [value]})]}, OverwritePolicy("mine"))
    assert (tmp_path / "a.csv").read_text("utf-8-sig") == "x\nb\n"


@pytest.mark.parametrize(("command", "edit"), [("predict", b""), ("mine", b"edit")])
def test_edited_or_foreign_result_needs_overwrite(tmp_path, command, edit):
    path = tmp_path / "a.csv"
    write_tables({path: [FORMULAS]}, OverwritePolicy(command))
    path.write_bytes(path.read_bytes() + edit)
    with pytest.raises(InputError) as caught:
        validate_output_path(path, OverwritePolicy("mine"))
    assert caught.value.code == ErrorCode.OUTPUT_EXISTS
    assert caught.value.parameter == "overwrite"
    assert validate_output_path(path, OverwritePolicy("mine", overwrite=True)) == path


def test_edit_during_a_run_prevents_every_replacement(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    with (
        pytest.raises(InputError) as caught,
        replace_results(paths, OverwritePolicy("predict")) as temporary_paths,
    ):
        for path in temporary_paths:
            path.write_text("result")
        paths[0].write_text("labels")
    assert caught.value.code == ErrorCode.OUTPUT_EXISTS
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {paths[0]: "labels"}


@pytest.mark.parametrize("source", ["~/a.csv", "~/./a.csv", "~/link.csv", "~"])
def test_input_is_never_replaced(tmp_path, monkeypatch, source):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "a.csv").write_text("text\n")
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(InputError) as caught:
        validate_output_path(path, OverwritePolicy("predict", select_paths(source), overwrite=True))
    assert caught.value.code == ErrorCode.INVALID_OUTPUT


def test_file_on_standard_input_is_never_replaced(tmp_path):
    (path := tmp_path / "a.csv").write_text("text\n")
    saved_descriptor = os.dup(0)
    with path.open() as file:
        os.dup2(file.fileno(), 0)
    try:
        with pytest.raises(InputError) as caught:
            OverwritePolicy("predict", overwrite=True).validate_path(path)
    finally:
        os.dup2(saved_descriptor, 0)
        os.close(saved_descriptor)
    assert caught.value.code == ErrorCode.INVALID_OUTPUT
