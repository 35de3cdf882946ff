"""Gradual inference on a graph in files, which is what `gml-infer --nodes` runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl

import gml_jax
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.postprocessing import build_prediction_columns
from saecon_jax.io.table import PathLike
from saecon_jax.io.writers import append_results
from saecon_jax.labeling.explanations import (
    EVIDENCE_SCHEMA,
    build_weight_table,
    iterate_evidence_rows,
    validate_explained_count,
)
from saecon_jax.labeling.graph_io import NamedGraph, read_graph
from saecon_jax.runtime.devices import log_devices

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledGraph:
    """The result of `label_graph`, as tables with the names from the files."""

    named: NamedGraph
    result: gml_jax.Result

    def predictions(self) -> pl.DataFrame:
        """Returns every row and column of the nodes file, followed by the result columns."""
        nodes, classes, result = self.named.row_nodes, self.named.classes, self.result
        results = build_prediction_columns(result.probabilities[nodes], classes).with_columns(
            # The engine breaks ties independently of the class order, unlike `argmax`.
            prediction=pl.Series(classes).gather(result.labels[nodes]),
            status=pl.Series(["no_evidence", "ok"]).gather(result.has_evidence[nodes].astype(int)),
            round=result.rounds[nodes],
        )
        return append_results(self.named.table.frame, results)

    def weights(self) -> pl.DataFrame:
        """Returns a row for each learned weight: `factor`, `name`, `class` and `weight`."""
        named, has_scores = self.named, bool(np.any(self.named.graph.has_scores))
        return build_weight_table(
            self.result.weights, named.classes, named.feature_names, has_scores=has_scores
        )

    def evidence(self, ids: Sequence[str] | None = None) -> pl.DataFrame:
        """Lists the factors behind predictions.

        Args:
            ids: Node ids. By default, all inferred nodes.

        Returns:
            A row for each factor of each of `ids`. Their `log_odds` sum to the log odds of the
            prediction against the second most probable class.

        Raises:
            InputError: An id does not exist, or there are over 100,000.
        """
        named, result = self.named, self.result
        if ids is None:
            nodes = named.row_nodes[result.rounds[named.row_nodes] > 0].tolist()
        else:
            nodes = list(map(self._find_node, ids))
        validate_explained_count(len(nodes), "nodes")
        names = named.classes, named.feature_names, named.ids.item
        rows = [
            (named.ids[node], *row)
            for node in nodes
            for row in iterate_evidence_rows(result, node, result.explain(node), *names)
        ]
        return pl.DataFrame(rows, {"id": pl.String} | EVIDENCE_SCHEMA, orient="row")

    def _find_node(self, node_id: str) -> int:
        if (node := self.named.ids.index_of(node_id)) is None:
            message = f"has no id {node_id!r}; give a value of its id column"
            raise InputError(message, ErrorCode.INVALID_VALUE, "explain", self.named.table.source)
        return node


def label_graph(
    nodes: PathLike,
    edges: PathLike | None = None,
    features: PathLike | None = None,
    embeddings: PathLike | None = None,
    **options: Any,
) -> LabeledGraph:
    """Reads a graph from files and infers its unlabeled nodes.

    Args:
        nodes: A table of `id`, and optionally `label` and a score `p_<class>` for each class.
        edges: A table of `source` and `target`, and optionally `relation` and `kind`.
        features: A table of `id` and `feature`, and optionally `value`.
        embeddings: A `.npy` matrix with a row for each row of `nodes`.
        **options: The fields of `gml_jax.Settings`, and the keyword arguments of `read_graph`:
            `neighbors`, `max_distance`, `class_prior`, `strengths`, `structure_correction` and
            `encoding`.

    Returns:
        The predictions, the learned weights, and the evidence for each prediction.

    Raises:
        InputError: A file or an option is invalid.
    """
    names = options.keys() & {field.name for field in fields(gml_jax.Settings)}
    try:
        settings = gml_jax.Settings(**{name: options.pop(name) for name in names})
        named = read_graph(nodes, edges, features, embeddings, **options)
        log_devices()
        result = gml_jax.infer(named.graph, settings)
    except gml_jax.GraphError as error:
        raise InputError(str(error), ErrorCode.INVALID_VALUE) from None
    _log.info(
        "labeled %d of %d nodes, the last in round %d; %d had no evidence",
        np.count_nonzero(result.rounds),
        len(result.rounds),
        result.rounds.max(),
        np.count_nonzero(~result.has_evidence),
    )
    return LabeledGraph(named, result)
