"""What distinguishes each of the GML paper's baselines, on the tiny encoder without training."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from flax import nnx
from scipy.special import expit, log_softmax, softmax

import saecon_jax
from saecon_jax import InputError
from saecon_jax.encoder.network import pool_tokens
from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.encoder.transformer import Transformer, build_segment_mask
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.models import sgml
from saecon_jax.models.aen import AdditiveAttention, AttentionConfig
from saecon_jax.models.aspect.networks import QueryEncoder
from saecon_jax.models.phsum import BranchConfig, PhSum
from saecon_jax.models.qacg import QuasiAttention
from saecon_jax.models.registry import get_model_class, resolve_config
from saecon_jax.optimization.losses import run_network
from saecon_jax.optimization.plan import Collator
from saecon_jax.schema import EXAMPLE_SCHEMA, SENTIMENT_LABELS, Task
from tests.models.presets import get_test_rows
from tests.support import perturb_params, write_tiny_encoder

TEXT = "The lid is strong but the menu is little."
ROWS = pl.from_dicts(
    [
        {"text": TEXT, "name_a": "lid", "category": "price"},
        {"text": TEXT, "name_a": "menu", "category": "FOOD#STYLE"},
        {"text": "A filthy lid.", "name_a": "filthy lid", "category": "price"},
    ],
    EXAMPLE_SCHEMA,
)
LABEL_PROBS = np.eye(3)[[2, 1, 0]]
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def create_model(tiny_encoder, tiny_parser):
    """Creates a preset's model, whose parameters are noisy unless `is_initial` is set."""
    settings = {"encoder.name": str(tiny_encoder), "encoder.parser": str(tiny_parser)}
    settings["training.batch_size"] = 4
    # With one width throughout, few initializers are compiled.
    sizes = {"aen": {"aen.width": 16}, "rgat": {"gat.width": 16, "gat.relation_width": 16}}

    @cache
    def create(preset, is_initial=False):
        config = resolve_config(preset, None, settings | sizes.get(preset, {}))
        model_class, labels = get_model_class(config.model), {"sentiment": [*SENTIMENT_LABELS]}
        model = model_class.create(config, model_class.tasks[0], labels)
        if not is_initial:
            model.network = perturb_params(model.network)
        return model

    return create


def build_batch(model):
    """Returns `ROWS` as one training batch, and the row of each of its relations."""
    task = model.tasks[0]
    annotations = model.get_preprocessor(task).prepare(ROWS, task)[0]
    epochs = model.plan_epochs(annotations.with_label_probs(LABEL_PROBS), task)
    [step] = epochs[0].steps
    return Collator(epochs)(step), step.layout.text_ids


def draw_normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


def compute_cross_entropy(logits, label_probs):
    return -(log_softmax(logits[:3], axis=1) * label_probs[:3]).sum(axis=1).mean()


@jax.jit
def call_module(module, *arguments):
    return module(*arguments)


@jax.jit
def encode_batch(network, inputs):
    return network.encode(inputs)


@pytest.mark.parametrize("preset", ["aen", "ph-sum", "qacg", "rgat"])
def test_packed_row_gets_the_output_that_it_gets_alone(create_model, preset):
    pipeline = Pipeline(create_model(preset))
    packed, *alone = (
        pipeline.run(rows, pipeline.tasks[0]).predictions.log_probs
        for rows in (ROWS, *ROWS.iter_slices(1))
    )
    np.testing.assert_allclose(packed, np.vstack(alone), atol=1e-4)
    assert np.abs(packed[0] - packed[1]).max() > 1e-3


@pytest.mark.large
@pytest.mark.parametrize("preset", ["bert-pt", "bat", "sgml-paper-categories"])
def test_preset_of_sgml_learns(train_preset, tmp_path, preset):
    predictor = train_preset(
        preset, tmp_path, {"classifier.perturbation": 0.5 * (preset != "bert-pt")}
    )
    assert predictor.evaluate(get_test_rows(Task.ASPECT))["accuracy"] > 0.9


@pytest.mark.large
@pytest.mark.parametrize("preset", ["aen", "ph-sum", "qacg", "rgat"])
def test_graph_runs_on_a_baseline(get_predictor, preset):
    predictor = get_predictor(preset)
    rows = get_test_rows(predictor.pipeline.tasks[0])
    labeled = saecon_jax.label_aspects(rows, predictor, ignore_labels=True)
    assert (labeled.results["prediction"] == rows["label"]).mean() > 0.75


def test_aen_encodes_the_text_and_the_aspect_apart(create_model):
    model = create_model("aen")
    inputs, encoder = build_batch(model)[0].inputs, model.network.encoder
    states = np.asarray(call_module(encoder, inputs))
    # As two segments, each is a text of its own to the transformer.
    segments = 2 * inputs.tokens.segments + inputs.query_ids
    expected = call_module(encoder.transformer, inputs.tokens._replace(segments=segments))
    np.testing.assert_allclose(states, expected, atol=1e-5)


def test_separate_aspect_has_its_own_special_tokens_and_positions(create_model):
    model = create_model("aen")
    annotations = model.get_preprocessor(Task.ASPECT).prepare(ROWS[2], Task.ASPECT)[0]
    tokens = model.encode_examples(annotations, Task.ASPECT).texts.tokens
    pieces = " ".join(map(model.tokenizer.id_to_token, tokens["id"]))
    assert pieces == "[CLS] a filthy lid . [SEP] [CLS] filthy lid [SEP]"
    assert tokens["position"].tolist() == [*range(6), *range(4)]


def test_aen_attention_matches_a_loop_over_pairs():
    layer = AdditiveAttention(16, AttentionConfig(width=16), rngs=nnx.Rngs(0))
    states, mask = draw_normal(5, 16), build_segment_mask(np.array([[1, 1, 1, 2, 2]]))
    params = {name: np.asarray(array) for name, array in split_params(layer)[1].items()}
    keys, queries = (np.tensordot(states, params[f"{n}.kernel"], 1) for n in ("key", "query"))
    vector = np.vstack([params["key_score.kernel"], params["query_score.kernel"]])
    scores = [np.tanh(np.hstack([key, queries[1]]) @ vector) for key in keys[:3]]
    expected = (softmax(scores, axis=0) * keys[:3]).sum(axis=0).ravel() @ params["output.kernel"]
    np.testing.assert_allclose(call_module(layer, states, mask)[1], expected, atol=1e-5)


def test_aen_smooths_its_labels(create_model):
    model = create_model("aen")
    batch = build_batch(model)[0]

    @jax.jit
    def compute_loss_and_logits(network):
        logits = run_network(network, batch, Task.ASPECT, KEY)[1].logits
        return model.compute_loss(Task.ASPECT, network, batch, KEY)[0], logits

    loss, logits = compute_loss_and_logits(model.network)
    expected = compute_cross_entropy(np.asarray(logits), 0.8 * batch.label_probs + 0.2 / 3)
    assert loss == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def bat_step(create_model):
    """BAT's batch, its loss, the loss's terms and the perturbation that it applied."""
    model, scale_perturbation, recorded = create_model("bat"), sgml.scale_perturbation, []
    batch = build_batch(model)[0]

    def record_perturbation(*arguments):
        recorded.append(scale_perturbation(*arguments))
        return recorded[-1]

    @jax.jit
    def compute_step(network):
        return *model.compute_loss(Task.ASPECT, network, batch, KEY), recorded[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sgml, "scale_perturbation", record_perturbation)
        return batch.inputs.tokens, *jax.device_get(compute_step(model.network))


def test_bat_perturbs_each_example_by_epsilon(bat_step):
    tokens, _, _, perturbation = bat_step
    norms = [np.linalg.norm(perturbation[tokens.segments.ravel() == i]) for i in (1, 2, 3)]
    np.testing.assert_allclose(norms, 5.0, rtol=1e-5)


def test_bat_perturbs_every_token_but_cls_and_padding(bat_step, create_model):
    tokens, _, _, perturbation = bat_step
    is_cls = tokens.ids == create_model("bat").tokenizer.token_to_id("[CLS]")
    expected = (tokens.segments > 0) & ~is_cls
    np.testing.assert_array_equal(perturbation.any(axis=1), expected.ravel())


def test_bat_adds_a_higher_adversarial_loss(bat_step):
    _, loss, terms, _ = bat_step
    assert terms["adversarial"] > terms["class"]
    assert loss == pytest.approx(terms["class"] + terms["adversarial"])


@pytest.fixture(scope="module")
def deep_ph_sum(create_model):
    """Three branches on four layers, and a batch."""
    model = create_model("ph-sum")
    transformer = Transformer(replace(model.shape, layers=4), rngs=nnx.Rngs(0))
    network = PhSum(QueryEncoder(transformer, "pair"), 3, BranchConfig(count=3), rngs=nnx.Rngs(1))
    return network, build_batch(model)[0]


@pytest.mark.parametrize(
    ("is_hierarchical", "module", "expected"),
    [
        (False, "encoder.transformer.layers.3", [True, False, False]),
        (False, "encoder.transformer.layers.2", [True, True, False]),
        (False, "branches.1", [False, True, False]),
        (True, "encoder.transformer.layers.3", [True, True, True]),
        (True, "branches.1", [False, True, True]),
    ],
)
def test_ph_sum_module_affects_only_its_branches(deep_ph_sum, is_hierarchical, module, expected):
    network, batch = nnx.clone(deep_ph_sum[0]), deep_ph_sum[1]
    network.is_hierarchical, name = is_hierarchical, f"{module}.contract.kernel"
    params = split_params(network)[1]
    changed = restore_params(network, params | {name: -np.asarray(params[name])})
    before, after = (np.asarray(encode_batch(each, batch.inputs)) for each in (network, changed))
    assert [bool(part.any()) for part in np.hsplit(after - before, 3)] == expected


def test_ph_sum_sums_the_losses_and_averages_the_logits(deep_ph_sum, create_model):
    network, batch = deep_ph_sum

    @jax.jit
    def compute_loss_and_logits(network):
        words, outputs = run_network(network, batch, Task.ASPECT, KEY)
        branches = network.score_branches(words, batch.spans, jax.random.split(KEY)[1])
        loss = create_model("ph-sum").compute_loss(Task.ASPECT, network, batch, KEY)[0]
        return loss, outputs.logits, [branch.logits for branch in branches]

    loss, logits, branch_logits = jax.device_get(compute_loss_and_logits(network))
    losses = [compute_cross_entropy(each, batch.label_probs) for each in branch_logits]
    assert loss == pytest.approx(sum(losses), rel=1e-5)
    np.testing.assert_allclose(logits, np.mean(branch_logits, axis=0), atol=1e-6)


@jax.jit
def propagate(network, nodes, spans):
    return network.propagate(nodes, spans)


def test_rgat_attends_along_edges_only(create_model):
    model = create_model("rgat")
    spans, nodes = build_batch(model)[0].spans, draw_normal(128, 16)
    word_count, edge_count = spans.trees.n_node[:3].sum(), spans.trees.n_edge[:3].sum()
    adjacency = np.eye(word_count, dtype=int)
    adjacency[spans.trees.senders[:edge_count], spans.trees.receivers[:edge_count]] = 1
    expected = np.linalg.matrix_power(adjacency + adjacency.T, len(model.network.layers)) > 0
    before, actual = np.asarray(propagate(model.network, nodes, spans)), []
    for word in range(word_count):
        changed = np.where(np.arange(128)[:, None] == word, -np.asarray(nodes), nodes)
        actual.append((np.asarray(propagate(model.network, changed, spans)) != before).any(axis=1))
    np.testing.assert_array_equal(np.array(actual)[:, :word_count], expected)
    assert not expected[:10, :10].all()


def test_rgat_reads_the_dependency_labels(create_model):
    model = create_model("rgat")
    spans, nodes = build_batch(model)[0].spans, draw_normal(128, 16)
    relabeled = spans._replace(trees=spans.trees._replace(edges=spans.trees.edges ^ 1))
    before, after = (np.asarray(propagate(model.network, nodes, s)) for s in (spans, relabeled))
    assert np.abs(after - before)[:10].max() > 1e-2


def test_qacg_starts_as_plain_bert_on_the_text(create_model, tiny_encoder):
    model = create_model("qacg", is_initial=True)
    inputs = build_batch(model)[0].inputs
    text_only = inputs.tokens._replace(segments=inputs.tokens.segments * (inputs.query_ids == 0))
    states = call_module(load_pretrained(str(tiny_encoder))[0], text_only)
    is_text = text_only.segments.ravel()[inputs.aligned_tokens] > 0
    is_text &= inputs.aligned_words < len(is_text)
    actual, expected = encode_batch(model.network, inputs), jax.jit(pool_tokens)(states, inputs)
    np.testing.assert_allclose(
        np.asarray(actual)[is_text], np.asarray(expected)[is_text], atol=1e-5
    )


def test_quasi_attention_matches_a_loop_over_keys(create_model):
    layer = perturb_params(QuasiAttention(create_model("qacg").shape, rngs=nnx.Rngs(0)))
    categories, states = np.asarray(draw_normal(2, 5, 16))
    queries, keys, values = heads = np.asarray(draw_normal(3, 5, 2, 8))
    mask = build_segment_mask(np.array([[1, 1, 1, 2, 2]]))
    arrays = map(jnp.asarray, (categories, mask, states, *heads[:, None]))
    params = {name: np.asarray(array) for name, array in split_params(layer)[1].items()}

    def project(name, *parts):
        return np.concat(parts, axis=-1) @ params[f"{name}.kernel"] + params.get(f"{name}.bias", 0)

    context = (project("context", categories, states) + categories).reshape(5, 2, 8)
    context_query, expected = project("query", context[1]), 0
    for index in range(3):
        context_key = project("key", context[index])
        sign = 1 - expit(project("query_gate", queries[1], context_query))
        sign -= expit(project("key_gate", keys[index], context_key))
        weight = expit((context_query * context_key).sum(axis=1, keepdims=True) / 8**0.5)
        expected += sign * weight * values[index]
    np.testing.assert_allclose(call_module(layer, *arrays)[0, 1], expected, atol=1e-5)


def create_sgml(encoder, siamese_encoder):
    settings = {"encoder.name": str(encoder), "siamese.encoder": str(siamese_encoder)}
    config = resolve_config("sgml-paper-categories", None, settings)
    return sgml.SgmlModel.create(config, Task.CATEGORY, {"sentiment": [*SENTIMENT_LABELS]})


def test_siamese_network_starts_from_its_own_encoder(tiny_encoder, tmp_path):
    model = create_sgml(tiny_encoder, write_tiny_encoder(tmp_path, seed=1))
    for part, directory in ((model, tiny_encoder), (*model.companions, tmp_path)):
        expected = load_pretrained(str(directory))[0].layers[0].query.kernel[...]
        actual = part.network.encoder.transformer.layers[0].query.kernel[...]
        np.testing.assert_array_equal(actual, expected)


def test_siamese_encoder_with_another_vocabulary_is_rejected_before_training(
    train_preset, tmp_path
):
    vocabulary = write_tiny_encoder(tmp_path / "other") / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text().replace("\nlid\n", "\nlidded\n"))
    with pytest.raises(InputError) as error:
        train_preset("sgml", tmp_path / "out", {"siamese.encoder": str(vocabulary.parent)})
    assert error.value.parameter == "siamese.encoder"
    assert not (tmp_path / "out").exists()
