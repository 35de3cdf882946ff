"""The inputs of a graph of aspects: input and stored nodes, with their features and groups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import sparse

from gml_jax import nearest_neighbors
from saecon_jax.config.graph import GraphConfig
from saecon_jax.io.table import Table, normalize_column_name
from saecon_jax.labeling import lexicon
from saecon_jax.labeling.evidence import EncodedItems, StoredEvidence, hash_mentions
from saecon_jax.labeling.items import Items, compute_group_ids, get_column_keys
from saecon_jax.labeling.nodes import Link, NodeMask, Nodes, Origin, concatenate_nodes
from saecon_jax.ragged import Indices

MIN_LABELED_ROWS = 50
"""Fewer labels can neither fit a graph nor show that it is better than the classifier."""

_MAX_LEVELS, _QUANTILE_COUNT = 20, 8
"""A column with more than `_MAX_LEVELS` distinct numbers is also binned by quantile."""
_DUPLICATE_DISTANCE = 2e-6
"""The cosine distance that rounding can put between two embeddings of the same row."""
_STORED_ORIGINS = {
    "none": [],
    "held_out": [Origin.HELD_OUT],
    "all": [Origin.HELD_OUT, Origin.TRAINED],
}
_FEATURE_SCHEMA = pl.Schema({"node": pl.UInt32, "name": pl.String})


class GraphInputs(NamedTuple):
    """The input's nodes, followed by the model's stored nodes.

    Attributes:
        nodes: The nodes.
        easy_labels: The class that the lexicon assigns to each node, or -1.
        features: An indicator for each node and feature.
        feature_names: The name of each feature.
        groupings: Each node's group or -1, by column name.
        shifts: What a corrector adds to each node's log scores.
    """

    nodes: Nodes
    easy_labels: Indices
    features: sparse.csr_array
    feature_names: list[str]
    groupings: Mapping[str, Indices]
    shifts: Float[np.ndarray, "nodes classes"]

    def filter(self, mask: NodeMask) -> "GraphInputs":
        """Returns the inputs of the nodes in `mask`."""
        return GraphInputs(
            self.nodes.filter(mask),
            self.easy_labels[mask],
            self.features[np.flatnonzero(mask)],
            self.feature_names,
            {name: groups[mask] for name, groups in self.groupings.items()},
            self.shifts[mask],
        )


def build_graph_inputs(
    items: Items,
    encoded: EncodedItems,
    config: GraphConfig,
    classes: Sequence[str],
    factors: Sequence[str] = (),
    stored: StoredEvidence | None = None,
    shifts: Float[np.ndarray, "nodes classes"] | None = None,
) -> GraphInputs:
    """Adds the features that `config` enables, the groups of `factors`, and the `stored` nodes."""
    nodes, mentions, _ = encoded
    table, easy_labels = items.table.take(mentions["item"].to_numpy()), np.full(len(mentions), -1)
    columns = {k: v for factor in factors for k, v in _read_factor(table, factor).items()}
    features = [_FEATURE_SCHEMA.to_frame()]
    if config.adapt and nodes.has_new_label.any():
        subject = items.task.columns[-1]
        if subject not in map(normalize_column_name, columns):
            columns[subject] = get_column_keys(table, subject)
        # An intercept, since the networks' class bias on the stored rows need not hold here.
        names = [pl.repeat("intercept", len(table), eager=True)]
        names += [f"{name}=" + values for name, values in columns.items()]
        features += [series.to_frame("name").with_row_index("node") for series in names]
        features.append(_build_word_features(mentions, nodes.labels >= 0))

    requires_opinion_match = config.opinion_words and "neutral" in classes
    if config.lexicon or config.clusters or requires_opinion_match:
        words = lexicon.analyze_clauses(mentions)
        if config.lexicon:
            easy_labels = lexicon.compute_easy_labels(words, len(table), classes)
            if config.scores != "none":  # A label that the classifier contradicts is not easy.
                easy_labels[easy_labels != nodes.log_scores[:, 0].argmax(axis=1)] = -1
            features.append(lexicon.build_lexicon_features(words))
        if config.clusters:
            features.append(lexicon.build_cluster_features(words, config.clusters))
        if requires_opinion_match:
            nodes = _drop_mismatched_links(nodes, lexicon.find_opinion_nodes(words))

    if stored is not None:
        nodes, is_duplicate = _match_stored_rows(items, nodes, mentions, stored)
        origins = _STORED_ORIGINS[config.stored_rows]
        # The model's dev rows may be from another domain, so enough input labels replace them.
        if config.stored_rows == "held_out" and nodes.has_new_label.sum() >= MIN_LABELED_ROWS:
            origins = []
        is_used = np.isin(stored.nodes.origins, origins) & ~is_duplicate
        nodes = concatenate_nodes([nodes, stored.nodes.filter(is_used)])

    if shifts is None:
        shifts = np.zeros((0, len(classes)), np.float32)

    def pad_stored(values: Indices) -> Indices:
        return np.pad(values, (0, len(nodes.labels) - len(table)), constant_values=-1)

    return GraphInputs(
        nodes,
        pad_stored(easy_labels),
        *_build_indicators(pl.concat(features), len(nodes.labels)),
        {name: pad_stored(compute_group_ids(values)) for name, values in columns.items()},
        np.pad(shifts, ((0, len(nodes.labels) - len(shifts)), (0, 0))),
    )


def _match_stored_rows(
    items: Items, nodes: Nodes, mentions: pl.DataFrame, stored: StoredEvidence
) -> tuple[Nodes, NodeMask]:
    """Marks labeled nodes that the networks trained on, since users often pass that file again.

    Returns:
        The marked `nodes`, and which stored nodes duplicate a labeled one.
    """
    labeled, class_count = np.flatnonzero(nodes.labels >= 0), nodes.log_scores.shape[2]
    origins, is_duplicate = nodes.origins.copy(), np.zeros(len(stored.nodes.labels), bool)
    if not len(labeled):
        return nodes, is_duplicate
    if stored.hashes is not None:
        keys, stored_keys = hash_mentions(items, mentions[labeled]), stored.hashes
    for origin in (Origin.TRAINED, Origin.HELD_OUT):
        is_candidate = stored.nodes.origins == origin
        if stored.hashes is None:
            keys = _find_equal_embeddings(nodes.embeddings[labeled], stored.nodes, is_candidate)
            stored_keys = np.arange(len(is_candidate))
        is_duplicate |= is_candidate & np.isin(stored_keys, keys)
        if origin is Origin.TRAINED:
            trained = (stored_keys * class_count + stored.nodes.labels)[is_candidate]
            is_seen = np.isin(keys * class_count + nodes.labels[labeled], trained)
            origins[labeled[is_seen]] = Origin.SEEN_IN_TRAINING
    return nodes._replace(origins=origins), is_duplicate


def _find_equal_embeddings(embeddings: np.ndarray, stored: Nodes, mask: NodeMask) -> Indices:
    """Returns the index of a `stored` node in `mask` that has each of `embeddings`, or -1."""
    vectors, among = np.vstack([stored.embeddings, embeddings]), np.pad(mask, (0, len(embeddings)))
    sources, targets = nearest_neighbors(vectors, 1, _DUPLICATE_DISTANCE, among=among).T
    matches = np.full(len(vectors), -1)
    matches[sources] = targets
    return matches[len(mask) :]


def _read_factor(table: Table, column: str) -> dict[str, pl.Series]:
    """Returns a column's levels. Many distinct numbers may be prices or ids, so both are kept."""
    values = get_column_keys(table, column)
    numbers = values.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    # `5`, `5.0` and `5,0` are one level, but a long id would lose digits as a float.
    is_short_number = (numbers.abs() < 1e9).fill_null(False)
    values = numbers.cast(pl.String).str.strip_suffix(".0").zip_with(is_short_number, values)
    if numbers.n_unique() <= _MAX_LEVELS:
        return {column: values}
    bins = (numbers.rank("min") - 1) * _QUANTILE_COUNT // numbers.count() + 1
    return {f"{column} range": bins.cast(pl.String), column: values}


def _build_word_features(mentions: pl.DataFrame, is_labeled: NodeMask) -> pl.DataFrame:
    """Returns the words of each node's clause that also occur in a labeled node's."""
    words = mentions.select(name=pl.col("clause").str.to_lowercase().str.extract_all(r"\w\w+"))
    vocabulary = words.filter(is_labeled).explode("name", empty_as_null=False).unique()
    words = words.with_row_index("node").explode("name", empty_as_null=False)
    return words.join(vocabulary, "name", "semi").with_columns(name="word=" + pl.col("name"))


def _drop_mismatched_links(nodes: Nodes, opinion_nodes: Indices) -> Nodes:
    """A neutral aspect has no opinion word, so it need not agree with a neighbor that has one."""
    has_opinion = np.isin(np.arange(len(nodes.labels)), opinion_nodes)
    is_mismatched = (has_opinion != has_opinion[nodes.previous]) & (nodes.links != Link.SHIFT)
    return nodes._replace(links=np.where(is_mismatched, Link.NONE, nodes.links))


def _build_indicators(entries: pl.DataFrame, node_count: int) -> tuple[sparse.csr_array, list[str]]:
    """Returns the indicator matrix of `node` and `name` pairs, and the name of each column."""
    rows, names = entries.drop_nulls().unique(maintain_order=True)
    distinct = names.unique().sort().to_list()
    values = np.ones(len(rows), np.float32), (rows.to_numpy(), compute_group_ids(names))
    return sparse.csr_array(values, (node_count, len(distinct))), distinct
