import json

import pandas as pd
import polars as pl
import pytest

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.readers import TableStream, build_table, read_chunks, read_files, read_table
from saecon_jax.io.writers import write_table

CLEAN = 'id,text,aspect\n007,"Café, it\u2019s a nice\nview",view\n8,NA,5" lid\n'
ROWS = [("007", "Café, it\u2019s a nice\nview", "view"), ("8", "NA", '5" lid')]


def replace_separator(separator):
    return CLEAN.replace(",", separator).replace(f"Café{separator}", "Café,")


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(replace_separator(separator).encode() for separator in ";\t|"),
        f"Reviews, May; all\n\n{CLEAN}".encode(),
        f"sep=;\n{replace_separator(';')}".encode(),
        CLEAN.replace("view\n8", "view\r\n\r\n,,\r\n8").encode(),
        CLEAN.replace("id,text,aspect", " ID , Text ,ASPECT,,").encode(),
    ],
)
def test_encoding_separator_and_title_do_not_change_the_rows(tmp_path, content):
    (tmp_path / "rows.CSV").write_bytes(content)
    table = read_table(tmp_path / "rows.CSV", ["text", "aspect"])
    assert list(zip(*map(table.get_strings, ["id", "text", "aspect"]), strict=True)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "code", "line"),
    [
        ("a.csv", "Title\nreview,aspect\nx,y\n", ErrorCode.MISSING_COLUMN, ""),
        ("a.csv", "", ErrorCode.INSUFFICIENT_DATA, ""),
        ("a.csv", "text,aspect\nx,y\n\nx,y,z\n", ErrorCode.MALFORMED_FILE, ", line 4"),
        ("a.csv", 'text,aspect\n"x\ny",z\n"open,y\nx,y\n', ErrorCode.MALFORMED_FILE, ", line 4"),
        ("a.csv", "text,aspect,text\nx,y,z\n", ErrorCode.AMBIGUOUS_INPUT, ""),
        ("a.csv", "text,aspect,Text\nx,y,z\n", ErrorCode.AMBIGUOUS_INPUT, ""),
        ("a.jsonl", '{"text": "x", "aspect": "y"}\n\n[1]\n', ErrorCode.MALFORMED_FILE, ", line 3"),
        ("a.parquet", "text,aspect", ErrorCode.MALFORMED_FILE, ""),
        ("a.xlsx", "text,aspect", ErrorCode.MALFORMED_FILE, ""),
        ("a.pdf", "text,aspect", ErrorCode.UNSUPPORTED_FORMAT, ""),
    ],
)
def test_invalid_file_is_refused_with_its_location(tmp_path, name, content, code, line):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError) as caught:
        read_table(path, ["text", "aspect"]).get_strings("text")
    assert caught.value.code == code
    assert caught.value.location == f"{path}{line}"


def test_missing_column_error_lists_the_header_and_not_the_title(tmp_path):
    (path := tmp_path / "a.csv").write_text("Title\nreview,aspect\nx,y\n")
    with pytest.raises(InputError) as caught:
        read_table(path, ["text", "aspect"])
    assert caught.value.parameter == "text"
    assert "'review', 'aspect'" in caught.value.message


def test_decimal_comma_is_read_as_a_point(tmp_path):
    (path := tmp_path / "a.csv").write_text("id;p\n1;0,25\n2;\n")
    assert read_table(path, ["id"]).get_numbers("p").to_list() == [0.25, None]


def test_nan_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "a.csv").write_text("id;q\n1;1\n2;NaN\n")
    with pytest.raises(InputError) as caught:
        read_table(path, ["id"]).get_numbers("q")
    assert caught.value.parameter == "q"
    assert caught.value.location == f"{path}, line 3"


def test_json_values_of_mixed_types_are_kept(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        '{"id": 1, "x": 1}\n{"id": "b", "x": 0.5, "tags": ["a"]}\n'
    )
    assert read_table(path, ["id"]).frame.rows() == [("1", 1, None), ("b", 0.5, ["a"])]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("chunk_size", [7, 64, 100])
def test_chunks_concatenate_to_the_whole_table(tmp_path, suffix, chunk_size):
    frame = pl.DataFrame({"id": [f"{n:03}" for n in range(70)], "text": ['=a,\n"é"', "NA"] * 35})
    write_table(frame, path := tmp_path / f"rows.{suffix}")
    chunks = list(read_chunks(path, ["text"], chunk_size=chunk_size))
    assert pl.concat(chunk.frame for chunk in chunks).equals(frame)
    assert [n for chunk in chunks for n in chunk.lines] == list(read_table(path, ["text"]).lines)
    assert max(map(len, chunks)) <= chunk_size


def test_stream_gives_every_chunk_the_schema_of_the_whole_table(tmp_path):
    rows = [
        {"id": 1, "stars": 4, "tags": []},
        {"id": None},
        {"id": "b", "stars": 4.5, "tags": ["x"]},
    ]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stream = TableStream(lambda: read_chunks(path, ["id"], chunk_size=1))
    assert len(stream) == 3
    assert pl.concat(chunk.frame for chunk in stream).equals(read_table(path, ["id"]).frame)


def test_directory_columns_are_spelled_as_in_the_first_file(tmp_path):
    (tmp_path / "a.csv").write_text("Text\nFine\n")
    (tmp_path / "b.csv").write_text("text\nPoor\n")
    (tmp_path / "_SUCCESS").touch()
    tables = read_files(tmp_path, lambda path: read_chunks(path, ["text"]))
    assert pl.concat(table.frame for table in tables).to_dict(as_series=False) == {
        "Text": ["Fine", "Poor"],
        "source_file": ["a.csv", "b.csv"],
    }


def test_plain_text_has_a_row_for_each_non_blank_line(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b'Calls, text, all fine.\r\n\r\n"Great", he said')
    [table] = read_chunks(path, ["text"], plain_text=True)
    assert table.frame["text"].to_list() == ["Calls, text, all fine.", '"Great", he said']
    assert table.lines.tolist() == [1, 3]


@pytest.mark.parametrize("rows", [[], {}, {"text": []}, pd.DataFrame(), pl.DataFrame()])
def test_empty_input_has_the_layout_columns(rows):
    assert build_table(rows, ["text"]).frame.schema == {"text": pl.String}


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(InputError) as caught:
        build_table({"text": ["a", "b"], "aspect": ["a"]}, ["text"])
    assert caught.value.code == ErrorCode.INVALID_VALUE
