"""The tables of learned weights and of each label's evidence, for both kinds of graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import polars as pl

import gml_jax
from saecon_jax.errors import ErrorCode, InputError

MAX_EXPLAINED_NODES = 100_000

WEIGHT_SCHEMA = pl.Schema(
    {"factor": pl.String, "name": pl.String, "class": pl.String, "weight": pl.Float32}
)
EVIDENCE_SCHEMA = pl.Schema(
    {
        "prediction": pl.String,
        "factor": pl.String,
        "name": pl.String,
        "neighbor": pl.String,
        "neighbor_prediction": pl.String,
        "neighbor_round": pl.Int32,
        "log_odds": pl.Float32,
    }
)


def build_weight_table(
    weights: gml_jax.LearnedWeights,
    classes: Sequence[str],
    feature_names: Sequence[str],
    *,
    has_scores: bool,
    group_weights: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Returns a row in `WEIGHT_SCHEMA` for each learned weight."""
    rows: list[tuple] = [("group", k, None, weight) for k, weight in (group_weights or {}).items()]
    rows += [("relation", name, None, weight) for name, weight in weights.relations.items()]
    for name, matrix in weights.compatibilities.items():
        for first, second in combinations_with_replacement(range(len(classes)), 2):
            pair = f"{classes[first]} / {classes[second]}"
            rows.append(("compatibility", name, pair, float(matrix[first, second])))
    if has_scores:
        rows.append(("scores", None, None, weights.score_scale))
    for name, probability in zip(classes, weights.class_prior.tolist(), strict=True):
        rows.append(("prior", None, name, probability))
    features = (
        pl.DataFrame({"name": feature_names}, schema={"name": pl.String})
        .join(pl.DataFrame({"class": classes}), how="cross", maintain_order="left_right")
        .with_columns(factor=pl.lit("feature"), weight=pl.Series(weights.features.ravel()))
    )
    shared = pl.DataFrame(rows, WEIGHT_SCHEMA, orient="row")
    return pl.concat([shared, features.select(shared.columns)])


def validate_explained_count(count: int, unit: str) -> None:
    """Raises `InputError` if `count` exceeds `MAX_EXPLAINED_NODES`, which would take minutes."""
    if count > MAX_EXPLAINED_NODES:
        message = (
            f"evidence is listed for at most {MAX_EXPLAINED_NODES:,} {unit}, not {count:,}; "
            "select some with `explain`"
        )
        raise InputError(message, ErrorCode.LIMIT_EXCEEDED, "explain")


def iterate_evidence_rows(
    result: gml_jax.Result,
    node: int,
    terms: Sequence[gml_jax.Evidence],
    classes: Sequence[str],
    feature_names: Sequence[str],
    format_node: Callable[[int], str],
) -> Iterator[tuple[Any, ...]]:
    """Yields the `terms` of `node` as rows in `EVIDENCE_SCHEMA`, by descending `log_odds`.

    They sum to the log odds of its label against the second most probable class.
    """
    label = result.labels[node]
    if not terms:
        yield (classes[label], "label", None, None, None, None, None)
        return
    totals = np.sum([term.logits for term in terms], axis=0)
    totals[label] = -np.inf
    margins = [float(term.logits[label] - term.logits[totals.argmax()]) for term in terms]
    for margin, term in sorted(zip(margins, terms, strict=True), key=lambda pair: -pair[0]):
        name = term.relation if term.feature is None else feature_names[term.feature]
        neighbor: tuple = (None, None, None)
        if (index := term.neighbor) is not None:
            neighbor = format_node(index), classes[result.labels[index]], int(result.rounds[index])
        yield (classes[label], term.kind, name, *neighbor, margin)
