"""Accuracy of the default settings on many kinds of graph, against baselines on the same data."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from benchmarks.graphs import spread_labels
from gml_jax import Relation, build_graph, infer
from tests.gml.graphs import (
    compute_accuracy,
    draw_classes,
    draw_pairs,
    draw_scores,
    draw_words,
    reveal,
)

VARIABLE_COUNT = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(
    scope="module",
    params=[([1 / 3] * 3, 2.0), ([0.7, 0.2, 0.1], 2.5), ([1 / 20] * 20, 4.0)],
    ids=["balanced", "imbalanced", "20_classes"],
)
def block_model(request):
    rng, (class_prior, weight) = np.random.default_rng(0), request.param
    true_labels = draw_classes(rng, VARIABLE_COUNT, class_prior)
    labels = reveal(rng, true_labels, 120)
    pairs = draw_pairs(rng, true_labels, 3 * VARIABLE_COUNT, weight)
    result = infer(build_graph(labels, relations={"edge": Relation(pairs)}))
    return true_labels, labels, pairs, result


def evaluate_gml(true_labels, labels, **factors):
    return compute_accuracy(infer(build_graph(labels, **factors)).labels, true_labels, labels)


def evaluate_classifier(classifier, features, true_labels, labels):
    classifier.fit(features[labels >= 0], labels[labels >= 0])
    return compute_accuracy(classifier.predict(features), true_labels, labels)


def test_edges_outperform_label_spreading(block_model):
    true_labels, labels, pairs, result = block_model
    baseline = max(
        compute_accuracy(spread_labels(labels, pairs, alpha).argmax(axis=1), true_labels, labels)
        for alpha in (0.2, 0.6, 0.9)
    )
    assert compute_accuracy(result.labels, true_labels, labels) > baseline


def test_probabilities_are_calibrated(block_model):
    true_labels, labels, _, result = block_model
    accuracy = compute_accuracy(result.labels, true_labels, labels)
    assert result.probabilities[labels < 0].max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_large_graph_with_weak_edges_does_not_collapse_to_one_class(rng):
    """The graph has several chunks of slots, and is large enough for `can_skip_updates`."""
    true_labels = draw_classes(rng, 8000, [0.25] * 4)
    labels, pairs = reveal(rng, true_labels, 80), draw_pairs(rng, true_labels, 64_000, 1.2)
    baseline = compute_accuracy(
        spread_labels(labels, pairs, 0.6).argmax(axis=1), true_labels, labels
    )
    assert evaluate_gml(true_labels, labels, relations={"edge": Relation(pairs)}) > baseline + 0.3


@pytest.mark.parametrize(
    ("kind", "weight", "min_gain"),
    [("same", 0.0, -0.02), ("same", -2.0, -0.02), ("different", -2.0, 0.03)],
    ids=["noise", "wrong_kind", "informative"],
)
def test_second_relation_does_not_reduce_accuracy(rng, kind, weight, min_gain):
    true_labels = draw_classes(rng, VARIABLE_COUNT, [1 / 3] * 3)
    labels = reveal(rng, true_labels, 120)
    relations = {"first": Relation(draw_pairs(rng, true_labels, 2 * VARIABLE_COUNT, 2.2))}
    baseline = evaluate_gml(true_labels, labels, relations=relations)
    relations["second"] = Relation(draw_pairs(rng, true_labels, 2 * VARIABLE_COUNT, weight), kind)
    assert evaluate_gml(true_labels, labels, relations=relations) > baseline + min_gain


@pytest.mark.parametrize("label_count", [0, 5])
@pytest.mark.parametrize(("weight", "min_gain"), [(2.0, 0.1), (0.0, -0.005), (-2.0, -0.005)])
def test_edges_do_not_degrade_scores_with_few_labels(rng, label_count, weight, min_gain):
    true_labels = draw_classes(rng, VARIABLE_COUNT, [1 / 3] * 3)
    labels, scores = reveal(rng, true_labels, label_count), draw_scores(rng, true_labels, 3, 1.5)
    relations = {"edge": Relation(draw_pairs(rng, true_labels, 2 * VARIABLE_COUNT, weight))}
    baseline = compute_accuracy(scores.argmax(axis=1), true_labels, labels)
    accuracy = evaluate_gml(true_labels, labels, relations=relations, scores=scores)
    assert accuracy >= baseline + min_gain


@pytest.mark.parametrize(
    ("class_prior", "class_weights", "signal_rate"),
    [([0.85, 0.15], None, 0.5), ([0.5, 0.5], [6, 1], 0.5), ([0.7, 0.3], None, 0.0)],
    ids=["imbalanced", "biased", "noise"],
)
def test_word_features_match_logistic_regression(rng, class_prior, class_weights, signal_rate):
    true_labels = draw_classes(rng, VARIABLE_COUNT, class_prior)
    labels = reveal(rng, true_labels, 200, class_weights)
    words = draw_words(rng, true_labels, 100, 6, signal_rate)
    baseline = evaluate_classifier(LogisticRegression(), words, true_labels, labels)
    assert evaluate_gml(true_labels, labels, features=words) > baseline - 0.01


def test_noise_features_do_not_degrade_edges(rng):
    true_labels = draw_classes(rng, VARIABLE_COUNT, [0.5, 0.5])
    labels, words = reveal(rng, true_labels, 60), draw_words(rng, true_labels, 60, 3, 0.0)
    relations = {"edge": Relation(draw_pairs(rng, true_labels, 2 * VARIABLE_COUNT, 1.8))}
    baseline = evaluate_gml(true_labels, labels, relations=relations)
    assert evaluate_gml(true_labels, labels, relations=relations, features=words) > baseline - 0.02


def test_dense_features_need_no_standardization(rng):
    true_labels = draw_classes(rng, VARIABLE_COUNT, [1 / 3] * 3)
    labels = reveal(rng, true_labels, 100)
    values = rng.normal(size=(3, 6))[true_labels] + rng.normal(size=(VARIABLE_COUNT, 6))
    baseline = evaluate_classifier(LogisticRegression(), scale(values), true_labels, labels)
    rescaled = (values + np.array([0, -5, 1e6, 3, 0, 0])) * [1e-9, 1, 1, -1e3, 1e12, 1e30]
    features = np.hstack([rescaled, np.full((VARIABLE_COUNT, 1), 0.1)])
    assert evaluate_gml(true_labels, labels, features=features) > baseline - 0.02


def test_embeddings_outperform_supervised_classifiers_on_digits(rng):
    images, true_labels = load_digits(return_X_y=True)
    images, true_labels = images[:900], true_labels[:900]
    labels = reveal(rng, true_labels, 80)
    baseline = max(
        evaluate_classifier(classifier, images / 16, true_labels, labels)
        for classifier in (KNeighborsClassifier(1), LogisticRegression(max_iter=1000))
    )
    assert evaluate_gml(true_labels, labels, embeddings=images) > baseline
