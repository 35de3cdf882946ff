import json
import os

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file, save_file

from saecon_jax import InputError
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.encoder.word_vectors import load_word_vectors
from saecon_jax.text.parsing import Parser
from saecon_jax.text.tokenization import look_up_words
from tests.support import write_tiny_encoder


@pytest.fixture
def checkpoint(tmp_path):
    return write_tiny_encoder(tmp_path)


def get_load_error(checkpoint):
    """Returns the message with which `checkpoint` is rejected."""
    with pytest.raises(InputError) as raised:
        load_pretrained(str(checkpoint))
    assert raised.value.code == "invalid_model"
    assert raised.value.location == str(checkpoint)
    return raised.value.message


def test_unknown_parameter_is_named(checkpoint):
    path = checkpoint / "model.safetensors"
    save_file(load_file(path) | {"bert.encoder.layer.0.adapter.weight": np.ones((2, 2))}, path)
    assert "layers.0.adapter.kernel" in get_load_error(checkpoint)


def test_missing_parameter_is_named(checkpoint):
    weights = load_file(path := checkpoint / "model.safetensors")
    del weights["bert.encoder.layer.0.output.dense.bias"]
    save_file(weights, path)
    assert "layers.0.contract.bias" in get_load_error(checkpoint)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.txt"])
def test_missing_file_is_rejected_with_the_required_files(checkpoint, name):
    (checkpoint / name).unlink()
    assert "config.json, model.safetensors" in get_load_error(checkpoint)


@pytest.mark.parametrize(
    ("change", "expected"), [({"model_type": "gpt2"}, "gpt2"), ({"hidden_act": "relu"}, "GELU")]
)
def test_unsupported_architecture_is_rejected(checkpoint, change, expected):
    path = checkpoint / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert expected in get_load_error(checkpoint)


def test_truncated_weights_file_is_reported_as_corrupt(checkpoint):
    os.truncate(checkpoint / "model.safetensors", 100)
    message = get_load_error(checkpoint)
    assert "corrupt" in message
    assert "restore" in message


def test_word_vectors_are_looked_up_by_the_parsers_words_in_lower_case(tmp_path, tiny_parser):
    (path := tmp_path / "vectors.txt").write_text("4 2\noak 1 2\nOak 9 9\nn't 3 4 \n. . . 5 6\n\n")
    encoder, tokenizer = load_word_vectors(path)
    texts = pl.Series(["OAK isn't"])
    tokens = look_up_words(tokenizer, texts, Parser(tiny_parser).parse(texts))
    assert encoder.token_embedding(tokens["id"]).tolist() == [[1, 2], [0, 0], [3, 4]]


@pytest.mark.parametrize("line", ["elm 1", "elm 1 x", "elm 1 nan"])
def test_malformed_vector_names_its_line(tmp_path, line):
    (path := tmp_path / "vectors.txt").write_text(f"oak 1 2\n{line}\n")
    with pytest.raises(InputError) as raised:
        load_word_vectors(path)
    assert raised.value.location == f"{path}, line 2"
