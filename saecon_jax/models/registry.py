"""Finding a model's class by its key, and resolving a preset, a file and settings to a config."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from saecon_jax import models
from saecon_jax.config.base import list_presets, merge_values, parse_config, read_config
from saecon_jax.config.post_training import POST_TRAINING_KEY
from saecon_jax.config.training import BaseModelConfig
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.models.base import MODEL_CLASSES, Model
from saecon_jax.models.storage import load_metadata, resolve_model_directory

_DEFAULT_PRESET = "saecon"


@cache
def _import_models() -> None:
    for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}."):
        import_module(module.name)


def list_model_classes() -> dict[str, type[Model]]:
    """Returns the models of this package, and any others that have been imported, by key."""
    _import_models()
    return dict(MODEL_CLASSES)


def get_model_class(key: str, location: object = None) -> type[Model]:
    """Returns the model class that is registered as `key`.

    Raises:
        InputError: There is no such model. `location` says where `key` came from.
    """
    if not isinstance(key, str) or key not in (classes := list_model_classes()):
        message = (
            f"unknown model {key!r}; use one of {', '.join(list_presets())}, import the module "
            "that defines it, or upgrade saecon-jax"
        )
        raise InputError(message, ErrorCode.INVALID_CONFIG, "model", location)
    return classes[key]


def load_model(path: str | PathLike[str]) -> Model:
    """Loads a built-in model by name, or a model directory.

    Raises:
        InputError: The directory is missing, unfinished or damaged, or its model is unknown.
    """
    directory = resolve_model_directory(path)
    metadata = load_metadata(directory)
    if metadata.model == POST_TRAINING_KEY:
        message = "is a post-trained encoder, not a model; train a model with it as the encoder"
        raise InputError(message, ErrorCode.INVALID_MODEL, "model", directory)
    return get_model_class(metadata.model, directory).load(directory, metadata)


def read_config_values(
    model: str | None, config: str | PathLike[str] | None
) -> tuple[dict[str, Any], Path | None]:
    """Merges the preset `model` and then the file `config`, without validating the settings.

    Args:
        model: A preset or a registry key. By default `saecon`, unless `config` names its model.
        config: A TOML file or a preset.

    Returns:
        The nested values, which have the key `model`, and the last file that was read.

    Raises:
        InputError: `config` cannot be read, or belongs to another model.
    """
    presets, name = list_presets(), model or _DEFAULT_PRESET
    path, preset = read_config(presets[name]) if name in presets else (None, {"model": name})
    if config is None:
        return preset, path
    path, values = read_config(str(config))
    if model is None and "model" in values:
        return values, path
    if values.get("model", preset["model"]) != preset["model"]:
        message = f"is a config of the model {values['model']!r}, but `model` is {model!r}"
        raise InputError(message, ErrorCode.INVALID_CONFIG, "config", config)
    # A preset is complete, so the bare key `saecon` adds nothing to `saecon-paper`. It is
    # recognized by content, because a checkout's copy and an installed one have different paths.
    is_preset = any(values == read_config(file)[1] for file in presets.values())
    return values if is_preset and name == preset["model"] else merge_values(preset, values), path


def resolve_config(
    model: str | None,
    config: BaseModelConfig | str | PathLike[str] | None,
    settings: Mapping[str, Any] | None = None,
) -> BaseModelConfig:
    """Merges the preset `model`, then `config`, then `settings`, and validates the result.

    Raises:
        InputError: The model is unknown, or a setting is invalid.
    """
    if isinstance(config, BaseModelConfig):
        return parse_config(type(config), config.model_dump(), settings)
    values, path = read_config_values(model, config)
    return parse_config(
        get_model_class(values["model"]).config_class, values, settings, source=path
    )
