"""Queues that merge the rows of concurrent requests into batches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from starlette.requests import ClientDisconnect

from saecon_jax.inference.compiled import RowLengthError
from saecon_jax.runtime.devices import get_token_budget
from saecon_jax.service import metrics

Row = dict[str, Any]
IsDisconnected = Callable[[], Awaitable[bool]]

_BATCH_CHARACTERS_PER_TOKEN = 32
"""A batch of rows fills about eight of the network's batches."""
_ROW_OVERHEAD_CHARACTERS = 20
_LINGER_FRACTION, _MAX_LINGER_SECONDS = 0.5, 0.05


class QueueFullError(Exception):
    """The queue holds its maximum number of requests."""


class Processor[Result](Protocol):
    """Computes a result for each row. Processors with equal `key`s are interchangeable."""

    @property
    def key(self) -> Hashable: ...

    def process_rows(self, rows: Sequence[Row]) -> list[Result]:
        """Returns the result of each row, which must not depend on the other rows."""

    def reject_row(self, row: Row) -> Result:
        """Returns the `too_long` result of a row that raised `RowLengthError`."""


def get_batch_size() -> int:
    """Returns the maximum size of a batch of several rows, in the unit of `compute_size`."""
    return _BATCH_CHARACTERS_PER_TOKEN * get_token_budget()


def compute_size(rows: Sequence[Row]) -> int:
    """Returns the characters of text in `rows`, plus an overhead that bounds the row count."""
    return sum(len(row.get("text") or "") + _ROW_OVERHEAD_CHARACTERS for row in rows)


@dataclass(eq=False)
class _Chunk:
    processor: Processor
    rows: Sequence[Row]
    size: int
    future: asyncio.Future[list]


class BatchQueue:
    """Runs batches on one worker thread. Its methods must be called on the event loop.

    Args:
        name: The label of its metrics.
        max_requests: The number of requests that it admits at one time.
    """

    def __init__(self, name: str, max_requests: int) -> None:
        self._name, self._max_requests, self._request_count = name, max_requests, 0
        self._chunks: list[_Chunk] = []
        self._chunk_added = asyncio.Event()
        self._executor = ThreadPoolExecutor(1, name)
        self._task: asyncio.Task[None] | None = None
        metrics.QUEUED_REQUESTS.labels(name).set_function(lambda: self._request_count)

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Counts a request as in progress.

        Raises:
            QueueFullError: `max_requests` are in progress already.
        """
        if self._request_count >= self._max_requests:
            raise QueueFullError(f"the {self._name} queue holds {self._max_requests} requests")
        self._request_count += 1
        try:
            yield
        finally:
            self._request_count -= 1

    async def process_rows[Result](
        self, processor: Processor[Result], rows: Sequence[Row], is_disconnected: IsDisconnected
    ) -> list[Result]:
        """Queues one chunk of `rows` at a time, so that requests are served round-robin.

        Args:
            processor: Computes the results.
            rows: The request's rows.
            is_disconnected: Checked between chunks.

        Returns:
            The result of each row.

        Raises:
            ClientDisconnect: The client closed the connection.
        """
        results: list[Result] = []
        for chunk_rows in _split_rows(rows):
            if results and await is_disconnected():
                raise ClientDisconnect
            future = asyncio.get_running_loop().create_future()
            self._chunks.append(_Chunk(processor, chunk_rows, compute_size(chunk_rows), future))
            self._chunk_added.set()
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._run_batches())
            results += await future
        return results

    async def _run_batches(self) -> None:
        while self._chunks:
            batch, start_time = self._take_batch(), time.monotonic()
            rows = [row for chunk in batch for row in chunk.rows]
            metrics.BATCH_ROWS.labels(self._name).observe(len(rows))
            future = self._executor.submit(_process_isolated, batch[0].processor, rows)
            results = iter(await asyncio.wrap_future(future))
            for chunk in batch:
                _resolve_future(chunk.future, list(islice(results, len(chunk.rows))))
            timeout = min(_LINGER_FRACTION * (time.monotonic() - start_time), _MAX_LINGER_SECONDS)
            await self._wait_for_chunks(len(batch) + len(self._chunks), timeout)

    def _take_batch(self) -> list[_Chunk]:
        """Removes the oldest chunk, and those of the same key that fit in its batch."""
        first, *others = self._chunks
        batch, self._chunks, free_size = [first], [], get_batch_size() - first.size
        for chunk in others:
            if chunk.size <= free_size and chunk.processor.key == first.processor.key:
                batch.append(chunk)
                free_size -= chunk.size
            else:
                self._chunks.append(chunk)
        return batch

    async def _wait_for_chunks(self, expected_count: int, timeout: float) -> None:
        """Waits for the clients of the last batch to send again, as each batch has a fixed cost."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while (
                    len(self._chunks) < expected_count
                    and sum(chunk.size for chunk in self._chunks) < get_batch_size()
                ):
                    self._chunk_added.clear()
                    await self._chunk_added.wait()


def _split_rows(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start, size, max_size = 0, 0, get_batch_size()
    for index, row in enumerate(rows):
        row_size = compute_size([row])
        if size and size + row_size > max_size:
            yield rows[start:index]
            start, size = index, 0
        size += row_size
    if rows:
        yield rows[start:]


def _process_isolated(processor: Processor, rows: Sequence[Row]) -> list:
    """Bisects a batch that raises, so that only the failing rows have an exception as result."""
    try:
        try:
            return processor.process_rows(rows)
        except RowLengthError:
            if len(rows) == 1:
                return [processor.reject_row(rows[0])]
            raise
    except Exception as error:
        if len(rows) == 1:
            return [error]
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [result for half in halves for result in _process_isolated(processor, half)]


def _resolve_future(future: asyncio.Future[list], results: list) -> None:
    if future.cancelled():
        return
    if error := next((result for result in results if isinstance(result, Exception)), None):
        future.set_exception(error)
    else:
        future.set_result(results)
