import polars as pl
import pytest

from saecon_jax import ErrorCode, InputError
from saecon_jax.text.names import NameList


def find_mentions(names, text):
    mentions = names.find_mentions(pl.Series([text]))
    return [(text[start:end], name) for _, start, end, name in mentions.rows()]


def test_longest_name_wins():
    names = NameList({"Tala 2": [], "Tala 2 Max": ["T2M"]})
    assert find_mentions(names, "tala 2  MAX, Tala 2, t2m") == [
        ("tala 2  MAX", "Tala 2 Max"),
        ("Tala 2", "Tala 2"),
        ("t2m", "Tala 2 Max"),
    ]


def test_match_survives_if_it_only_overlaps_a_dropped_match():
    names = NameList(["left ear", "ear cup pad", "pad replacement kit"])
    mentions = find_mentions(names, "left ear cup pad replacement kit")
    assert [name for _, name in mentions] == ["left ear", "pad replacement kit"]


def test_only_whole_words_match():
    assert find_mentions(NameList(["C", "C++"]), "C++, Cat") == [("C++", "C++")]


def test_decomposed_accents_match():
    assert find_mentions(NameList(["Élan"]), "E\u0301lan's") == [("E\u0301lan", "Élan")]


def test_texts_are_searched_independently():
    mentions = NameList(["lid", "lid hinge"]).find_mentions(pl.Series(["lid hinge", "", "lid"]))
    assert mentions.rows() == [(0, 0, 9, "lid hinge"), (2, 0, 3, "lid")]


def test_plurals_match_in_both_directions():
    names = NameList(["battery", "lens", "buttons"], plurals=True)
    mentions = find_mentions(names, "Batteries, lenses, a button and a lentil")
    assert [name for _, name in mentions] == ["battery", "lens", "buttons"]


@pytest.mark.parametrize(
    "content",
    [
        "Crème Brûlée, uno\nDuo\n".encode(),
        b"name;aliases\r\nCr\xe8me Br\xfbl\xe9e;uno;\r\n;;\r\nDuo;;\r\n",
        '"Crème Brûlée"\t uno \n\nDuo'.encode("utf-16"),
    ],
)
def test_encoding_and_delimiter_do_not_change_the_rows(tmp_path, content):
    (tmp_path / "names.txt").write_bytes(content)
    assert NameList(tmp_path / "names.txt").rows == [["Crème Brûlée", "uno"], ["Duo"]]


@pytest.mark.parametrize(
    ("names", "code"),
    [({"A": ["x"], "B": ["X"]}, ErrorCode.AMBIGUOUS_INPUT), ([" "], ErrorCode.INSUFFICIENT_DATA)],
)
def test_unusable_list_is_rejected(names, code):
    with pytest.raises(InputError) as error:
        NameList(names, parameter="entities")
    assert error.value.code == code
    assert error.value.parameter == "entities"


@pytest.mark.parametrize("content", ["battery, screen, price", "\nbattery;screen\tprice\r\n\r\n"])
def test_single_line_of_several_names_is_ambiguous(content, tmp_path):
    (path := tmp_path / "aspects.txt").write_text(content)
    with pytest.raises(InputError) as error:
        NameList(path)
    assert error.value.code == ErrorCode.AMBIGUOUS_INPUT
    assert error.value.location == str(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("battery\nscreen\n", [["battery"], ["screen"]]),
        ("name, aliases\nscreen, display\n", [["screen", "display"]]),
        ('"Orly, Inc."\n', [["Orly, Inc."]]),
    ],
)
def test_unambiguous_file_is_accepted(content, expected, tmp_path):
    (path := tmp_path / "aspects.txt").write_text(content)
    assert NameList(path).rows == expected


def test_dict_with_one_name_is_accepted():
    assert NameList({"screen": ["display"]}).rows == [["screen", "display"]]
