import pytest
from hypothesis import given
from hypothesis import strategies as st

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io import decoding
from saecon_jax.io.inputs import open_table
from saecon_jax.io.readers import read_chunks, read_table
from saecon_jax.schema import Task

REVIEW = "The café doesn\u2019t have fresh juice."


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def read_texts(path, **options):
    return read_table(path, ["text"], **options).get_strings("text").to_list()


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "mac-roman"]
)
@pytest.mark.parametrize("review", [REVIEW, "“Great” value", "It costs €20 or £18"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encoding_is_detected(path, encoding, review, newline):
    path.write_text(f"text,id\n{review},1\n", encoding, newline=newline)
    assert read_texts(path) == [review]


def test_mac_roman_apostrophe_is_decoded(path):
    path.write_bytes(b"text\rIt doesn\xd5t have good coffee\r")
    assert read_texts(path) == ["It doesn\u2019t have good coffee"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), st.integers(1, 9))
def test_valid_utf8_is_unchanged_at_any_block_size(tmp_path_factory, text, block_size):
    path = tmp_path_factory.mktemp("utf8") / "text.txt"
    path.write_bytes(f"ab{text}".encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "READ_BYTES", block_size)
        assert decoding.read_text(path) == f"ab{text}"


@pytest.mark.parametrize("block_size", [1, 2, 3, 100])
def test_lines_are_independent_of_block_size(path, monkeypatch, block_size):
    monkeypatch.setattr(decoding, "READ_BYTES", block_size)
    lines = ["a\r\n", "b\r", "\r\n", "c\u2028d\n", "e"]
    path.write_bytes("".join(lines).encode())
    with decoding.open_text(path) as file:
        assert list(file) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252", "mac-roman"])
def test_first_non_ascii_byte_may_come_after_the_first_block(path, encoding):
    path.write_text("text\n" + f"{'a' * 1023}\n" * 1100 + REVIEW, encoding)
    assert list(read_chunks(path, ["text"], chunk_size=500))[-1].get_strings("text")[-1] == REVIEW


@pytest.mark.parametrize(
    ("content", "line_number"),
    [
        (REVIEW.encode() + b"\nGood \xf0\x9f\nFine\n", 3),
        (b"Good \xf0\x9f\n" + REVIEW.encode(), 2),
        (REVIEW.encode() + b"\rFine\rGood \xe2\x80", 4),
        (REVIEW.encode() + b"\n" + b"Fine\n" * 9 + REVIEW.encode("cp1252"), 12),
        (b"Fine\n" + f"{REVIEW}\n".encode("cp1252") * 1100 + REVIEW.encode(), 3),
    ],
    ids=[
        "truncated_later",
        "truncated_first",
        "truncated_at_end",
        "cp1252_later",
        "utf8_after_sample",
    ],
)
@pytest.mark.parametrize("block_size", [64, 2**20])
def test_invalid_utf8_is_refused_with_its_line(path, monkeypatch, content, line_number, block_size):
    monkeypatch.setattr(decoding, "READ_BYTES", block_size)
    path.write_bytes(b"text\n" + content)
    with pytest.raises(InputError) as caught:
        read_texts(path)
    assert caught.value.code == ErrorCode.MALFORMED_FILE
    assert caught.value.parameter == "encoding"
    assert caught.value.location == f"{path}, line {line_number}"


def test_ambiguous_encoding_is_refused_with_its_line(path):
    path.write_bytes(b"text\nFine\nJos\x8e\n")
    with pytest.raises(InputError) as caught:
        read_texts(path)
    assert caught.value.code == ErrorCode.AMBIGUOUS_INPUT
    assert caught.value.parameter == "encoding"
    assert caught.value.location == f"{path}, line 3"


def test_utf16_without_bom_is_refused(path):
    path.write_text("text\nFine\n", "utf-16-le")
    with pytest.raises(InputError) as caught:
        read_texts(path)
    assert caught.value.code == ErrorCode.MALFORMED_FILE
    assert caught.value.parameter == "encoding"


@pytest.mark.parametrize("encoding", ["mac-roman", "cp850", "utf-16-be", "utf-8"])
def test_explicit_encoding_is_used(path, encoding):
    path.write_text("text,aspect\nJosé,x\n", encoding)
    table, _ = open_table(path, [Task.ASPECT], encoding=encoding)
    assert table.get_strings("text").to_list() == ["José"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_bom_overrides_explicit_encoding(path, encoding):
    path.write_text(f"text\n{REVIEW}\n", "utf-8-sig")
    assert read_texts(path, encoding=encoding) == [REVIEW]


@pytest.mark.parametrize("encoding", ["utf-9", "base64", ""])
def test_unknown_encoding_is_refused(path, encoding):
    path.write_text("text\nFine\n")
    with pytest.raises(InputError) as caught:
        read_texts(path, encoding=encoding)
    assert caught.value.code == ErrorCode.INVALID_VALUE
    assert caught.value.parameter == "encoding"
