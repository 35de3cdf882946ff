"""Every command gives the clean file's result for a file as people save it, and for a pipe."""

import codecs
import io
import json
import sys

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from saecon_jax.io.readers import read_table
from saecon_jax.io.writers import write_table
from tests.cli.conftest import STORED_MODELS, TINY_MODEL, read_outputs

RESULT_COLUMNS = r"^(prediction|confidence|status|aspect_start|aspects|sentences|score|entity)$"


def write_hand_typed_csv(frame, path):
    """Writes headers and labels in another case, with extra spaces."""
    if "label" in frame.columns:
        frame = frame.with_columns(label=pl.col("label").str.to_uppercase() + " ")
    frame.rename(lambda name: f" {name.title().replace('_', ' ')}").write_csv(
        path, include_bom=True
    )


def write_european_csv(frame, path):
    header, *rows = frame.write_csv(separator=";", decimal_comma=True).splitlines()
    lines = ["Export of 3 May;;", "", header, rows[0], ";;", *rows[1:], ""]
    path.write_bytes("\r\n".join(lines).encode("cp1252"))


def write_second_sheet(frame, path):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet().write(0, 0, "Notes")
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["Export"], [], frame.columns, *frame.rows()]):
            sheet.write_row(index, 1, row)


WRITERS = {
    "european.csv": write_european_csv,
    "unicode.txt": lambda frame, path: path.write_text(frame.write_csv(separator="\t"), "utf-16"),
    "typed.csv": write_hand_typed_csv,
    "sheets.xlsx": write_second_sheet,
    "rows.jsonl": write_table,
    "rows.parquet": write_table,
}


def read_results(directory):
    outputs = read_outputs(directory)
    tables = {
        name: pl.read_csv(content.lower()).select(RESULT_COLUMNS).rows()
        for name, content in outputs.items()
        if name.endswith(".csv")
    }
    return tables or outputs["weights.safetensors"]


@pytest.mark.parametrize("name", ["predict", "train", "mine", "gml-text", "gml-nodes"])
def test_result_does_not_depend_on_the_file_format(name, commands, tmp_path):
    command, results = commands[name], {}
    writers = list(WRITERS.items())[: 3 if name == "train" else None]  # Each run recompiles.
    for file_name, write in [("clean.csv", write_table), *writers]:
        write(command.frame, path := tmp_path / file_name)
        directory = tmp_path / f"{file_name}.out"
        assert command.main(command.format_arguments(path, directory)) == 0, file_name
        results[file_name] = read_results(directory)
    assert [key for key in results if results[key] != results["clean.csv"]] == []


@pytest.mark.parametrize(
    ("name", "suffix"), [("predict", "csv"), ("predict", "jsonl"), ("gml-nodes", "parquet")]
)
def test_pipe_output_equals_file_output(
    name, suffix, commands, monkeypatch, capsysbinary, tmp_path
):
    command, output_path = commands[name], tmp_path / f"out.{suffix}"
    write_table(command.frame, path := tmp_path / f"in.{suffix}")
    assert command.main(command.format_arguments(path, None, output_path)) == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert command.main([*command.format_arguments("-", None, "-"), "--format", suffix]) == 0
    assert capsysbinary.readouterr().out == output_path.read_bytes().removeprefix(codecs.BOM_UTF8)


def test_error_in_standard_input_names_it_and_prints_no_row(run_cli, monkeypatch):
    rows = b"text,aspect\n" + b"A lid.,lid\n" * 5000 + b"a,b,c\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows)))
    status, stdout, stderr = run_cli("predict", "-", "--model", TINY_MODEL, "--out", "-")
    assert status == 1
    assert stdout == ""
    assert stderr.startswith("error: standard input, line 5002: ")


def test_output_directory_cannot_be_standard_output(run_cli):
    assert run_cli("mine", "reviews.csv", "--out", "-")[2].startswith("error: --out ")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_streamed_output_equals_in_memory_output(fast_model, suffix, monkeypatch, tmp_path):
    for module in ("api.predictor", "inference.tables"):
        monkeypatch.setattr(f"saecon_jax.{module}.get_chunk_size", lambda: 2)
    rows = [
        {"text": f"Lid {n} is {'good' if n % 2 else 'bad'}.", "aspect": "lid"} for n in range(7)
    ]
    rows[0] |= {"id": 1, "stars": 4, "tags": [], "status": "open"}
    rows[3] |= {"text": None}
    rows[6] |= {"id": "b", "stars": 4.5, "tags": ["x"], "late": True}
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fast_model.predict_to_file(path, streamed_path := tmp_path / f"streamed.{suffix}")
    write_table(fast_model.predict(path), expected_path := tmp_path / f"expected.{suffix}")
    streamed = read_table(streamed_path, ["text"]).frame
    assert_frame_equal(streamed, read_table(expected_path, ["text"]).frame, check_exact=True)
    assert streamed.height == 7
    assert streamed["id"].drop_nulls().to_list() == ["1", "b"]
    assert set(tmp_path.iterdir()) == {path, streamed_path, expected_path}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            'Calls, text, all fine.\r\n\r\n"Great", he said; 5/5',
            ["Calls, text, all fine.", '"Great", he said; 5/5'],
        ),
        ("Fine.\nCalls, text, all fine.\n", ["Fine.", "Calls, text, all fine."]),
        ("id,text\n1,Fine.\n", ["Fine."]),
        ("Title\nid\ttext\n1\tFine.\n2\tPoor.\n", ["Fine.", "Poor."]),
    ],
)
def test_text_file_is_one_review_per_line_unless_it_is_a_table(
    fast_model, content, expected, tmp_path
):
    (tmp_path / "reviews.txt").write_text(content, newline="")
    assert fast_model.mine(tmp_path / "reviews.txt").documents["text"].to_list() == expected


def test_output_does_not_replace_a_model_file(run_cli):
    path = STORED_MODELS / "saecon-format-1/metrics.jsonl"
    status, _, stderr = run_cli("predict", "rows.csv", "--out", path)
    assert status == 1
    assert stderr.startswith(f"error: {path}: ")
    assert "--overwrite" in stderr
