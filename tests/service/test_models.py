"""Models other than the joint one behind the engine, and a `Predictor` shared by threads."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prometheus_client import REGISTRY

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.runtime import devices
from saecon_jax.service.config import ServiceConfig
from saecon_jax.service.engine import Engine
from tests.training.runs import STORED


async def is_disconnected():
    return False


def fail_download():
    raise InputError("could not download the encoder", ErrorCode.DOWNLOAD_FAILED)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("saecon", {"entity_a": "old oak", "entity_b": "pine"}),
        pytest.param("sgml", {"category": "price"}, marks=pytest.mark.large),
        ("majority", {"entity_a": "oak", "entity_b": "pine"}),
    ],
)
def test_model_without_mining_predicts_with_fixed_shapes(monkeypatch, name, fields):
    monkeypatch.setattr(devices, "CPU_TOKEN_BUDGET", 128)
    served, model = (saecon_jax.load(STORED / f"{name}-format-1") for _ in range(2))
    monkeypatch.setattr(served, "get_mining_pipelines", fail_download)
    engine = Engine(served, ServiceConfig())
    count = REGISTRY.get_sample_value("saecon_compilations_total")
    lengths = [0] * 30 + np.random.default_rng(0).integers(55, size=10).tolist()
    rows = [{"text": f"old oak {'a ' * n}pine {i}"} | fields for i, n in enumerate(lengths)]
    actual = json.loads(asyncio.run(engine.predict(rows, is_disconnected)))["rows"]
    assert REGISTRY.get_sample_value("saecon_compilations_total") == count
    assert not engine.mine_schemas
    expected = model.predict(rows)
    assert_frame_equal(pl.DataFrame(actual, expected.schema), expected, abs_tol=1e-4)


def test_threads_get_the_results_of_sequential_calls():
    model = saecon_jax.load(STORED / "saecon-format-1")
    # Unseen words make spaCy add vocabulary entries, which it frees after each call.
    inputs = [[f"Oak w{i}x{j} beats pine." for j in range(40)] for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda texts: model.compare(texts, "oak", "pine"), inputs))
    assert actual == [model.compare(texts, "oak", "pine") for texts in inputs]
