"""The result of `label_aspects`, as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from jaxtyping import Float, Int

import gml_jax
from saecon_jax.corrections.corrector import list_labels
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.postprocessing import build_prediction_columns, select_winners
from saecon_jax.io.inputs import normalize_labels
from saecon_jax.io.table import Table
from saecon_jax.io.writers import append_results
from saecon_jax.labeling.aspect_graph import AspectGraph, GraphResult
from saecon_jax.labeling.evidence import EncodedItems
from saecon_jax.labeling.explanations import (
    EVIDENCE_SCHEMA,
    build_weight_table,
    iterate_evidence_rows,
    validate_explained_count,
)
from saecon_jax.labeling.items import Items
from saecon_jax.labeling.nodes import Origin, compute_filtered_indices
from saecon_jax.labeling.validation import Validation
from saecon_jax.ragged import Indices
from saecon_jax.schema import NONE_LABEL, Task

_SPLIT_NAMES = {Origin.HELD_OUT: "dev", Origin.TRAINED: "training"}
_NEIGHBOR_WEIGHT = 0.2
"""The fraction of a neighbor's uncertainty that a label is assumed to remove."""


@dataclass(frozen=True)
class LabeledAspects:
    """The result of `label_aspects`.

    Attributes:
        classes: The class names.
        validation: The cross-validation of the graph against the classifier, if it was run.
        used_graph: False if the predictions are those of the classifier and your corrections alone.
    """

    classes: Sequence[str]
    validation: Validation | None
    used_graph: bool
    _table: Table
    _labels: Indices
    _items: Items
    _encoded: EncodedItems
    _graph: AspectGraph
    _graph_result: GraphResult
    _none_probs: Float[np.ndarray, " input_nodes"] | None

    def predictions(self) -> pl.DataFrame:
        """Returns every input row and column, followed by the result columns."""
        return append_results(self._table.frame, self.results)

    @cached_property
    def results(self) -> pl.DataFrame:
        """The result columns alone."""
        result, score_terms, _ = self._graph_result
        nodes, row_items, has_label = self._row_nodes, self._items.row_items, self._labels >= 0
        probabilities, names = result.probabilities[nodes].astype(np.float32), list(self.classes)
        if self._none_probs is not None:
            none_probs, names = self._none_probs[nodes, None], list_labels(self.classes)
            probabilities = np.hstack([probabilities * (1 - none_probs), none_probs])
        # The rows of one item may have different labels, and each keeps its own.
        labels = np.where(has_label, self._labels, self._items.labels[row_items])
        probabilities[labels >= 0] = np.eye(len(names))[labels[labels >= 0]]
        is_copied = ~has_label & (labels >= 0)
        has_no_evidence = ~result.has_evidence[nodes] & (nodes >= 0) & (not score_terms)
        results = build_prediction_columns(probabilities, names).with_columns(
            status=self._encoded.statuses[row_items].set(pl.Series(has_no_evidence), "no_evidence"),
            mentions=self._encoded.mentions["mention_count"].to_numpy()[nodes],
            round=result.rounds[nodes] * (labels < 0) + is_copied,
            label_next=pl.Series(self._rank_nodes()[nodes]).set(
                pl.Series(has_label | is_copied), None
            ),
        )
        if self._items.task is Task.COMPARISON:
            results = results.with_columns(winner=select_winners(self._items.examples[row_items]))
            if self._table.has_column("winner_name"):
                sides = pl.DataFrame({n: self._table.get_strings(n) for n in ("name_a", "name_b")})
                results = results.with_columns(winner_name=select_winners(sides))
        is_usable = pl.Series(nodes >= 0)
        return results.with_columns(pl.when(is_usable).then(pl.exclude("status")).name.keep())

    @property
    def changed_count(self) -> int:
        """The unlabeled rows whose prediction is not the input's, or else the classifier's."""
        rows = np.flatnonzero((self._labels < 0) & (self._row_nodes >= 0))
        scores = self._encoded.nodes.log_scores[self._row_nodes[rows], :1].sum(axis=1)
        initial = normalize_labels(self._table.get_strings("prediction"))[rows]
        initial = initial.fill_null(pl.Series(self.classes)[scores.argmax(axis=1)])
        return int((self.results["prediction"][rows] != initial).sum())

    def weights(self) -> pl.DataFrame:
        """Returns a row for each learned weight: `factor`, `name`, `class` and `weight`."""
        result, score_terms, group_weights = self._graph_result
        return build_weight_table(
            result.weights,
            self.classes,
            self._graph.inputs.feature_names,
            has_scores=bool(score_terms),
            group_weights=group_weights,
        )

    def evidence(self, rows: Sequence[int | str] | None = None) -> pl.DataFrame:
        """Lists the factors behind predictions.

        Args:
            rows: Row numbers, counted from 1. By default, all inferred rows.

        Returns:
            A row for each factor of each of `rows`. Their `log_odds` sum to the log odds of the
            prediction against the second most probable class.

        Raises:
            InputError: A row does not exist or has no prediction, or there are over 100,000.
        """
        if rows is None:
            indices = np.flatnonzero((self._labels < 0) & (self._row_nodes >= 0)).tolist()
        else:
            indices = list(map(self._parse_row_number, rows))
        validate_explained_count(len(indices), "rows")
        terms = [(index + 1, *term) for index in indices for term in self._explain_row(index)]
        columns = {n: self._table.get_strings(n) for n in ("text", *self._items.task.columns)}
        inputs = pl.DataFrame({"row": np.arange(len(self._table)) + 1} | columns)
        neighbors = inputs.select(
            pl.format("row {}", "row").alias("neighbor"), pl.exclude("row").name.prefix("neighbor_")
        )
        return (
            pl.DataFrame(terms, {"row": pl.Int64} | EVIDENCE_SCHEMA, orient="row")
            .join(neighbors, "neighbor", "left", maintain_order="left")
            .join(inputs, "row", "left", maintain_order="left")
            .select(*inputs.columns, pl.exclude(inputs.columns))
        )

    @cached_property
    def _row_nodes(self) -> Indices:
        """The node of each row, or -1."""
        return compute_filtered_indices(self._encoded.is_usable)[self._items.row_items]

    @cached_property
    def _first_rows(self) -> Indices:
        """The first row of each input node."""
        return self._items.first_rows[self._encoded.is_usable]

    def _rank_nodes(self) -> Indices:
        """Returns each unlabeled node's rank among the unlabeled nodes."""
        labels, nodes = self._graph.inputs.nodes.labels.copy(), self._row_nodes
        labels[: len(self._first_rows)] = self._items.labels[self._encoded.is_usable]
        row_counts = np.bincount(nodes[nodes >= 0], minlength=len(labels))
        errors = row_counts * (1 - self._graph_result.result.probabilities.max(axis=1))
        pairs = [
            np.asarray(relation.pairs)
            for name, relation in self._graph.relations.items()
            if not name.startswith("siamese")  # Its pairs are random.
        ]
        ranks = rank_for_labeling(errors, np.vstack([np.zeros((0, 2), int), *pairs]))
        return np.sort(ranks[labels < 0]).searchsorted(ranks) + 1

    def _parse_row_number(self, row: int | str) -> int:
        index = int(row) - 1 if str(row).isdecimal() else -1
        if not 0 <= index < len(self._table):
            message = f"has no row {row}; count from 1 to {len(self._table)}"
            raise InputError(message, ErrorCode.INVALID_VALUE, "explain", self._table.source)
        if self._row_nodes[index] < 0:
            message = f"row {row} has no prediction to explain; see its status"
            raise self._table.build_error(index, message, "explain")
        return index

    def _explain_row(self, row: int) -> Iterator[tuple]:
        """Splits the engine's `scores` term into those of the networks and groups."""
        result, score_terms, _ = self._graph_result
        node, terms = int(self._row_nodes[row]), []
        if self._none_probs is not None and self.results["prediction"][row] == NONE_LABEL:
            return iter([(NONE_LABEL, "label", None, None, None, None, None)])
        for term in result.explain(node):
            if term.kind != "scores":
                terms.append(term)
                continue
            scale = result.weights.score_scale if result.has_evidence[node] else 1.0
            for name, logits in score_terms.items():
                centered = scale * (logits[node] - logits[node].mean())
                terms.append(gml_jax.Evidence("scores", centered, relation=name))
        names = self.classes, self._graph.inputs.feature_names
        return iterate_evidence_rows(result, node, terms, *names, self._format_node)

    def _format_node(self, node: int) -> str:
        nodes = self._graph.inputs.nodes
        if split := _SPLIT_NAMES.get(nodes.origins[node]):
            return f"the model's {split} line {nodes.lines[node]}"
        return f"row {self._first_rows[node] + 1}"


def rank_for_labeling(
    expected_errors: Float[np.ndarray, " nodes"], pairs: Int[np.ndarray, "edges 2"]
) -> Indices:
    """Ranks nodes from 1 by the errors that a label would correct, there and at their neighbors.

    A node's score is halved if a neighbor's is higher, so that the top ranks are diverse.
    """
    sources, targets = np.vstack([pairs, pairs[:, ::-1]]).T
    neighbor_errors = np.bincount(sources, expected_errors[targets], len(expected_errors))
    # A product, since labeling a confident node tells its neighbors nothing new.
    scores = expected_errors * (1 + _NEIGHBOR_WEIGHT * neighbor_errors)
    is_dominated = np.bincount(sources, scores[targets] > scores[sources], len(scores)) > 0
    return np.argsort(np.argsort(-scores / (1 + is_dominated), kind="stable")) + 1
