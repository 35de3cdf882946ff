"""The comparison baselines' kernels against plain references, and their special cases."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import saecon_jax
from saecon_jax.comparison.model import add_reverse_edges_and_loops
from saecon_jax.encoder.network import Outputs
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.models.classical.features import PATH_DECAY, count_subpaths, extract_features
from saecon_jax.models.classical.learners import compute_logits, convert_forest, fit_candidates
from saecon_jax.models.edgat import GATLayer
from saecon_jax.schema import EXAMPLE_SCHEMA, Task
from saecon_jax.text.graphs import dependency_graph, merge_mentions
from saecon_jax.text.preprocessing import Preprocessor
from tests.support import perturb_params


def draw_heads(random, count, root_count=1):
    """Returns each word's head in a random forest. A root is its own head."""
    order, heads = random.permutation(count), np.arange(count, dtype=np.int32)
    for index in range(root_count, count):
        heads[order[index]] = order[random.integers(index)]
    return heads


@pytest.fixture(scope="module")
def examples(tiny_encoder):
    """One comparison of nine single-token words, whose entities are words 1 to 3, and 5 and 6."""
    preprocessor = Preprocessor(load_pretrained(str(tiny_encoder))[1], 64)
    row = {"text": "b c d e f g h j k", "name_a": "c d e", "name_b": "g h"}
    annotations, _ = preprocessor.prepare(pl.from_dicts([row], EXAMPLE_SCHEMA), Task.COMPARISON)
    return preprocessor.encode(annotations)


def test_gat_layer_matches_attention_over_each_nodes_neighbors():
    random = np.random.default_rng(0)
    layer, heads = perturb_params(GATLayer(6, 2, rngs=nnx.Rngs(0))), draw_heads(random, 7, 2)
    words = jnp.asarray(random.normal(size=(7, 6)), jnp.float32)
    tree = dependency_graph(heads, np.zeros(7, int))._replace(nodes=words)
    actual = layer(add_reverse_edges_and_loops(tree)).nodes

    nodes = np.asarray(layer.project(words)).reshape(7, 2, 3)
    sending, receiving, bias = (
        np.asarray(param[...]) for param in (layer.sending, layer.receiving, layer.bias)
    )
    for node in range(7):
        neighbors = nodes[sorted({node, heads[node], *np.flatnonzero(heads == node)})]
        scores = (neighbors * sending).sum(-1) + (nodes[node] * receiving).sum(-1)
        attention = softmax(np.maximum(scores, 0.2 * scores), axis=0)
        total = (attention[:, :, None] * neighbors).sum(0).ravel() + bias[0]
        expected = np.where(total > 0, total, np.expm1(total))
        np.testing.assert_allclose(actual[node], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_merging_makes_each_entity_one_node_of_a_tree(examples, seed):
    heads = draw_heads(np.random.default_rng(seed), 9)
    words = examples.texts.words.with_columns(head=heads, dependency=np.zeros(9, int))
    merged = merge_mentions(replace(examples, texts=replace(examples.texts, words=words)))
    assert merged.texts.alignment["word"].tolist() == [0, 1, 1, 1, 2, 3, 3, 4, 5]
    assert merged.target_words.take(merged.pairs[0])["word"].tolist() == [1, 3]
    ancestors = np.arange(6)
    for _ in range(6):
        ancestors = merged.texts.words["head"][ancestors]
    assert len(set(ancestors)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_subpath_features_multiply_to_the_convolution_kernel(seed):
    random = np.random.default_rng(seed)
    left, right = (
        (random.choice(["a", "b"], n).tolist(), draw_heads(random, n).tolist()) for n in (9, 7)
    )

    def get_children(tree, node):
        return [child for child, head in enumerate(tree[1]) if head == node != child]

    @cache
    def sum_shared_paths(a, b):
        if left[0][a] != right[0][b]:
            return 0
        pairs = ((c, d) for c in get_children(left, a) for d in get_children(right, b))
        return PATH_DECAY * (1 + sum(sum_shared_paths(*pair) for pair in pairs))

    first, second = count_subpaths(*left), count_subpaths(*right)
    product = sum(weight * second.get(path, 0) for path, weight in first.items())
    assert product == pytest.approx(sum(sum_shared_paths(*pair) for pair in np.ndindex(9, 7)))


@pytest.mark.parametrize(
    ("feature_set", "token_indices"),
    [
        ("first", [0]),
        ("sentence", range(11)),
        ("words", range(1, 10)),
        ("between", [0, *range(2, 8), 10]),
    ],
)
def test_feature_set_pools_its_own_tokens(examples, feature_set, token_indices):
    def get_pooled_ids(selected, task):
        return Outputs(selected.texts.tokens["id"][selected.texts.alignment["token"]][None] * 1.0)

    [actual] = extract_features(feature_set, examples, get_pooled_ids)
    np.testing.assert_array_equal(actual, examples.texts.tokens["id"][list(token_indices)])


@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 2]])
def test_stored_arrays_give_scikit_learns_probabilities(classes):
    random = np.random.default_rng(0)
    features, unseen = random.normal(3, [1, 10, 0.1], (2, 300, 3)).astype(np.float32)
    labels = np.take(classes, (features[:, 0] + random.normal(size=300)).astype(int), mode="wrap")
    boosting = GradientBoostingClassifier(n_estimators=8).fit(features, labels)
    settings, linear = next(fit_candidates("logistic", features, labels, rounds=1, seed=0))
    reference = LogisticRegression(alpha=1 / settings["C"])
    logistic = make_pipeline(StandardScaler(), reference).fit(features, labels)
    for learner, arrays in [(boosting, convert_forest(boosting, labels)), (logistic, linear)]:
        actual = softmax(compute_logits(arrays, unseen), axis=1)
        np.testing.assert_allclose(actual[:, classes], learner.predict_proba(unseen), atol=1e-5)


def test_majority_needs_no_encoder_and_predicts_one_class(train_preset, tmp_path):
    model = train_preset("majority", tmp_path, {"encoder.name": str(tmp_path / "missing")})
    first, second = model.compare(["Oak beats pine.", "Oak is worse than pine."], "oak", "pine")
    assert first["p_none"] == second["p_none"]
    assert {first["prediction"], second["prediction"]} == {"none"}


@pytest.mark.parametrize("preset", ["avgwe", "ed-gat"])
def test_baseline_learns_from_a_file_of_word_vectors(train_preset, tmp_path, preset):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("oak 5 0 0\nelm 0 5 0\nash 0 0 5\n")
    rows = pl.DataFrame(
        [
            (f"Red {name} or pine {number}", f"red {name}", "pine", label)
            for number in range(40)
            for name, label in {"oak": "better", "elm": "worse", "ash": "none"}.items()
        ],
        ["text", "entity_a", "entity_b", "label"],
        orient="row",
    )
    train_preset(preset, tmp_path / "model", {"encoder.word_vectors": str(vectors)}, train=rows)
    vectors.unlink()
    model = saecon_jax.load(tmp_path / "model")
    assert model.evaluate(rows)["accuracy"] == 1
    assert model.compare(["Red oak or pine"], "pine", "red oak")[0]["winner"] == "red oak"
