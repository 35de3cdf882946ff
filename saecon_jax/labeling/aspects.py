"""Gradual inference on a table of aspects or comparisons, which is what `gml-infer FILE` runs."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

import gml_jax
from saecon_jax.config.graph import GraphConfig, LabelingConfig
from saecon_jax.corrections.corrector import list_labels
from saecon_jax.corrections.patterns import MIN_SPECIFIC_WORDS
from saecon_jax.corrections.selection import detect_biased_selection
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.tables import count_failed_rows, warn_failed_rows
from saecon_jax.io.inputs import normalize_labels, read_labels, require_column
from saecon_jax.io.table import Table, normalize_column_name
from saecon_jax.labeling.aspect_graph import AspectGraph, PairHead
from saecon_jax.labeling.corrections import correct_nodes
from saecon_jax.labeling.evidence import EncodedItems, build_pipelines, encode_items, load_evidence
from saecon_jax.labeling.inputs import GraphInputs, build_graph_inputs
from saecon_jax.labeling.items import add_window_review_ids, deduplicate_rows
from saecon_jax.labeling.nodes import Origin
from saecon_jax.labeling.results import LabeledAspects
from saecon_jax.labeling.validation import Validation, cross_validate, sample_subgraph
from saecon_jax.runtime.devices import log_devices
from saecon_jax.schema import SENTIMENT_LABELS, Task

_log = logging.getLogger(__name__)

_CLASSIFIER_ONLY = GraphConfig(
    scores="classifier",
    discourse=False,
    reviews=False,
    neighbors=0,
    labelled_neighbors=0,
    partners=0,
    adapt=False,
)


def label_table(
    table: Table,
    task: Task,
    pipeline: Pipeline | None,
    config: LabelingConfig,
    *,
    factors: Sequence[str] = (),
    ignore_labels: bool = False,
) -> LabeledAspects:
    """Infers the unlabeled rows of `table`. The arguments are those of `label_aspects`.

    `pipeline` has a model with `Feature.EMBEDDINGS`. If `config` needs no network, it only gives
    the classes, and may be None.
    """
    factors = resolve_factor_columns(table, factors)
    if pipeline is None:
        has_neutral = not ignore_labels and "neutral" in normalize_labels(
            table.get_strings("label")
        )
        classes = [name for name in SENTIMENT_LABELS if name != "neutral" or has_neutral]
    else:
        classes = list(pipeline.get_classes(task))
        pipeline = pipeline if config.graph.needs_networks else None  # It must not be a fallback.
    has_corrector = pipeline is not None and not task.has_category and config.graph.scores != "none"
    names = list_labels(classes) if has_corrector else classes
    labels = np.full(len(table), -1) if ignore_labels else read_labels(table, names)
    min_words = MIN_SPECIFIC_WORDS * has_corrector
    items = deduplicate_rows(
        add_window_review_ids(table), task, labels, factors, min_words=min_words
    )

    log_devices()
    stored, pipelines = (
        (load_evidence(pipeline), build_pipelines(pipeline)) if pipeline else (None, [])
    )
    encoded = encode_items(items, pipelines, len(classes), stored.basis if stored else None)
    if not encoded.is_usable.any():
        message = f"no row is usable; check that each text contains its {task.columns[0]}"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, location=table.source)
    corrections = None
    if has_corrector and (items.labels[encoded.is_usable] >= 0).any():
        corrections = correct_nodes(items, encoded, len(names), config)
        _log.info("%s", corrections.fit)
    build_inputs = partial(
        build_graph_inputs, items, classes=classes, shifts=corrections and corrections.shifts
    )
    pair_head = pipelines[1].model.network.pair if pipelines[1:] else None  # type: ignore[attr-defined]
    try:
        graph = validation = None
        for candidate in _list_candidates(encoded, config.graph, has_stored_rows=bool(stored)):
            inputs = build_inputs(candidate, config.graph, factors=factors, stored=stored)
            graph, validation = _build_validated_graph(inputs, config, pair_head)
            if graph is not None:
                break
        used_graph = graph is not None
        if graph is None:
            level = logging.INFO if corrections and not factors else logging.WARNING
            _log.log(level, "the graph is not used; set `graph.fallback` to false to force it")
            inputs = build_inputs(encoded, _CLASSIFIER_ONLY)
            graph = AspectGraph(inputs, LabelingConfig(graph=_CLASSIFIER_ONLY))
        result = graph.infer_labels(inputs.nodes.labels)
    except gml_jax.GraphError as error:
        raise InputError(str(error), ErrorCode.INVALID_VALUE, location=table.source) from None
    none_probs = corrections.none_probs if corrections and labels.max() == len(classes) else None
    labeled = LabeledAspects(
        classes, validation, used_graph, table, labels, items, encoded, graph, result, none_probs
    )
    warn_failed_rows(table.source, count_failed_rows(labeled.results))
    if not ignore_labels:
        _log.info("%d of %d rows had a label", np.count_nonzero(labels >= 0), len(table))
    if pipeline is not None and (labels >= 0).any():
        _log.info("the prediction changed in %d of the other rows", labeled.changed_count)
    return labeled


def resolve_factor_columns(table: Table, factors: Sequence[str]) -> list[str]:
    """Returns the distinct `factors`, after checking every optional column that the caller named.

    Raises:
        InputError: A factor is the label column, or `table` lacks a factor or a mapped column.
    """
    for name in sorted(table.aliases.keys() & {"label", "review_id"}):
        require_column(table, name)
    factors = [factors] if isinstance(factors, str) else factors
    names = {normalize_column_name(name): name.strip() for name in factors}
    for key, name in names.items():
        if not table.has_column(name):
            message = f"no column {name!r}; choose `factors` from {', '.join(table.frame.columns)}"
            raise InputError(message, ErrorCode.MISSING_COLUMN, "factors", table.source)
        if key in ("label", normalize_column_name(table.aliases.get("label", "label"))):
            message = f"{name!r} is the label column; remove it from `factors`"
            raise InputError(message, ErrorCode.INVALID_VALUE, "factors", table.source)
    return sorted(names.values())


def _list_candidates(
    encoded: EncodedItems, config: GraphConfig, *, has_stored_rows: bool
) -> list[EncodedItems]:
    """Returns the nodes to try, in order: as they are, and with labels that fit no weight."""
    nodes = encoded.nodes
    if not (
        config.fallback and config.folds and nodes.log_scores.size and nodes.has_new_label.any()
    ):
        return [encoded]
    origins = np.where(nodes.labels >= 0, Origin.SEEN_IN_TRAINING, nodes.origins)
    fallbacks = [encoded._replace(nodes=nodes._replace(origins=origins))] * has_stored_rows
    if not detect_biased_selection(np.exp(nodes.log_scores[:, 0]), nodes.labels):
        return [encoded, *fallbacks]
    _log.info(
        "the labels look like corrections, so the graph learns no weight from them; for that, "
        "label rows at random or in the order of `label_next`"
    )
    return fallbacks


def _build_validated_graph(
    inputs: GraphInputs, config: LabelingConfig, pair_head: PairHead | None
) -> tuple[AspectGraph | None, Validation | None]:
    """Returns the graph, or None to fall back on the classifier, and its cross-validation."""
    if not config.graph.folds or not inputs.nodes.log_scores.size:
        return AspectGraph(inputs, config, pair_head), None
    mask = sample_subgraph(inputs.nodes, config.seed)
    graph = AspectGraph(inputs.filter(mask), config, pair_head)
    validation = cross_validate(graph, config.graph.folds, config.seed)
    _log.info("%s", validation)
    if config.graph.fallback and not validation.graph_wins:
        return None, validation
    return graph if mask.all() else AspectGraph(inputs, config, pair_head), validation
