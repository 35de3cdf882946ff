import polars as pl
import pytest

from saecon_jax.themes.assignment import ThemeAssigner
from saecon_jax.themes.discovery import discover_themes, sample_opinions
from saecon_jax.themes.naming import count_references
from saecon_jax.themes.theme_list import ThemeList

SCHEMA = {"aspect": pl.String, "opinion": pl.String, "count": pl.UInt32}
GROUPS = {
    "crowding": [(None, "no free seats"), (None, "overcrowded"), ("planetarium", "packed")],
    "price": [("entry fee", "overpriced"), (None, "far too expensive"), ("price", "very fair")],
    "staff": [("Staff", "so rude"), ("employees", "really friendly"), ("staff", None)],
    "overall": [("planetarium", "great"), ("Planetariums", "awful"), ("Astra Dome", "the best")],
}
PHRASES = pl.DataFrame(
    [(*row, 9 if row[0] == "planetarium" else 2) for rows in GROUPS.values() for row in rows],
    SCHEMA,
    orient="row",
)
PRODUCTS = ["astra-dome"]


@pytest.fixture(scope="module")
def themes():
    return discover_themes(PHRASES, PRODUCTS)


def test_opinions_are_grouped_by_subject_under_neutral_names(themes):
    expected = [name for name, rows in GROUPS.items() for _ in rows]
    assert ThemeAssigner(themes)(PHRASES).to_list() == expected


def test_product_nouns_are_listed_under_overall(themes):
    assert {"planetarium: good", "astra dome: good"} <= set(themes.rows[0])


def test_discovery_ignores_row_order(themes):
    assert discover_themes(PHRASES.reverse(), PRODUCTS) == themes


def test_discovered_themes_read_back_unchanged(tmp_path):
    rows = [("zipper", 'broke; "twice",\tsadly', 2), (None, "verdict: great", 2), ("!", "", 1)]
    themes = discover_themes(pl.DataFrame(rows, SCHEMA, orient="row"), [])
    path = tmp_path / "themes.txt"
    path.write_text(themes.format(), encoding="utf-8")
    assert ThemeList.read(path) == themes


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], ["overall"]),
        ([(None, None, 3)], ["overall"]),
        ([("product", None, 3)], ["overall"]),
        ([(None, "great", 3)], ["overall"]),
        ([("battery", "great", 1)], ["overall", "battery"]),
    ],
)
def test_tiny_input_has_themes(rows, expected):
    themes = discover_themes(pl.DataFrame(rows, SCHEMA, orient="row"), [])
    assert [row[0] for row in themes.rows] == expected


def test_sample_is_bounded_and_proportional():
    rare = pl.select(aspect=pl.lit("rare"), opinion=pl.int_range(30_000).cast(pl.String), count=1)
    frequent = pl.select(aspect=pl.lit("frequent"), opinion=pl.lit("good"), count=10_000)
    sample = sample_opinions(pl.concat([rare, frequent]), 100)
    assert dict(sample.group_by("aspect").agg(pl.sum("count")).rows()) == {
        "frequent": 25,
        "rare": 75,
    }


@pytest.mark.parametrize(("product", "part"), [("phone", "camera"), ("camera", "app")])
def test_noun_that_reviews_point_at_is_the_product_and_a_frequent_part_is_not(product, part):
    phrases = pl.DataFrame({"aspect": [product, part], "opinion": "bad", "count": [4, 30]})
    texts = pl.Series([f"This {product} has a bad {part}.", None, f"I like this {product}"])
    themes = discover_themes(phrases, [], count_references(texts))
    assert [row for row in themes.rows[0] if ": " in row] == [f"{product}: good"]
    assert ThemeAssigner(themes)(phrases)[1] not in ("overall", "other")
