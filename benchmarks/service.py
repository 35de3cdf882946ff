"""Measures `saecon serve` against its file-to-file rate and against transformers behind FastAPI.

pip install -e '.[peers]'
SAECON_DATA=directory python -m benchmarks.service [--memory [REQUESTS]]

The servers listen on 127.0.0.1, and share the machine's cores with the clients.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

import saecon_jax
from benchmarks.speed.baselines import CORE_COUNT, SMALL_ENCODER, load_classifier
from benchmarks.timing import time_interleaved
from saecon_jax.cli.execution import run_command
from saecon_jax.service.config import API_KEY_VARIABLE

CLIENT_COUNT = 32
DATASETS = ("restaurants14", "compsent19")
SERVICE, FILE, PEER = "saecon serve", "predict_to_file", "transformers behind FastAPI"
_SAECON = "import sys; from saecon_jax.cli.main import main; sys.exit(main())"
_PEER = "from benchmarks.service import serve_peer; serve_peer()"


class Server(NamedTuple):
    """A running server."""

    port: int
    process: psutil.Process


class Client(NamedTuple):
    """A keep-alive connection. An HTTP library would take more CPU time from the server."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def time_request(self, path: str, body: object = None) -> float:
        """Returns the seconds until the whole response is read. Any status but 200 raises."""
        method, content = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n"
        )
        start_time = time.perf_counter()
        self.writer.write(head.encode() + content)
        headers = await self.reader.readuntil(b"\r\n\r\n")
        length = int(re.search(rb"(?i)content-length: (\d+)", headers)[1])
        response = await self.reader.readexactly(length)
        if not headers.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{path} returned {headers + response!r}")
        return time.perf_counter() - start_time


@asynccontextmanager
async def connect_client(server: Server) -> AsyncIterator[Client]:
    client = Client(*await asyncio.open_connection("127.0.0.1", server.port))
    try:
        yield client
    finally:
        client.writer.close()


@contextmanager
def start_server(script: str, *arguments: str) -> Iterator[Server]:
    """Runs `script` until the context exits. It must print its URL to standard error."""
    command, lines = [sys.executable, "-c", script, *arguments], []
    environment = os.environ | {API_KEY_VARIABLE: ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for line in process.stderr:
                if match := re.match(r"serving on http://127.0.0.1:(\d+)", line):
                    break
                lines.append(line)
            else:
                sys.exit("".join(lines))
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
            yield Server(int(match[1]), psutil.Process(process.pid))
        finally:
            process.terminate()
            process.wait()


def serve_peer() -> None:
    """Serves a text-classification pipeline on the encoder of `fast`, one call per request."""
    import torch
    import uvicorn
    from fastapi import FastAPI
    from transformers import AutoTokenizer, pipeline

    # Each core runs one request at a time, so that the threads do not oversubscribe the cores.
    torch.set_num_threads(1)
    slots, app = threading.Semaphore(CORE_COUNT), FastAPI()
    model, tokenizer = load_classifier(SMALL_ENCODER, "sdpa"), AutoTokenizer.from_pretrained
    classify = pipeline("text-classification", model, tokenizer=tokenizer(SMALL_ENCODER))

    @app.post("/v1/predict")
    def predict_rows(body: dict[str, list[dict[str, str]]]) -> dict:
        # A comparison has no entity markers, which favors the peer.
        inputs = [{"text": row["text"], "text_pair": row.get("aspect")} for row in body["rows"]]
        with slots:
            return {"rows": classify(inputs, top_k=None)}

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that exit handlers run.
    with socket.create_server(("127.0.0.1", 0)) as listener, suppress(KeyboardInterrupt):
        print(f"serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def send_rows(server: Server, rows: Iterable[dict]) -> list[float]:
    """Sends each row as a request, from `CLIENT_COUNT` clients, and returns the latencies."""
    pending = iter(rows)

    async def run_client() -> list[float]:
        async with connect_client(server) as client:
            return [await client.time_request("/v1/predict", {"rows": [row]}) for row in pending]

    by_client = await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    return [seconds for latencies in by_client for seconds in latencies]


def format_latencies(seconds: list[float]) -> str:
    """Returns the cells of p50 and p99."""
    return " | ".join(f"{value * 1000:,.0f}" for value in np.percentile(seconds, [50, 99]))


def load_rows(dataset: str, row_count: int | None = None) -> list[dict]:
    """Returns the first test rows of `dataset`, in file order and without offsets."""
    rows = saecon_jax.load_dataset(dataset, "test").select("^(text|aspect|entity_.)$")
    return rows[:row_count].to_dicts()


def measure_throughput(servers: dict[str, Server], arguments: argparse.Namespace) -> None:
    """Prints the rate of each server, and of `predict_to_file` on the same rows."""
    model, latencies = saecon_jax.load(arguments.model), defaultdict(list)

    def run_clients(name: str, rows: list[dict]) -> None:
        latencies[name] += asyncio.run(send_rows(servers[name], rows))

    print(f"| Rows | System | Rows/s | p50, ms | p99, ms | {SERVICE} / system (range) |")
    print("|---" * 6 + "|")
    for dataset in DATASETS:
        rows = load_rows(dataset, arguments.rows)
        with tempfile.TemporaryDirectory() as directory:
            paths = Path(directory, "in.csv"), Path(directory, "out.csv")
            pl.DataFrame(rows).write_csv(paths[0])
            functions = {name: partial(run_clients, name, rows) for name in servers}
            functions[FILE] = partial(model.predict_to_file, *paths, overwrite=True)
            functions[FILE]()
            for name in servers:
                run_clients(name, rows[: 2 * CLIENT_COUNT])
            latencies.clear()
            seconds = time_interleaved(functions, arguments.rounds)
        for name, durations in seconds.items():
            rate, ratios = len(rows) / np.median(durations), durations / seconds[SERVICE]
            cells = format_latencies(latencies[name]) if name in servers else " | "
            ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f}-{ratios.max():.2f})"
            print(f"| {dataset} | {name} | {rate:,.0f} | {cells} | {ratio} |", flush=True)


async def measure_interference(server: Server, document_count: int) -> None:
    """Prints the latency of small requests, alone and during one large `/v1/mine` request."""
    rows = load_rows(DATASETS[0])
    texts = list(dict.fromkeys(row["text"] for row in load_rows(DATASETS[1]) + rows))
    documents = [{"text": text} for text in texts[:document_count]]
    probes = {
        "/health": None,
        "/v1/predict": {"rows": rows[:1]},
        "/v1/mine": {"documents": [{"text": rows[0]["text"]}]},
    }
    idle, loaded = defaultdict(list), defaultdict(list)
    async with connect_client(server) as client:
        for path, body in [*probes.items()] * 20:
            idle[path].append(await client.time_request(path, body))
        async with connect_client(server) as other:
            large = asyncio.create_task(other.time_request("/v1/mine", {"documents": documents}))
            while not large.done():
                for path, body in probes.items():
                    loaded[path].append(await client.time_request(path, body))
                await asyncio.sleep(0.1)
    print(f"\nOne /v1/mine request of {len(documents):,} documents took {large.result():.1f} s.\n")
    print("| Small request | Alone: p50, ms | p99, ms | During it: p50, ms | p99, ms | Count |")
    print("|---" * 6 + "|")
    for path, seconds in loaded.items():
        cells = format_latencies(idle[path]), format_latencies(seconds), str(len(seconds))
        print(f"| {path} | {' | '.join(cells)} |", flush=True)


def measure_memory(server: Server, request_count: int) -> None:
    """Prints the resident memory after each tenth of the requests. No text occurs twice."""
    templates, step = load_rows(DATASETS[0]), max(request_count // 10, 1)
    rows = (
        row | {"text": f"{row['text']} Visit {index}."}
        for index in range(request_count)
        for row in [templates[index % len(templates)]]
    )
    print("\n| Requests | Resident memory, MB |\n|---|---|")
    for sent_count in range(step, request_count + 1, step):
        asyncio.run(send_rows(server, islice(rows, step)))
        print(f"| {sent_count:,} | {server.process.memory_info().rss / 1e6:.1f} |", flush=True)


def main(arguments: argparse.Namespace) -> None:
    logging.getLogger("saecon_jax").setLevel(logging.WARNING)
    with ExitStack() as stack:
        flags = ["serve", "--model", arguments.model, "--port", "0"]
        service = stack.enter_context(start_server(_SAECON, *flags))
        if arguments.memory:
            measure_memory(service, arguments.memory)
            return
        measure_throughput(
            {SERVICE: service, PEER: stack.enter_context(start_server(_PEER))}, arguments
        )
        asyncio.run(measure_interference(service, arguments.rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="fast", help="the peer always has the encoder of fast")
    parser.add_argument("--rows", type=int, default=800, help="of each dataset")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--memory", metavar="REQUESTS", type=int, nargs="?", const=100_000, help="only check memory"
    )
    raise SystemExit(run_command(partial(main, parser.parse_args())))
