"""The cache directory, atomic writes, and a content-addressed store for slow computations."""

import hashlib
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path

import platformdirs

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime.progress import progress_bar

_COMMIT_CHUNK_SIZE = 512
_LOCK_TIMEOUT_SECONDS = 120


def get_cache_directory() -> Path:
    """Returns `SAECON_CACHE` or the user's cache. It is private: entries derive from user text."""
    directory = Path(os.environ.get("SAECON_CACHE") or platformdirs.user_cache_dir("saecon-jax"))
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def hash_file(path: Path) -> str:
    """Returns the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path, for a file or directory, that replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        temporary_path.replace(path)


class ContentStore:
    """Values keyed by the hash of their input, in SQLite so that concurrent runs can share them.

    Args:
        name: The file name's prefix, and the progress bar's label.
        producer: A hash of everything besides an item's content that determines its value.
    """

    def __init__(self, name: str, producer: str) -> None:
        self._name = name
        self._path = get_cache_directory() / f"{name}-{producer[:24]}.sqlite"

    def fill[Item](
        self,
        items: Iterable[Item],
        content: Callable[[Item], bytes],
        compute: Callable[[Sequence[Item]], Iterable[bytes]],
    ) -> None:
        """Computes and stores the values that are missing or corrupt."""
        items_by_key = {_hash_content(content(item)): item for item in items}
        with self._connect() as database:
            missing = [key for key in items_by_key if _read_value(database, key) is None]
            with progress_bar(f"Computing {self._name}", len(missing)) as advance:
                for keys in batched(missing, _COMMIT_CHUNK_SIZE):
                    values = list(compute([items_by_key[key] for key in keys]))
                    with database:
                        database.executemany(
                            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
                            zip(keys, map(zlib.crc32, values), values, strict=True),
                        )
                    advance(len(keys))

    def read(self, contents: Iterable[bytes]) -> list[bytes]:
        """Returns the values of `contents`, which `fill` must have stored."""
        with self._connect() as database:
            values = [_read_value(database, _hash_content(content)) for content in contents]
        if None in values:
            message = "cache entries were deleted while in use; run again to recompute them"
            raise InputError(message, ErrorCode.STORAGE_FAILED, location=self._path)
        return [value for value in values if value is not None]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS)) as database:
                database.execute("PRAGMA page_size = 16384")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, crc INT, value BLOB)"
                )
                yield database
        except sqlite3.DatabaseError as error:
            message = f"{error}; check the free space, or delete this cache file"
            raise InputError(message, ErrorCode.STORAGE_FAILED, location=self._path) from None


def _hash_content(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _read_value(database: sqlite3.Connection, key: bytes) -> bytes | None:
    row = database.execute("SELECT crc, value FROM entries WHERE key = ?", (key,)).fetchone()
    return row[1] if row and zlib.crc32(row[1]) == row[0] else None
