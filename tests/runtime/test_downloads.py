"""Verified downloads, against a loopback server."""

import hashlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from saecon_jax import InputError
from saecon_jax.datasets.catalog import CorpusFile, download_corpus_file
from saecon_jax.runtime.downloads import download_file

SHA256 = hashlib.sha256(b"complete").hexdigest()


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("SAECON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SAECON_DATA", str(tmp_path))
    (tmp_path / "a.xml").write_text("complete")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a.xml"
        server.shutdown()


def test_download_is_cached(url, tmp_path):
    path = download_file(url, SHA256, "a.xml")
    (tmp_path / "a.xml").unlink()
    assert download_file(url, SHA256, "a.xml") == path
    assert path.read_text() == "complete"


def test_truncated_download_fails_and_is_not_cached(url, tmp_path):
    file = CorpusFile("corpus", url, SHA256)
    (tmp_path / "a.xml").write_text("compl")
    with pytest.raises(InputError) as raised:
        download_corpus_file(file)
    assert raised.value.code == "download_failed"
    assert "$SAECON_DATA/corpus/a.xml" in raised.value.message
    (tmp_path / "a.xml").write_text("complete")
    assert download_corpus_file(file).read_text() == "complete"


def test_local_corpus_file_takes_precedence_over_the_cache(url, tmp_path):
    download_corpus_file(file := CorpusFile("corpus", url, SHA256))
    (tmp_path / "corpus").mkdir()
    local_path = (tmp_path / "a.xml").rename(tmp_path / "corpus/a.xml")
    assert download_corpus_file(file) == local_path
