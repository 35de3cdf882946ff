"""The public corpora of `catalog.toml`, read from `SAECON_DATA` or downloaded."""

import logging
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from saecon_jax.datasets.pixie import read_masked_rows, read_pixie
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import normalize_labels, open_table
from saecon_jax.io.semeval import is_semeval, read_semeval, read_sentences_with_terms
from saecon_jax.io.table import Table
from saecon_jax.runtime.cache import hash_file
from saecon_jax.runtime.downloads import download_file
from saecon_jax.schema import Task

_log = logging.getLogger(__name__)

Split = Literal["train", "dev", "test"]

_SPLITS = ("train", "dev", "test")
_IDENTITY_COLUMNS = ("aspect", "aspect_start", "category", "label")


class CorpusFile(NamedTuple):
    """A file's directory under `SAECON_DATA`, its URL and its hash."""

    directory: str
    url: str
    sha256: str


class Dataset(NamedTuple):
    """A corpus's files. `categories` selects an XML file's categories instead of its terms."""

    train: CorpusFile
    test: CorpusFile | None = None
    dev: CorpusFile | None = None
    categories: bool = False


def _parse_datasets(entries: dict[str, Any]) -> dict[str, Dataset]:
    datasets = {}
    for name, entry in entries.items():
        files = {split: CorpusFile(**entry[split]) for split in _SPLITS if split in entry}
        datasets[name] = Dataset(**files, categories=entry.get("categories", False))
        if entry.get("with_categories"):
            datasets[f"{name}-categories"] = Dataset(**files, categories=True)
    return datasets


_CATALOG = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
DATASETS = _parse_datasets(_CATALOG["datasets"])
OPINION_LEXICON = {name: CorpusFile(**entry) for name, entry in _CATALOG["lexicon"].items()}
REVIEW_FILES = {
    name: CorpusFile(name.rpartition("/")[0], **entry)
    for name, entry in _CATALOG["reviews"].items()
}


def load_dataset(name: str, split: Split) -> pl.DataFrame:
    """Loads one split of a public corpus from `SAECON_DATA`, or downloads and caches it.

    Args:
        name: A corpus, such as `compsent19`, `laptops14` or `sentihood`, in any letter case.
        split: `train`, `test` or, for the corpora that have one, `dev`.

    Returns:
        One row per example, as `train`, `Predictor.predict` and `Predictor.evaluate` accept it.
        The columns are `text`; then `entity_a` and `entity_b`, or `aspect`, or `category` with an
        optional `target`; and `label`. Where the corpus has offsets, they are integer columns
        such as `aspect_start` and `aspect_end`, in code points. Its other columns are kept.

    Raises:
        InputError: The corpus or the split does not exist, or the download failed.
    """
    table = load_corpus_table(name, split)
    frame = table.frame.rename({source: column for column, source in table.aliases.items()})
    return frame.with_columns(
        pl.col("^(entity_a|entity_b|aspect|target)_(start|end)$").cast(pl.Int64),
        label=normalize_labels(table.get_strings("label")),
    )


def get_dataset(name: str) -> Dataset:
    """Returns the catalog's entry for `name`, in any letter case."""
    if (dataset := DATASETS.get(name.strip().lower())) is None:
        message = f"unknown dataset {name!r}; use one of {', '.join(DATASETS)}"
        raise InputError(message, ErrorCode.INVALID_VALUE, "dataset")
    return dataset


def load_corpus_table(name: str, split: Split) -> Table:
    """Loads one split of a corpus, with each row's location in its file."""
    dataset = get_dataset(name)
    if split not in _SPLITS or (file := getattr(dataset, split)) is None:
        message = f"{name} has no {split} split; give a file of your own"
        raise InputError(message, ErrorCode.INVALID_VALUE, "split")
    path = download_corpus_file(file)
    if is_semeval(path):
        return read_semeval(path, categories=dataset.categories)
    return read_pixie(path) if file.directory == "pixie" else open_table(path, tuple(Task))[0]


def load_training_tables(names: Sequence[str]) -> list[Table]:
    """Loads the corpora's distinct training rows, without the sentences of their test splits.

    The corpora overlap: SemEval-2016's training file contains all of 2015's test file.
    """
    test_tables = [load_corpus_table(name, "test") for name in names if get_dataset(name).test]
    test_keys = {key for t in test_tables for key in get_sentence_keys(t.get_strings("text"))}
    seen_rows: set[tuple[str | None, ...]] = set()
    tables = []
    for name in names:
        table, indices = load_corpus_table(name, "train"), []
        keys = get_sentence_keys(table.get_strings("text"))
        rows = zip(keys, *map(table.get_strings, _IDENTITY_COLUMNS), strict=True)
        for index, row in enumerate(rows):
            if row[0] not in test_keys and row not in seen_rows:
                seen_rows.add(row)
                indices.append(index)
        tables.append(table.take(np.array(indices, dtype=int)))
    return tables


def load_test_sentence_keys() -> set[str]:
    """Returns the key of every sentence in any test file, including those that have no row."""
    texts: list[str] = []
    for file, name in {d.test: name for name, d in DATASETS.items() if d.test}.items():
        path = download_corpus_file(file)
        if is_semeval(path):
            texts += [text for text, _ in read_sentences_with_terms(path)]
        elif file.directory == "pixie":
            texts += [row.text for row in read_masked_rows(path)]
        else:
            texts += load_corpus_table(name, "test").get_strings("text").to_list()
    return set(get_sentence_keys(texts))


def get_sentence_keys(texts: Sequence[str] | pl.Series) -> pl.Series:
    """Returns the keys by which sentences are compared: their word characters, in lower case."""
    return pl.Series(texts, dtype=pl.String).str.to_lowercase().str.replace_all(r"\W+", "")


def download_corpus_file(file: CorpusFile) -> Path:
    """Returns the file under `SAECON_DATA` if it is there, and otherwise a verified download."""
    name = f"{file.directory}/{file.url.rpartition('/')[2]}"
    root = os.environ.get("SAECON_DATA")
    if root and (path := Path(root).expanduser() / name).is_file():
        if hash_file(path) != file.sha256:
            _log.warning("%s is not the published file, so scores on it are not comparable", path)
        return path
    try:
        return download_file(file.url, file.sha256, f"data/{name}")
    except (OSError, ValueError) as error:
        message = (
            f"download from {file.url} failed ({type(error).__name__}); "
            f"try again, or save it as $SAECON_DATA/{name}"
        )
        raise InputError(message, ErrorCode.DOWNLOAD_FAILED, location=name) from None
