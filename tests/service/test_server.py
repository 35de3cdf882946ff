"""The service over HTTP, on one server that runs in this process."""

import gc
import json
import logging
import os
import queue
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import requests
import schemathesis
import uvicorn
from hypothesis import HealthCheck, given, settings
from jsonschema import Draft202012Validator
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import saecon_jax
from saecon_jax.runtime import devices
from saecon_jax.service import server as server_module
from saecon_jax.service.app import create_app
from saecon_jax.service.config import API_KEY_VARIABLE, ServiceConfig
from saecon_jax.service.engine import Engine
from saecon_jax.service.mining import DocumentMiner
from saecon_jax.service.prediction import RowPredictor
from saecon_jax.training import building
from tests.service.client import (
    BLOCKING_ROW,
    HEADERS,
    TIMEOUT,
    assert_rows_equal,
    block_request,
    create_client,
    get_metric,
    post_json,
    send_incomplete_request,
    wait_until,
)
from tests.support import SAMPLES, perturb_params

CONFIG = ServiceConfig(port=0, max_body_bytes=200_000, max_rows=400, max_large_requests=1)
TOKEN_BUDGET = 256
ROW = {"text": "The lid leaks.", "aspect": "lid"}
LARGE_DOCUMENTS = [BLOCKING_ROW, {"text": " " * (32 * TOKEN_BUDGET)}]
REVIEWS = pl.read_csv(SAMPLES / "reviews.csv").select("text", "product").to_dicts()
LISTS = {"aspects": {"battery": ["charge"], "price": []}, "entities": ["Orly K5", "Vesk M2"]}
LISTS["themes"] = {"power": ["battery"]}


@pytest.fixture(scope="module", autouse=True)
def small_token_budget():
    """Leaves three shapes to compile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "CPU_TOKEN_BUDGET", TOKEN_BUDGET)
        yield


@pytest.fixture(scope="module")
def model_directory(build_tiny):
    """A joint model with random weights, and thresholds at which it finds some opinions."""

    def randomize_weights(model, *_):
        model.network = perturb_params(model.network)

    thresholds = dict.fromkeys(("aspect", "opinion", "entity", "phrase", "link"), 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "fit_network", randomize_weights)
        patch.setattr(building, "_calibrate", lambda *_: None)
        return build_tiny({"network.max_tokens": 128, "network.thresholds": thresholds})


@pytest.fixture(scope="module")
def model(model_directory):
    return saecon_jax.load(model_directory)


@pytest.fixture(scope="module")
def engine(model_directory):
    return Engine(saecon_jax.load(model_directory), CONFIG)


@pytest.fixture(scope="module")
def client(engine):
    app = create_app(engine, CONFIG, "test-key")
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with server_module.open_listener(CONFIG, None) as listener, ThreadPoolExecutor() as pool:
        pool.submit(server.run, [listener])
        with create_client(listener) as client:
            yield client
        server.should_exit = True


@pytest.fixture(scope="module")
def openapi(client):
    return client.get("/openapi.json").json()


def test_no_request_size_causes_a_compilation(client):
    count, random = get_metric("compilations_total"), np.random.default_rng(0)
    for row_count, max_words in [(1, 2), (200, 3), (3, 60), (12, 100), (1, 1000)]:
        lengths = random.integers(max_words // 2, max_words, row_count)
        texts = [f"{'so ' * length}lid cap {index}" for index, length in enumerate(lengths)]
        for fields in ({"aspect": "lid"}, {"entity_a": "so", "entity_b": "cap"}):
            post_json(client, "/v1/predict", rows=[{"text": text} | fields for text in texts])
        post_json(client, "/v1/mine", documents=[{"text": t} for t in texts], aspects=["lid"])
    assert count > 0
    assert get_metric("compilations_total") == count


@pytest.mark.parametrize("name", ["aspects.csv", "comparisons.csv"])
def test_predict_returns_the_rows_of_the_library(client, model, name):
    rows = pl.read_csv(SAMPLES / name).select(pl.exclude("label", "review_id"))
    actual = post_json(client, "/v1/predict", rows=rows.to_dicts())["rows"]
    assert_rows_equal(actual, model.predict(rows))


@pytest.mark.parametrize("lists", [{}, LISTS], ids=["tagged", "listed"])
def test_mine_returns_the_tables_of_the_library(client, model, lists):
    documents = [*REVIEWS, {"text": None}, {"text": "Der Deckel ist leider nicht dicht."}]
    documents.append({"text": "The battery died. " + "We went home.".ljust(50) * 110})
    actual = post_json(client, "/v1/mine", documents=documents, **lists)
    expected = model.mine(documents, **lists)
    assert len(expected.aspects)
    assert len(expected.comparisons)
    assert list(actual) == ["aspects", "comparisons", "documents"]
    for name, rows in actual.items():
        assert_rows_equal(rows, getattr(expected, name))


def test_invalid_row_gets_a_status_among_valid_rows(client):
    pair = {"text": "Oak beats pine.", "entity_a": "oak"}
    cases = [
        (ROW, "ok"),
        ({}, "empty_text"),
        (pair | {"entity_b": "pine"}, "ok"),
        (pair, "not_found"),
        (pair | {"entity_b": "OAK"}, "same_entity"),
        (ROW | {"text": None}, "empty_text"),
        (ROW | {"aspect_start": 0, "aspect_end": 3}, "bad_offsets"),
        ({"text": ROW["text"], "opinion": "leaks", "opinion_start": 8}, "ok"),
        (ROW | {"text": "The lid " + "\u2a00" * 700}, "too_long"),
        (ROW | {"text": "The lid \ud83d"}, "ok"),
    ]
    content = json.dumps({"rows": [row for row, _ in cases]})
    response = client.post(
        "/v1/predict", content=content, headers={"Content-Type": "application/json"}
    )
    assert [row["status"] for row in response.json()["rows"]] == [status for _, status in cases]


def test_document_that_exceeds_the_compiled_shapes_is_too_long(client):
    texts = [ROW["text"], "The lid " + "\u2a00" * 700, ROW["text"]]
    tables = post_json(client, "/v1/mine", documents=[{"text": t} for t in texts], aspects=["lid"])
    assert [row["status"] for row in tables["documents"]] == ["ok", "too_long", "ok"]
    assert {row["document"] for row in tables["aspects"]} == {1, 3}


def test_empty_request_returns_empty_tables(client):
    assert post_json(client, "/v1/predict", rows=[]) == {"rows": []}
    assert not any(post_json(client, "/v1/mine", documents=[]).values())


def test_path_of_an_existing_file_is_a_text(client):
    path = str(SAMPLES / "reviews.csv")
    documents = post_json(client, "/v1/mine", documents=[{"text": path}])["documents"]
    assert [row["text"] for row in documents] == [path]


@pytest.mark.parametrize(
    ("path", "body", "location"),
    [
        ("predict", {}, ["rows"]),
        ("predict", {"rows": [ROW, {"text": 5}]}, ["rows", 1, "text"]),
        ("predict", {"rows": [ROW | {"aspcet": "lid"}]}, ["rows", 0, "aspcet"]),
        ("predict", {"rows": [ROW, {"text": "a", "category": "b"}]}, ["rows", 1, "category"]),
        ("mine", {"documents": ["text"]}, ["documents", 0]),
        ("mine", {"documents": [{}], "aspects": str(SAMPLES / "aspects.csv")}, ["aspects"]),
        ("mine", {"documents": [{}], "aspects": []}, ["aspects"]),
        ("mine", {"documents": [{}], "entities": {"a": ["c"], "b": ["c"]}}, ["entities"]),
    ],
)
def test_invalid_request_names_the_field(client, path, body, location):
    response = client.post(f"/v1/{path}", json=body)
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["body", *location]


@pytest.mark.parametrize(
    "content",
    [b"", b'{"rows": [', b"\xff\xfe\xfd", b'{"rows": NaN}', b'{"\\ud800": 1}', b"[" * 100_000],
    ids=["empty", "truncated", "binary", "nan", "surrogate", "nested"],
)
@pytest.mark.parametrize("content_type", ["application/json", "text/plain"])
def test_malformed_body_is_a_client_error(client, content, content_type):
    response = client.post("/v1/predict", content=content, headers={"Content-Type": content_type})
    assert response.status_code in (400, 422)
    assert response.json()["detail"][0]["loc"][0] == "body"


@pytest.mark.parametrize(("path", "field"), [("predict", "rows"), ("mine", "documents")])
def test_too_many_rows_give_413(client, path, field):
    response = client.post(f"/v1/{path}", json={field: [{}] * (CONFIG.max_rows + 1)})
    assert response.status_code == 413
    assert response.json()["detail"][0]["loc"] == ["body", field]


def test_declared_length_over_the_limit_gives_413_without_the_body(client):
    headers = HEADERS | {"Content-Length": CONFIG.max_body_bytes + 1}
    assert send_incomplete_request(client, headers) == 413


def test_chunked_body_gives_413_before_its_end(client):
    size, headers = CONFIG.max_body_bytes + 1, HEADERS | {"Transfer-Encoding": "chunked"}
    assert send_incomplete_request(client, headers, b"%x\r\n%b\r\n" % (size, b" " * size)) == 413


@pytest.mark.parametrize("value", [None, "Bearer wrong", "Basic test-key", "Bearer \xe9"])
def test_missing_or_wrong_key_gives_401_without_the_body(client, value):
    headers = {"Content-Length": 10} | ({"Authorization": value} if value else {})
    assert send_incomplete_request(client, headers) == 401


@pytest.mark.parametrize(
    ("path", "expected"), [("/health", 200), ("/docs", 200), ("/metrics", 401), ("/v1/mine", 401)]
)
def test_only_health_and_documentation_are_public(client, path, expected):
    assert client.get(path, headers={"Authorization": ""}).status_code == expected


def test_documentation_page_loads_only_local_files(client):
    page = client.get("/docs").text
    urls = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert "//" not in page
    assert len(urls) >= 3
    for url in urls:
        assert client.get(url, headers={"Authorization": ""}).status_code == 200


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("predict", {"rows": [ROW, {"text": "a b", "entity_a": "a", "entity_b": "b"}, {}]}),
        ("mine", {"documents": REVIEWS[:8]}),
    ],
)
def test_response_matches_its_schema(client, openapi, name, body):
    schema = openapi | {"$ref": f"#/components/schemas/{name.title()}Response"}
    Draft202012Validator(schema).validate(post_json(client, f"/v1/{name}", **body))


def test_concurrent_requests_share_a_batch(client, model):
    rows = [{"text": f"The lid leaks {'a lot ' * count}", "aspect": "lid"} for count in range(8)]
    with ThreadPoolExecutor(len(rows)) as pool:
        with block_request(client, "/v1/predict", rows=[BLOCKING_ROW]):
            batch_count = get_metric("batch_rows_count", queue="predict_small")
            responses = pool.map(lambda row: post_json(client, "/v1/predict", rows=[row]), rows)
            wait_until(lambda: get_metric("queued_requests", queue="predict_small") > len(rows))
        actual = [response["rows"][0] for response in responses]
    assert get_metric("batch_rows_count", queue="predict_small") == batch_count + 1
    assert_rows_equal(actual, model.predict(rows))


def test_documents_of_a_shared_batch_return_to_their_requests(engine):
    miners = [DocumentMiner(engine._mining_pipelines, [ROW] * n, None, ["lid"]) for n in (2, 1)]
    results = miners[0].process_rows(miners[0].rows + miners[1].rows)
    expected = miners[1].build_tables(miners[1].process_rows(miners[1].rows))
    assert miners[0].key == miners[1].key
    assert len(expected["aspects"])
    for name, table in miners[1].build_tables(results[2:]).items():
        assert_frame_equal(table, expected[name], abs_tol=1e-4)


def test_large_mine_request_does_not_block_small_requests(client):
    with block_request(client, "/v1/mine", documents=LARGE_DOCUMENTS) as large:
        assert client.get("/health").status_code == 200
        assert post_json(client, "/v1/predict", rows=[ROW])["rows"]
        assert post_json(client, "/v1/mine", documents=REVIEWS[:1])["documents"]
        assert not large.done()
    assert large.result().status_code == 200


def test_full_queue_gives_503_until_it_has_capacity(client):
    body = {"documents": LARGE_DOCUMENTS[1:]}
    with block_request(client, "/v1/mine", documents=LARGE_DOCUMENTS):
        response = client.post("/v1/mine", json=body)
    assert response.status_code == 503
    assert int(response.headers["Retry-After"]) > 0
    assert client.post("/v1/mine", json=body).status_code == 200


def test_unexpected_error_is_logged_without_the_text(client, monkeypatch, caplog):
    def raise_error(self, rows):
        raise KeyError(rows[0]["text"])

    monkeypatch.setattr(RowPredictor, "process_rows", raise_error)
    with caplog.at_level(logging.INFO):
        response = client.post("/v1/predict", json={"rows": [ROW]})
    assert response.status_code == 500
    assert "KeyError" in caplog.text
    assert ROW["text"] not in caplog.text + response.text


def test_metrics_count_requests_rows_and_latencies(client):
    def read_metrics():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before = read_metrics()
    post_json(client, "/v1/predict", rows=[ROW, ROW, {}])
    client.get("/unknown/path")
    increases = {key: value - before.get(key, 0) for key, value in read_metrics().items()}
    assert increases["saecon_requests_total", "200", "/v1/predict"] == 1
    assert increases["saecon_requests_total", "404", "other"] == 1
    assert increases["saecon_rows_total", "/v1/predict", "ok"] == 2
    assert increases["saecon_request_seconds_count", "/v1/predict"] == 1


@pytest.mark.parametrize("path", ["/v1/predict", "/v1/mine"])
@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_generated_requests_cause_no_server_error(client, openapi, path, mode):
    operation = schemathesis.openapi.from_dict(openapi)[path]["POST"]
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    @given(operation.as_strategy(generation_mode=mode))
    @settings(max_examples=10, suppress_health_check=list(HealthCheck))
    def send_request(case):
        case.call_and_validate(str(client.base_url), session, HEADERS, checks=checks)

    with requests.Session() as session:
        session.trust_env = False  # A proxy must not receive the requests.
        send_request()


def test_sigterm_finishes_the_request_in_flight(run_cli, model_directory, monkeypatch):
    listeners, open_listener = queue.Queue(), server_module.open_listener

    def record_listener(*arguments):
        listeners.put(listener := open_listener(*arguments))
        return listener

    def terminate_during_request():
        listener = listeners.get(timeout=TIMEOUT)
        with create_client(listener) as client:
            try:
                client.get("/health", params={"text": ROW["text"]}).raise_for_status()
                with block_request(client, "/v1/predict", rows=[BLOCKING_ROW, ROW]) as future:
                    os.kill(os.getpid(), signal.SIGTERM)
                    wait_until(lambda: listener.fileno() == -1)
            finally:
                if listener.fileno() != -1:
                    os.kill(os.getpid(), signal.SIGTERM)
        return future.result()

    monkeypatch.setattr(server_module, "open_listener", record_listener)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
    with ThreadPoolExecutor() as pool:
        response = pool.submit(terminate_during_request)
        status, stdout, stderr = run_cli("serve", "--model", model_directory, "--port", 0)
    assert status == 0
    assert response.result().json()["rows"][1]["status"] == "ok"
    assert "serving on http://127.0.0.1:" in stderr
    assert "leaks" not in stdout + stderr
