import sqlite3
import stat
from contextlib import closing

import pytest

from saecon_jax import InputError
from saecon_jax.runtime.cache import ContentStore, atomic_write, get_cache_directory


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAECON_CACHE", str(tmp_path / "cache"))


def fill_store(store, items):
    """Stores each item in upper case, and returns the items that were computed."""
    computed = []
    store.fill(items, bytes, lambda missing: computed.extend(missing) or map(bytes.upper, missing))
    return computed


def test_cache_directory_is_private():
    assert stat.S_IMODE(get_cache_directory().stat().st_mode) == 0o700


def test_store_computes_only_missing_values():
    store = ContentStore("test", "producer")
    assert fill_store(store, [b"a", b"b", b"a"]) == [b"a", b"b"]
    assert fill_store(store, [b"b", b"c"]) == [b"c"]
    assert store.read([b"c", b"a"]) == [b"C", b"A"]


def test_producers_share_no_values():
    fill_store(ContentStore("test", "first"), [b"a"])
    assert fill_store(ContentStore("test", "second"), [b"a"]) == [b"a"]


def test_corrupt_value_is_recomputed():
    fill_store(store := ContentStore("test", "producer"), [b"abc"])
    [path] = get_cache_directory().iterdir()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE entries SET value = substr(value, 1, 1)")
    assert fill_store(store, [b"abc"]) == [b"abc"]


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["emptied", "corrupt"])
def test_unreadable_store_names_its_file(content):
    fill_store(store := ContentStore("test", "producer"), [b"a"])
    [path] = get_cache_directory().iterdir()
    path.write_bytes(content)
    with pytest.raises(InputError) as raised:
        store.read([b"a"])
    assert raised.value.code == "storage_failed"
    assert raised.value.location == str(path)


def test_failed_atomic_write_keeps_the_previous_file(tmp_path):
    (path := tmp_path / "file").write_text("previous")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
