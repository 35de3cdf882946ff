"""Training any model: read, split, fit, calibrate and save."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from saecon_jax.annotations import Annotations
from saecon_jax.config.training import BaseModelConfig
from saecon_jax.corrections.corrector import Corrector, list_labels
from saecon_jax.datasets.labeled import LabeledData, read_labeled
from saecon_jax.encoder.network import Network, with_dtype
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.encoder.word_cache import WordCache
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.metrics import format_report, score_log_probs
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.postprocessing import fit_temperature
from saecon_jax.inference.runner import NetworkRunner
from saecon_jax.io.inputs import Source, normalize_labels, open_table, read_labels
from saecon_jax.io.table import Table
from saecon_jax.models import storage
from saecon_jax.models.base import Feature, Model
from saecon_jax.models.joint import JointModel
from saecon_jax.models.registry import get_model_class
from saecon_jax.optimization.loop import fit
from saecon_jax.optimization.plan import Collator, Epoch
from saecon_jax.optimization.sampling import split_dev
from saecon_jax.runtime.devices import log_devices
from saecon_jax.schema import Head, Task
from saecon_jax.training.correction import score_table, should_fine_tune, train_corrector
from saecon_jax.training.distillation import add_teacher_labels

_log = logging.getLogger(__name__)

_MIN_DEV_REVIEWS = 5

BuildEvidence = Callable[[Model, Task, LabeledData, LabeledData], storage.ArrayFiles]
"""Returns further files for a trained model, from its training and dev data."""


def train_model(
    config: BaseModelConfig,
    train: Source,
    dev: Source | None,
    directory: Path,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    build_evidence: BuildEvidence | None = None,
) -> None:
    """Trains the model of `config` into `directory`, which is new or holds the same run.

    Args:
        config: The model's settings.
        train: The labeled table.
        dev: The table on which the epoch is selected. By default, a part of `train`.
        directory: The model directory.
        columns: Maps our column names to the tables'.
        encoding: The tables' text encoding.
        build_evidence: Called after training for a model with `Feature.STORED_EVIDENCE`.

    Raises:
        InputError: A table is invalid, `directory` holds another run, or training diverges.
    """
    model_class = get_model_class(config.model)
    table, task = open_table(train, model_class.tasks, columns=columns, encoding=encoding)
    tables: Sequence[Table] = [table]
    if dev is not None:
        tables = [table, open_table(dev, [task], columns=columns, encoding=encoding)[0]]
    labels, tables = model_class.select_labels(config, task, tables)
    model = model_class.create(config, task, labels)
    if isinstance(model, JointModel):
        files = _train_joint_model(model, task, tables, directory)
    else:
        files = _train_networks(model, task, tables, directory, encoding, build_evidence)
    if files is not None:
        storage.finish_run(directory, model.metadata, files, model.tokenizer, model.parser)
        _log.info("saved the model in %s", directory)


def _train_networks(
    model: Model,
    task: Task,
    tables: Sequence[Table],
    directory: Path,
    encoding: str | None = None,
    build_evidence: BuildEvidence | None = None,
) -> storage.ArrayFiles | None:
    """Trains `model` and its companions. Returns their files, or None if the run had finished."""
    train_data, dev_data = _read_splits(model, task, tables)
    annotations = model.prepare_training(train_data, encoding).canonicalize_pair_order()[0]
    if not storage.begin_run(directory, model.metadata, type(model.config)):
        return None

    log_devices()
    _log.info("%d rows to train on, and %d for dev", len(annotations), len(dev_data.annotations))
    files: storage.ArrayFiles = {}
    selections = []
    for part in (model, *model.companions):
        if part.run_name:
            _log.info("training the %s network", part.run_name)
        selections.append(
            _fit_and_calibrate(part, task, annotations, dev_data.annotations, directory)
        )
        files |= part.get_files()
    if Feature.STORED_EVIDENCE in model.features and build_evidence is not None:
        files |= build_evidence(model, task, train_data, dev_data)
    _log_selection(selections[0])
    return files


def _train_joint_model(
    model: JointModel, task: Task, tables: Sequence[Table], directory: Path
) -> storage.ArrayFiles | None:
    """Fine-tunes the network if that is safe, and then fits a corrector to the same labels."""
    labels = list_labels(model.get_classes(task))
    scored = score_table(Pipeline(model), tables[0], task)
    if should_fine_tune(model.config, scored):
        splits = [_filter_labels(table, labels, model.get_classes(task)) for table in tables]
        if _train_networks(model, task, splits, directory) is None:
            return None
    else:
        labeled = _filter_labels(tables[0], labels, labels)
        _, record = read_labeled(labeled, task, labels, model.get_preprocessor(task))
        model.metadata.data = {"train": record, "dev": None}
        if not storage.begin_run(directory, model.metadata, type(model.config)):
            return None
    if is_fine_tuned := bool(model.metadata.selected.get("epoch")):
        # An adapter is valid only for the network whose outputs it was fitted to.
        model.correctors = {key: Corrector(old.memory) for key, old in model.correctors.items()}
        scored = score_table(Pipeline(model), tables[0], task)
    train_corrector(model, task, scored, tables[1:], is_fine_tuned=is_fine_tuned)
    model.metadata.corrected_tasks = list(model.correctors)
    return model.get_files()


def _filter_labels(table: Table, labels: Sequence[str], kept: Sequence[str]) -> Table:
    """Returns the rows with a `kept` label. The others serve the corrector, so none is reported."""
    indices = read_labels(table, labels, required=True)
    return table.take(np.flatnonzero(np.isin(indices, list(map(labels.index, kept)))))


def fit_network(
    model: Model,
    task: Task,
    epochs: Sequence[Epoch],
    directory: Path,
    evaluate: Callable[[Network], dict[str, Any]] | None = None,
    word_cache: WordCache | None = None,
) -> dict[str, Any]:
    """Trains `model.network` on planned `epochs`, and returns the selected epoch's log entry."""
    model.network, selected = fit(
        with_dtype(model.network, resolve_dtype(model.encoder_config.precision)),
        model.build_objectives(task),
        epochs,
        collate=Collator(epochs, word_cache),
        evaluate=evaluate,
        config=model.training_config,
        directory=directory / model.run_name,
        seed=model.seed,
    )
    return selected


def _read_splits(
    model: Model, task: Task, tables: Sequence[Table]
) -> tuple[LabeledData, LabeledData]:
    """Reads the training and dev data, and records their hashes in the model's metadata."""
    classes, splits = model.get_classes(task), []
    model.metadata.data = {"train": None, "dev": None}
    for name, table in zip(("train", "dev"), tables, strict=False):
        data, record = read_labeled(table, task, classes, model.get_preprocessor(task))
        model.metadata.data[name] = record
        splits.append(data)
    if len(splits) == 1:
        splits = _hold_out_dev(splits[0], model.training_config.dev_fraction, model.config.seed)
    train_labels, dev_labels = (set(split.annotations.labels.tolist()) for split in splits)
    if len(train_labels) < 2:
        message = "the usable rows all have one label; add rows of another class"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "label", tables[0].source)
    for label in sorted(dev_labels - train_labels):
        _log.warning("dev has the label %r, which no training row has", classes[label])
    return splits[0], splits[1]


def _hold_out_dev(data: LabeledData, fraction: float, seed: int) -> list[LabeledData]:
    """Holds out whole texts, or whole reviews if there are enough of them."""
    annotations, table = data
    groups: list[Any] = annotations.text_ids.tolist()
    reviews = normalize_labels(data.get_rows().get_strings("review_id"))
    if reviews.n_unique() * fraction >= _MIN_DEV_REVIEWS:
        groups = [review or text_id for review, text_id in zip(reviews, groups, strict=True)]
    is_dev = split_dev(groups, annotations.labels.tolist(), fraction, seed)
    if not is_dev.any():
        message = "too few texts to hold any out; add rows, or give a `dev` table"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "dev", table.source)
    return [LabeledData(annotations.take(np.flatnonzero(m)), table) for m in (~is_dev, is_dev)]


def _fit_and_calibrate(
    model: Model, task: Task, train: Annotations, dev: Annotations, directory: Path
) -> dict[str, Any]:
    pipeline, word_cache = Pipeline(model), None
    distinct = pipeline.preprocess(dev, task, cache=True)

    def compute_dev_log_probs(network: Network) -> np.ndarray:
        pipeline.runner = NetworkRunner(network, model.inference_dtype, word_cache)
        outputs = pipeline.forward(distinct.examples, task)
        return pipeline.postprocess(outputs, distinct, task, calibrate=False).log_probs

    def evaluate(network: Network) -> dict[str, Any]:
        return score_log_probs(compute_dev_log_probs(network), dev.labels, model.get_classes(task))

    selected = model.fit_directly(train, pipeline.runner, lambda: evaluate(model.network))
    if selected is None:
        if not model.encoder_config.is_trainable:
            word_cache = WordCache(model.network.encoder)
            word_cache.fill(distinct.examples.texts)
        if isinstance(model, JointModel):  # Its own labels keep it from forgetting how to mine.
            skipped = (task, Head.PREFERENCE) if task is Task.COMPARISON else (task,)
            model.teacher = partial(add_teacher_labels, pipeline, weight=0, skipped_tasks=skipped)
        epochs, start = model.plan_epochs(train, task), model.network
        selected = fit_network(model, task, epochs, directory, evaluate, word_cache)
        if isinstance(model, JointModel):
            before, after = evaluate(start), selected["dev"]
            _log.info(
                "on %d dev rows, which also selected the epoch: %.1f%% right before, %.1f%% after",
                *(len(dev), 100 * before["accuracy"], 100 * after["accuracy"]),
            )
            is_optional = model.config.fine_tune == model.config.training.epochs == "auto"
            if is_optional and after["accuracy"] <= before["accuracy"]:
                model.network, selected = start, {"epoch": 0, "dev": before}
    temperature = fit_temperature(compute_dev_log_probs(model.network), dev.labels)
    model.record_result(task, selected, temperature)
    return selected


def _log_selection(selected: dict[str, Any]) -> None:
    """Logs the selected epoch's dev scores, and warns if it predicts one class for every row."""
    if "epoch" in selected:
        _log.info("selected epoch %d", selected["epoch"])
    if (dev := selected.get("dev")) is None:
        return
    _log.info("scores on dev:\n%s", format_report(dev))
    predicted = {name for row in dev["confusion"].values() for name, count in row.items() if count}
    if len(predicted) == 1:
        _log.warning(
            "the model predicts %r for every dev row; add rows of rarer classes, or train longer",
            predicted.pop(),
        )
