"""The public corpora of unlabeled reviews, without any text that a model is scored on."""

import logging

from saecon_jax.datasets import reviews
from saecon_jax.datasets.catalog import DATASETS, REVIEW_FILES, load_corpus_table
from saecon_jax.datasets.mixture import list_text_keys, load_evaluation_keys
from saecon_jax.errors import ErrorCode, InputError

_log = logging.getLogger(__name__)

_FILES = [name for name in REVIEW_FILES if name.startswith("unlabelled/")]
UNLABELED_CORPORA = {"all": _FILES} | {
    "-".join(name.removesuffix(".txt").split("/")[1:]): [name] for name in _FILES
}
"""The files of each corpus, such as `amazon-electronics`."""


def load_unlabeled_reviews(name: str) -> list[str]:
    """Loads a corpus, less each review that is a held-out text or shares a long sentence with one.

    Args:
        name: A key of `UNLABELED_CORPORA`, in any letter case.

    Returns:
        The remaining reviews.

    Raises:
        InputError: `name` is unknown, or a corpus cannot be obtained.
    """
    if (files := UNLABELED_CORPORA.get(name.strip().lower())) is None:
        message = f"unknown dataset {name!r}; use one of {', '.join(UNLABELED_CORPORA)}"
        raise InputError(message, ErrorCode.INVALID_VALUE, "dataset")
    texts = [text for file in files for text in reviews.read_unlabeled(file) if text]
    excluded = load_held_out_keys()
    keys = zip(texts, list_text_keys(texts), strict=True)
    kept = [text for text, text_keys in keys if excluded.isdisjoint(text_keys)]
    _log.info("%s: %d of %d reviews left out as held out", name, len(texts) - len(kept), len(texts))
    return kept


def load_held_out_keys() -> set[str]:
    """Returns the keys of all dev and test texts, and of the training texts that dev is drawn from.

    Raises:
        InputError: A corpus cannot be obtained.
    """
    dev_files = (name for name in REVIEW_FILES if "/dev" in name.lower())
    texts = {text for name in dev_files for text in reviews.read_texts(name)}
    for name, dataset in DATASETS.items():
        table = load_corpus_table(name, "train" if dataset.dev is None else "dev")
        texts.update(table.get_strings("text").drop_nulls())
    return load_evaluation_keys().union(*list_text_keys(list(texts)))
