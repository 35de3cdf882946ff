"""The queue's scheduling, with a processor that records its batches."""

import asyncio
from dataclasses import dataclass

import pytest
from starlette.requests import ClientDisconnect

from saecon_jax.service.batching import BatchQueue, get_batch_size


@dataclass
class RecordingProcessor:
    key: str
    batches: list[str]

    def process_rows(self, rows):
        self.batches.append(names := "".join(row["text"][0] for row in rows))
        if "!" in names:
            raise ValueError
        return list(names.upper())


def run_requests(requests, *, row_size=1, is_disconnected=False):
    """Sends each key and its row names concurrently, and returns the results and the batches."""
    batches, queue = [], BatchQueue("test", len(requests))

    async def check_connection():
        return is_disconnected

    async def gather_results():
        calls = (
            queue.process_rows(
                RecordingProcessor(key, batches),
                [{"text": name * row_size} for name in names],
                check_connection,
            )
            for key, names in requests
        )
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather_results()), batches


def test_only_requests_with_equal_keys_share_a_batch():
    results, batches = run_requests([("x", "ab"), ("y", "c"), ("x", "d")])
    assert results == [["A", "B"], ["C"], ["D"]]
    assert batches == ["abd", "c"]


def test_requests_of_several_batches_alternate():
    results, batches = run_requests([("x", "abc"), ("x", "de")], row_size=get_batch_size())
    assert results == [["A", "B", "C"], ["D", "E"]]
    assert batches == list("adbec")


def test_failing_row_fails_only_its_request():
    (first, second, third), _ = run_requests([("x", "a"), ("x", "b!"), ("x", "c")])
    assert isinstance(second, ValueError)
    assert first + third == ["A", "C"]


@pytest.mark.parametrize(("is_disconnected", "expected"), [(True, ["a"]), (False, ["a", "b"])])
def test_disconnect_stops_a_request_between_batches(is_disconnected, expected):
    options = {"row_size": get_batch_size(), "is_disconnected": is_disconnected}
    [result], batches = run_requests([("x", "ab")], **options)
    assert isinstance(result, ClientDisconnect) == is_disconnected
    assert batches == expected
