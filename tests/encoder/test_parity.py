"""The encoder on packed rows against transformers on one text at a time."""

import shutil

import jax
import numpy as np
import pytest
from flax import nnx

from saecon_jax.encoder.network import pool_tokens
from saecon_jax.encoder.pretrained import load_extras, load_pretrained
from saecon_jax.models.aspect.queries import encode_queries
from saecon_jax.models.sgml.networks import AspectEncoder
from saecon_jax.schema import Task
from saecon_jax.text.batching import (
    BatchLayout,
    SpanCapacity,
    collate_spans,
    collate_tokens,
)
from saecon_jax.text.matching import locate_mentions
from saecon_jax.text.parsing import Parser
from saecon_jax.text.preprocessing import Preprocessor
from saecon_jax.text.tokenization import configure_tokenizer
from tests.text.builders import build_examples, build_strings, list_rows

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = [
    "A heron outlasts the gull.",
    "The café's crêpes weren't a patch on Zoë's (5/5) 🙂",
    "a",
    "It is a kettle, " + "and it hums and rattles, " * 22 + "unfortunately.",
]


@jax.jit
def run_encoder(encoder, batch):
    states = encoder(batch.tokens)
    return states, pool_tokens(states, batch)


def assert_parity(name, parser):
    encoder, tokenizer = load_pretrained(name)
    preprocessor = Preprocessor(configure_tokenizer(tokenizer), 500, Parser(parser))
    texts = preprocessor.tokenize(build_strings(TEXTS))
    batch = collate_tokens(texts, BatchLayout([range(len(TEXTS))], texts.tokens.offsets[-1] + 9, 1))
    states, words = map(np.asarray, run_encoder(encoder, batch))

    reference = transformers.AutoModel.from_pretrained(name).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    for text_id, spans in enumerate(list_rows(texts.words, "start", "end")):
        inputs = tokenize(TEXTS[text_id], return_tensors="pt", return_offsets_mapping=True)
        offsets = inputs.pop("offset_mapping")[0].tolist()
        with torch.no_grad():
            expected = reference(**inputs).last_hidden_state[0].numpy()
        assert texts.tokens.get_row("id", text_id).tolist() == inputs["input_ids"][0].tolist()
        actual = states[batch.tokens.segments == text_id + 1]
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)
        for word_id, (start, end) in enumerate(spans, start=texts.words.offsets[text_id]):
            tokens = [index for index, (a, b) in enumerate(offsets) if a < end and b > start]
            np.testing.assert_allclose(words[word_id], expected[tokens].mean(0), atol=1e-4, rtol=0)


@jax.jit
def compute_views(encoder, batch, spans):
    return encoder.pool_views(pool_tokens(encoder(batch), batch), spans)


def assert_parity_of_extras(name, reference):
    """Checks a pair's token types, and the language head on a prompt that the text cannot see."""
    transformer, tokenizer = load_pretrained(name)
    annotations, _ = locate_mentions(build_examples([(TEXTS[0], "gull")]), Task.ASPECT)
    layout = BatchLayout([[0]], 128, 1)
    for input_format, is_pair in (("pair", True), ("prompt", False)):
        encoder = AspectEncoder(transformer, input_format, rngs=nnx.Rngs(0))
        encoder.copy_token_types(extras := load_extras(name))
        assert encoder.copy_language_head(extras) == (not is_pair)
        examples = encode_queries(tokenizer, annotations, Task.ASPECT, input_format)
        spans = collate_spans(examples, layout, np.array([0]), SpanCapacity(1, 1))
        actual = compute_views(encoder, collate_tokens(examples.texts, layout), spans)[0, -1]

        ids = torch.tensor(examples.texts.tokens["id"][None])
        is_query = torch.arange(ids.shape[1]) >= len(tokenizer.encode(TEXTS[0]))
        mask = -1e9 * (not is_pair) * (is_query[None, :] & ~is_query[:, None])
        with torch.no_grad():
            token_types = is_pair * is_query[None].long()
            embedded = reference.bert.embeddings(ids, token_type_ids=token_types)
            states = reference.bert.encoder(embedded, attention_mask=mask[None, None])[0][0]
            masked = reference.cls.predictions.transform(states[-2]).numpy()
        expected = np.tanh(encoder.hidden(states[0].numpy())) if is_pair else masked
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_random_weights_match_transformers(family, tiny_encoder, tiny_parser, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=2000, num_hidden_layers=3, **sizes
    )
    config.pad_token_id = 4  # Unused in the texts, and the offset of RoBERTa's positions.
    torch.manual_seed(0)
    reference = transformers.AutoModelForMaskedLM.from_config(config)
    for parameter in reference.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    shutil.copy(tiny_encoder / "vocab.txt", tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    assert_parity(str(tmp_path), tiny_parser)
    assert len(load_extras(str(tmp_path))) == 6
    if family == "bert":
        assert_parity_of_extras(str(tmp_path), reference.eval())


def test_checkpoint_with_gamma_and_beta_names_matches_transformers(tiny_encoder, tiny_parser):
    assert_parity(str(tiny_encoder), tiny_parser)


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilroberta-base",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.large),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.large),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
def test_published_checkpoint_matches_transformers(name, tiny_parser):
    assert_parity(name, tiny_parser)
