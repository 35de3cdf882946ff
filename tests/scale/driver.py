"""Starts Ray, mines while a worker is killed, predicts, and runs two functions that fail."""

import os
import sys
from pathlib import Path
from unittest import mock

import polars as pl
import psutil
import ray

from saecon_jax.cli.main import main
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime import cluster

map_batches = cluster.Cluster.map_batches
killed_workers = []


def map_batches_and_kill_worker(*arguments):
    results = map_batches(*arguments)
    yield next(results)
    children = psutil.Process().children(recursive=True)
    workers = [child for child in children if "MapWorker" in "".join(child.cmdline()[:1])]
    assert len(workers) == 2
    workers[0].kill()
    killed_workers.append(workers[0])
    yield from results


def raise_error():
    raise InputError("message", ErrorCode.INVALID_MODEL, "model", "some/path")


def crash():
    os._exit(1)


ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
assert ray.util.get_node_ip_address() == "127.0.0.1"
with mock.patch.object(cluster.Cluster, "map_batches", map_batches_and_kill_worker):
    assert main(["mine", "reviews", "--out", "cluster", "--ray", "auto"]) == 0
assert len(killed_workers) == 1
model = ["--model", sys.argv[1]]
assert main(["predict", "comparisons", *model, "--out=cluster/predictions.csv", "--workers=1"]) == 0

cluster.MAX_TASK_RETRIES = cluster.MAX_WORKER_RESTARTS = 0  # A restart takes seconds.
for build_function in (raise_error, crash):
    try:
        list(cluster.Cluster(workers=1).map_batches(build_function, lambda: [pl.DataFrame([[1]])]))
    except InputError as error:
        fields = f"{error.code} {error.parameter} {error.location}"
        Path(f"{build_function.__name__}.txt").write_text(fields)
