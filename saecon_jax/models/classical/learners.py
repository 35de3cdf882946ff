"""scikit-learn's learners, converted to plain arrays so that a model directory needs no pickle."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

from saecon_jax.models.classical.features import Matrix

Learner = Literal["prior", "logistic", "svm", "boosting"]
Arrays = Mapping[str, np.ndarray]
Labels = Int[np.ndarray, " rows"]

_ABSENT_LOGIT = -1e4
"""The logit of a class that no training row has."""
_INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)
_ROW_CHUNK_SIZE = 256


def fit_candidates(
    learner: Learner, features: Matrix, labels: Labels, *, rounds: int, seed: int
) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yields fitted learners for selection on dev, each with its hyperparameters."""
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    if learner == "prior":
        yield {}, {"bias": _compute_log_prior(labels)}
    elif learner == "boosting":
        boosting = GradientBoostingClassifier(
            n_estimators=rounds, max_features="sqrt", random_state=seed
        )
        yield {}, convert_forest(boosting.fit(features, labels), labels)
    elif learner == "svm":
        for inverse_penalty in _INVERSE_PENALTIES:
            svm = LinearSVC(C=inverse_penalty, max_iter=100_000, random_state=seed)
            yield {"C": inverse_penalty}, convert_linear(svm.fit(features, labels))
    else:
        scaler = StandardScaler(with_mean=isinstance(features, np.ndarray))
        scaled = scaler.fit_transform(features)
        for inverse_penalty in _INVERSE_PENALTIES:
            linear = LogisticRegression(alpha=1 / inverse_penalty, max_iter=10_000).fit(
                scaled, labels
            )
            linear.coef_ /= scaler.scale_
            linear.intercept_ -= scaler.with_mean * linear.coef_ @ scaler.mean_
            yield {"C": inverse_penalty}, convert_linear(linear)


def convert_linear(learner: Any) -> Arrays:
    """Returns the arrays of a fitted linear classifier."""
    scored = _get_scored_classes(learner)
    kernel, bias = np.zeros((learner.n_features_in_, 3), np.float32), np.full(3, _ABSENT_LOGIT)
    bias[learner.classes_] = 0
    kernel[:, scored], bias[scored] = learner.coef_.T, learner.intercept_
    return {"kernel": kernel, "bias": bias}


def convert_forest(boosting: Any, labels: Labels) -> Arrays:
    """Returns the nodes of all boosted trees in flat arrays. A leaf is its own child."""
    trees = [regressor.tree_ for regressor in boosting.estimators_.ravel()]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.hstack([[tree.children_left, tree.children_right] for tree in trees])
    nodes, leaves = np.arange(sum(sizes)), children[0] < 0
    return {
        "bias": _compute_log_prior(labels),
        "roots": roots,
        "classes": np.resize(_get_scored_classes(boosting), len(trees)),
        "children": np.where(leaves, nodes, children + np.repeat(roots, sizes)),
        "feature": np.where(leaves, 0, np.hstack([tree.feature for tree in trees])),
        "threshold": np.hstack([tree.threshold for tree in trees]),
        "value": boosting.learning_rate * np.hstack([tree.value.ravel() for tree in trees]),
        "depth": np.array([boosting.max_depth]),
    }


def compute_logits(arrays: Arrays, features: Matrix) -> Float[np.ndarray, "rows 3"]:
    """Returns the decision function of the learner that `arrays` were converted from."""
    logits = np.tile(arrays["bias"], (features.shape[0], 1))
    if "kernel" in arrays:
        logits += features @ arrays["kernel"]
    if "roots" in arrays:
        for start in range(0, len(logits), _ROW_CHUNK_SIZE):
            rows = slice(start, start + _ROW_CHUNK_SIZE)
            logits[rows] += _find_leaf_values(arrays, features[rows]) @ np.eye(3)[arrays["classes"]]
    return logits


def _find_leaf_values(
    forest: Arrays, features: Float[np.ndarray, "rows width"]
) -> Float[np.ndarray, "rows trees"]:
    nodes = np.tile(forest["roots"], (len(features), 1))
    for _ in range(forest["depth"].item()):
        tested = np.take_along_axis(features, forest["feature"][nodes], axis=1)
        nodes = forest["children"][(tested > forest["threshold"][nodes]).astype(int), nodes]
    return forest["value"][nodes]


def _get_scored_classes(learner: Any) -> Int[np.ndarray, " scored"]:
    """With two classes, scikit-learn scores only the second."""
    return learner.classes_[1:] if len(learner.classes_) == 2 else learner.classes_


def _compute_log_prior(labels: Labels) -> Float[np.ndarray, " 3"]:
    frequencies = np.bincount(labels, minlength=3) / len(labels)
    return np.log(frequencies, where=frequencies > 0, out=np.full(3, _ABSENT_LOGIT))
