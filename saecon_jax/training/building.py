"""Building a built-in model: the trainer on a mixture of public corpora instead of a table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optax
from pydantic import Field

from saecon_jax.config.base import Count, Fraction, Positive, list_presets, load_config
from saecon_jax.config.training import BaseModelConfig
from saecon_jax.datasets.epochs import MixtureAugmentationConfig, generate_epochs
from saecon_jax.datasets.mixture import DatasetMixture, load_mixture
from saecon_jax.datasets.records import AnnotatedText, build_annotations
from saecon_jax.encoder.hub import resolve_revision
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.pretrained import hash_checkpoint, load_pretrained
from saecon_jax.inference.metrics import score_log_probs
from saecon_jax.inference.opinions import score_relations
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.postprocessing import fit_temperature
from saecon_jax.models import storage
from saecon_jax.models.fine_tuning import FineTuningConfig
from saecon_jax.models.joint import JointConfig, JointModel, JointNetworkConfig
from saecon_jax.runtime.devices import log_devices
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Task
from saecon_jax.training.distillation import add_teacher_labels
from saecon_jax.training.trainer import fit_network

_log = logging.getLogger(__name__)


class BuildConfig(BaseModelConfig):
    """The recipe of a built-in model."""

    model: Literal["joint"] = "joint"
    start: str | None = Field(None, description="a built model whose weights are the initial ones")
    start_weight: Fraction = Field(0.0, description="the initial weights' share in the result")
    teacher: str | None = Field(None, description="a model that adds the labels that corpora lack")
    teacher_weight: Fraction = Field(0.5, description="its share in a label that a corpus has")
    repetitions: Count = Field(1, description="passes over the epochs, which are labeled once")
    network: JointNetworkConfig = JointNetworkConfig()
    training: FineTuningConfig = JointConfig.model_fields["training"].default
    augmentation: MixtureAugmentationConfig = Field(MixtureAugmentationConfig(), alias="variation")
    pool: dict[str, Positive] = Field({}, description="the fraction of each corpus in an epoch")


def load_build_config(name: str, settings: Mapping[str, Any] | None = None) -> BuildConfig:
    """Loads a recipe in `configs/build` by name, or a TOML file, and applies `settings`."""
    return load_config(BuildConfig, list_presets("build").get(name, name), settings)


def build_model(config: BuildConfig, directory: Path, *, resume: bool = False) -> None:
    """Trains on the mixture, and saves the last epoch's trained parameters in half precision.

    Raises:
        InputError: `directory` is in use, or a corpus or the encoder cannot be obtained.
    """
    storage.validate_run_directory(directory, resume=resume)
    train, dev = load_mixture(config.pool, config.training.dev_fraction)
    model = _create_model(config)
    model.metadata.data = {name: len(records) for name, records in train.items()}
    if not storage.begin_run(directory, model.metadata, BuildConfig):
        return
    if config.start is not None:
        _restore_start(model, storage.resolve_model_directory(config.start))
    log_devices()
    if config.teacher is not None:
        teacher = Pipeline.load(config.teacher)
        model.teacher = partial(add_teacher_labels, teacher, weight=config.teacher_weight)

    epoch_count = config.training.count_epochs(sum(map(len, train.values())))
    records = generate_epochs(train, config.pool, config.augmentation, config.seed)
    examples = list(map(model.encode_records, islice(records, epoch_count)))
    epochs = model.schedule_examples(examples * config.repetitions)
    _log.info("%d steps", sum(len(epoch.steps) for epoch in epochs))
    initial = split_params(model.network)[1]
    fit_network(model, Task.COMPARISON, epochs, directory)
    final = split_params(model.network)[1]
    model.restore_network(optax.incremental_update(initial, final, config.start_weight))
    [objective] = model.build_objectives(Task.COMPARISON).values()
    weights = {
        name: np.asarray(array, np.float16)
        for optimizer in objective.optimizers.values()
        for name, array in optimizer.select_params(split_params(model.network)[1]).items()
    }
    _calibrate(model, dev)
    storage.finish_run(directory, model.metadata, {model.weights_file: weights})


def score_records(
    pipeline: Pipeline, records: Sequence[AnnotatedText]
) -> dict[str, dict[str, Any]]:
    """Returns the scores and best `temperature` of each task that `records` have labels for."""
    preprocessor = pipeline.model.get_preprocessor(Task.ASPECT)
    annotations = preprocessor.drop_overlong(build_annotations(records, symbols=True))
    extraction, scores = pipeline.extract(annotations.texts["text"]), {}
    for task in pipeline.tasks:
        part = replace(annotations, relations=annotations.relations.filter(task=task.value))
        if len(part):
            log_probs = np.log(score_relations(pipeline, part, extraction)["probs"].to_numpy())
            scores[str(task)] = score_log_probs(log_probs, part.labels, pipeline.get_classes(task))
            scores[task]["temperature"] = fit_temperature(log_probs, part.labels)
    return scores


def _create_model(config: BuildConfig) -> JointModel:
    name = config.network.encoder
    encoder, tokenizer = load_pretrained(name)
    metadata = storage.ModelMetadata(
        model=config.model,
        seed=config.seed,
        labels={"aspect": list(SENTIMENT_LABELS), "comparison": list(COMPARISON_LABELS)},
        config=config.model_dump(mode="json"),
        encoder=storage.EncoderMetadata.from_encoder(encoder, resolve_revision(name)),
        network=config.network.model_dump(mode="json"),
        base_sha256=hash_checkpoint(name),
    )
    model = JointModel(JointConfig(seed=config.seed, training=config.training), metadata, tokenizer)
    model.initialize_network(encoder)
    return model


def _restore_start(model: JointModel, directory: Path) -> None:
    """Copies the trained weights in `directory`. Of another kind of model, only the encoder's."""
    prefix = "" if storage.load_metadata(directory).model == model.metadata.model else "encoder."
    arrays = storage.load_arrays(directory / model.weights_file)
    trained = {name: array for name, array in arrays.items() if name.startswith(prefix)}
    model.restore_network(split_params(model.network)[1] | trained)


def _calibrate(model: JointModel, dev: DatasetMixture) -> None:
    """Records each corpus's dev accuracy, and each task's geometric mean temperature."""
    pipeline = Pipeline(model)
    scores = {name: score_records(pipeline, records) for name, records in dev.items() if records}
    for task in model.tasks:
        reports = [by_task[task] for by_task in scores.values() if task in by_task]
        total = sum(np.log(report["temperature"]) * report["rows"] for report in reports)
        row_count = sum(report["rows"] for report in reports)
        model.metadata.temperatures[task] = float(np.exp(total / max(row_count, 1)))
    model.metadata.dev = {
        name: {task: round(report["accuracy"], 4) for task, report in by_task.items()}
        for name, by_task in scores.items()
        if by_task
    }
    _log.info("on dev: %s", model.metadata.dev)
