import polars as pl
import pytest

from saecon_jax.text.language import detect_non_english


@pytest.mark.parametrize(
    "text",
    [
        "Nice",
        "ok",
        "5/5",
        "👍🏽👍🏽 🎉",
        "¯\\_(ツ)_/¯",
        "\U0001d406\U0001d428\U0001d428\U0001d41d",
        "Exelent servise",
        "gr8 fone, batry lasts 4ever",
        "Battery dead, screen cracked",
        "Super hotel",
        "Gnocchi alla sorrentina: delicious",
        "Great coq au vin and crème brûlée",
        "Loved the 麻婆豆腐 and 宫保鸡丁",
        "Thanks João Gonçalves da Conceição",
        "DON\u2019T BUY",
    ],
)
def test_english_is_accepted(text):
    assert not detect_non_english(pl.Series([text])).item()


@pytest.mark.parametrize(
    "text",
    [
        "Der Akku ist schlecht.",
        "Was soll das? Die Kamera ist nach einem Tag kaputt, also nicht kaufen.",
        "La batterie est nulle.",
        "Très bon produit",
        "La pantalla se rompió en dos días.",
        "Het scherm is mooi, maar de accu was snel leeg.",
        "Плохо",
        "好",
        "iPhoneの電池がすぐ切れます",
        "رائع",
    ],
)
def test_other_languages_are_detected(text):
    assert detect_non_english(pl.Series([text])).item()


def test_each_text_of_a_batch_gets_its_own_result():
    texts = pl.Series(["The lid leaks.", "Der Akku ist schlecht.", "5/5", "Плохо", "Super hotel"])
    assert detect_non_english(texts).to_list() == [False, True, False, True, False]


@pytest.mark.parametrize("name", ["lounges", "reviews"])
def test_no_real_english_review_is_skipped(corpora, name):
    texts = pl.read_csv(corpora / f"reviews/{name}.csv")["text"].drop_nulls()
    assert detect_non_english(texts).sum() == 0
