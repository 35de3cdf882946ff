"""Reading nodes, edges, features and embeddings from files into a `gml_jax` graph."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import sparse

import gml_jax
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import compute_class_keys, normalize_labels, unify_spellings
from saecon_jax.io.readers import read_table
from saecon_jax.io.table import PathLike, Table, normalize_column_name, resolve_file
from saecon_jax.labeling.plain_csv import read_plain_csv
from saecon_jax.ragged import Indices

_log = logging.getLogger(__name__)

_ENDPOINT_COLUMNS = ["source", "target"]
_EDGE_KINDS = ("same", "different", "learned")
_FLOAT32_MAX = float(np.finfo(np.float32).max)

Scores = Float[np.ndarray, "rows classes"]


@dataclass(frozen=True)
class NamedGraph:
    """A graph with the names from its files.

    Attributes:
        graph: The graph. Its nodes are sorted by id, so that the row order breaks no tie.
        table: The nodes file.
        ids: The id of each node.
        row_nodes: The node of each row of `table`.
        classes: The class names.
        feature_names: The feature names.
    """

    graph: gml_jax.Graph
    table: Table
    ids: pl.Series
    row_nodes: Indices
    classes: list[str]
    feature_names: list[str]


@dataclass(frozen=True)
class _NodeIndex:
    """Finds the node of each id that another table refers to."""

    ids: pl.Series
    source: str

    @cached_property
    def lookup_table(self) -> Indices | None:
        """The node of each integer, or -1. It is None unless the ids are dense integers."""
        numbers = self.ids.cast(pl.UInt32, strict=False)
        is_dense = (numbers.cast(pl.String) == self.ids) & (numbers < 8 * len(numbers))
        if not is_dense.fill_null(False).all():
            return None
        # The last entry stands for every larger integer.
        lookup_table = np.full(int(numbers.to_numpy().max()) + 2, -1, np.int32)
        lookup_table[numbers.to_numpy()] = np.arange(len(numbers))
        return lookup_table

    def find_nodes(self, table: Table, column: str) -> Indices:
        """Returns the node of each cell of `column`, or raises an `InputError`."""
        cells = table.frame[table.find_column(column) or column]
        if self.lookup_table is not None and cells.dtype.is_integer():
            nodes = self._find_numbers(self.lookup_table, cells)
            if nodes.min(initial=0) >= 0:
                return nodes
        names = _read_names(table, column)
        if self.lookup_table is None:
            nodes = _find_indices(names, self.ids).fill_null(-1).to_numpy()
        else:
            numbers = names.cast(pl.UInt32, strict=False)
            numbers = numbers.set(numbers.cast(pl.String) != names, None)
            nodes = self._find_numbers(self.lookup_table, numbers)
        for row in np.flatnonzero(nodes < 0)[:1].tolist():
            message = (
                f"{column} {names[row]!r} is not an id in {self.source}; add it or remove the row"
            )
            raise table.build_error(row, message, column)
        return nodes

    @staticmethod
    def _find_numbers(lookup_table: Indices, numbers: pl.Series) -> Indices:
        indices = numbers.cast(pl.UInt32, strict=False).fill_null(len(lookup_table))
        return lookup_table.take(indices.to_numpy(), mode="clip")


def read_graph(
    nodes: PathLike,
    edges: PathLike | None = None,
    features: PathLike | None = None,
    embeddings: PathLike | None = None,
    *,
    neighbors: int = 10,
    max_distance: float = 1.0,
    class_prior: Mapping[str, float] | None = None,
    strengths: Mapping[str, float] | None = None,
    structure_correction: bool = True,
    encoding: str | None = None,
) -> NamedGraph:
    """Reads and validates the files of `label_graph`. `strengths` are initial relation weights."""
    table = read_table(nodes, ["id"], encoding=encoding)
    ids = _read_ids(table)
    rows = ids.arg_sort().to_numpy()
    ids = ids.gather(rows)
    node_index = _NodeIndex(ids, table.source)
    classes, labels, scores = _read_classes(table)

    feature_names: list[str] = []
    relations, feature_values = {}, None
    if edges is not None:
        relations = _read_edges(edges, node_index, encoding)
    for name, strength in (strengths or {}).items():
        if name not in relations:
            message = f"`strengths` names {name!r}, but the relations are {sorted(relations)}"
            raise InputError(message, ErrorCode.INVALID_VALUE, "strengths")
        relations[name] = replace(relations[name], strength=strength)
    if features is not None:
        feature_table = read_table(features, ["id", "feature"], encoding=encoding)
        feature_names, feature_values = _read_features(feature_table, node_index)
    graph = gml_jax.build_graph(
        labels[rows],
        relations=relations,
        features=feature_values,
        scores=None if scores is None else scores[rows],
        embeddings=None if embeddings is None else _read_embeddings(embeddings, table)[rows],
        neighbors=neighbors,
        max_distance=max_distance,
        num_classes=len(classes),
        class_prior=_order_class_prior(class_prior, classes) if class_prior else None,
        structure_correction=structure_correction,
    )
    row_nodes = np.empty(len(rows), int)
    row_nodes[rows] = np.arange(len(rows))
    return NamedGraph(graph, table, ids, row_nodes, classes, feature_names)


def _read_ids(nodes: Table) -> pl.Series:
    if not len(nodes):
        message = "there are no nodes; add a row for each"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "id", nodes.source)
    ids = _read_names(nodes, "id")
    for row in (~ids.is_first_distinct()).arg_true().head(1):
        first_line = nodes.lines[(ids == ids[row]).arg_true()[0]]
        message = f"id {ids[row]!r} repeats {nodes.unit} {first_line}; ids must be unique"
        raise nodes.build_error(row, message, "id")
    return ids


def _read_classes(nodes: Table) -> tuple[list[str], Indices, Scores | None]:
    """Returns the class names, each row's class index or -1, and the scores if there are any."""
    labels = nodes.get_strings("label").str.strip_chars().replace("", None)
    labels = unify_spellings(labels, compute_class_keys)
    keys, distinct = normalize_labels(labels), labels.drop_nulls().unique()
    names: dict[str, str] = dict(zip(normalize_labels(distinct), distinct, strict=True))

    columns = _read_score_columns(nodes, names)
    if columns:
        for row in (~keys.is_in(list(columns))).arg_true().head(1):
            message = (
                f"label {labels[row]!r} has no scores; correct it, or add p_{labels[row]} beside "
                f"{', '.join(column.name for column in columns.values())}"
            )
            raise nodes.build_error(row, message, "label")
        names = {key: column.name.strip()[2:] for key, column in columns.items()} | names
    if len(names) < 2:
        cause = f"the only class is {next(iter(names.values()))!r}" if names else "no labels"
        message = (
            f"{cause}; label nodes of two or more classes, or give scores in a column p_<class> "
            "for each class"
        )
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "label", nodes.source)
    sorted_keys = sorted(names)
    indices = _find_indices(keys, pl.Series(sorted_keys)).fill_null(-1).to_numpy()
    scores = _stack_scores(nodes, [columns[key] for key in sorted_keys]) if columns else None
    return [names[key] for key in sorted_keys], indices, scores


def _read_score_columns(nodes: Table, classes: Mapping[str, str]) -> dict[str, pl.Series]:
    """Returns the non-empty `p_<class>` columns by class key. `classes` are the labels' classes."""
    class_keys = {normalize_column_name(key): key for key in classes}
    columns: dict[str, pl.Series] = {}
    for name in _select_score_columns(nodes.frame.columns, class_keys):
        key = normalize_labels(pl.Series([name.strip()[2:]]))[0]
        # Read alone, because `p_1` and `p_-1` are two classes but one name to a `Table`.
        table = replace(nodes, frame=nodes.frame.select(pl.nth(nodes.frame.columns.index(name))))
        if key is None or (column := table.get_numbers(name).alias(name)).is_null().all():
            continue
        key = key if key in classes else class_keys.get(normalize_column_name(key), key)
        if key in columns:
            message = f"{columns[key].name!r} and {name!r} name the same class; remove one"
            raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, name, nodes.source)
        columns[key] = column
    if len(columns) == 1:
        [(key, column)] = columns.items()
        if key not in classes:
            _log.warning("%s: %r names no class, so it is not used", nodes.source, column.name)
            return {}
        if len(classes) == 2:
            for row in (column > 1).arg_true().head(1):
                message = f"{column.name} is {column[row]}; give a probability"
                raise nodes.build_error(row, message, column.name)
            [other_key] = classes.keys() - {key}
            columns[other_key] = (1 - column).alias(f"p_{classes[other_key]}")
    return columns


def _select_score_columns(columns: list[str], classes: Collection[str]) -> list[str]:
    """`P Good` and `p-good` count too, if one names a class or the table has no other classes."""
    names = [name for name in columns if re.match(r"\s*p[ _-]", name, re.IGNORECASE)]
    exact_names = [name for name in names if name.strip()[1] == "_"]
    variants = (normalize_column_name(name)[1:] for name in names if name not in exact_names)
    has_class_variant = any(variant in classes for variant in variants)
    return names if has_class_variant or not (classes or exact_names) else exact_names


def _stack_scores(nodes: Table, columns: list[pl.Series]) -> Scores:
    scores = np.stack([column.to_numpy() for column in columns], axis=1)
    is_blank = np.isnan(scores)
    for row, index in np.argwhere(is_blank & ~is_blank.all(axis=1, keepdims=True))[:1].tolist():
        message = f"{columns[index].name} is blank; give all of a node's scores or none"
        raise nodes.build_error(row, message, columns[index].name)
    for row, index in np.argwhere((scores < 0) | (scores > _FLOAT32_MAX))[:1].tolist():
        message = f"{columns[index].name} is {scores[row, index]:g}; give a probability"
        raise nodes.build_error(row, message, columns[index].name)
    return np.nan_to_num(scores)


def _order_class_prior(prior: Mapping[str, float], classes: list[str]) -> list[float]:
    by_key = dict(zip(normalize_labels(pl.Series(list(prior))), prior.values(), strict=True))
    keys = normalize_labels(pl.Series(classes))
    if by_key.keys() != set(keys):
        message = (
            f"`class_prior` names {', '.join(prior)}; give a value for each of {', '.join(classes)}"
        )
        raise InputError(message, ErrorCode.INVALID_VALUE, "class_prior")
    return [by_key[key] for key in keys]


def _read_edges(
    path: PathLike, node_index: _NodeIndex, encoding: str | None
) -> dict[str, gml_jax.Relation]:
    id_dtype = pl.String() if node_index.lookup_table is None else pl.UInt32()
    dtypes: dict[str, pl.DataType] = dict.fromkeys(_ENDPOINT_COLUMNS, id_dtype)
    dtypes |= {"relation": pl.Categorical(), "kind": pl.Categorical()}
    table = None if encoding else read_plain_csv(path, dtypes)
    if table is not None and all(map(table.has_column, _ENDPOINT_COLUMNS)):
        with suppress(InputError):  # `read_table` may skip the invalid row, if it is blank.
            return _build_relations(table, node_index)
    return _build_relations(read_table(path, _ENDPOINT_COLUMNS, encoding=encoding), node_index)


def _build_relations(table: Table, node_index: _NodeIndex) -> dict[str, gml_jax.Relation]:
    """A relation with edges of several kinds is split by kind, since a weight has one sign."""
    pairs = np.stack([node_index.find_nodes(table, name) for name in _ENDPOINT_COLUMNS]).T
    # The names and kinds are validated on the first row of each group of equal cells.
    groups = _group_rows(table, ("relation", "kind"))
    first_rows = [int(rows[0]) for rows in groups]
    examples = table.take(first_rows)
    cells = examples.get_strings("kind").str.strip_chars()
    kinds = normalize_labels(cells).fill_null("learned")
    for row in (~kinds.is_in(_EDGE_KINDS)).arg_true().head(1):
        message = f"kind is {cells[row]!r}; write same or different, or leave it blank"
        raise examples.build_error(row, message, "kind")
    names = _read_names(examples, "relation", default="edges")
    if not unify_spellings(names).equals(names):  # The most frequent spelling needs every row.
        names = unify_spellings(_read_names(table, "relation")).gather(first_rows)

    merged_groups = defaultdict(list)
    for name, kind, rows in zip(names, kinds, groups, strict=True):
        merged_groups[name, kind].append(rows)
    kind_counts, relations = Counter(name for name, _ in merged_groups), {}
    for (name, kind), parts in merged_groups.items():
        relations[f"{name} ({kind})" if kind_counts[name] > 1 else name] = gml_jax.Relation(
            pairs if len(merged_groups) == 1 else pairs[np.concatenate(parts)],
            None if kind == "learned" else kind,
        )
    return relations


def _group_rows(table: Table, columns: Collection[str]) -> list[Indices]:
    """Returns the rows of each distinct combination of `columns`, in order of appearance."""
    keys = {}
    for name in filter(table.has_column, columns):
        cells = table.frame[table.find_column(name) or name]
        cells = cells.to_physical() if cells.dtype == pl.Categorical else table.get_strings(name)
        if cells.ne_missing(cells.head(1)).any():
            keys[name] = cells
    if not keys:
        return [np.arange(len(table), dtype=np.uint32)] if len(table) else []
    groups = pl.DataFrame(keys).with_row_index().group_by(*keys, maintain_order=True).agg("index")
    return [rows.to_numpy() for rows in groups["index"]]


def _read_features(table: Table, node_index: _NodeIndex) -> tuple[list[str], sparse.coo_array]:
    nodes = node_index.find_nodes(table, "id")
    features = unify_spellings(_read_names(table, "feature"))
    values = table.get_numbers("value").fill_null(1)
    for row in (values.abs() > _FLOAT32_MAX).arg_true().head(1):
        message = f"value is {values[row]:g}; scale it below {_FLOAT32_MAX:.0e}"
        raise table.build_error(row, message, "value")
    names = features.unique().sort()
    shape = len(node_index.ids), len(names)
    indices = nodes, _find_indices(features, names).to_numpy()
    return names.to_list(), sparse.coo_array((values.to_numpy(), indices), shape)


def _read_embeddings(path: PathLike, nodes: Table) -> Float[np.ndarray, "rows width"]:
    file = resolve_file(path)
    try:
        stored = np.lib.format.open_memmap(file, mode="r")
    except ValueError:
        message = "not an array of numbers; write it with numpy.save"
        raise InputError(message, ErrorCode.MALFORMED_FILE, "embeddings", file) from None
    if stored.ndim != 2 or stored.dtype.kind not in "biuf" or len(stored) != len(nodes):
        message = (
            f"has dtype {stored.dtype} and shape {stored.shape}; give a row of numbers for each of "
            f"the {len(nodes)} nodes of {nodes.source}, in the same order"
        )
        raise InputError(message, ErrorCode.INVALID_VALUE, "embeddings", file)
    with np.errstate(over="ignore"):
        embeddings = np.asarray(stored, np.float32)
    for row, column in np.argwhere(~np.isfinite(embeddings))[:1].tolist():
        message = (
            f"the embedding of {nodes.format_location(row)} contains {stored[row, column]}; give "
            "finite numbers, or all zeros for a node without an embedding"
        )
        raise InputError(message, ErrorCode.INVALID_VALUE, "embeddings", f"{file}, row {row}")
    return embeddings


def _read_names(table: Table, column: str, default: str | None = None) -> pl.Series:
    """Returns a column that must have no blank cell, or `default` if the table lacks it."""
    if not table.has_column(column):
        return pl.repeat(default, len(table), dtype=pl.String, eager=True)
    names = table.get_strings(column).str.strip_chars()
    for row in (names == "").fill_null(True).arg_true().head(1):
        raise table.build_error(row, f"{column} is blank; fill it in, or remove the row", column)
    return names


def _find_indices(names: pl.Series, vocabulary: pl.Series) -> pl.Series:
    """Returns each name's index in `vocabulary`, or null."""
    return names.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32)
