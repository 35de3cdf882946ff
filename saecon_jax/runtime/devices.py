"""Data parallelism: parameters are replicated on every device, and each batch is sharded."""

import logging
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

_log = logging.getLogger(__name__)

CPU_TOKEN_BUDGET = 1_024
ACCELERATOR_TOKEN_BUDGET = 16_384

_MESH_AXIS = "tokens"


def log_devices() -> None:
    """Logs the devices in use, such as `2 cpu devices`."""
    count, host_count = jax.device_count(), jax.process_count()
    hosts = f" on {host_count} hosts" if host_count > 1 else ""
    _log.info("%d %s device%s%s", count, jax.default_backend(), "s" * (count != 1), hosts)


def get_token_budget() -> int:
    """Returns the number of tokens in an inference batch."""
    if jax.default_backend() == "cpu":
        return CPU_TOKEN_BUDGET
    return ACCELERATOR_TOKEN_BUDGET * jax.local_device_count()


def get_replicated_sharding(devices: Sequence[Any]) -> NamedSharding | None:
    """Returns the sharding that replicates an array on `devices`, or None for one device."""
    if len(devices) == 1:
        return None
    return NamedSharding(Mesh(np.array(devices), (_MESH_AXIS,)), PartitionSpec())


def replicate_globally[Tree](tree: Tree) -> Tree:
    """Replicates `tree` on the devices of all hosts, each of which must pass equal values."""
    if (sharding := get_replicated_sharding(jax.devices())) is None:
        return tree
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, lambda _: array), tree
    )


def replicate_locally[Tree](tree: Tree) -> Tree:
    """Replicates `tree` on this host's devices."""
    return jax.device_put(tree, get_replicated_sharding(jax.local_devices()))


def unreplicate[Tree](tree: Tree) -> Tree:
    """Returns the replica of `tree` that is on this host's first device."""
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def is_sharded(array: Array) -> bool:
    """Returns whether `array` was computed from parameters replicated on several devices."""
    return _MESH_AXIS in jax.typeof(array).sharding.mesh.axis_names


def shard_tokens(states: Float[Array, "tokens width"]) -> Float[Array, "tokens width"]:
    """Shards the token axis over the parameters' devices. The compiler propagates the sharding."""
    if not is_sharded(states):
        return states
    mesh = jax.typeof(states).sharding.mesh
    return jax.lax.with_sharding_constraint(states, NamedSharding(mesh, PartitionSpec(_MESH_AXIS)))


def first_host_only[**Arguments](write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorates a write to a shared directory: host 0 runs it between two barriers."""

    @wraps(write)
    def write_on_first_host(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        _synchronize_hosts()
        if jax.process_index() == 0:
            write(*args, **kwargs)
        _synchronize_hosts()

    return write_on_first_host


def _synchronize_hosts() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("saecon-jax")
