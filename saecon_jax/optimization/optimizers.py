"""Optimizers over named parameters, the learning rate schedule, and the compiled step."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from saecon_jax.config.training import EncoderConfig, TrainingConfig
from saecon_jax.encoder.params import ModuleDef, Params
from saecon_jax.optimization.losses import Losses, Scalar
from saecon_jax.runtime.devices import get_replicated_sharding


class Optimizer(NamedTuple):
    """A gradient transformation for the parameters whose names start with one of `prefixes`."""

    transform: optax.GradientTransformation
    prefixes: tuple[str, ...]

    def select_params(self, params: Params) -> Params:
        """Returns the parameters that this optimizer updates."""
        return {name: value for name, value in params.items() if name.startswith(self.prefixes)}


class Objective(NamedTuple):
    """A loss and its optimizers. Its steps change no other parameter or optimizer state.

    Attributes:
        loss: Maps a network, a batch and a dropout key to the loss and its named terms.
        optimizers: By name. Objectives that use the same name share that optimizer's state.
    """

    loss: Callable[[Any, Any, PRNGKeyArray], tuple[Scalar, Losses]]
    optimizers: Mapping[str, Optimizer]


class TrainState(NamedTuple):
    """Everything that a step changes."""

    step: Int[Array, ""]
    params: Params
    opt_state: dict[str, optax.OptState]
    ema_params: Params
    """A moving average of `params`. It is empty unless `TrainingConfig.averaging` is set."""


StepFunction = Callable[[TrainState, Params, Any, PRNGKeyArray, float], tuple[TrainState, Losses]]


def build_adam(learning_rate: float, l2: float) -> optax.GradientTransformation:
    """Returns Adam with an L2 term added to the gradient, which differs from AdamW."""
    return optax.chain(optax.add_decayed_weights(l2), optax.adam(learning_rate))


def build_adamw(
    learning_rate: float, *transforms: optax.GradientTransformation
) -> optax.GradientTransformation:
    """Returns AdamW with gradient clipping, followed by `transforms`."""
    adamw = optax.adamw(learning_rate, weight_decay=0.01)
    return optax.chain(optax.clip_by_global_norm(1.0), adamw, *transforms)


def compute_layer_rates(prefix: str, depth: int, config: EncoderConfig) -> dict[str, float]:
    """Returns the learning rate factor of each trainable transformer layer, by name prefix."""
    layers = range(int(config.frozen_fraction * depth), depth)
    return {f"{prefix}layers.{i}.": config.layer_decay ** (depth - 1 - i) for i in layers}


def scale_by_prefix(rates: Mapping[str, float]) -> optax.GradientTransformation:
    """Multiplies each parameter's update by the rate of its name's prefix."""
    return optax.partition(
        {prefix: optax.scale(rate) for prefix, rate in rates.items()},
        lambda params: {name: next(filter(name.startswith, rates)) for name in params},
    )


def compute_rate_scales(
    config: TrainingConfig, epochs_done: Float[np.ndarray, " steps"], epoch_count: int
) -> list[float]:
    """Returns the factor on all learning rates at each point of a run of `epoch_count` epochs."""
    if config.schedule == "steps":
        return (config.decay_rate ** (epochs_done // config.decay_epochs)).tolist()
    return np.interp(epochs_done / epoch_count, [0, config.warmup, 1], [0, 1, 0]).tolist()


def init_train_state(
    params: Params, objectives: Mapping[str, Objective], averaging: float = 0.0
) -> tuple[TrainState, Params]:
    """Returns the initial state, which holds copies, and the parameters that stay frozen."""
    optimizers = {
        k: v for objective in objectives.values() for k, v in objective.optimizers.items()
    }
    trainable = {
        k: v for each in optimizers.values() for k, v in each.select_params(params).items()
    }

    @jax.jit
    def init(trainable: Params) -> TrainState:
        opt_state = {
            name: optimizer.transform.init(optimizer.select_params(trainable))
            for name, optimizer in optimizers.items()
        }
        copies = jax.tree.map(jnp.copy, (trainable, trainable if averaging else {}))
        return TrainState(jnp.zeros((), jnp.int32), copies[0], opt_state, copies[1])

    return init(trainable), {name: params[name] for name in params if name not in trainable}


def build_step(definition: ModuleDef, objective: Objective, averaging: float = 0.0) -> StepFunction:
    """Compiles a step of `objective`, which consumes its state.

    The step takes the state, the frozen parameters, a batch, the run's key and the learning rate
    scale. It folds the step number into the key, so a checkpoint needs no random state.
    """

    def step(
        state: TrainState, frozen: Params, batch: Any, key: PRNGKeyArray, rate_scale: Scalar
    ) -> tuple[TrainState, Losses]:
        def compute_loss(groups: dict[str, Params]) -> tuple[Scalar, Losses]:
            trainable = {name: value for group in groups.values() for name, value in group.items()}
            network = definition.merge(frozen | state.params | trainable)
            return objective.loss(network, batch, jax.random.fold_in(key, state.step))

        groups = {k: v.select_params(state.params) for k, v in objective.optimizers.items()}
        gradients, losses = jax.grad(compute_loss, has_aux=True)(groups)
        params, opt_state = dict(state.params), dict(state.opt_state)
        for name, optimizer in objective.optimizers.items():
            updates, opt_state[name] = optimizer.transform.update(
                gradients[name], opt_state[name], groups[name]
            )
            params |= optax.tree.add_scale(groups[name], rate_scale, updates)
        ema_params: Any = {}
        if averaging:
            # The average follows closely at first, so that a short run is not held at its start.
            step_size = jnp.maximum(1 - averaging, 9 / (10 + state.step))
            ema_params = optax.incremental_update(params, state.ema_params, step_size)
        return TrainState(state.step + 1, params, opt_state, ema_params), losses

    return jax.jit(step, donate_argnums=0, out_shardings=get_replicated_sharding(jax.devices()))
