"""Downloads of encoders, the parser and corpora, against a loopback server."""

import hashlib
import json
import re
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

import saecon_jax
from saecon_jax import InputError
from saecon_jax.config.base import list_presets
from saecon_jax.datasets.catalog import CorpusFile, download_corpus_file
from saecon_jax.encoder import hub
from saecon_jax.encoder.pretrained import load_base
from saecon_jax.models.registry import load_model, resolve_config
from saecon_jax.models.storage import load_metadata, resolve_model_directory
from saecon_jax.runtime import downloads
from saecon_jax.schema import BUILT_IN_MODELS
from saecon_jax.text import parsing
from saecon_jax.training.building import load_build_config
from tests.support import SAMPLES

OLD_COMMIT, MAIN_COMMIT = "a" * 40, "b" * 40
REPOSITORY = "example/encoder"


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as the hub does, unless `server.on_request` is set."""

    def do_GET(self):
        self.server.paths.append(self.path)
        if self.server.on_request:
            self.server.on_request()
            self.server.released.wait()
            return
        revision, filename = re.search(r"/(?:revision|resolve)/(\w+)/?([^?]*)", self.path).groups()
        commit = MAIN_COMMIT if revision == "main" else revision
        siblings = [{"rfilename": name} for name in self.server.files]
        listing = json.dumps({"id": REPOSITORY, "sha": commit, "siblings": siblings}).encode()
        body = self.server.files.get(filename, listing)
        exists = commit in (OLD_COMMIT, MAIN_COMMIT)
        self.send_response(200 if exists else 404)
        if not exists:
            self.send_header("X-Error-Code", "RevisionNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        """Keeps requests out of the test output."""


@pytest.fixture
def server(tiny_encoder, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {path.name: path.read_bytes() for path in tiny_encoder.iterdir()}
        server.files["tokenizer.json"] = load_tokenizer_json(tiny_encoder)
        server.paths, server.on_request, server.released = [], None, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        constants = huggingface_hub.constants
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        api = huggingface_hub.HfApi(endpoint=server.url)
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        monkeypatch.setattr(parsing, "_get_package_url", lambda: f"{server.url}/parser.conda")
        monkeypatch.setenv("SAECON_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def load_tokenizer_json(directory):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(directory).backend_tokenizer.to_str().encode()


@pytest.fixture(params=["encoder", "parser", "corpus"])
def download(request, server):
    return {
        "encoder": lambda: hub.resolve_checkpoint(REPOSITORY),
        "parser": parsing.download_default_parser,
        "corpus": lambda: download_corpus_file(
            CorpusFile("example", f"{server.url}/rows.xml", "0" * 64)
        ),
    }[request.param]


def test_stalled_download_times_out(server, download, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05)
    server.on_request = lambda: None
    with pytest.raises(InputError) as raised:
        download()
    assert raised.value.code == "download_failed"
    assert "ReadTimeout" in raised.value.message


def test_ctrl_c_interrupts_a_stalled_download(server, download, request):
    # A shell starts a background job with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    thread_id = threading.get_ident()
    server.on_request = lambda: signal.pthread_kill(thread_id, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        download()


def test_pinned_encoder_ignores_the_main_branch(server, monkeypatch):
    monkeypatch.setitem(hub.PINNED_REVISIONS, REPOSITORY, OLD_COMMIT)
    assert hub.resolve_revision(REPOSITORY) == OLD_COMMIT


def test_explicit_revision_overrides_the_pinned_one(server, monkeypatch):
    monkeypatch.setitem(hub.PINNED_REVISIONS, REPOSITORY, OLD_COMMIT)
    assert hub.resolve_revision(f"{REPOSITORY}@main") == MAIN_COMMIT


def test_unknown_revision_is_named(server):
    with pytest.raises(InputError) as raised:
        hub.resolve_checkpoint(f"{REPOSITORY}@v9")
    assert raised.value.code == "file_not_found"
    assert "v9" in raised.value.message


@pytest.mark.parametrize("name", [REPOSITORY, f"{REPOSITORY}@{OLD_COMMIT}"])
@pytest.mark.parametrize("missing_file", ["tokenizer.json", "vocab.txt"])
def test_cached_encoder_makes_no_request(server, name, missing_file):
    del server.files[missing_file]
    hub.resolve_checkpoint(name)
    server.paths.clear()
    hub.resolve_checkpoint(name)
    assert server.paths == []


def test_hash_mismatch_gives_the_command_that_downloads_the_revision_again(server):
    with pytest.raises(InputError, match=f"--revision {OLD_COMMIT} --force-download"):
        load_base(f"{REPOSITORY}@{OLD_COMMIT}", "0" * 64)


def test_trained_model_records_its_encoders_commit(server, tiny_parser, tmp_path):
    settings = {"encoder.name": REPOSITORY, "encoder.parser": str(tiny_parser)}
    rows = SAMPLES / "comparisons.csv"
    saecon_jax.train(model="avgwe", train=rows, settings=settings, out=tmp_path / "model")
    assert load_metadata(tmp_path / "model").encoder.revision == MAIN_COMMIT


def test_built_model_loads_its_recorded_revision(server, tmp_path):
    directory = shutil.copytree(resolve_model_directory("fast"), tmp_path / "model")
    metadata = json.loads((directory / "model.json").read_text())
    metadata["network"]["encoder"], metadata["encoder"]["revision"] = REPOSITORY, OLD_COMMIT
    (directory / "model.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError) as raised:  # The server's weights are not those of `fast`.
        load_model(directory)
    assert OLD_COMMIT in raised.value.location


def test_every_shipped_encoder_is_pinned():
    configs = [resolve_config(None, name).model_dump() for name in list_presets()]
    names = {config["encoder"]["name"] for config in configs if "encoder" in config}
    names |= {config.get("graph", {}).get("clusters") for config in configs} - {None}
    directories = map(resolve_model_directory, BUILT_IN_MODELS)
    names |= {load_metadata(directory).network["encoder"] for directory in directories}
    names |= {load_build_config(name).network.encoder for name in list_presets("build")}
    assert names == set(hub.PINNED_REVISIONS)
