"""Mining whole reviews with the default model, on reviews that are in no training set."""

import polars as pl
import pytest

from saecon_jax.mining.naming import ProductNames, resolve_sides

PRODUCT = "Halvex T3"
OPINIONS = {
    "The saddle is wonderful but the brakes are dreadful.": [
        ("saddle", "positive"),
        ("brakes", "negative"),
    ],
    "It keeps freezing.": [(None, "negative")],
    "screen 👎 battery 👍": [("screen", "negative"), ("battery", "positive")],
    "Grip: 1/10, Range: 9/10": [("Grip", "negative"), ("Range", "positive")],
    "Pros:\n- stitching\nCons:\n- buckle": [("stitching", "positive"), ("buckle", "negative")],
    "The hose is superb.The valve is useless": [("hose", "positive"), ("valve", "negative")],
    "Please fix the login.": [("login", "negative")],
    "My old Tormund had an awful fan. The fan on this one is great.": [("fan", "positive")],
}
WINNERS = {
    "Far sturdier than my old Tormund.": [(PRODUCT, "Tormund")],
    "It is not as good as the Tormund.": [("Tormund", PRODUCT)],
    "The Galaxy Tab is much faster than the Kindle Fire.": [("Galaxy Tab", "Kindle Fire")],
    "It is bigger than I expected, and I use it with my Tormund.": [],
}


def mine(model, *texts, product=PRODUCT, **options):
    return model.mine(pl.DataFrame({"text": texts, "product": product}), **options)


KNOWN_ERROR = pytest.param(
    "handle 👎 nozzle 👍",
    [("handle", "negative"), ("nozzle", "positive")],
    marks=pytest.mark.xfail(strict=True, reason="fast gives the nozzle negative at 0.53"),
)


@pytest.mark.parametrize(("text", "expected"), [*OPINIONS.items(), KNOWN_ERROR])
def test_opinions_about_the_product(fast_model, text, expected):
    rows = mine(fast_model, text).aspects.filter(subject="product")
    assert rows["aspect", "prediction"].unique(maintain_order=True).rows() == expected


@pytest.mark.parametrize(("text", "expected"), WINNERS.items())
def test_winner_and_loser(fast_model, text, expected):
    rows = mine(fast_model, text).comparisons["name_a", "name_b", "prediction"].rows()
    assert [(a, b) if label == "better" else (b, a) for a, b, label in rows] == expected


def test_unstated_side_has_no_mention_and_the_comparing_words_are_given(fast_model):
    [row] = mine(fast_model, "Far sturdier than my old Tormund.").comparisons.to_dicts()
    assert (row["entity_a"], row["entity_a_start"], row["winner_name"]) == (None, None, PRODUCT)
    assert "sturdier" in row["opinion"]


def test_side_of_a_comparison_is_not_its_aspect(fast_model):
    rows = mine(fast_model, "I should have bought the Orly K5 instead of this one.").comparisons
    assert rows["aspect"].to_list() == [None]


def test_report_leaves_out_opinions_about_a_rival(fast_model):
    mined = mine(fast_model, "My old Tormund had an awful gearbox. The saddle here is great.")
    assert mined.aspects["aspect", "subject"].rows() == [
        ("gearbox", "other"),
        ("saddle", "product"),
    ]
    assert "gearbox" not in mined.report


def test_offsets_index_the_text_as_typed(fast_model):
    filler = "We took it <i>outside</i> &amp; set it up.\r\n" * 150
    mined = mine(
        fast_model, *OPINIONS, f"{filler}The pure\u0301e  is awful 👎 {filler}The lid is great."
    )
    assert {"pure\u0301e", "lid"} <= set(mined.aspects["aspect"])
    for row in mined.aspects.iter_rows(named=True):
        assert row["text"][row["sentence_start"] :].startswith(row["sentence"])
        for column in filter(row.get, ("aspect", "opinion")):
            assert row["text"][row[f"{column}_start"] : row[f"{column}_end"]] == row[column]
            assert row[column] in row["sentence"]


def test_listed_aspect_is_reported_once_across_overlapping_windows(fast_model):
    text = " ".join(f"Day {number} and the valve is bad." for number in range(120))
    rows = mine(fast_model, text, aspects=["valve"]).aspects
    assert rows["aspect_start"].unique().len() == 120
    assert rows["aspect_start", "opinion_start"].is_unique().all()


def test_longer_model_name_is_not_credited_to_a_listed_one(fast_model):
    texts = [
        f"The {name} is much better than the Pixel 8." for name in ("iPhone 15 Pro", "iPhone 15")
    ]
    rows = mine(fast_model, *texts, entities=["iPhone 15", "Pixel 8"]).comparisons
    assert rows["document", "winner_name"].rows() == [(2, "iPhone 15")]


def test_acronym_and_spellings_are_one_entity(fast_model):
    names = ["Northern Rail", "Northern Rail", "northern-rail", "NR"]
    mined = mine(fast_model, *(f"This is much better than {name}." for name in names))
    assert mined.ranking["entity"].to_list() == [PRODUCT, "Northern Rail"]


@pytest.mark.parametrize(
    ("side_a", "side_b", "expected"),
    [
        (("it", "self"), ("Vesk's", "named"), [("Orly K5", "Vesk")]),
        (("K5", "named"), ("other phones", "generic"), [("Orly K5", None)]),
        (("Orly", "named"), ("Vesk", "named"), [("Orly K5", "Vesk")]),
        ((None, "self"), ("Orly", "named"), [("Orly K5", None)]),
        ((None, "self"), ("orly-k5", "named"), []),
    ],
)
def test_sides_resolve_to_the_product_a_name_or_nothing(side_a, side_b, expected):
    columns = ["product", "entity_a", "type_a", "entity_b", "type_b", "name_a", "name_b"]
    row = ("Orly K5", *side_a, *side_b, None, None)
    pairs = pl.DataFrame([row], dict.fromkeys(columns, pl.String), orient="row")
    resolved = resolve_sides(pairs, ProductNames(["Orly K5"], None), has_list=False)
    assert resolved["name_a", "name_b"].rows() == expected
