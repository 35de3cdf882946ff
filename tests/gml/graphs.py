"""Generators of graphs with known labels, and brute-force reference implementations."""

from itertools import product

import jax
import numpy as np
from scipy import sparse

from gml_jax import init, step

jitted_init = jax.jit(init)
jitted_step = jax.jit(step, static_argnames="settings")


def draw_classes(rng, count, probabilities):
    return rng.choice(len(probabilities), count, p=probabilities)


def reveal(rng, true_labels, count, class_weights=None):
    """Returns labels with `count` observed variables, sampled in proportion to `class_weights`."""
    weights = np.ones(len(true_labels))
    if class_weights is not None:
        weights = np.array(class_weights, float)[true_labels]
    labels = np.full(len(true_labels), -1)
    observed = rng.choice(len(true_labels), count, replace=False, p=weights / weights.sum())
    labels[observed] = true_labels[observed]
    return labels


def draw_pairs(rng, true_labels, count, weight):
    """Samples unique edges that are exp(weight) times as likely within a class as between two."""
    pairs = np.sort(rng.integers(len(true_labels), size=(count * 40, 2)), axis=1)
    pairs = rng.permutation(np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))
    odds = np.exp(weight * (true_labels[pairs[:, 0]] == true_labels[pairs[:, 1]]))
    return pairs[rng.random(len(pairs)) < odds / odds.max()][:count]


def draw_scores(rng, true_labels, class_count, separation):
    """Samples calibrated scores of a classifier whose input is the class plus Gaussian noise."""
    noise = rng.normal(size=(len(true_labels), class_count))
    inputs = noise + separation * np.eye(class_count)[true_labels]
    return normalize_rows(np.exp(separation * inputs))


def draw_words(rng, true_labels, vocabulary_size, length, signal_rate):
    """Samples word counts. A word is specific to its row's class with probability `signal_rate`."""
    row_count, class_count = len(true_labels), true_labels.max() + 1
    shape = row_count, length
    class_words = rng.integers(vocabulary_size // class_count, size=shape) * class_count
    class_words += true_labels[:, None]
    is_signal = rng.random(shape) < signal_rate
    words = np.where(is_signal, class_words, rng.integers(vocabulary_size, size=shape))
    coordinates = np.repeat(np.arange(row_count), length), words.ravel()
    return sparse.csr_array((np.ones(words.size), coordinates), (row_count, vocabulary_size))


def compute_accuracy(predicted, true_labels, labels):
    """Returns the accuracy on the variables that are unknown in `labels`."""
    return np.mean(predicted[labels < 0] == true_labels[labels < 0])


def normalize_rows(values):
    return values / values.sum(axis=-1, keepdims=True)


def enumerate_assignments(labels, log_unary, edges):
    """Returns all assignments that are consistent with `labels`, and their probabilities.

    Each of `edges` is a tuple (source, target, weight).
    """
    classes = range(log_unary.shape[1])
    assignments = np.array(list(product(*([label] if label >= 0 else classes for label in labels))))
    log_potentials = log_unary[np.arange(len(labels)), assignments].sum(axis=1)
    for source, target, weight in edges:
        log_potentials += weight * (assignments[:, source] == assignments[:, target])
    return assignments, normalize_rows(np.exp(log_potentials - log_potentials.max()))


def compute_exact_marginals(labels, log_unary, edges):
    assignments, probabilities = enumerate_assignments(labels, log_unary, edges)
    return np.einsum("a,avc->vc", probabilities, np.eye(log_unary.shape[1])[assignments])


def restore_input_order(graph, values):
    """Permutes the first axis of `values` from the graph's canonical order to the input order."""
    return np.asarray(values)[np.argsort(get_variable_order(graph))]


def get_variable_order(graph):
    """Returns the input index of each variable, without the padding."""
    return np.asarray(graph.variable_order)[: graph.sizes.variables]
