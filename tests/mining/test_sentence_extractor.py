import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from saecon_jax.mining.sentence_extractor import MAX_ENTITIES, normalize_entity_names
from saecon_jax.schema import Task
from tests.mining.stub import build_stub_model


def mine_pairs(model, text, product=None, **options):
    mined = model.mine([{"text": text, "product": product}], **options)
    return mined.comparisons["name_a", "name_b"].rows()


def test_aspects_are_found_in_text_order(mined):
    assert mined.aspects["id", "aspect", "aspect_name", "prediction"].rows() == [
        ("000", "screen", "screen", "positive"),
        ("000", "speaker", "speaker", "negative"),
        ("000", "Screens", "screen", "positive"),
        ("001", "screen", "screen", "positive"),
        ("003", "battery", "battery", "negative"),
        ("005", "cre\u0300me   brûlée", "cre\u0300me brûlée", "positive"),
        ("006", "screen", "screen", "negative"),
    ]


@settings(max_examples=15)
@given(st.lists(st.text(max_size=30) | st.sampled_from([" the lens is great ", "😀" * 300, "\n"])))
@example(["e\u0301 \t" * 40, " lens " * 60])
def test_offsets_select_the_mention_in_any_text(stub_model, parts):
    text = "This is the one that I like: " + "".join(parts) + ". Orly  beats Vesk on the lens"
    mined = stub_model.mine([text])
    assert len(mined.aspects) >= 1
    assert len(mined.comparisons) >= 1
    tables = {"aspect": mined.aspects, "entity_a": mined.comparisons, "entity_b": mined.comparisons}
    for column, table in tables.items():
        for row in table.to_dicts():
            assert row["text"].startswith(row["sentence"], row["sentence_start"])
            assert row["text"][row[f"{column}_start"] : row[f"{column}_end"]] == row[column]
    assert set(mined.aspects["aspect"].str.to_lowercase()) == {"lens"}


def test_overlong_sentence_is_read_in_parts(stub_model):
    text = f"The lens is great, {'and so on ' * 45}but the battery is bad"
    assert stub_model.mine(text).aspects["sentence", "aspect_start", "prediction"].rows() == [
        (text, 4, "positive"),
        (text, text.index("battery"), "negative"),
    ]


def test_product_reference_resolves_to_the_product(mined):
    rows = mined.comparisons.filter(id="003")["entity_a", "name_a", "prediction", "winner_name"]
    assert rows.rows() == [("This phone", "Vesk M2", "worse", "Orly K5")]


@pytest.mark.parametrize(
    ("text", "product", "expected"),
    [
        ("Dunmore beats Pellin.", None, [("Dunmore", "Pellin")]),
        ("It beats Pellin.", None, [(None, "Pellin")]),
        ("It beats other phones.", "Dunmore", [("Dunmore", None)]),
        ("This Vesk beats Pellin.", "Dunmore", [("Dunmore", "Pellin")]),
        ("It beats Dunmore.", "Dunmore", []),
        ("ORLY beats Pellin.", "Orly K5", [("Orly K5", "Pellin")]),
        ("Orly K5 beats Pellin.", "Orly K5 Max", [("Orly K5", "Pellin")]),
        ("K5 beats Pellin.", "Orly K5", [("Orly K5", "Pellin")]),
        ("Vesk and Pellin.", None, []),
        (
            "Vesk beats Orly, Pellin.",
            None,
            [("Vesk", "Orly"), ("Vesk", "Pellin"), ("Orly", "Pellin")],
        ),
    ],
)
def test_pairs_are_named(stub_model, text, product, expected):
    assert mine_pairs(stub_model, text, product) == expected


def test_mentions_of_one_name_are_one_entity(stub_model):
    comparisons = stub_model.mine("Vesk beats Pellin, so buy the VESK.").comparisons
    assert comparisons["entity_a_start", "mentions"].rows() == [(0, 3)]


def test_entity_names_lose_determiners_and_generic_ones_are_null():
    mentions = pl.Series(["my old Tala's", "other phones", "they", "cheap ones", "Nokia"])
    assert normalize_entity_names(mentions).to_list() == ["Tala", None, None, None, "Nokia"]


def test_aspect_list_replaces_the_tagger(stub_model):
    mined = stub_model.mine(
        "The displays are superb, unlike the lens.", aspects={"UI": ["display"]}
    )
    assert mined.aspects["aspect", "aspect_name"].rows() == [("displays", "UI")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OK5 is better than vesk. Dunmore beats Pellin.", [("Orly K5", "Vesk")]),
        ("It beats OK5.", [("Tala", "Orly K5")]),
        ("This Vesk beats OK5.", [("Vesk", "Orly K5")]),
    ],
)
def test_entity_list_replaces_tagged_names(stub_model, text, expected):
    entities = {"Orly K5": ["ok5"], "Vesk": []}
    assert mine_pairs(stub_model, text, "Tala", entities=entities) == expected


@pytest.mark.parametrize(
    ("confidence", "entities", "expected"),
    [(0.89, None, [1, 0]), (0.91, None, [1, 1]), (0.5, ["Dunmore", "Pellin"], [1, 1])],
)
def test_tagged_pair_needs_a_cue_or_high_confidence(confidence, entities, expected):
    texts = ["Dunmore is faster than Pellin.", "Dunmore is superb, and Pellin is dreadful."]
    mined = build_stub_model(confidence).mine(texts, entities=entities)
    assert mined.documents["comparisons"].to_list() == expected


@pytest.mark.parametrize(("entities", "expected"), [(None, False), (["Orly", "Vesk"], True)])
def test_prior_correction_skips_tagged_pairs(entities, expected):
    (model := build_stub_model()).mine("Orly beats Vesk on the lens.", entities=entities)
    assert model.pipeline.corrects_prior == {Task.ASPECT: True, Task.COMPARISON: expected}


def test_too_many_entities_reject_only_their_document(stub_model):
    names = [f"X{index}" for index in range(MAX_ENTITIES + 1)]
    texts = [f"{' '.join(part)}. The lens is great." for part in (names[1:], names)]
    mined = stub_model.mine(texts, entities=names)
    assert mined.documents["status", "aspects"].rows() == [("ok", 1), ("too_many_entities", 0)]
    assert "too many names" in mined.report
