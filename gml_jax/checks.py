"""Validation of array arguments, and their conversion to NumPy."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from gml_jax.errors import GraphError, validate_integer

MAX_CLASSES = 1000
MAX_RELATIONS = 256
MAX_ELEMENTS = 2**30
"""The limit on (messages + feature values + evidence counts) x classes, at four bytes each."""

_EXPECTED_FINITE = "expected a finite number that fits in float32"


def validate_labels(labels: ArrayLike) -> Int[np.ndarray, " variables"]:
    labels = np.asarray(labels)
    if labels.ndim != 1 or not labels.size or labels.dtype.kind not in "iu":
        raise GraphError(
            "labels must be a non-empty vector of integers, with -1 for unknown; "
            f"got {_describe_array(labels)}"
        )
    _raise_if_invalid(labels < -1, labels, "labels", "expected a class index, or -1 for unknown")
    return labels.astype(np.int64)


def validate_class_count(
    labels: Int[np.ndarray, " variables"], scores: np.ndarray | None, num_classes: int | None
) -> int:
    """Returns `num_classes`, or the class count that `scores` or `labels` implies."""
    if labels.max() < 0 and (scores is None or not scores.any()):
        raise GraphError("no variable has a label or scores; provide labels or scores")
    if num_classes is None:
        num_classes = int(labels.max()) + 1 if scores is None else scores.shape[1]
    else:
        num_classes = validate_integer("num_classes", num_classes, 1)
    if scores is not None and scores.shape[1] != num_classes:
        raise GraphError(
            f"scores has {scores.shape[1]} columns; expected num_classes={num_classes}"
        )
    if num_classes < 2:
        raise GraphError("there is only one class; label a second class, or set num_classes")
    if num_classes > MAX_CLASSES:
        raise GraphError(f"there are {num_classes:,} classes; the limit is {MAX_CLASSES:,}")
    hint = f"expected a class index below {num_classes}"
    _raise_if_invalid(labels >= num_classes, labels, "labels", hint)
    return num_classes


def validate_matrix(
    values: ArrayLike, name: str, row_count: int | None = None
) -> Float[np.ndarray, "rows columns"]:
    """Returns `values` as a finite, contiguous float32 matrix."""
    values = np.asarray(values)
    _validate_shape_and_dtype(values, name, row_count)
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(values, np.float32)
    _raise_if_invalid(~np.isfinite(matrix), values, name, _EXPECTED_FINITE)
    return matrix


def validate_scores(scores: ArrayLike, row_count: int) -> Float[np.ndarray, "rows classes"]:
    scores = validate_matrix(scores, "scores", row_count)
    _raise_if_invalid(scores < 0, scores, "scores", "expected probabilities, not logits")
    return scores


def validate_features(features: object, row_count: int) -> sparse.coo_array:
    """Returns `features` in COO format, with duplicate entries summed and zeros removed."""
    if features is None:
        return sparse.coo_array((row_count, 0))
    matrix = (
        features if isinstance(features, sparse.sparray | sparse.spmatrix) else np.asarray(features)
    )
    _validate_shape_and_dtype(matrix, "features", row_count)
    csr_matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    csr_matrix.sum_duplicates()
    csr_matrix.eliminate_zeros()
    entries = csr_matrix.tocoo()
    is_finite = np.abs(entries.data) <= np.finfo(np.float32).max
    if not is_finite.all():
        index = is_finite.argmin()
        raise GraphError(
            f"features[{entries.row[index]}, {entries.col[index]}] is {entries.data[index]}; "
            f"{_EXPECTED_FINITE}"
        )
    return entries


def validate_pairs(
    pairs: ArrayLike, relation_name: str, variable_count: int
) -> Int[np.ndarray, "edges 2"]:
    pairs = np.asarray(pairs)
    if not pairs.size:
        return np.zeros((0, 2), np.int64)
    name = f"relations[{relation_name!r}].pairs"
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise GraphError(
            f"{name} must be integers of shape (edges, 2); got {_describe_array(pairs)}"
        )
    hint = f"expected a variable index from 0 to {variable_count - 1}"
    if pairs.min() < 0 or pairs.max() >= variable_count:
        _raise_if_invalid((pairs < 0) | (pairs >= variable_count), pairs, name, hint)
    return pairs


def validate_prior(prior: ArrayLike, class_count: int) -> Float[np.ndarray, " classes"]:
    """Returns `prior`, normalized to sum to one."""
    prior = np.asarray(prior, np.float64)
    if prior.shape != (class_count,) or not (np.isfinite(prior) & (prior > 0)).all():
        raise GraphError(
            f"class_prior is {prior.tolist()}; expected {class_count} positive numbers"
        )
    return prior / prior.sum()


def validate_graph_size(
    variable_count: int, edge_count: int, entry_count: int, relation_count: int, class_count: int
) -> None:
    if relation_count > MAX_RELATIONS:
        raise GraphError(
            f"there are {relation_count:,} relations, over the limit of {MAX_RELATIONS}; merge "
            "relations that can share a weight"
        )
    # Besides the neighbor counts of each relation, about eight arrays have a row for each variable.
    row_count = 2 * edge_count + entry_count + variable_count * (relation_count + 8)
    element_count = row_count * class_count
    if element_count > MAX_ELEMENTS:
        raise GraphError(
            f"{variable_count:,} variables, {edge_count:,} edges of {relation_count:,} relations "
            f"and {entry_count:,} feature values, with {class_count:,} classes, need about "
            f"{element_count * 4 / 2**30:,.0f} GiB, over the limit of {MAX_ELEMENTS * 4 // 2**30} "
            "GiB; split the graph, or merge classes or relations"
        )


def _validate_shape_and_dtype(
    values: np.ndarray | sparse.sparray | sparse.spmatrix, name: str, row_count: int | None
) -> None:
    is_numeric_matrix = values.ndim == 2 and values.dtype.kind in "biuf"
    if not is_numeric_matrix or row_count not in (None, values.shape[0]):
        raise GraphError(
            f"{name} must be a matrix of numbers with a row for each of the "
            f"{row_count or 'input'} variables; got {_describe_array(values)}"
        )


def _raise_if_invalid(invalid_mask: np.ndarray, values: np.ndarray, name: str, hint: str) -> None:
    if invalid_mask.any():
        index = np.unravel_index(invalid_mask.argmax(), invalid_mask.shape)
        raise GraphError(f"{name}[{', '.join(map(str, index))}] is {values[index]}; {hint}")


def _describe_array(values: np.ndarray | sparse.sparray | sparse.spmatrix) -> str:
    return f"{values.dtype} of shape {values.shape}"
