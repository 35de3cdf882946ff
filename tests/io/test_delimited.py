import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io import decoding, delimited
from saecon_jax.io.readers import read_chunks, read_table


def read_texts(path, content, chunk_size=None):
    path.write_text(content, newline="")
    chunks = read_chunks(path, ["text"], chunk_size=chunk_size)
    return [text for chunk in chunks for text in chunk.get_strings("text")]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Best buy says the ad', "It is light.", 'The tray is 12"', "It hums."],
        ['"Silent" is a stretch.', "It is light."],
        ['"Never closed', "It is light."],
        ['"One', '"Two', '"Three'],
        ['It is 12" wide', 'They say ""new""'],
    ],
)
@pytest.mark.parametrize("template", ["id\ttext", "text\tid", "id\ttext\tstars"])
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_unquoted_tsv_keeps_its_quotes(tmp_path, texts, template, chunk_size):
    lines = [template, *(template.replace("text", text) for text in texts)]
    assert read_texts(tmp_path / "a.tsv", "\n".join(lines), chunk_size) == texts


@pytest.mark.parametrize("text", ['Say "hi"', "One\nTwo", "a\tb", "One\n\n\tTwo", '"One"\r\nTwo'])
@pytest.mark.parametrize("template", ["id\ttext", "text\tid", "id\ttext\tstars"])
def test_excel_tsv_is_unquoted(tmp_path, text, template):
    row = template.replace("text", '"' + text.replace('"', '""') + '"')
    assert read_texts(tmp_path / "a.tsv", f"{template}\r\n{row}\r\n{row}\r\n") == [text, text]


def test_tsv_line_numbers_follow_both_kinds_of_quoting(tmp_path):
    (path := tmp_path / "a.tsv").write_text('id\ttext\n1\t"a\nb"\n2\t"c\n3\td"\n4\te\n')
    assert read_table(path, ["text"]).lines.tolist() == [2, 4, 5, 6]


def test_tsv_quote_around_complete_and_incomplete_rows_is_refused(tmp_path):
    with pytest.raises(InputError) as caught:
        read_texts(tmp_path / "a.tsv", 'id\ttext\n1\t"a\n2\n3\tc"\n')
    assert caught.value.code == ErrorCode.AMBIGUOUS_INPUT
    assert caught.value.location.endswith("a.tsv, line 2")


def test_single_column_tsv_keeps_commas(tmp_path):
    assert read_texts(tmp_path / "a.tsv", "text\nSmall, but loud\n") == ["Small, but loud"]


@pytest.mark.parametrize(
    "content",
    [
        "format,body\naudio,It hums.\ntext,It drips.\naudio,It is light.\n",
        "format;body\ntext;bad\naudio;good\n",
        "format,body\n\naudio,It hums.\n\ntext,It drips.\n",
        "format,body,note\naudio,It hums.,\nText,,\n",
        "Export\n\nformat,body\ntext,bad\n",
        "body\nIt hums.\ntext\nIt is light.\n",
    ],
)
def test_data_row_is_not_taken_for_the_header(tmp_path, content):
    with pytest.raises(InputError) as caught:
        read_texts(tmp_path / "a.csv", content)
    assert caught.value.code == ErrorCode.MISSING_COLUMN
    assert caught.value.parameter == "text"
    assert "'body'" in caught.value.message


@pytest.mark.parametrize(
    "title",
    ["Reviews\n", "Reviews,\n", "Reviews\nMay 2024\n", "Reviews, May\n\n", "Date,2024-05-01\n,\n"],
)
@pytest.mark.parametrize("table", ["text\nFine\n", "author,text\nAnn,Fine\n"])
def test_title_above_the_header_is_skipped(tmp_path, title, table):
    assert read_texts(tmp_path / "a.csv", title + table) == ["Fine"]


def test_title_as_wide_as_a_header_of_known_columns_is_skipped(tmp_path):
    assert read_texts(tmp_path / "a.csv", "Reviews, May\nid,text\n1,Fine\n") == ["Fine"]


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_space_after_each_separator_is_not_part_of_a_cell(tmp_path, chunk_size):
    content = 'id, text\n1, Fine\n2, "Small, but loud"\n'
    assert read_texts(tmp_path / "a.csv", content, chunk_size) == ["Fine", "Small, but loud"]


def test_markdown_code_fence_is_not_a_row(tmp_path):
    assert read_texts(tmp_path / "a.csv", "```csv\nid,text\n1,Fine\n```\n") == ["Fine"]


def read_rows_or_error(path):
    try:
        table = read_table(path, ["id"])
    except InputError as error:
        return str(error)
    return table.frame.rows(), table.lines.tolist()


UNQUOTED_CELLS = st.text("a 1'\\#", max_size=2)
QUOTED_CELLS = st.text('a,\t"\r\n ', max_size=4).map(lambda s: '"' + s.replace('"', '""') + '"')
IRREGULAR_CELLS = st.text('a"\r ', max_size=3)


@settings(max_examples=300)
@given(
    rows=st.lists(st.lists(UNQUOTED_CELLS | QUOTED_CELLS, max_size=3), max_size=6),
    last_rows=st.lists(st.lists(QUOTED_CELLS | IRREGULAR_CELLS, max_size=4), max_size=2),
    column_count=st.sampled_from([1, 3]),
    separator=st.sampled_from(",\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    block_size=st.sampled_from([5, 1000]),
)
def test_polars_parser_equals_csv_parser(
    tmp_path_factory, rows, last_rows, column_count, separator, newline, block_size
):
    path = tmp_path_factory.mktemp("parsers") / ("a.csv" if separator == "," else "a.tsv")
    rows = [row[:column_count] for row in [["id", "b", "c"], *rows]]
    path.write_text(newline.join(map(separator.join, rows + last_rows)), newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "READ_BYTES", block_size)
        patch.setattr(delimited, "MAX_TITLE_ROWS", 0)  # Otherwise the first block is the file.
        result = read_rows_or_error(path)
        patch.setattr(delimited._BodyParser, "parse_blocks", parse_with_csv_only)
        assert result == read_rows_or_error(path)


def parse_with_csv_only(parser, blocks, chunk_size):
    return parser._parse_with_csv(decoding.split_lines(blocks), chunk_size)


def test_quoted_cells_across_blocks_are_parsed_by_polars(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "READ_BYTES", 100)
    csv_lines = []
    monkeypatch.setattr(
        delimited, "_split_csv_records", lambda lines, *_: csv_lines.extend(lines) or []
    )
    texts = read_texts(tmp_path / "a.csv", "id,text\n" + '1,"a, ""b""\nc"\n' * 100, 7)
    assert texts == ['a, "b"\nc'] * 100
    assert csv_lines == []


def test_error_line_counts_line_breaks_in_earlier_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "READ_BYTES", 100)
    with pytest.raises(InputError) as caught:
        read_texts(tmp_path / "a.csv", "id,text\n" + '1,"a\nb"\n' * 100 + '2,"c"d\n', 7)
    assert caught.value.location.endswith("line 202")
