"""Maps a function over the batches of a table, in this process or on a Ray cluster."""

import io
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime.process import prepare_process

_log = logging.getLogger(__name__)

# Ray Data's default for both is unlimited, so a batch that kills its worker would never fail.
MAX_TASK_RETRIES = 3
MAX_WORKER_RESTARTS = 10

BatchReader = Callable[[], Iterable[pl.DataFrame]]
"""Reads a table from its start. It may be called more than once."""
BatchFunction = Callable[[pl.DataFrame, int], Sequence[pl.DataFrame]]
"""Computes result frames from a batch and its row offset in the table."""
BatchResults = Iterator[tuple[pl.DataFrame, Sequence[pl.DataFrame]]]


def map_batches_locally(function: BatchFunction, read_batches: BatchReader) -> BatchResults:
    """Yields each batch with its result frames."""
    for batch, row_offset in _add_row_offsets(read_batches):
        yield batch, function(batch, row_offset)


@dataclass(frozen=True)
class Cluster:
    """A running Ray cluster that has this machine as one of its nodes.

    Args:
        address: `auto`, or the head node's address and port.
        workers: The number of workers. The default is one per GPU or, without GPUs, one per CPU.

    Raises:
        InputError: `address` would start a new cluster, or `workers` is less than 1.
    """

    address: str = "auto"
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.address in (None, "", "local"):  # Ray would start a cluster, and open its ports.
            message = "`address` must be a running cluster's; start one with: ray start --head"
            raise InputError(message, ErrorCode.INVALID_VALUE, "address")
        if self.workers is not None and self.workers < 1:
            message = f"`workers` is {self.workers}; give 1 or more"
            raise InputError(message, ErrorCode.INVALID_VALUE, "workers")

    def map_batches(
        self, build_function: Callable[[], BatchFunction], read_batches: BatchReader
    ) -> BatchResults:
        """Yields each batch with its result frames, in order. A dead worker is restarted.

        Args:
            build_function: Called once on each worker.
            read_batches: Called on this node only, so the other nodes need no copy of the input.

        Raises:
            InputError: The cluster is unreachable or too small, a worker died repeatedly, or the
                function raised an `InputError`, whose code and parameter are kept.
        """
        ray = self._connect()
        dataset = self._build_dataset(ray, build_function, read_batches)
        try:
            for batch, row in zip(read_batches(), dataset.iter_rows(), strict=True):
                if row["error"]:
                    message, code, parameter, location = json.loads(row["error"])
                    raise InputError(
                        f"on a worker: {message}", ErrorCode(code), parameter, location
                    )
                yield batch, list(map(pl.read_ipc, pl.read_ipc(row["frames"]).to_series()))
        except (
            ray.exceptions.RayActorError,
            ray.exceptions.WorkerCrashedError,
            ray.exceptions.OutOfMemoryError,
        ) as error:
            message = (
                f"a Ray worker died repeatedly ({type(error).__name__}); if it ran out of memory, "
                "reduce `workers`, and otherwise see Ray's logs"
            )
            raise InputError(message, ErrorCode.CLUSTER_FAILED, "workers") from None

    def _build_dataset(
        self, ray: Any, build_function: Callable[[], BatchFunction], read_batches: BatchReader
    ) -> Any:
        resources = ray.cluster_resources()
        resource = "GPU" if resources.get("GPU") else "CPU"
        workers = self.workers or int(resources[resource])
        if workers > resources[resource]:
            message = f"`workers` is {workers}; the cluster has {resources[resource]:g} {resource}s"
            raise InputError(message, ErrorCode.INVALID_VALUE, "workers")
        _log.info("%d Ray worker%s, with a %s each", workers, "s" * (workers != 1), resource)

        def read_blocks(_: object) -> Iterator[dict[str, list]]:
            for batch, row_offset in _add_row_offsets(read_batches):
                yield {"batch": [_serialize_frame(batch)], "row_offset": [row_offset]}

        dataset = ray.data.from_items([0])
        dataset.context.execution_options.preserve_order = True
        dataset.context.target_max_block_size = 1  # One batch per block, and so per task.
        dataset.context.enable_progress_bars = False
        dataset = dataset.map_batches(
            read_blocks,
            batch_size=None,
            num_cpus=0,
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            max_retries=MAX_TASK_RETRIES,
        )
        return dataset.map_batches(
            _Worker,
            fn_constructor_args=(build_function, resource),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=int(resource == "CPU"),
            num_gpus=int(resource == "GPU"),
            max_restarts=MAX_WORKER_RESTARTS,
            max_task_retries=MAX_TASK_RETRIES,
        )

    def _connect(self) -> Any:
        # Ray replaces the address `auto` with RAY_ADDRESS, where `local` starts a cluster too.
        if self.address == "auto" and os.environ.get("RAY_ADDRESS") == "local":
            message = (
                "RAY_ADDRESS=local would start a new Ray cluster; unset it, or set `address` to "
                "a running cluster's"
            )
            raise InputError(message, ErrorCode.INVALID_VALUE, "address")
        try:
            import ray.data
        except ImportError:
            message = "Ray is not installed; install saecon-jax[ray] on Python 3.14"
            raise InputError(message, ErrorCode.CLUSTER_FAILED) from None
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        if not ray.is_initialized():
            try:
                ray.init(self.address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError):
                message = f"no Ray cluster at {self.address}; start one with: ray start --head"
                raise InputError(message, ErrorCode.CLUSTER_FAILED, "address") from None
        return ray


class _Worker:
    """A Ray actor. It returns an `InputError` as a value, which Ray would wrap in tracebacks."""

    def __init__(self, build_function: Callable[[], BatchFunction], resource: str) -> None:
        if resource == "CPU":
            os.environ["PJRT_NPROC"] = "1"  # Otherwise each worker starts a thread per core.
        prepare_process()
        self._build_function = build_function
        self._function: BatchFunction | None = None

    def __call__(self, block: dict[str, Any]) -> dict[str, list]:
        [batch], [row_offset] = block["batch"], block["row_offset"]
        try:
            self._function = self._function or self._build_function()
            frames = self._function(pl.read_ipc(batch), int(row_offset))
        except InputError as error:
            return {"frames": [b""], "error": [json.dumps(error.args)]}
        serialized = pl.DataFrame([list(map(_serialize_frame, frames))])
        return {"frames": [_serialize_frame(serialized)], "error": [""]}


def _add_row_offsets(read_batches: BatchReader) -> Iterator[tuple[pl.DataFrame, int]]:
    row_offset = 0
    for batch in read_batches():
        yield batch, row_offset
        row_offset += len(batch)


def _serialize_frame(frame: pl.DataFrame) -> bytes:
    frame.write_ipc(buffer := io.BytesIO())
    return buffer.getvalue()
