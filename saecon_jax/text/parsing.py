"""spaCy's dependency parser: downloading it and running it."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Int

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.ragged import Ragged
from saecon_jax.runtime.cache import ContentStore, atomic_write, get_cache_directory, hash_file
from saecon_jax.runtime.downloads import download_file

_log = logging.getLogger(__name__)

DEFAULT_PARSER = "en_core_web_sm"
_VERSION = "3.8.0"
_PACKAGE = f"spacy-model-{DEFAULT_PARSER}-{_VERSION}-pyhd8ed1ab_0.conda"
_SHA256 = "27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121"
_UNUSED_COMPONENTS = ("tagger", "attribute_ruler", "lemmatizer", "ner", "senter", "morphologizer")
_COLUMNS = ("start", "end", "head", "dependency")
_PARSE_LOCK = threading.Lock()
"""The end of a memory zone frees the vocabulary entries that another thread is still reading."""


class Parser:
    """Splits texts into words and parses them.

    Args:
        name: A directory, an installed spaCy pipeline, or the default, which is downloaded.

    Raises:
        InputError: The pipeline cannot be obtained, or has no parser.
    """

    def __init__(self, name: str | Path = DEFAULT_PARSER) -> None:
        import spacy

        source = Path(name).expanduser()
        if not source.is_dir() and name == DEFAULT_PARSER and not spacy.util.is_package(name):
            source = download_default_parser()
        try:
            pipeline = spacy.load(source if source.is_dir() else name, exclude=_UNUSED_COMPONENTS)
            self.labels = tuple(pipeline.pipe_labels["parser"])
        except (OSError, ValueError, KeyError):
            message = "not a spaCy pipeline with a parser; give the directory of its config.cfg"
            raise InputError(message, ErrorCode.INVALID_MODEL, "encoder.parser", name) from None
        self._pipeline = pipeline
        self._label_ids = {label: index for index, label in enumerate(self.labels)}

    def parse(self, texts: pl.Series, *, cache: bool = False) -> Ragged:
        """Returns the `start`, `end`, `head` and `dependency` label of each text's words.

        A root is its own head. With `cache`, parses are kept on disk for the next run.
        """
        trees = (self._parse_cached if cache else self._parse)(texts.to_list())
        columns = np.hstack([np.zeros((4, 0), np.int64), *trees])
        lengths = np.array([tree.shape[1] for tree in trees], np.int64)
        return Ragged.from_lengths(lengths, **dict(zip(_COLUMNS, columns, strict=True)))

    def save(self, directory: Path) -> None:
        """Writes the components in use, in spaCy's own pickle-free format."""
        self._pipeline.to_disk(directory)

    def _parse(self, texts: Sequence[str]) -> list[Int[np.ndarray, "4 _words"]]:
        trees = []
        # Without a memory zone, spaCy keeps every word that it sees and saves them with the model.
        with _PARSE_LOCK, self._pipeline.memory_zone():
            for document in self._pipeline.pipe(texts, batch_size=128):
                rows = [
                    (word.idx, word.idx + len(word), word.head.i, self._label_ids.get(word.dep_, 0))
                    for word in document
                ]
                trees.append(np.array(rows, np.int32).reshape(-1, 4).T)
        return trees

    def _parse_cached(self, texts: Sequence[str]) -> list[Int[np.ndarray, "4 _words"]]:
        files = sorted(path for path in Path(self._pipeline.path).rglob("*") if path.is_file())
        digest = hashlib.sha256("".join(map(hash_file, files)).encode()).hexdigest()
        store = ContentStore("parses", digest)
        store.fill(texts, str.encode, lambda missing: (t.tobytes() for t in self._parse(missing)))
        stored = store.read(map(str.encode, texts))
        return [np.frombuffer(value, np.int32).reshape(4, -1) for value in stored]


def download_default_parser() -> Path:
    """spaCy's pipelines are on no Python package index, but conda-forge has this one."""
    directory = get_cache_directory() / f"{DEFAULT_PARSER}-{_VERSION}"
    if not directory.is_dir():
        from rattler.package_streaming import extract

        _log.info("downloading the parser %s %s", DEFAULT_PARSER, _VERSION)
        try:
            archive = download_file(_get_package_url(), _SHA256, _PACKAGE)
            with atomic_write(directory) as temporary_directory:
                extract(archive, temporary_directory)
        except Exception as error:  # rattler's errors share no other base.
            if not directory.is_dir():  # A concurrent process may have extracted it.
                raise InputError(
                    f"could not download the parser {DEFAULT_PARSER} ({type(error).__name__}); "
                    f"check the network, or run: python -m spacy download {DEFAULT_PARSER}",
                    ErrorCode.DOWNLOAD_FAILED,
                    "encoder.parser",
                ) from None
    return directory / "site-packages" / DEFAULT_PARSER / directory.name


def _get_package_url() -> str:
    from rattler import Channel

    return f"{Channel('conda-forge').base_url}noarch/{_PACKAGE}"
