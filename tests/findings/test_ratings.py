import polars as pl
import pytest

from saecon_jax.findings.ratings import parse_ratings


def parse(*cells):
    ratings, notes = parse_ratings(
        pl.Series("stars", cells, pl.String), pl.Series(range(1, len(cells) + 1))
    )
    return ratings.to_list(), notes


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4", "4.0", "4,5", None], [4, 4, 4.5, None]),
        (["4/5", "4 Stars", "4.0 out of 5 stars", "1 star", "Rated 3 of 5"], [4, 4, 4, 1, 3]),
        (["★★★☆☆", "⭐\ufe0f⭐\ufe0f", "Five Stars", "4*"], [3, 2, 5, 4]),
        (["9", "3", "10"], [9, 3, 10]),
        (["8/10", "7/10", "4/5"], [8, 7, 8]),
        (["4", "5", "6/10", "80%"], [4, 5, 3, 4]),
        (["-2", "0", "2"], [-2, 0, 2]),
        (["450", "1200"], [450, 1200]),
        ([None], [None]),
    ],
)
def test_spellings_are_read_on_one_scale(cells, expected):
    assert parse(*cells) == (expected, [])


@pytest.mark.parametrize("cell", ["good", "4-May", "6/5", "4/0", "1.2.3", "nan"])
def test_unparsable_rating_is_named(cell):
    ratings, [note] = parse("4", cell)
    assert ratings == [4, None]
    assert f"1 value of the column 'stars', such as {cell!r} in document 2," in note


@pytest.mark.parametrize("cell", ["9", "-1"])
def test_rare_rating_outside_the_scale_is_named(cell):
    ratings, [note] = parse(*["1", "5"] * 20, cell)
    assert ratings[-1] is None
    assert "scale, which ends at 5" in note
