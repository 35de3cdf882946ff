"""What a run passes to the themes and to the summaries."""

from types import SimpleNamespace

import polars as pl
import pytest

import saecon_jax
from saecon_jax.io.writers import write_table
from saecon_jax.mining import theming
from tests.mining.stub import StubAssigner

LONG_TEXT = "The pizza is bad, and I waited for it for more than an hour."


def test_repeated_comparison_counts_once(mined):
    assert mined.ranking["group", "entity", "wins", "losses"].rows() == [
        (1, "Orly K5", 2, 0),
        (1, "Vesk M2", 0, 2),
        (2, "Dunmore", 1, 0),
        (2, "Pellin", 0, 1),
    ]


def test_unnamed_entity_is_not_ranked(stub_model):
    mined = stub_model.mine(["This phone is far worse than the Orly K5.", None])
    assert len(mined.comparisons) == 1
    assert len(mined.ranking) == 0
    assert len(mined.documents) == 2


def test_both_tables_have_themes(mined):
    assert mined.aspects["theme"].to_list() == [
        "display",
        "other",
        "display",
        "display",
        "other",
        "other",
        "display",
    ]
    assert mined.comparisons["theme"].to_list() == ["overall"] * 4
    assert mined.theme_list == {"display": ["screen", "screens"]}


def test_comparison_without_an_aspect_has_a_theme_only_if_its_words_are_an_opinion():
    columns = ["document", "aspect", "opinion"]
    opinions = pl.DataFrame([(1, None, "much cheaper"), (2, None, "slow")], columns, orient="row")
    rows = [(1, "price", "use"), (1, None, "cheaper"), (2, None, "cheaper"), (2, None, None)]
    comparisons = pl.DataFrame(rows, columns, orient="row")
    shards = SimpleNamespace(scan_table={"aspects": [opinions], "comparisons": [comparisons]}.get)
    assigned = comparisons.select(theming._hash_phrases(), theme=pl.lit("price")).sort("key")
    themes = theming.RunThemes(None, assigned, False, theming._find_evaluations(shards))
    actual = themes.add_theme_column("comparisons", comparisons)["theme"].to_list()
    assert actual == ["price", "price", "overall", "overall"]


def test_each_phrase_is_assigned_once_and_a_duplicate_is_not_counted(stub_model, monkeypatch):
    calls, discover_themes = [], theming.discover_themes
    monkeypatch.setattr(
        theming, "discover_themes", lambda rows, *_: calls.append(rows) or discover_themes(rows, [])
    )
    monkeypatch.setattr(
        StubAssigner, "__call__", lambda _, rows: calls.append(rows) or rows["aspect"]
    )
    tables = stub_model.mine([LONG_TEXT] * 3 + ["Bad lens."] * 2)
    assert [rows.rows() for rows in calls] == [
        [("pizza", None, 1), ("lens", None, 2)],
        [("pizza", None), ("lens", None)],
    ]
    assert tables.aspects["theme"].to_list() == ["pizza"] * 3 + ["lens"] * 2


@pytest.mark.parametrize(("themes", "expected"), [(None, "Optics"), ({"glass": ["lens"]}, "glass")])
def test_listed_aspect_is_the_theme_unless_themes_are_listed(stub_model, themes, expected):
    mined = stub_model.mine("Bad lens.", aspects={"Optics": ["lens"]}, themes=themes)
    assert mined.themes["theme"].to_list() == [expected]
    assert list(mined.theme_list) == [expected]


def test_directorys_own_edited_themes_are_used_and_kept(stub_model, tmp_path):
    saecon_jax.mine_to_folder("Bad lens.", tmp_path, stub_model)
    (path := tmp_path / "themes.txt").write_text(edited := "optics, lens\nsound, speaker\n")
    saecon_jax.mine_to_folder("Bad lens.", tmp_path, stub_model, themes=path)
    assert pl.read_csv(tmp_path / "aspects.csv")["theme"].to_list() == ["optics"]
    assert path.read_text() == edited


def test_report_reproduces_the_files_of_mine_from_the_recorded_columns(
    stub_model, reviews, tmp_path
):
    rows = reviews.rename({"product": "Status", "text": "Body", "label": "Score"})
    rows = rows.with_columns(
        pl.col("Status").replace("Vesk M2", "The Vesk, black"), Day=pl.date(2024, 3, 1)
    )
    write_table(rows, path := tmp_path / "reviews.parquet")
    columns = {
        "text_column": "body",
        "product_column": "status",
        "rating_column": "score",
        "date_column": "day",
    }
    entities = {"Orly K5": [], "Vesk M2": ["Vesk"]}
    saecon_jax.mine_to_folder(
        path, out := tmp_path / "out", stub_model, **columns, entities=entities
    )
    expected = {path: path.read_bytes() for path in out.iterdir()}
    findings = saecon_jax.report(out)
    assert [path.name for path in out.iterdir() if path.read_bytes() != expected[path]] == []
    assert findings.competitors["product", "losses"].rows() == [("Vesk M2", 3), ("Orly K5", 0)]
    assert set(findings.periods["period"]) == {"2024-03-01"}
