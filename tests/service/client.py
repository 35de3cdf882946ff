"""Requests to a test server, and control over when it answers them."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx2
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client import REGISTRY

from saecon_jax.service.mining import DocumentMiner
from saecon_jax.service.prediction import RowPredictor

HEADERS = {"Authorization": "Bearer test-key"}
TIMEOUT = 120
BLOCKING_ROW = {"text": "The lid blocks."}


def create_client(listener):
    url = "http://{}:{}".format(*listener.getsockname())
    return httpx2.Client(base_url=url, headers=HEADERS, timeout=TIMEOUT, trust_env=False)


def post_json(client, path, **body):
    return client.post(path, json=body).raise_for_status().json()


def get_metric(name, **labels):
    return REGISTRY.get_sample_value(f"saecon_{name}", labels) or 0


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_rows_equal(rows, expected):
    assert all(set(row) == set(expected.columns) for row in rows)
    assert_frame_equal(pl.DataFrame(rows, expected.schema), expected, abs_tol=1e-4)


@contextmanager
def block_request(client, path, **body):
    """Holds the batch that has `BLOCKING_ROW` in its worker, and yields the response's future."""
    processor = DocumentMiner if path == "/v1/mine" else RowPredictor
    process_rows, started, released = processor.process_rows, threading.Event(), threading.Event()

    def wait_and_process(self, rows):
        if rows[0].get("text") == BLOCKING_ROW["text"]:
            started.set()
            assert released.wait(TIMEOUT)
        return process_rows(self, rows)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(processor, "process_rows", wait_and_process)
        future = pool.submit(client.post, path, json=body)
        try:
            assert started.wait(TIMEOUT)
            yield future
        finally:
            released.set()


def send_incomplete_request(client, headers, content=b""):
    """Returns the status of a request whose body is never finished."""
    address = client.base_url.host, client.base_url.port
    with closing(http.client.HTTPConnection(*address, timeout=TIMEOUT)) as connection:
        connection.putrequest("POST", "/v1/predict")
        for name, value in headers.items():
            connection.putheader(name, value)
        connection.endheaders(content)
        with connection.getresponse() as response:
            return response.status
