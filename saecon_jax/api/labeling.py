"""Labeling the rows of a table of aspects jointly, by gradual inference."""

from collections.abc import Mapping, Sequence
from typing import Any

from saecon_jax.api.predictor import Predictor
from saecon_jax.config.base import load_config, parse_config
from saecon_jax.config.graph import LabelingConfig
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.metrics import score_results
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.tables import (
    drop_excluded_labels,
    format_unsupported_task,
    iterate_supported_tables,
)
from saecon_jax.io.inputs import Source, open_table, read_labels
from saecon_jax.io.table import PathLike
from saecon_jax.labeling.aspects import label_table, resolve_factor_columns
from saecon_jax.labeling.results import LabeledAspects
from saecon_jax.models.base import Feature
from saecon_jax.models.sgml.config import SgmlConfig
from saecon_jax.schema import DEFAULT_MODEL, SENTIMENT_TASKS, Task

_TASKS = (*SENTIMENT_TASKS, Task.COMPARISON)


def label_aspects(
    rows: Source,
    model: Predictor | PathLike | None = None,
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    factors: Sequence[str] = (),
    ignore_labels: bool = False,
    encoding: str | None = None,
) -> LabeledAspects:
    """Labels the rows of a table jointly. Rows that have a label are evidence for the others.

    Args:
        rows: A table of aspects, categories or comparisons.
        model: A model, its directory, or a built-in model's name. By default `fast`, unless
            `config` needs no network.
        config: A TOML file or a preset, such as `gml-lexicon`. By default, the model's own graph.
        settings: Overrides by dotted key, as in `{"graph.folds": 0}`.
        columns: Maps our column names to the table's.
        factors: Columns that are informative of the label, such as a star rating or an author.
        ignore_labels: Infer every row, including the labeled ones.
        encoding: The text encoding of a file. By default it is detected.

    Returns:
        The predictions, the learned weights, and the evidence for each prediction.

    Raises:
        InputError: The table or a setting is invalid, or the model has no embeddings.
    """
    options: dict[str, Any] = {"columns": columns, "encoding": encoding}
    if not isinstance(model, Predictor):  # Reports a missing column before a model loads.
        table, task = open_table(rows, _TASKS, **options)
        resolve_factor_columns(table, factors)
    pipeline = None if model is None else _resolve_pipeline(model)
    resolved = _resolve_config(pipeline, config, settings)
    if pipeline is None and resolved.graph.needs_networks:
        pipeline = _resolve_pipeline(DEFAULT_MODEL)
    if pipeline is not None:  # The model's own task is preferred if several fit the columns.
        [(table, task)] = iterate_supported_tables(pipeline, rows, _TASKS, **options)
    elif task is Task.COMPARISON:
        raise InputError(format_unsupported_task(task), ErrorCode.UNSUPPORTED_TASK, "config")
    return label_table(
        table, task, pipeline, resolved, factors=factors, ignore_labels=ignore_labels
    )


def evaluate_graph(
    rows: Source,
    model: Predictor | PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Scores the model's graph on the labeled rows, whose labels it does not see.

    Args:
        rows: A table of aspects or categories with a `label` column.
        model: A model, its directory, or a built-in model's name.
        columns: Maps our column names to the table's.
        encoding: The text encoding of a file. By default it is detected.

    Returns:
        The scores of `Predictor.evaluate`.

    Raises:
        InputError: The table is invalid or has no labels, or the model has no embeddings.
    """
    pipeline = _resolve_pipeline(model)
    [(table, task)] = iterate_supported_tables(
        pipeline, rows, SENTIMENT_TASKS, columns=columns, encoding=encoding
    )
    table = drop_excluded_labels(pipeline, table, task)
    labels = read_labels(table, pipeline.sentiment_classes, required=True)
    labeled = label_table(table, task, pipeline, _resolve_config(pipeline), ignore_labels=True)
    return score_results(labeled.results, labels, labeled.classes, table.source)


def _resolve_pipeline(model: Predictor | PathLike) -> Pipeline:
    pipeline = model.pipeline if isinstance(model, Predictor) else Pipeline.load(model)
    if Feature.EMBEDDINGS not in pipeline.model.features:
        message = (
            "the model has no embeddings to build a graph from; use fast, accurate, a model that "
            "was fine-tuned from them, or an sgml model"
        )
        raise InputError(message, ErrorCode.UNSUPPORTED_TASK, "model", pipeline.model.directory)
    return pipeline


def _resolve_config(
    pipeline: Pipeline | None,
    source: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> LabelingConfig:
    if source is not None:
        return load_config(SgmlConfig, str(source), settings)
    if pipeline is not None and isinstance(config := pipeline.model.config, LabelingConfig):
        return parse_config(type(config), config.model_dump(), settings)
    return parse_config(LabelingConfig, {}, settings)
