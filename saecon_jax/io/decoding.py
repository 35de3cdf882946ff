"""Decodes text files in one pass: UTF-8, UTF-16 or UTF-32 with a BOM, Windows-1252, Mac Roman."""

import codecs
import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from saecon_jax.errors import ErrorCode, InputError

READ_BYTES = 2**20
MAX_CELL_CHARACTERS = 10_000_000
MAX_LINE_LENGTH = 2**24

_MAX_SAMPLE_LINES = 1000
_MAX_SAMPLE_LINE_BYTES = 2**12
_SINGLE_BYTE_ENCODINGS = ("cp1252", "mac-roman")
# The little-endian BOM of UTF-32 starts with that of UTF-16, so the order matters.
_BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ENCODING_HINT = "save the file as UTF-8, or name its encoding with `encoding`"


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[Iterator[str]]:
    """Opens a text file as an iterator of lines, with line endings unchanged and no BOM."""
    with closing(decode_blocks(path, encoding)) as blocks:
        yield split_lines(blocks)


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns the text of a whole file."""
    return "".join(decode_blocks(path, encoding))


def split_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Splits blocks of whole lines after each LF, CRLF or CR."""
    return chain.from_iterable(io.StringIO(block, newline="") for block in blocks)


def count_line_breaks(text: str) -> int:
    """Counts each LF, CRLF and CR once."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def validate_encoding(encoding: str | None) -> None:
    """Raises an `InputError` unless `encoding` is None or the name of a text codec."""
    if encoding is None:
        return
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        message = f"unknown `encoding` {encoding!r}; use a name such as utf-8, cp1252 or mac-roman"
        raise InputError(message, ErrorCode.INVALID_VALUE, "encoding") from None


def build_length_error(location: object) -> InputError:
    """Builds the error for a cell or line that exceeds its limit."""
    message = f"holds a cell or line of over {MAX_CELL_CHARACTERS:,} characters; shorten it"
    return InputError(message, ErrorCode.LIMIT_EXCEEDED, location=location)


def decode_blocks(path: Path, encoding: str | None) -> Generator[str]:
    """Yields blocks of whole lines. Detection is deferred until the first non-ASCII block.

    Args:
        path: The file to read.
        encoding: The codec of a file that has no BOM, or None to detect it.

    Raises:
        InputError: The encoding is unknown or ambiguous, a byte is invalid, or a line is too long.
    """
    validate_encoding(encoding)
    line_number, partial_line, is_detected = 1, "", False
    with path.open("rb") as file:
        prefix = file.peek(4)[:4]
        if bom := next(filter(prefix.startswith, _BOM_ENCODINGS), None):
            encoding = _BOM_ENCODINGS[file.read(len(bom))]
        elif encoding is None and b"\0" in prefix[:2]:
            message = f"binary data or UTF-16 without BOM; {_ENCODING_HINT}"
            raise InputError(message, ErrorCode.MALFORMED_FILE, "encoding", f"{path}, line 1")
        decoder = codecs.getincrementaldecoder(encoding or "ascii")()
        for block in chain(iter(partial(file.read, READ_BYTES), b""), [b""]):
            if encoding is None and not block.isascii():
                encoding = "utf-8" if _contains_utf8(block) else _detect_encoding(path)
                decoder, is_detected = codecs.getincrementaldecoder(encoding)(), True
            elif is_detected and encoding != "utf-8" and _contains_utf8(block):
                raise _build_decode_error(path, _find_first_sample_line(path), "utf-8")
            try:
                text = partial_line + decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                valid_text = error.object[: error.start].decode(str(encoding), "replace")
                line_number += count_line_breaks(partial_line + valid_text)
                raise _build_decode_error(path, line_number, encoding) from None
            # A final CR stays in `partial_line`, since the next block may start with its LF.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 if block else len(text)
            text, partial_line = text[:end], text[end:]
            line_number += count_line_breaks(text)
            if len(partial_line) > MAX_LINE_LENGTH:
                raise build_length_error(f"{path}, line {line_number}")
            yield text


def _detect_encoding(path: Path) -> str:
    """Returns the encoding of a file without a BOM, judged by its first non-ASCII lines."""
    import chardet

    sample = b"".join(line for _, line in islice(_read_sample_lines(path), _MAX_SAMPLE_LINES))
    # Detectors take UTF-8 with one truncated character for a single-byte encoding.
    if _contains_utf8(sample):
        return "utf-8"
    matches = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_SINGLE_BYTE_ENCODINGS, compat_names=False
    )
    best_encodings = [
        match["encoding"]
        for match in matches
        if match["encoding"] and match["confidence"] == matches[0]["confidence"]
    ]
    if len({sample.decode(name, "replace") for name in best_encodings}) != 1:
        raise InputError(
            "not UTF-8, and the encoding is ambiguous (cp1252 on Windows, mac-roman on macOS); "
            + _ENCODING_HINT,
            ErrorCode.AMBIGUOUS_INPUT,
            "encoding",
            f"{path}, line {_find_first_sample_line(path)}",
        )
    return best_encodings[0]


def _read_sample_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yields the line number and bytes of each non-ASCII line. A long line comes in parts."""
    line_number = 1
    with path.open(encoding="latin-1") as file:  # Keeps every byte, and also splits lines at CR.
        for line in iter(partial(file.readline, _MAX_SAMPLE_LINE_BYTES), ""):
            if not line.isascii():
                yield line_number, line.encode("latin-1")
            line_number += line.endswith("\n")


def _find_first_sample_line(path: Path) -> int:
    return next(_read_sample_lines(path))[0]


def _contains_utf8(data: bytes) -> bool:
    """Returns whether `data` contains a valid multibyte UTF-8 sequence."""
    return not data.decode("utf-8", "ignore").isascii()


def _build_decode_error(path: Path, line_number: int, encoding: str | None) -> InputError:
    message = (
        f"not valid {encoding}, so a character is truncated or the file mixes encodings; "
        f"correct the line, {_ENCODING_HINT}"
    )
    return InputError(message, ErrorCode.MALFORMED_FILE, "encoding", f"{path}, line {line_number}")
