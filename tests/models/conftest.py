from functools import cache
from unittest import mock

import pytest

import saecon_jax
from saecon_jax.config.base import iterate_settings
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.models.registry import get_model_class, resolve_config
from saecon_jax.training import trainer
from tests.models.presets import get_training_rows
from tests.training.runs import STORED

# A model gets those of these settings that it has. A new model needs no entry here.
COMMON_SETTINGS = {
    "start": str(STORED / "miner-format-1"),
    "encoder.learning_rate": 1e-2,
    "training.epochs": 6,
    "training.rounds": 20,
    "pooling.width": 8,
    "gat.layers": 1,
    "gat.width": 12,
    "siamese.width": 16,
}
SETTINGS_BY_MODEL = {
    "miner": {"training.epochs": 2, "training.learning_rate": 1e-3},
    "joint": {"training.epochs": 12, "training.head_learning_rate": 0.01, "rehearsal": 0.1},
    "saecon": {"training.checkpoint_steps": 11, "encoder.precision": "bfloat16"},
    "qacg": {"training.batch_size": 16},
    "sgml": {
        "encoder.max_tokens": 128,
        "encoder.precision": "float32",
        "training.batch_size": 16,
        "training.epochs": 20,
        "training.dev_share": 0.25,
    },
}


@pytest.fixture(scope="session")
def train_preset(tiny_settings, request):
    """Trains any preset on the tiny encoder, by default on rows of its preferred task."""

    def train(preset, out, settings=None, **arguments):
        config = resolve_config(preset, None)
        known = dict(iterate_settings(type(config)))
        tiny = {k: v for k, v in (tiny_settings | COMMON_SETTINGS).items() if k in known}
        if config.model == "joint":
            tiny["start"] = str(request.getfixturevalue("teacher"))
        settings = tiny | SETTINGS_BY_MODEL.get(config.model, {}) | (settings or {})
        arguments.setdefault("train", get_training_rows(get_model_class(config.model).tasks[0]))
        return saecon_jax.train(out=out, model=preset, settings=settings, **arguments)

    return train


@pytest.fixture(scope="session")
def get_run(train_preset, tmp_path_factory):
    """Trains a preset once, and returns the loaded `Predictor` and the `Model` that was saved."""

    @cache
    def get(preset):
        with mock.patch.object(trainer, "Pipeline", wraps=Pipeline) as spy:
            predictor = train_preset(preset, tmp_path_factory.mktemp(preset))
        return predictor, spy.call_args_list[0].args[0]

    return get


@pytest.fixture(scope="session")
def get_predictor(get_run):
    """Returns the shared `Predictor` of a preset, which a test must not modify."""
    return lambda preset: get_run(preset)[0]
