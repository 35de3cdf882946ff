"""From input rows to encoded examples: cropping, statuses and sharing."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.schema import Status, Task
from saecon_jax.text import matching
from saecon_jax.text.parsing import Parser
from saecon_jax.text.preprocessing import Preprocessor
from saecon_jax.text.tokenization import configure_tokenizer
from tests.text.builders import build_examples, list_relations

MAX_TOKENS = 32


@pytest.fixture(scope="module")
def preprocessor(tiny_encoder, tiny_parser):
    tokenizer = configure_tokenizer(load_pretrained(str(tiny_encoder))[1])
    return Preprocessor(tokenizer, MAX_TOKENS, Parser(tiny_parser))


def encode_rows(preprocessor, rows, task=Task.COMPARISON):
    annotations, statuses = preprocessor.prepare(build_examples(rows), task)
    return preprocessor.encode(annotations), statuses.to_list()


def list_target_tokens(preprocessor, examples, target):
    """Returns the tokens of a target in the only text."""
    alignment, words = examples.texts.alignment, examples.target_words.get_row("word", target)
    ids = examples.texts.tokens["id"][alignment["token"][np.isin(alignment["word"], words)]]
    return list(map(preprocessor.tokenizer.id_to_token, ids))


@settings(max_examples=50)
@given(
    st.text(max_size=90), st.text(min_size=1, max_size=8).filter(str.strip), st.text(max_size=90)
)
def test_any_text_fits_max_tokens_or_gets_a_status(preprocessor, before, name, after):
    row = (before + name + after, (name, len(before), len(before + name)))
    examples, [status] = encode_rows(preprocessor, [row], Task.ASPECT)
    assert status in (Status.OK, Status.TOO_LONG, Status.NOT_FOUND, Status.EMPTY_TEXT)
    assert len(examples) == (status == Status.OK)
    assert (examples.texts.tokens.lengths <= MAX_TOKENS).all()
    assert (examples.target_words.lengths > 0).all()


@pytest.mark.parametrize("between", [0, 5, MAX_TOKENS - 5, MAX_TOKENS - 4])
@pytest.mark.parametrize("before", [0, MAX_TOKENS - 4, MAX_TOKENS - 3, 500])
def test_long_text_is_cropped_around_its_mentions(preprocessor, before, between):
    text = f"{'is ' * before}oak {'a ' * between}pine {'the ' * 40}"
    examples, _ = encode_rows(preprocessor, [(text, "oak", "pine")])
    tokens = [list_target_tokens(preprocessor, examples, target) for target in examples.pairs[0]]
    assert tokens == [["oak"], ["pine"]]
    assert examples.texts.tokens.lengths[0] <= MAX_TOKENS


def test_mentions_beyond_max_tokens_are_too_far_apart(preprocessor):
    row = (f"oak {'a ' * (MAX_TOKENS - 3)}pine", "oak", "pine")
    assert encode_rows(preprocessor, [row])[1] == [Status.TOO_FAR_APART]


def test_cropping_keeps_the_mentions_that_fit_together(preprocessor):
    examples, _ = encode_rows(preprocessor, [(f"oak {'a ' * 99}pine is oak", "oak", "pine")])
    assert examples.mentions.lengths.tolist() == [1, 1]


def test_text_with_a_huge_word_is_too_long(preprocessor):
    rows = [("oak " + "x" * 100_000, "oak")]
    assert encode_rows(preprocessor, rows, Task.ASPECT)[1] == [Status.TOO_LONG]


def test_rows_keep_their_order_across_chunks(preprocessor, monkeypatch):
    monkeypatch.setattr(matching, "_CHUNK_BYTES", 5000)
    rows = [(f"{name} {'x' * 4000} ", "oak") for name in ("oak", "pine", "elm", "cedar")]
    examples, statuses = encode_rows(preprocessor, [*rows, ("An oak", "oak")], Task.ASPECT)
    assert statuses == [Status.TOO_LONG, *[Status.NOT_FOUND] * 3, Status.OK]
    assert examples.annotations.relations["row_id"].to_list() == [4]
    assert list_relations(examples.annotations) == [("An oak", Task.ASPECT, [(3, 6)], [])]


def test_no_rows_give_no_examples(preprocessor):
    examples, statuses = encode_rows(preprocessor, [])
    assert len(examples) == 0
    assert statuses == []


def test_rows_with_one_text_share_its_tokens_and_targets(preprocessor):
    rows = [("Oak, pine, cedar", *names) for names in [("oak", "pine"), ("cedar", "oak")]]
    examples, _ = encode_rows(preprocessor, rows)
    assert len(examples.texts) == 1
    assert examples.pairs[0, 0] == examples.pairs[1, 1]


def test_special_token_in_a_text_is_plain_text(preprocessor):
    examples, _ = encode_rows(preprocessor, [("oak [SEP] pine", "oak", "pine")])
    separator_id = preprocessor.tokenizer.token_to_id("[SEP]")
    assert examples.texts.tokens["id"].tolist().count(separator_id) == 1


def test_run_of_unknown_symbols_is_merged_only_in_a_text_of_too_many_words(preprocessor):
    texts = pl.Series([f"lid {'\u2a00' * count} lid" for count in (3, 5000, 2)])
    words = Preprocessor(preprocessor.tokenizer, MAX_TOKENS).tokenize(texts).words
    assert words.lengths.tolist() == [5, 3, 4]
    assert words.get_row("start", 1).tolist() == [0, 4, 5005]
    assert words.get_row("end", 1).tolist() == [3, 5004, 5008]
