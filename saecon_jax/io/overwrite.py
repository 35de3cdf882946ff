"""Overwrite protection: a command replaces only its own unedited results.

After each write, a marker in the cache directory records the command and the file's SHA-256.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime.cache import get_cache_directory, hash_file


@dataclass(frozen=True)
class OverwritePolicy:
    """Decides which existing files a command may replace.

    Attributes:
        command: The command's name. Its Python equivalent uses the same name.
        input_paths: Files and directories that are never written to, whatever `overwrite` is.
        overwrite: Also replace files that are not the command's unedited results.
        result_hashes: The SHA-256 of files that count as unedited results without a marker.
    """

    command: str
    input_paths: tuple[Path, ...] = ()
    overwrite: bool = False
    result_hashes: tuple[str, ...] = ()

    def validate_path(self, path: Path) -> None:
        """Checks that the command may write a file at `path`.

        Raises:
            InputError: `path` is an input or a directory, or holds data that would be lost.
        """
        _validate_not_input(path, self.input_paths)
        if path.is_dir():
            message = "is a directory; give the path of a file"
            raise InputError(message, ErrorCode.INVALID_OUTPUT, location=path)
        if self.overwrite or not path.exists():
            return
        records = _read_marker(path) + [f"{self.command} {h}".encode() for h in self.result_hashes]
        if not (records and path.is_file() and self._format_record(path) in records):
            message = (
                f"exists and is not an unedited result of {self.command}; choose another output "
                "path, or replace it with `overwrite`"
            )
            raise InputError(message, ErrorCode.OUTPUT_EXISTS, "overwrite", path)

    def write_marker(self, path: Path, temporary_path: Path) -> None:
        """Records that `temporary_path` is about to become this command's result at `path`."""
        # The previous record stays, in case the process is killed before the rename. A missing
        # marker only makes the next run ask for `overwrite`, so it must not fail this one.
        with suppress(OSError):
            records = [*_read_marker(path)[-1:], self._format_record(temporary_path)]
            marker_path = _get_marker_path(path)
            marker_path.parent.mkdir(exist_ok=True)
            marker_path.write_bytes(b"\n".join(records))

    def _format_record(self, path: Path) -> bytes:
        return f"{self.command} {hash_file(path)}".encode()


def select_paths(*sources: object) -> tuple[Path, ...]:
    """Returns the absolute path, with `~` expanded, of each source that is a string or a path."""
    paths = (Path(source) for source in sources if isinstance(source, str | os.PathLike))
    return tuple(path.expanduser().absolute() for path in paths)


def _validate_not_input(path: Path, input_paths: Iterable[Path]) -> None:
    """Refuses a `path` that is an input file, standard input, or in an input directory."""
    input_stats = []
    for input_path in input_paths:
        if input_path.is_dir() and path.resolve().is_relative_to(input_path.resolve()):
            message = "is inside the input directory; choose a path outside it"
            raise InputError(message, ErrorCode.INVALID_OUTPUT, location=path)
        with suppress(OSError):
            input_stats.append(input_path.stat())
    with suppress(OSError):
        input_stats.append(os.fstat(0))
    if path.is_file() and any(os.path.samestat(path.stat(), stat) for stat in input_stats):
        message = "is also an input; choose another name for the output"
        raise InputError(message, ErrorCode.INVALID_OUTPUT, location=path)


def remove_marker(path: Path) -> None:
    """Deletes the marker of `path`, if there is one."""
    with suppress(OSError):
        _get_marker_path(path).unlink()


def _get_marker_path(path: Path) -> Path:
    # The last component is not resolved, because a write replaces a symbolic link itself.
    key = hashlib.sha256(os.fsencode(path.parent.resolve() / path.name)).hexdigest()
    return get_cache_directory() / "outputs" / key


def _read_marker(path: Path) -> list[bytes]:
    try:
        return _get_marker_path(path).read_bytes().splitlines()
    except OSError:
        return []
