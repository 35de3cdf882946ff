"""Cross-validation of the graph against the classifier, on the labeled nodes."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from saecon_jax.corrections.adaptation import recalibrate
from saecon_jax.corrections.selection import is_significant_gain
from saecon_jax.labeling.aspect_graph import AspectGraph
from saecon_jax.labeling.inputs import MIN_LABELED_ROWS
from saecon_jax.labeling.nodes import NodeMask, Nodes, Origin

_MAX_VALIDATION_NODES, _MAX_OTHER_NODES = 5_000, 15_000


class Validation(NamedTuple):
    """Cross-validated scores on the labeled rows that no network trained on.

    Attributes:
        input_rows: The number of rows from the input.
        stored_rows: The number of the model's dev rows.
        classifier_accuracy: The corrected classifier's accuracy. With too few rows, all are NaN.
        graph_accuracy: The graph's accuracy.
        classifier_error: The classifier's Brier score, which has less variance than accuracy.
        graph_error: The graph's Brier score.
        is_significant: Whether it is below the recalibrated classifier's, in a paired test at 5%.
    """

    input_rows: int
    stored_rows: int
    classifier_accuracy: float = np.nan
    graph_accuracy: float = np.nan
    classifier_error: float = np.nan
    graph_error: float = np.nan
    is_significant: bool = False

    @property
    def graph_wins(self) -> bool:
        """Whether the graph has the lower Brier score, significantly so on the input's labels."""
        if self.stored_rows:
            return self.graph_error < self.classifier_error
        return self.is_significant and self.graph_accuracy >= self.classifier_accuracy

    def __str__(self) -> str:
        counts = {"of your labels": self.input_rows, "of the model's dev rows": self.stored_rows}
        rows = " and ".join(f"{count} {source}" for source, count in counts.items() if count)
        if np.isnan(self.graph_error):
            return f"cross-validation needs {MIN_LABELED_ROWS} labels, and has {rows or 'none'}"
        return (
            f"cross-validation on {rows}: the graph "
            f"{'beat' if self.graph_wins else 'did not beat'} the classifier (accuracy "
            f"{self.graph_accuracy:.1%} against {self.classifier_accuracy:.1%}, Brier score "
            f"{self.graph_error:.3f} against {self.classifier_error:.3f})"
        )


def select_validation_nodes(nodes: Nodes) -> NodeMask:
    """Adds the model's dev rows, which may be from another domain, only if labels are too few."""
    mask = nodes.has_new_label
    return mask if mask.sum() >= MIN_LABELED_ROWS else mask | (nodes.origins == Origin.HELD_OUT)


def sample_subgraph(nodes: Nodes, seed: int) -> NodeMask:
    """Selects a bounded part of a large graph by review, preferring those with validation nodes."""
    is_validation, reviews = select_validation_nodes(nodes), nodes.reviews
    if len(reviews) <= _MAX_VALIDATION_NODES + _MAX_OTHER_NODES:
        return np.ones(len(reviews), bool)
    ranks = np.random.default_rng(seed).permutation(reviews.max() + 1)[reviews]
    order = np.lexsort((ranks, ~np.isin(reviews, reviews[is_validation])))
    mask = np.zeros(len(reviews), bool)
    mask[order[is_validation[order]][:_MAX_VALIDATION_NODES]] = True
    mask[order[~is_validation[order]][:_MAX_OTHER_NODES]] = True
    return mask


def cross_validate(graph: AspectGraph, fold_count: int, seed: int) -> Validation:
    """Assigns whole reviews to folds, since a review to be inferred usually has no label."""
    nodes = graph.inputs.nodes
    indices = np.flatnonzero(select_validation_nodes(nodes))
    input_count = int(np.sum(nodes.origins[indices] == Origin.INPUT))
    counts = input_count, len(indices) - input_count
    if len(indices) < MIN_LABELED_ROWS:
        return Validation(*counts)
    _, reviews = np.unique(nodes.reviews[indices], return_inverse=True)
    folds = np.random.default_rng(seed).permutation(reviews.max() + 1)[reviews] % fold_count
    classifier_probs = softmax(nodes.log_scores[indices, 0] + graph.inputs.shifts[indices], axis=1)
    graph_probs = np.zeros_like(classifier_probs)
    for fold in np.unique(folds):
        labels, hidden = nodes.labels.copy(), indices[folds == fold]
        labels[hidden] = -1
        graph_probs[folds == fold] = graph.infer_labels(labels).result.probabilities[hidden]
    probabilities, expected = np.stack([classifier_probs, graph_probs]), nodes.labels[indices]
    accuracies = np.mean(probabilities.argmax(axis=2) == expected, axis=1)
    one_hot = np.eye(graph_probs.shape[1])[expected]
    errors = np.square(probabilities - one_hot).sum(axis=2)
    scores = *accuracies.tolist(), *errors.mean(axis=1).tolist()
    # A graph must not win merely by learning that these rows are errors more often than others.
    baseline = np.exp(recalibrate(np.log(classifier_probs + 1e-12), expected))
    gains = np.square(baseline - one_hot).sum(axis=1) - errors[1]
    return Validation(*counts, *scores)._replace(is_significant=is_significant_gain(gains))
