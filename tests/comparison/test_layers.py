"""Each layer against a plain reference."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from flax import nnx

from saecon_jax.comparison.analyzer import Analyzer, compute_context_weights
from saecon_jax.comparison.bilstm import BiLSTM
from saecon_jax.comparison.heads import DomainHead
from saecon_jax.comparison.reversal import reverse_gradient
from saecon_jax.comparison.sgcn import SGCN, dependency_graph
from saecon_jax.encoder.params import split_params
from saecon_jax.text.graphs import build_focus_graphs
from tests.support import perturb_params
from tests.text.builders import DEPENDENCY_COUNT, build_ragged, sample_heads, sample_texts


def build_focus(random, lengths, targets):
    """Builds the focus graphs of `(text_id, first_word, end_word)` targets in random trees."""
    return build_focus_graphs(
        sample_texts(random, lengths).words,
        np.array([text_id for text_id, _, _ in targets]),
        build_ragged([[target[1:]] for target in targets], "first_word", "end_word"),
        build_ragged([range(*target[1:]) for target in targets], "word"),
    )


def get_arrays(module):
    return {name: np.asarray(value) for name, value in split_params(module)[1].items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def run_reference_lstm(lstm, words):
    state = cell = jnp.zeros(lstm.recurrent.shape[0])
    states = []
    for word in words:
        i, f, g, o = jnp.split(lstm.project(word) + state @ lstm.recurrent[...], 4)
        cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
        state = jax.nn.sigmoid(o) * jnp.tanh(cell)
        states.append(state)
    return jnp.stack(states)


def run_reference_bilstm(layer, words, lengths):
    *sentences, padding = jnp.split(words, np.cumsum(lengths))
    states = [
        (
            run_reference_lstm(layer.forward, sentence)
            + run_reference_lstm(layer.backward, sentence[::-1])[::-1]
        )
        / 2
        for sentence in sentences
        if len(sentence)
    ]
    return jnp.vstack([*states, jnp.zeros((len(padding), states[0].shape[1]))])


@pytest.mark.parametrize("lengths", [[3, 1, 5, 0], [0, 2, 0, 4], [12, 0, 0, 0]])
def test_bilstm_and_its_gradients_match_a_loop_over_each_sentence(lengths):
    random = np.random.default_rng(0)
    layer = perturb_params(BiLSTM(6, 4, rngs=nnx.Rngs(0)))
    words = jnp.asarray(random.normal(size=(12, 6)), jnp.float32)
    cotangent = jnp.asarray(random.normal(size=(12, 4)), jnp.float32)
    results = []
    for run in (BiLSTM.__call__, run_reference_bilstm):
        states, pull_back = jax.vjp(
            lambda m, x, run=run: run(m, x, np.array(lengths)), layer, words
        )
        results.append(jax.tree.leaves((states, pull_back(cotangent))))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def run_reference_sgcn_layer(weights, words, heads, relations, directed, gated):
    def compute_message(direction, sender, relation):
        value = words[sender] @ weights[f"{direction}.project.kernel"]
        value = value + weights[f"{direction}.bias.embedding"][relation]
        if not gated:
            return value
        gate = words[sender] @ weights[f"{direction}.gate.kernel"]
        return sigmoid(gate + weights[f"{direction}.gate_bias.embedding"][relation]) * value

    total = np.array([compute_message("loop", word, 0) for word in range(len(words))])
    for child, (head, relation) in enumerate(zip(heads, relations, strict=True)):
        if head != child:
            total[child] += compute_message("down", head, relation)
            total[head] += compute_message("up" if directed else "down", child, relation)
    return np.maximum(total, 0)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("gated", [True, False])
def test_sgcn_on_a_padded_batch_matches_a_loop_over_edges(directed, gated):
    random = np.random.default_rng(1)
    sgcn = perturb_params(
        SGCN([6, 5, 4], DEPENDENCY_COUNT, directed=directed, gated=gated, rngs=nnx.Rngs(0))
    )
    graphs, expected = [], []
    for length in (7, 1, 4):
        heads = sample_heads(random, length, root_count=1 + length // 5)
        relations = random.integers(DEPENDENCY_COUNT, size=length)
        words = random.normal(size=(length, 6)).astype(np.float32)
        graphs.append(dependency_graph(heads, relations)._replace(nodes=words))
        for layer in sgcn.layers:
            words = run_reference_sgcn_layer(
                get_arrays(layer), words, heads, relations, directed, gated
            )
        expected.append(words)
    padded = jraph.pad_with_graphs(jraph.batch_np(graphs), 16, 16, 5)
    np.testing.assert_allclose(sgcn(padded).nodes[:12], np.vstack(expected), atol=1e-5)


def run_reference_analyzer(weights, words, target, distances, mode, heads):
    def apply_linear(name, x):
        return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]

    far = 0 if mode == "cdm" else 1 - (distances - 1) / len(words)
    local = np.where(distances <= 1, 1, far)[:, None] * words
    kernel = np.vstack([weights["weighted.kernel"], weights["plain.kernel"]])
    joined = np.hstack([local, words]) @ kernel + weights["plain.bias"]
    narrow = apply_linear("narrow", np.maximum(joined, 0))
    attended = []
    parts = (
        np.split(apply_linear(name, narrow), heads, axis=1) for name in ("query", "key", "value")
    )
    for query, key, value in zip(*parts, strict=True):
        scores = np.exp(query @ key.T / np.sqrt(key.shape[1]))
        attended.append(scores / scores.sum(1, keepdims=True) @ value)
    return np.tanh(apply_linear("pooled", np.tanh(np.hstack(attended))[target].mean(0)))


@pytest.mark.parametrize("mode", ["cdw", "cdm"])
def test_analyzer_matches_full_attention_pooled_over_the_target(mode):
    random = np.random.default_rng(2)
    analyzer = perturb_params(Analyzer(6, 4, heads=2, mode=mode, threshold=1, rngs=nnx.Rngs(0)))
    words = random.normal(size=(16, 6)).astype(np.float32)
    targets, sentences = [(0, 2, 4), (0, 7, 8), (1, 4, 5)], [words[:9], words[9:14]]
    focus, expected = build_focus(random, [9, 5], targets), []
    all_distances = np.split(focus.nodes.distance, [9, 18])
    for (text_id, first, end), distances in zip(targets, all_distances, strict=True):
        inputs = sentences[text_id], slice(first, end), distances
        expected.append(run_reference_analyzer(get_arrays(analyzer), *inputs, mode, 2))
    focus = jraph.pad_with_graphs(focus, 32, 64, 5)
    np.testing.assert_allclose(analyzer(jnp.asarray(words), focus)[:3], expected, atol=1e-5)


def test_context_weight_decays_relative_to_the_sentence_length():
    distances, lengths = np.array([0, 4, 4.5, 9, 20]), np.full(5, 20)
    weights = compute_context_weights(distances, lengths, "cdw", 4)
    np.testing.assert_allclose(weights, [1, 1, 0.975, 0.75, 0.2], rtol=1e-6)
    np.testing.assert_array_equal(
        compute_context_weights(distances, lengths, "cdm", 4), [1, 1, 0, 0, 0]
    )


@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0])
def test_reversed_gradient_is_minus_alpha_times_the_plain_one(alpha):
    def compute_loss(x):
        return jnp.sum(jnp.sin(x) * x)

    x = jnp.linspace(-2, 2, 12).reshape(3, 4)
    compute_reversed = jax.value_and_grad(lambda x, alpha: compute_loss(reverse_gradient(x, alpha)))
    values, gradients = jax.jit(jax.vmap(compute_reversed, (0, None)))(x, alpha)
    np.testing.assert_allclose(values, jax.vmap(compute_loss)(x), rtol=1e-6)
    np.testing.assert_allclose(gradients, -alpha * jax.grad(compute_loss)(x), rtol=1e-5)


def test_domain_head_gives_logits_of_either_sign():
    logits = DomainHead(8, rngs=nnx.Rngs(0))(jax.random.normal(jax.random.key(0), (64, 8)))
    assert set(np.sign(np.asarray(logits)).flat) == {-1, 1}


def build_layer(name):
    rngs, heads = nnx.Rngs(0), np.array([1, 1, 1, 2, 2])
    tree = dependency_graph(heads, np.arange(5))
    focus = build_focus(np.random.default_rng(0), [5], [(0, 3, 4)])
    if name == "bilstm":
        return BiLSTM(6, 4, rngs=rngs), lambda layer, x: layer(x, np.array([2, 3]))
    if name == "sgcn":
        return SGCN([6, 4], 5, rngs=rngs), lambda layer, x: layer(tree._replace(nodes=x)).nodes
    return Analyzer(6, 4, heads=2, rngs=rngs), lambda layer, x: layer(x, focus)


@pytest.mark.parametrize("name", ["bilstm", "sgcn", "analyzer"])
def test_each_layer_is_a_pure_function_under_jit_grad_and_vmap(name):
    layer, call = build_layer(name)
    gradient = jax.grad(lambda layer, x: jnp.sum(call(layer, x) ** 2))
    inputs = jax.random.normal(jax.random.key(0), (3, 5, 6))
    batched = jax.jit(jax.vmap(gradient, (None, 0)))(layer, inputs)
    single = jax.jit(gradient)(layer, inputs[1])
    assert any(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(single))
    for batched_leaf, leaf in zip(jax.tree.leaves(batched), jax.tree.leaves(single), strict=True):
        np.testing.assert_allclose(batched_leaf[1], leaf, atol=1e-5)
