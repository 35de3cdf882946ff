"""Loading and training models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from saecon_jax.api.predictor import Predictor
from saecon_jax.config.training import BaseModelConfig
from saecon_jax.datasets.catalog import get_dataset, load_corpus_table
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.io.inputs import Source
from saecon_jax.io.table import PathLike
from saecon_jax.labeling.evidence import build_evidence
from saecon_jax.models.registry import resolve_config
from saecon_jax.models.storage import validate_run_directory
from saecon_jax.schema import DEFAULT_MODEL
from saecon_jax.training.trainer import train_model


def load(path: PathLike = DEFAULT_MODEL, *, classes: Sequence[str] | None = None) -> Predictor:
    """Loads a model. A built-in one downloads its encoder on first use.

    Args:
        path: `fast`, `accurate`, or a model directory.
        classes: The sentiment classes to choose among. By default, all of the model's.

    Returns:
        The model as a `Predictor`.

    Raises:
        InputError: The directory is missing, unfinished or damaged, or `classes` is invalid.
    """
    return Predictor(Pipeline.load(path, classes))


def train(
    *,
    out: PathLike,
    model: str | None = None,
    train: Source | None = None,
    dev: Source | None = None,
    dataset: str | None = None,
    config: BaseModelConfig | PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    resume: bool = False,
) -> Predictor:
    """Trains a model and saves it.

    Settings merge in the order `model`, `config`, `settings`, and later values win.

    Args:
        out: A new or empty directory for the model.
        model: A preset in `configs/`, or the key of a registered model. By default the model that
            `config` names, or else `saecon`.
        train: A table with a `label` column. Give this or `dataset`.
        dev: The table on which the best epoch is selected. By default, a part of `train`.
        dataset: The name of a public corpus to train on.
        config: A TOML file or a preset.
        settings: Overrides by dotted key, as in `{"training.epochs": 5}`.
        columns: Maps our column names to the tables'.
        encoding: The text encoding of the files. By default it is detected.
        resume: Continue the interrupted run in `out`.

    Returns:
        The saved model as a `Predictor`.

    Raises:
        InputError: A setting or a table is invalid, `out` is in use, or training diverges.
    """
    resolved = resolve_config(model, config, settings)
    if (train is None) == (dataset is None):
        message = "give the training data as either `train` or `dataset`"
        raise InputError(message, ErrorCode.INVALID_VALUE, "train")
    directory = Path(out).expanduser()
    validate_run_directory(directory, resume=resume)
    if dataset is not None:
        train = load_corpus_table(dataset, "train")
        if dev is None and get_dataset(dataset).dev is not None:
            dev = load_corpus_table(dataset, "dev")
    assert train is not None
    options: dict[str, Any] = {"columns": columns, "encoding": encoding}
    train_model(resolved, train, dev, directory, **options, build_evidence=build_evidence)
    return load(directory)
