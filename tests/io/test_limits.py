"""Input past a stated limit is refused before it takes time or memory."""

import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io import excel
from saecon_jax.io.decoding import MAX_CELL_CHARACTERS
from saecon_jax.io.readers import read_table
from saecon_jax.io.writers import validate_xlsx_limits, write_table

MEMORY_LIMITED_SCRIPT = """
import resource, sys
from saecon_jax.errors import InputError
from saecon_jax.io.inputs import open_table
from saecon_jax.schema import Task
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**27,) * 2)
for file in sys.argv[1:]:
    try:
        open_table(file, [Task.ASPECT])
    except InputError as error:
        print(error.code)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its own size from /proc")
def test_files_that_expand_to_gigabytes_are_refused_within_128_megabytes(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    (tmp_path / "a.xml").write_text(f'<!DOCTYPE s [<!ENTITY e0 "ha">{entities}]><s>&e10;</s>')
    for name in ("b.csv", "c.jsonl"):
        with (tmp_path / name).open("wb") as file:
            file.write(b"text,aspect\n")
            file.truncate(2**31)
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        book.add_worksheet().write(1_000_000, 16_000, "stray")
    archive = zipfile.ZipFile(tmp_path / "e.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("xl/sharedStrings.xml", "w") as strings:
        strings.writelines([b"<sst><si><t>", *[b"a" * 2**20] * 200])

    files = sorted(tmp_path.iterdir())
    stdout = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *files], text=True
    )
    assert stdout.split() == [ErrorCode.MALFORMED_FILE, *[ErrorCode.LIMIT_EXCEEDED] * 4]


@pytest.mark.parametrize("quote", ["", '"'])
def test_cell_at_the_limit_is_read(quote, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"text\n{quote}{'a' * MAX_CELL_CHARACTERS}{quote}\n")
    assert len(read_table(path, ["text"]).get_strings("text")[0]) == MAX_CELL_CHARACTERS


@pytest.mark.parametrize("quote", ["", '"'])
def test_cell_over_the_limit_is_refused(quote, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f"text\nfine\n{quote}{'a' * MAX_CELL_CHARACTERS}a{quote}\n")
    with pytest.raises(InputError) as caught:
        read_table(path, ["text"])
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED
    assert caught.value.location == f"{path}, line 3"


def test_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    write_table(pl.DataFrame({"text": ["a" * 30_000]}), tmp_path / "rows.xlsx")
    monkeypatch.setattr(excel, "MAX_UNPACKED_BYTES", 30_000)
    with pytest.raises(InputError) as caught:
        read_table(tmp_path / "rows.xlsx", ["text"])
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED


def test_cell_over_the_xlsx_limit_is_refused_with_its_row(tmp_path):
    with pytest.raises(InputError) as caught:
        validate_xlsx_limits([pl.DataFrame({"text": ["a " * 20_000]})], tmp_path / "out.xlsx")
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED
    assert caught.value.location == "out.xlsx, row 2"
