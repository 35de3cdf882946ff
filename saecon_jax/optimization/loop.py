"""The training loop: steps, selection on dev, the metrics log, checkpoints and exact resumption."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int

from saecon_jax.config.training import TrainingConfig
from saecon_jax.encoder.params import Params, split_params
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.optimization.checkpoints import load_checkpoint, save_checkpoint
from saecon_jax.optimization.losses import Losses
from saecon_jax.optimization.optimizers import Objective, build_step, init_train_state
from saecon_jax.optimization.plan import Epoch, Step
from saecon_jax.runtime.cache import atomic_write
from saecon_jax.runtime.devices import first_host_only, replicate_globally, unreplicate
from saecon_jax.runtime.process import progress_bar

_log = logging.getLogger(__name__)

CHECKPOINT_DIRECTORY = "checkpoints"
METRICS_FILE = "metrics.jsonl"
LOG_STEPS = 50


class _BestEpoch(NamedTuple):
    params: Params
    rank: Float[np.ndarray, " 2"]
    epoch: Int[np.ndarray, ""]


def fit[Module: nnx.Module](
    network: Module,
    objectives: Mapping[str, Objective],
    epochs: Sequence[Epoch],
    *,
    collate: Callable[[Step], Any],
    evaluate: Callable[[Module], dict[str, Any]] | None,
    config: TrainingConfig,
    directory: Path,
    seed: int,
) -> tuple[Module, dict[str, Any]]:
    """Trains `network`, resuming from the checkpoint in `directory` if there is one.

    Args:
        network: The initial network, which is not modified.
        objectives: The losses and optimizers, by the names that the steps use.
        epochs: Every step of the run.
        collate: Builds a step's batch.
        evaluate: Returns a network's dev scores. The highest `accuracy` is selected, and the lower
            `loss` breaks ties. Without it, the last epoch is kept.
        config: Supplies `averaging` and `checkpoint_steps`.
        directory: Receives the checkpoints and the metrics log.
        seed: The seed of dropout.

    Returns:
        The selected network, and its entry in the metrics log.

    Raises:
        InputError: The loss is not finite, or a checkpoint cannot be read or written.
    """
    definition, params = split_params(network)
    state, frozen = init_train_state(params, objectives, config.averaging)
    best = _BestEpoch(_copy_to_host(state.params), np.full(2, -np.inf), np.array(0))
    state, replicated, key = replicate_globally((state, frozen, jax.random.key(seed)))
    state, best = load_checkpoint(directory / CHECKPOINT_DIRECTORY, (state, best))
    step_functions = {k: build_step(definition, v, config.averaging) for k, v in objectives.items()}
    step_count, epoch_end = int(state.step), 0
    log = _MetricsLog(directory / METRICS_FILE, step_count)
    if step_count:
        _log.info("resuming after step %d", step_count)

    with progress_bar("Training", sum(len(e.steps) for e in epochs), step_count) as advance:
        for number, epoch in enumerate(epochs, start=1):
            epoch_start, epoch_end = epoch_end, epoch_end + len(epoch.steps)
            start_time, unlogged = time.perf_counter(), []
            for index in range(step_count - epoch_start, len(epoch.steps)):
                step = epoch.steps[index]
                state, losses = step_functions[step.objective](
                    state, replicated, collate(step), key, epoch.rate_scales[index]
                )
                unlogged.append(losses)
                step_count += 1
                advance(1)
                is_last = step_count == epoch_end
                is_saved = step_count % config.checkpoint_steps == 0
                is_saved |= is_last and epoch.is_checkpointed
                if is_saved or is_last or step_count % LOG_STEPS == 0:
                    means = _average_losses(unlogged)
                    _require_finite([means, state.params if is_saved else {}], step_count)
                    log.write({"step": step_count, "epoch": number, **means})
                    unlogged.clear()
                if is_last and epoch.is_scored and evaluate is not None:
                    candidate = unreplicate(state.ema_params or state.params)
                    dev = evaluate(definition.merge(frozen | candidate))
                    _require_finite(dev["loss"], step_count)
                    seconds = round(time.perf_counter() - start_time, 1)
                    log.write({"step": step_count, "epoch": number, "seconds": seconds, "dev": dev})
                    _log.info(
                        "epoch %d of %d: dev accuracy %.2f, macro-F1 %.2f (%.0f s)",
                        *(
                            number,
                            len(epochs),
                            100 * dev["accuracy"],
                            100 * dev["macro_f1"],
                            seconds,
                        ),
                    )
                    if (rank := _compute_rank(dev)) > tuple(best.rank):
                        best = _BestEpoch(
                            _copy_to_host(candidate), np.array(rank), np.array(number)
                        )
                if is_saved:
                    save_checkpoint(directory / CHECKPOINT_DIRECTORY, step_count, (state, best))
    last_params = state.ema_params or state.params
    selected = jax.device_put(best.params) if best.epoch else unreplicate(last_params)
    return definition.merge(frozen | selected), log.get_dev_entry(int(best.epoch))


def _compute_rank(dev: Mapping[str, Any]) -> tuple[float, float]:
    return dev["accuracy"], -dev["loss"]


def _copy_to_host(params: Params) -> Any:
    """Copies, because the next step overwrites the device's arrays."""
    return {name: np.array(value) for name, value in params.items()}


def _average_losses(steps: Sequence[Losses]) -> dict[str, float]:
    # NumPy would report an interrupt during this wait as a ValueError.
    steps = jax.device_get(steps)
    names = sorted({name for losses in steps for name in losses})
    return {
        f"{name}_loss": float(np.mean([losses[name] for losses in steps if name in losses]))
        for name in names
    }


def _require_finite(tree: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise InputError(
            f"training diverged by step {step}: the loss is not finite. Any earlier checkpoint is "
            "kept; train into a new directory with a lower `training.learning_rate`",
            ErrorCode.TRAINING_DIVERGED,
            "training.learning_rate",
        )


class _MetricsLog:
    """A JSON Lines log. A resumed run drops the entries after its checkpoint."""

    def __init__(self, path: Path, step: int) -> None:
        self._path = path
        # A last line without a newline was truncated by a kill.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        self._entries = [entry for entry in map(json.loads, lines) if entry["step"] <= step]
        self._rewrite()

    def write(self, entry: dict[str, Any]) -> None:
        self._entries.append(entry)
        self._append(entry)

    def get_dev_entry(self, epoch: int) -> dict[str, Any]:
        """A run that another release began can score an epoch twice, and selects the better."""
        entries = (entry for entry in self._entries if entry["epoch"] == epoch and "dev" in entry)
        return max(entries, key=lambda entry: _compute_rank(entry["dev"]), default={"epoch": epoch})

    @first_host_only
    def _rewrite(self) -> None:
        with atomic_write(self._path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(entry) + "\n" for entry in self._entries))

    @first_host_only
    def _append(self, entry: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
