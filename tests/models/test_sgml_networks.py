"""The input formats and losses of supervised GML's networks, without training."""

from functools import cache

import jax
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.models.aspect.queries import encode_queries
from saecon_jax.models.registry import resolve_config
from saecon_jax.models.sgml import SgmlModel
from saecon_jax.optimization.losses import run_network
from saecon_jax.optimization.plan import Collator
from saecon_jax.schema import EXAMPLE_SCHEMA, SENTIMENT_LABELS, Task
from saecon_jax.text.batching import (
    SpanCapacity,
    collate_spans,
    collate_tokens,
    compute_text_lengths,
    plan_batches,
)
from tests.support import perturb_params

LONG_TEXT = " and ".join(f"the lid {number} is strong" for number in range(12))
ASPECTS = pl.from_dicts(
    [
        {"text": "The lid is strong but the menu is little.", "name_a": "lid"},
        {"text": "The lid is strong but the menu is little.", "name_a": "menu"},
        {"text": "A rich lid and a filthy lid.", "name_a": "lid", "start_a": 7, "end_a": 10},
        {"text": "A rich lid and a filthy lid.", "name_a": "lid", "start_a": 24, "end_a": 27},
        *({"text": LONG_TEXT, "name_a": f"lid {number}"} for number in range(12)),
    ],
    EXAMPLE_SCHEMA,
)
CATEGORIES = pl.from_dicts(
    [{"text": LONG_TEXT, "category": name} for name in ("price", "FOOD#STYLE_OPTIONS")],
    EXAMPLE_SCHEMA,
)


@pytest.fixture(scope="module")
def create_model(tiny_encoder):
    @cache
    def create(input_format):
        values = {"encoder.name": str(tiny_encoder), "classifier.reading": input_format}
        labels = {"sentiment": list(SENTIMENT_LABELS)}
        model = SgmlModel.create(resolve_config("sgml", None, values), Task.ASPECT, labels)
        model.network = perturb_params(model.network)
        return model

    return create


@pytest.fixture(scope="module")
def model(create_model):
    return create_model("prompt")


def prepare_rows(model, rows, task):
    return model.get_preprocessor(task).prepare(pl.DataFrame(rows, EXAMPLE_SCHEMA), task)


def encode_rows(model, rows, task, input_format):
    return encode_queries(model.tokenizer, prepare_rows(model, rows, task)[0], task, input_format)


@pytest.mark.parametrize("input_format", ["prompt", "span", "qa", "lcf"])
def test_packed_query_gets_the_output_that_it_gets_alone(create_model, input_format):
    pipeline = Pipeline(create_model(input_format))
    for rows, task in [(CATEGORIES, Task.CATEGORY), (ASPECTS, Task.ASPECT)]:
        packed = pipeline.run(rows, task).predictions.log_probs
        alone = [pipeline.run(row, task).predictions.log_probs for row in rows.iter_slices(1)]
        np.testing.assert_allclose(packed, np.vstack(alone), atol=1e-4)
        assert np.abs(packed[0] - packed[1]).max() > 1e-4
    if input_format != "qa":  # A sentence pair does not identify the mention.
        assert np.abs(packed[2] - packed[3]).max() > 1e-4


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([0, 17, 100, 300]), st.integers(1, 20)), min_size=1),
    st.sampled_from(["prompt", "pair"]),
    st.sampled_from([128, 640]),
)
def test_each_query_is_packed_once_and_whole(model, sizes, input_format, token_budget):
    rows = [
        {"text": "b c " + "d " * length, "name_a": "c", "category": "e " * query_length}
        for length, query_length in sizes
    ]
    task, token_ids, relation_ids = Task.TARGETED_CATEGORY, [], []
    examples = encode_rows(model, rows, task, input_format)
    summary_id = model.tokenizer.token_to_id("[MASK]" if input_format == "prompt" else "[CLS]")
    for layout in plan_batches(compute_text_lengths(examples.texts), token_budget):
        members = examples.relations_by_text.take(layout.text_ids)["id"]
        batch = collate_tokens(examples.texts, layout)
        spans = collate_spans(examples, layout, members, SpanCapacity(1, 1))
        target_ids = batch.tokens.ids.ravel()[batch.aligned_tokens][spans.span_words]
        for _, summary in spans.pairs[: len(members)]:
            assert target_ids[spans.span_targets == summary].tolist() == [summary_id]
        token_ids += batch.tokens.ids.ravel().tolist()
        relation_ids += members.tolist()
    assert sorted(relation_ids) == list(range(len(sizes)))
    assert token_ids.count(model.tokenizer.token_to_id("e")) == sum(size for _, size in sizes)


def test_first_target_is_the_tokens_of_the_aspect(model):
    examples = encode_rows(model, ASPECTS, Task.ASPECT, "prompt")
    for name, (aspect, _) in zip(ASPECTS["name_a"], examples.pairs, strict=True):
        sequence = examples.texts.tokens.get_row("id", examples.target_texts[aspect])
        assert (
            model.tokenizer.decode(sequence[examples.target_words.get_row("word", aspect)]) == name
        )


def test_text_is_encoded_once_for_all_of_its_aspects(model):
    assert encode_rows(model, ASPECTS[:4], Task.ASPECT, "prompt").text_ids.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("input_format", "name", "category", "expected"),
    [
        ("prompt", "LID", "MENU#CHOICE", "so the menu choice of lid is [MASK] ."),
        ("qa", "LID", "MENU#CHOICE", "what do you think of the menu choice of lid ? [SEP]"),
        ("nli", "LID", "MENU#CHOICE", "lid - menu choice [SEP]"),
        ("nli", "lid", "ease_of_use", "lid - ease of use [SEP]"),
        ("nli", "size of lid", None, "size of lid [SEP]"),
    ],
)
def test_query_follows_its_template(model, input_format, name, category, expected):
    row = {"text": "The size of lid is odd.", "name_a": name, "category": category}
    task = Task.TARGETED_CATEGORY if category else Task.ASPECT
    tokens = encode_rows(model, [row], task, input_format).texts.tokens
    pieces = map(model.tokenizer.id_to_token, tokens["id"][tokens["query_id"] > 0])
    assert " ".join(pieces).replace(" ##", "") == expected


def test_long_text_is_cropped_around_its_aspect(model):
    row = {"text": "The menu is little. " * 300 + "The lid is strong.", "name_a": "lid"}
    examples = encode_rows(model, [row], Task.ASPECT, "span")
    [index] = examples.target_words.get_row("word", examples.pairs[0, 0])
    assert model.tokenizer.id_to_token(examples.texts.tokens["id"][index]) == "lid"


def test_text_of_a_category_is_never_cropped(model):
    cases = [(80, "price"), (300, "price"), (1, " ")]
    rows = [{"text": "The menu is little. " * count, "category": name} for count, name in cases]
    annotations, statuses = prepare_rows(model, rows, Task.CATEGORY)
    assert statuses.to_list() == ["ok", "too_long", "not_found"]
    assert len(model.tokenizer.encode(annotations.texts["text"][0])) == 402


def test_pair_loss_matches_a_loop_over_all_pairs(model):
    [siamese], labels, key = model.companions, [0, 0, 1, 2], jax.random.key(0)
    annotations = prepare_rows(model, ASPECTS[:4], Task.ASPECT)[0]
    epochs = siamese.plan_epochs(annotations.with_label_probs(np.eye(3)[labels]), Task.ASPECT)
    batch, network = Collator(epochs)(epochs[0].steps[0]), perturb_params(siamese.network)

    @jax.jit
    def compute_loss_and_embeddings(network):
        _, terms = siamese.compute_loss(Task.ASPECT, network, batch, key)
        return terms["pair"], run_network(network, batch, Task.ASPECT, key)[1].embeddings

    loss, embeddings = compute_loss_and_embeddings(network)
    labels, losses = batch.label_probs.argmax(axis=1), {True: [], False: []}
    for first, second in zip(*np.triu_indices(4, k=1), strict=True):
        is_same = bool(labels[first] == labels[second])
        logit = network.pair(embeddings[first], embeddings[second])
        losses[is_same].append(np.logaddexp(0, -logit if is_same else logit))
    assert loss == pytest.approx((np.mean(losses[True]) + np.mean(losses[False])) / 2, rel=1e-5)
