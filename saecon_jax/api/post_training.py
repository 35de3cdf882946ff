"""Adapting an encoder to a domain's reviews."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from saecon_jax.config.base import parse_config
from saecon_jax.config.post_training import PostTrainingConfig
from saecon_jax.datasets.unlabeled import load_unlabeled_reviews
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import Source
from saecon_jax.io.table import PathLike
from saecon_jax.io.values import to_strings
from saecon_jax.mining.options import MiningOptions, validate_input
from saecon_jax.models.storage import validate_run_directory
from saecon_jax.training.post_training import post_train_encoder


def post_train(
    documents: Source | Sequence[str] | None = None,
    *,
    out: PathLike,
    encoder: PathLike | None = None,
    dataset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    text_column: str = "text",
    encoding: str | None = None,
    resume: bool = False,
) -> Path:
    """Continues an encoder's masked-language training on unlabeled reviews, and saves it.

    Args:
        documents: The reviews, in any form that `Predictor.mine` takes. Give this or `dataset`.
        out: A new or empty directory for the encoder.
        encoder: A hub name with an optional `@revision`, or a directory. By default, BERT-base.
        dataset: A public corpus of unlabeled reviews, such as `amazon-electronics`, or `all`.
            Reviews that share a text or a long sentence with any dev or test set are left out.
        settings: Overrides by key, as in `{"max_steps": 500}`.
        text_column: The column that holds each review.
        encoding: The text encoding of the files. By default it is detected.
        resume: Continue the interrupted run in `out`.

    Returns:
        The directory, a Hugging Face checkpoint that any model takes as its encoder.

    Raises:
        InputError: A setting, the encoder or the reviews are invalid, `out` is in use, or training
            diverges.
    """
    config = parse_config(
        PostTrainingConfig, {} if encoder is None else {"encoder": str(encoder)}, settings
    )
    if (documents is None) == (dataset is None):
        message = "give the reviews as either `documents` or `dataset`"
        raise InputError(message, ErrorCode.INVALID_VALUE, "documents")
    directory = Path(out).expanduser()
    validate_run_directory(directory, resume=resume)
    if dataset is not None:
        documents = pl.DataFrame({text_column: load_unlabeled_reviews(dataset)})
    assert documents is not None
    reviews = validate_input(MiningOptions(documents, text_column, encoding=encoding))
    texts = pl.concat(to_strings(batch[reviews.text_column]) for batch in reviews.iterate_batches())
    post_train_encoder(config, texts, directory)
    return directory
