import subprocess
import sys

import pytest

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.themes.theme_list import ThemeList


@pytest.mark.parametrize(
    "rows",
    [
        [["overall"]],
        [["price", "too expensive"]],
        [["name", "aliases"], ["café", 'the 12" pizza', "cheap, but good"], ["staff"]],
    ],
)
def test_formatted_list_reads_back_unchanged(rows, tmp_path):
    path = tmp_path / "themes.txt"
    path.write_text(ThemeList(rows).format(), encoding="utf-8")
    assert ThemeList.read(path).rows == rows


def test_rows_with_one_name_are_merged():
    themes = ThemeList.read({"Price": ["cheap"], "Overall": ["nice"], "price": ["costly"]})
    assert themes.rows == [["Price", "cheap", "costly"], ["overall", "nice"]]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ([], ErrorCode.INSUFFICIENT_DATA),
        ({"price": ["cheap"], "quality": ["Cheap"]}, ErrorCode.AMBIGUOUS_INPUT),
    ],
)
def test_unusable_list_is_rejected(source, code):
    with pytest.raises(InputError) as raised:
        ThemeList.read(source)
    assert raised.value.code is code


@pytest.mark.integration
def test_theme_list_does_not_import_jax():
    code = "import sys, saecon_jax.themes.theme_list; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
