import polars as pl
import pytest

from saecon_jax.themes import assignment, embedding
from saecon_jax.themes.assignment import ThemeAssigner
from saecon_jax.themes.theme_list import ThemeList

CASES = [
    (None, "runs out of power by noon", "Battery life"),
    ("battery", "superb", "Battery life"),
    (None, "costs far too much", "Cost"),
    ("app", "keeps crashing", "Q3"),
    ("app", "great", "overall"),
    ("toaster", "wonderful", "overall"),
    (None, "\N{THUMBS UP SIGN}", "overall"),
    ("courier", "rude", "other"),
    (None, None, "other"),
    ("battery", "drains " * 500, "Battery life"),
]
OPINIONS = pl.DataFrame(CASES, ["aspect", "opinion", "expected"], orient="row")


@pytest.fixture(scope="module")
def assigner():
    return ThemeAssigner(ThemeList([["Battery life"], ["Cost"], ["Q3", "freezes on startup"]]))


def assign_opinion(rows, aspect, opinion):
    opinions = pl.DataFrame({"aspect": [aspect], "opinion": [opinion]})
    return ThemeAssigner(ThemeList(rows))(opinions).item()


def test_bare_names_and_single_examples_assign_by_meaning(assigner):
    assert assigner(OPINIONS).to_list() == OPINIONS["expected"].to_list()


def test_assignment_is_chunk_invariant(assigner, monkeypatch):
    expected = assigner(OPINIONS).reverse()
    monkeypatch.setattr(assignment, "ROW_CHUNK_SIZE", 4)
    monkeypatch.setattr(embedding.load_theme_encoder(), "_cache", {})
    assert assigner(OPINIONS.reverse()).equals(expected)


def test_empty_frame_gives_an_empty_string_series(assigner):
    assert assigner(OPINIONS.clear()).to_frame().schema == {"theme": pl.String}


@pytest.mark.parametrize(("noun", "expected"), [("camera", "overall"), ("phone", "photos")])
def test_overall_examples_declare_the_product_noun(noun, expected):
    rows = [["overall", f"{noun}: good"], ["photos", "takes blurry pictures"]]
    assert assign_opinion(rows, "camera", "great") == expected


def test_example_overrides_the_name_of_another_theme():
    assert assign_opinion([["price"], ["billing", "Price"]], "price", None) == "billing"


def test_examples_of_other_exclude_a_subject():
    rows = [["drinks"], ["other", "wine: sour"]]
    assert assign_opinion(rows, "wine", "excellent") == "other"


def test_each_text_is_encoded_once_until_the_cache_is_full(monkeypatch):
    encoder, calls = embedding.load_theme_encoder(), []
    compute_embeddings = embedding.compute_embeddings

    def record_call(network, tokenizer, texts):
        calls.append(texts.to_list())
        return compute_embeddings(network, tokenizer, texts)

    monkeypatch.setattr(embedding, "compute_embeddings", record_call)
    monkeypatch.setattr(embedding, "MAX_CACHED_TEXTS", 2)
    monkeypatch.setattr(encoder, "_cache", {})
    for texts in (["a", "b", "a"], ["b", "c"], ["c"]):
        encoder.embed_texts(pl.Series(texts))
    assert calls == [["a", "b"], ["c"], ["c"]]
