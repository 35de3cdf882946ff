"""Resolves an encoder's name to a directory, downloading it from the Hugging Face hub if needed.

A name is a local directory, a repository id, or `repository@revision`.
"""

import logging
from fnmatch import fnmatch
from pathlib import Path

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime import downloads

_log = logging.getLogger(__name__)

PINNED_REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/roberta-large": "722cf37b1afa9454edce342e7895e588b6ff1d59",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-MiniLM-L12-v2": "a50ef00143b4d5391434df20ae11632588ac25be",
}
"""The default commit of each encoder that a built-in model or a shipped config names."""

WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
_FAST_TOKENIZER_FILE = "tokenizer.json"
_VOCABULARY_FILES = ("vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_TOKENIZER_PATTERNS = ("tokenizer*", "special_tokens_map.json", "merges.txt", *_VOCABULARY_FILES)


def resolve_checkpoint(name: str) -> Path:
    """Returns the directory of the encoder `name`. A cached encoder makes no network request.

    Raises:
        InputError: `name` is not a directory, is not cached, and cannot be downloaded.
    """
    if _is_local(name):
        return Path(name).expanduser()

    from huggingface_hub import constants, errors

    repository, revision = _parse_name(name)
    code = ErrorCode.FILE_NOT_FOUND
    try:
        return _find_snapshot(repository, revision) or _download_snapshot(repository, revision)
    except errors.RevisionNotFoundError:
        message = f"the Hugging Face hub has no revision {revision}; give an existing one after @"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        message = (
            "no such directory or Hugging Face repository; check the name, and set HF_TOKEN if "
            "the repository is private"
        )
    except errors.RemoteEntryNotFoundError:
        code = ErrorCode.INVALID_MODEL
        message = f"the repository lacks {_CONFIG_FILE} or {WEIGHTS_FILE}; give one that has both"
    except Exception as error:  # The hub's and its HTTP client's errors share no other base.
        code = ErrorCode.DOWNLOAD_FAILED
        message = (
            f"download from the Hugging Face hub failed ({type(error).__name__}); check the name "
            f"and the network, or copy models--{repository.replace('/', '--')} from another "
            f"machine's cache into {constants.HF_HUB_CACHE}"
        )
    raise InputError(message, code, "encoder.name", name)


def resolve_revision(name: str) -> str | None:
    """Returns the commit hash of the encoder `name`, or None if it is a local directory."""
    return None if _is_local(name) else resolve_checkpoint(name).name


def pin_revision(name: str, revision: str | None) -> str:
    """Returns `name` with its revision set to `revision`, or unchanged if that is None."""
    return name if revision is None else f"{_parse_name(name)[0]}@{revision}"


def format_repair_hint(name: str) -> str:
    """Returns the instruction for replacing the corrupt weights file of the encoder `name`."""
    if _is_local(name):
        return f"restore the original {WEIGHTS_FILE}"
    repository, revision = _parse_name(name)
    return f"run: hf download {repository} {WEIGHTS_FILE} --revision {revision} --force-download"


def _is_local(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def _parse_name(name: str) -> tuple[str, str]:
    repository, _, revision = name.partition("@")
    return repository, revision or PINNED_REVISIONS.get(repository, "main")


def _find_snapshot(repository: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    def find_file(filename: str) -> Path | None:
        path = try_to_load_from_cache(repository, filename, revision=revision)
        return Path(path) if isinstance(path, str) else None

    # The built-in models read tokenizer.json directly; transformers can convert a vocabulary.
    alternatives = () if repository in PINNED_REVISIONS else _VOCABULARY_FILES
    has_tokenizer = any(map(find_file, (_FAST_TOKENIZER_FILE, *alternatives)))
    weights = find_file(WEIGHTS_FILE)
    return weights.parent if weights and has_tokenizer and find_file(_CONFIG_FILE) else None


def _download_snapshot(repository: str, revision: str) -> Path:
    # Not snapshot_download: its API requests have no timeout, and its thread pool delays Ctrl-C.
    from huggingface_hub import hf_hub_download, model_info

    _log.info("downloading the encoder %s", repository)
    info = model_info(repository, revision=revision, timeout=downloads.TIMEOUT_SECONDS)
    tokenizer_files = [
        file.rfilename
        for file in info.siblings or ()
        if any(fnmatch(file.rfilename, pattern) for pattern in _TOKENIZER_PATTERNS)
    ]
    # The weights come last, so that an interrupted download never looks like a complete snapshot.
    for filename in (_CONFIG_FILE, *tokenizer_files, WEIGHTS_FILE):
        path = hf_hub_download(repository, filename, revision=revision)
    return Path(path).parent
