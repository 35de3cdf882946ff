"""The training loop, its steps and its checkpoints, on a linear regression."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from saecon_jax import ErrorCode, InputError
from saecon_jax.config.training import TrainingConfig
from saecon_jax.encoder.params import split_params
from saecon_jax.optimization import loop
from saecon_jax.optimization.checkpoints import load_checkpoint, save_checkpoint
from saecon_jax.optimization.optimizers import (
    Objective,
    Optimizer,
    build_adam,
    build_step,
    init_train_state,
)
from saecon_jax.optimization.plan import Step, schedule_epochs
from tests.training.runs import read_metrics

BATCHES = np.random.default_rng(0).normal(size=(8, 4, 2)).astype(np.float32)


def compute_loss(network, batch, key):
    loss = jnp.mean((network(batch) - jax.random.normal(key, ()) - 3) ** 2)
    return loss, {"error": loss}


OBJECTIVES = {"error": Objective(compute_loss, {"all": Optimizer(build_adam(0.1, 0.0), ("",))})}


@pytest.fixture(scope="module")
def network():
    return nnx.Linear(2, 1, rngs=nnx.Rngs(0))


def fit_regression(network, directory, nan_step=None):
    """Trains for three epochs of eight steps. The batches after `nan_step` are not finite."""
    config = TrainingConfig(averaging=0.5, checkpoint_steps=11)
    numbers = np.arange(1, 25).reshape(3, 8)
    epochs = schedule_epochs(config, [[Step("error", None, n) for n in row] for row in numbers])

    def collate(step):
        return BATCHES[step.layout % 8] * (np.nan if nan_step and step.layout > nan_step else 1)

    options = {"evaluate": None, "config": config, "directory": directory, "seed": 0}
    return split_params(loop.fit(network, OBJECTIVES, epochs, collate=collate, **options)[0])[1]


def test_diverged_run_keeps_a_checkpoint_that_resumes_exactly(network, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOG_STEPS", 3)
    expected = fit_regression(network, tmp_path / "uninterrupted")
    with pytest.raises(InputError) as error:
        fit_regression(network, tmp_path / "run", nan_step=20)
    assert error.value.code is ErrorCode.TRAINING_DIVERGED
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["16"]
    jax.tree.map(np.testing.assert_array_equal, fit_regression(network, tmp_path / "run"), expected)
    assert read_metrics(tmp_path / "run") == read_metrics(tmp_path / "uninterrupted")


def test_moving_average_follows_its_definition(network):
    definition, params = split_params(network)
    state, frozen = init_train_state(params, OBJECTIVES, 0.3)
    step, expected = build_step(definition, OBJECTIVES["error"], 0.3), np.array(params["kernel"])
    for index in range(6):
        state, _ = step(state, frozen, BATCHES[index], jax.random.key(0), 1.0)
        decay = min(0.3, (1 + index) / (10 + index))
        expected = decay * expected + (1 - decay) * np.array(state.params["kernel"])
    np.testing.assert_allclose(state.ema_params["kernel"], expected, atol=1e-6)
    assert np.abs(expected - state.params["kernel"]).max() > 1e-4


@pytest.mark.parametrize("name", ["a[1]", "a*b?"])
def test_checkpoint_loads_from_a_path_with_glob_characters(tmp_path, name):
    save_checkpoint(tmp_path / name, 1, {"weight": jnp.arange(3.0)})
    restored = load_checkpoint(tmp_path / name, {"weight": jnp.zeros(3)})
    assert restored["weight"].tolist() == [0, 1, 2]
