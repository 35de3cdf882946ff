"""Columns of any dtype or name pass through, and a missing one is reported before a model loads."""

import json
from datetime import time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from saecon_jax.cli import gml_infer
from saecon_jax.cli.main import main
from saecon_jax.io.readers import read_table
from saecon_jax.io.writers import write_table
from tests.cli.conftest import TINY_MODEL

MODEL = ["--model", str(TINY_MODEL)]
TYPED_COLUMNS = {
    "duration": (pl.Series([timedelta(seconds=90)]), "PT1M30S"),
    "binary": (pl.Series([b"\xff\x00"]), "0xff00"),
    "binary_text": (pl.Series(["café".encode()]), "café"),
    "decimal": (pl.Series([Decimal("1.50")]), "1.50"),
    "far_date": (pl.Series([3_000_000]).cast(pl.Date), "+10183-09-21"),
    "enum": (pl.Series(["=a"], dtype=pl.Enum(["=a"])), "=a"),
    "list": (pl.Series([[b"\xff", None]]), '["0xff", null]'),
    "array": (pl.Series([[timedelta(1)]], dtype=pl.Array(pl.Duration, 1)), '["P1D"]'),
    "struct": (pl.Series([{"^a$": b"\xff", "b": 1}]), '{"^a$": "0xff", "b": 1}'),
    "map": (pl.Series([{"a": 1}], dtype=pl.Map(pl.String, pl.Int64)), '{"a": 1}'),
    "extension": (pl.Series(["x"]).ext.to(pl.Extension("custom", pl.String)), "x"),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def typed_rows():
    columns = {name: column for name, (column, _) in TYPED_COLUMNS.items()}
    columns |= {"time": pl.Series([time(1, 2)]), "null": pl.Series([None])}
    return pl.DataFrame({"text": ["The lid is awful."], "aspect": ["lid"]} | columns)


@pytest.mark.filterwarnings("ignore:.*extension")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_text_formats_hold_every_dtype(fast_model, typed_rows, suffix):
    typed_rows.write_parquet("rows.parquet")
    fast_model.predict_to_file("rows.parquet", f"out.{suffix}")
    row = read_table(f"out.{suffix}", ["text"]).frame.select(*TYPED_COLUMNS).row(0, named=True)
    cells = {name: x if isinstance(x, str) else json.dumps(x) for name, x in row.items()}
    assert cells == {name: expected for name, (_, expected) in TYPED_COLUMNS.items()}


def test_parquet_keeps_every_dtype(fast_model, typed_rows):
    typed_rows = typed_rows.drop("extension")
    fast_model.predict_to_file(typed_rows, "out.parquet")
    assert pl.read_parquet("out.parquet").select(typed_rows.columns).equals(typed_rows)


def test_mine_breaks_down_by_every_dtype(fast_model, typed_rows):
    mined = fast_model.mine(typed_rows, by=typed_rows.columns, product_column="duration")
    mined.save("out")
    assert mined.report.count('<section class="breakdown">') == typed_rows.width
    assert "<h3>PT1M30S " in mined.report
    assert read_table("out/aspects.csv", ["text"]).get_strings("binary").to_list() == ["0xff00"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_selector_names_are_written_literally(suffix):
    frame = pl.DataFrame({"ab": ["1"], "^a.*$": ["=2"], "*": ["3"]})
    write_table(frame, f"out.{suffix}")
    assert read_table(f"out.{suffix}", ["ab"]).frame.to_dicts() == frame.to_dicts()


@pytest.mark.parametrize("name", ["^a.*$", "*"])
@pytest.mark.parametrize(
    ("entry_point", "arguments"),
    [
        (main, ["predict", "--out", "out/documents.csv", "--text-column"]),
        (main, ["mine", "--out", "out", "--text-column"]),
        (main, ["mine", "--out", "out", "--by"]),
        (main, ["mine", "--out", "out", "--product-column"]),
        (gml_infer.main, ["--out", "out/documents.csv", "--evidence", "e.csv", "--text-column"]),
        (gml_infer.main, ["--out", "out/documents.csv", "--no-fallback", "--factors"]),
    ],
)
def test_flags_take_selector_names_literally(entry_point, arguments, name):
    texts = ["The lid leaks.", "A fine lid.", "The lid is bad."]
    columns = {"text": texts, "aspect": ["lid"] * 3, "label": ["negative", "positive", None]}
    pl.DataFrame(columns | {name: texts}).write_csv("rows.csv")
    assert entry_point([*arguments, name, "rows.csv", *MODEL]) == 0
    assert pl.read_csv("out/documents.csv")[name].to_list() == texts


@pytest.mark.parametrize(
    ("entry_point", "arguments"),
    [
        (main, ["predict", "--out", "out.csv", "--text-column"]),
        (main, ["evaluate", "--text-column"]),
        (main, ["evaluate", "--label-column"]),
        (main, ["evaluate", "--graph", "--label-column"]),
        (main, ["mine", "--out", "out", "--text-column"]),
        (main, ["mine", "--out", "out", "--by"]),
        (gml_infer.main, ["--out", "out.csv", "--aspect-column"]),
        (gml_infer.main, ["--out", "out.csv", "--review-id-column"]),
        (gml_infer.main, ["--out", "out.csv", "--classes", "negative,positive", "--factors"]),
    ],
)
def test_missing_column_is_reported_before_the_model_loads(entry_point, arguments, capsys):
    Path("rows.csv").write_text("text,aspect,label\nThe lid leaks.,lid,negative\n")
    assert entry_point([*arguments, "absent", "rows.csv", "--model", "missing-model"]) == 1
    assert "'absent'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("entry_point", "arguments"),
    [
        (main, ["predict", "rows.csv", *MODEL, "--out", "out/documents.csv"]),
        (main, ["mine", "rows.csv", *MODEL, "--out", "out"]),
        (gml_infer.main, ["rows.csv", *MODEL, "--out", "out/documents.csv"]),
        (gml_infer.main, ["--nodes", "rows.csv", "--out", "out/documents.csv"]),
    ],
)
def test_encoding_flag_decodes_the_input(entry_point, arguments):
    rows = "id,text,aspect,label\nЩит,A bad lid.,lid,negative\nb,A fine lid.,lid,positive\n"
    Path("rows.csv").write_text(rows, encoding="koi8-r")
    assert entry_point([*arguments, "--encoding", "koi8-r"]) == 0
    assert pl.read_csv("out/documents.csv")["id"][0] == "Щит"


@pytest.mark.parametrize(
    "arguments",
    [
        ["evaluate", "rows.csv", *MODEL],
        ["evaluate", "rows.csv", *MODEL, "--graph"],
        ["train", "--model", "fast", "--train", "rows.csv", "--out", "out"],
    ],
)
def test_encoding_flag_decodes_labels(arguments, capsys):
    Path("rows.csv").write_text("text,aspect,label\nA bad lid.,lid,Щит\n", encoding="koi8-r")
    assert main([*arguments, "--encoding", "koi8-r"]) == 1
    assert "unknown label 'Щит'" in capsys.readouterr().err
