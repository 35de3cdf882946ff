"""Typed cells and unusual column names, from JSON Lines, Parquet and Python."""

from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import iterate_tables, open_table, read_examples
from saecon_jax.io.readers import TableStream, build_table, read_table
from saecon_jax.schema import Task

SCALAR_COLUMNS = [
    (pl.Series([timedelta(minutes=90)]), "1:30:00"),
    (pl.Series(["café".encode()]), "café"),
    (pl.Series([date(2024, 5, 1)]), "2024-05-01"),
    (pl.Series([time(10, 30)]), "10:30:00"),
    (pl.Series([Decimal("1.50")]), "1.50"),
    (pl.Series([True]), "true"),
    (pl.Series([2**64 - 1], dtype=pl.UInt64), str(2**64 - 1)),
    (pl.Series([0.5], dtype=pl.Float16), "0.5"),
    (pl.Series(["a"], dtype=pl.Categorical), "a"),
    (pl.Series(["a"], dtype=pl.Enum(["a"])), "a"),
    (pl.Series([None]), None),
]
NESTED_COLUMNS = [
    pl.Series([[timedelta(1)]]),
    pl.Series([{"image": b"\xff"}]),
    pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)),
]


def stream_rows(path, columns=None):
    def read_tables():
        chunks = iterate_tables(path, [Task.ASPECT], columns=columns, chunk_size=1)
        return (table for table, _ in chunks)

    return list(TableStream(read_tables))


@pytest.mark.parametrize(("column", "expected"), SCALAR_COLUMNS)
def test_parquet_scalar_column_is_read_as_text(tmp_path, column, expected):
    pl.DataFrame({"text": column}).write_parquet(path := tmp_path / "a.parquet")
    assert read_table(path, ["text"]).get_strings("text").to_list() == [expected]


@pytest.mark.parametrize("column", [column for column, _ in SCALAR_COLUMNS] + NESTED_COLUMNS)
def test_unrelated_parquet_column_is_unchanged(tmp_path, column):
    frame = pl.DataFrame({"text": ["a"], "aspect": ["a"], "extra": column})
    frame.write_parquet(path := tmp_path / "a.parquet")
    assert stream_rows(path)[-1].frame.rows() == frame.rows()


def test_binary_text_that_is_not_utf8_is_refused_with_its_row(tmp_path):
    pl.DataFrame({"text": [b"a", b"\xff"]}).write_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError) as caught:
        read_table(path, ["text"]).get_strings("text")
    assert caught.value.parameter == "text"
    assert caught.value.location == f"{path}, row 2"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.arange(2), np.arange(3)], [[0, 1], [0, 1, 2]]),
        ([np.eye(1), None], [[[1.0]], None]),
        ([np.arange(2), "a"], ["[0, 1]", "a"]),
        ([np.float32(0.5), np.int8(2)], [0.5, 2.0]),
        ([np.datetime64("2024-05-01T10:30", "ns"), "a"], ["2024-05-01 10:30:00", "a"]),
        ([0.5, float("nan")], [0.5, None]),
        ([2**63, 1], [2**63, 1]),
        ([2**130, 1], [str(2**130), "1"]),
        ([2, True], ["2", "true"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([pd.NA, 1], [None, 1]),
        ([pd.NaT, date(2024, 5, 1)], [None, date(2024, 5, 1)]),
        ([np.datetime64("NaT", "s"), float("nan")], [None, None]),
        ([Fraction(1, 3), {1}], ["1/3", "{1}"]),
        ([[Fraction(1, 3)], None], ['["1/3"]', None]),
        ([[1], [1.5]], ["[1]", "[1.5]"]),
        ([{"a": 1}, {"b": 2}], [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        ([["a\ud83d"], None], [["a\ufffd"], None]),
    ],
)
@pytest.mark.parametrize(
    "convert",
    [
        dict,
        partial(pd.DataFrame, dtype=object),
        lambda c: [{"text": "a", "extra": v} for v in c["extra"]],
    ],
    ids=["columns", "pandas", "records"],
)
def test_unrelated_python_value_is_kept(values, expected, convert):
    table = build_table(convert({"text": "a", "extra": values}), ["text"])
    assert table.frame["extra"].to_list() == expected


def test_polars_object_column_becomes_text():
    frame = pl.DataFrame({"text": ["a"], "extra": pl.Series([Fraction(1, 3)], dtype=pl.Object)})
    assert build_table(frame, ["text"]).frame.rows() == [("a", "1/3")]


def test_duplicate_pandas_columns_are_refused():
    with pytest.raises(InputError) as caught:
        build_table(pd.DataFrame([["a", "b"]], columns=["text", "text"]), ["text"])
    assert caught.value.code == ErrorCode.AMBIGUOUS_INPUT
    assert caught.value.parameter == "text"


def test_lone_surrogate_in_json_lines_is_replaced(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        '{"text": "Cut \\ud83d"}\n{"text": "Whole \\ud83d\\ude00", "\\udc00": 1}\n'
    )
    assert read_table(path, ["text"]).get_strings("text").to_list() == ["Cut \ufffd", "Whole 😀"]


def test_lone_surrogate_in_a_python_string_keeps_offsets():
    table, task = open_table({"text": "\ud83d lid", "aspect": "lid"}, [Task.ASPECT])
    assert read_examples(table, task)["text"].item() == "\ufffd lid"


@pytest.mark.parametrize("name", ["^a.*$", "^z$", "*"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_column_name_is_not_a_selector(tmp_path, name, suffix):
    frame = pl.DataFrame({"aspect": ["lid"], name: [" 1,5 "]})
    path = tmp_path / f"a.{suffix}"
    if suffix == "xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, frame.columns)
            sheet.write_row(1, 0, frame.row(0))
    else:
        getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
    [table] = [table for table in stream_rows(tmp_path, {"text": name}) if len(table)]
    assert table.frame.columns == ["aspect", name, "source_file"]
    assert table.take([0]).get_numbers("text").to_list() == [1.5]
    assert table.with_columns(text=pl.Series(["b"])).frame.row(0) == ("lid", "b", path.name)
