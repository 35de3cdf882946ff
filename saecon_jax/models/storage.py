"""The model directory, format 1: typed metadata, arrays and the tokenizer, without pickle.

During training the directory holds `run.json` and checkpoints. `model.json` is written last, so a
directory that has it is complete.
"""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from flax import nnx
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from saecon_jax.config.base import Section, parse_config
from saecon_jax.encoder.network import Encoder
from saecon_jax.encoder.transformer import Transformer, TransformerShape
from saecon_jax.encoder.word_cache import hash_encoder
from saecon_jax.encoder.word_vectors import VectorsShape, WordVectors
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.optimization.loop import CHECKPOINT_DIRECTORY
from saecon_jax.runtime.cache import atomic_write
from saecon_jax.runtime.devices import first_host_only
from saecon_jax.schema import BUILT_IN_MODELS, Task
from saecon_jax.text.parsing import Parser
from saecon_jax.version import __version__

_log = logging.getLogger(__name__)

FORMAT = 1
WEIGHTS_FILE = "weights.safetensors"
PARSER_DIRECTORY = "parser"

_RUN_FILE, _METADATA_FILE, _TOKENIZER_FILE = "run.json", "model.json", "tokenizer.json"
_LIBRARIES = ("jax", "flax", "optax", "numpy", "spacy", "tokenizers", "transformers")

ArrayFiles = dict[str, Mapping[str, Any]]
"""The arrays of each safetensors file, by file name."""


class EncoderMetadata(BaseModel):
    """The encoder's architecture, and its hash and hub revision before training."""

    kind: Literal["transformer", "vectors"]
    shape: TransformerShape | VectorsShape = Field(union_mode="left_to_right")
    sha256: str
    revision: str | None = None

    @classmethod
    def from_encoder(cls, encoder: Encoder, revision: str | None) -> "EncoderMetadata":
        """Describes `encoder`."""
        kind = "transformer" if isinstance(encoder, Transformer) else "vectors"
        values = {"kind": kind, "shape": asdict(encoder.shape), "sha256": hash_encoder(encoder)}
        return cls.model_validate(values | {"revision": revision})

    def build_encoder(self) -> Encoder:
        """Returns a randomly initialized encoder of this architecture."""
        if isinstance(self.shape, TransformerShape):
            return Transformer(self.shape, rngs=nnx.Rngs(0))
        return WordVectors(self.shape, rngs=nnx.Rngs(0))


class ModelMetadata(BaseModel):
    """The contents of `model.json`.

    Attributes:
        format: The version of the directory format.
        model: The registry key.
        seed: The training seed.
        labels: Label sets by name. `sentiment` has custom classes, if there are any.
        config: The model's settings.
        encoder: The encoder.
        task: The task of the training table, if that is the model's preferred task.
        network: The architecture, if it is inherited from another model and so not in `config`.
        base_sha256: If set, only trained parameters are stored, and this is the hash of the
            pretrained checkpoint that has the rest.
        data: The size and hashes of each training table.
        selected: The selected epoch and its dev scores.
        temperature: The calibration temperature.
        temperatures: Calibration temperatures by task or network, if there are several.
        corrected_tasks: The tasks that have a corrector file.
        dev: A built-in model's dev scores by corpus.
        versions: The library versions at training time.
    """

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format: int = FORMAT
    model: str
    seed: int
    labels: dict[str, list[str]]
    config: dict[str, Any]
    encoder: EncoderMetadata
    task: Task | None = Field(None, validation_alias="kind", serialization_alias="kind")
    network: dict[str, Any] | None = None
    base_sha256: str | None = None
    data: dict[str, Any] = {}
    selected: dict[str, Any] = {}
    temperature: float = Field(1.0, gt=0)
    temperatures: dict[str, float] = {}
    corrected_tasks: list[Task] = []
    dev: dict[str, Any] | None = None
    versions: dict[str, str] = {}


def resolve_model_directory(model: str | PathLike[str]) -> Path:
    """Returns the directory of a built-in model's name, or any other path with `~` expanded."""
    if isinstance(model, str) and model in BUILT_IN_MODELS:
        return Path(__file__).resolve().parent / "pretrained" / model
    return Path(model).expanduser()


def is_finished(directory: Path) -> bool:
    """Returns whether `directory` holds a complete model."""
    return (directory / _METADATA_FILE).exists()


def load_metadata(directory: Path) -> ModelMetadata:
    """Reads `model.json`.

    Raises:
        InputError: The file is missing or corrupt, or has a newer format.
    """
    if is_finished(directory):
        return _read_metadata(directory / _METADATA_FILE)
    if (directory / _RUN_FILE).exists():
        message = "training has not finished; continue it with `resume`"
    else:
        message = f"no {_METADATA_FILE}; give {', '.join(BUILT_IN_MODELS)} or a model directory"
    raise InputError(message, ErrorCode.INVALID_MODEL, "model", directory)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads a safetensors file of a model directory, or raises `InputError`."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise build_corruption_error(path, error) from None


def load_tokenizer(directory: Path) -> Tokenizer:
    """Reads the tokenizer of a model directory, or raises `InputError`."""
    try:
        return Tokenizer.from_buffer((directory / _TOKENIZER_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise build_corruption_error(directory / _TOKENIZER_FILE, error) from None


def build_corruption_error(path: Path, cause: object) -> InputError:
    """Returns the error for a model file that is missing, truncated or inconsistent."""
    message = f"the model is damaged ({cause}); copy its directory again"
    return InputError(message, ErrorCode.INVALID_MODEL, "model", path)


def validate_run_directory(directory: Path, *, resume: bool) -> None:
    """Raises `InputError` if training would overwrite anything in `directory`."""
    if "**" in str(directory.resolve()):
        message = "Orbax cannot write checkpoints under a path that contains **"
        raise InputError(message, ErrorCode.INVALID_OUTPUT, "out", directory)
    if directory.is_file():
        message = "is a file; give a new directory for the model"
    elif not directory.exists() or all(path.name.startswith(".") for path in directory.iterdir()):
        return
    elif not is_finished(directory) and not (directory / _RUN_FILE).exists():
        message = "is not empty; give a new directory for the model"
    elif resume:
        return
    else:
        contents = "a model" if is_finished(directory) else "a run that `resume` continues"
        message = f"already holds {contents}; to train again, give a new directory"
    raise InputError(message, ErrorCode.OUTPUT_EXISTS, "out", directory)


def begin_run(directory: Path, metadata: ModelMetadata, config_class: type[Section]) -> bool:
    """Records a run's settings and data, or checks that a resumed run has the same.

    Returns:
        Whether there is training left to do.

    Raises:
        InputError: The directory holds a run with other settings, data or pretrained weights.
    """
    path = directory / (_METADATA_FILE if is_finished(directory) else _RUN_FILE)
    if not path.exists():
        first_host_only(_write_metadata)(path, metadata)
    # A new record is read back too, so that each host checks its settings against the first's.
    stored = _read_metadata(path)
    if stored.model == metadata.model:
        stored.config = parse_config(config_class, stored.config).model_dump(mode="json")
    fields = {"model", "config", "labels", "encoder", "data"}
    expected, actual = (
        dict(_flatten(record.model_dump(mode="json", include=fields)))
        for record in (stored, metadata)
    )
    for key, value in actual.items():
        # Tables and weights are identified by hash, so file names and revisions may differ.
        table, _, name = key.rpartition(".file")
        is_origin = name == ".name" or f"{table}.content_sha256" in expected
        is_origin |= key == "encoder.revision" or (key not in expected and "content_sha256" in key)
        if expected.get(key) != value and not is_origin:
            raise InputError(
                f"its run had {key} = {expected.get(key)!r}, not {value!r}; resume with the same "
                "settings and data, or give a new directory",
                ErrorCode.RUN_MISMATCH,
                key.removeprefix("config."),
                directory,
            )
    if is_finished(directory):
        _log.info("%s: this run has already finished", directory)
    return not is_finished(directory)


@first_host_only
def finish_run(
    directory: Path,
    metadata: ModelMetadata,
    files: ArrayFiles,
    tokenizer: Tokenizer | None = None,
    parser: Parser | None = None,
) -> None:
    """Writes the model's files, and then deletes the run's checkpoints.

    Raises:
        InputError: A file cannot be written.
    """
    if parser is not None:
        parser.save(directory / PARSER_DIRECTORY)
    if tokenizer is not None:
        (directory / _TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")
    for name, arrays in files.items():
        try:
            save_file({k: np.asarray(v, order="C") for k, v in arrays.items()}, directory / name)
        except SafetensorError as error:
            message = f"{error}; free space and use `resume`"
            raise InputError(message, ErrorCode.STORAGE_FAILED, "out", directory) from None
        shutil.copymode(directory / _RUN_FILE, directory / name)  # safetensors ignores the umask.
    metadata.versions = {"saecon-jax": __version__}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            metadata.versions[library] = version(library)
    _write_metadata(directory / _METADATA_FILE, metadata)
    for checkpoints in list(directory.rglob(CHECKPOINT_DIRECTORY)):
        shutil.rmtree(checkpoints)
    (directory / _RUN_FILE).unlink()


def _write_metadata(path: Path, metadata: ModelMetadata) -> None:
    values = {"format": FORMAT} | metadata.model_dump(mode="json", exclude_defaults=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(values, indent=2) + "\n")


def _read_metadata(path: Path) -> ModelMetadata:
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise build_corruption_error(path, error) from None
    stored_format = values.get("format") if isinstance(values, dict) else None
    if not isinstance(stored_format, int):
        raise build_corruption_error(path, "it has no format number")
    if stored_format > FORMAT:
        message = (
            f"format {stored_format} is newer than this release's {FORMAT}; upgrade saecon-jax"
        )
        raise InputError(message, ErrorCode.INVALID_MODEL, "model", path)
    try:
        return ModelMetadata.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise build_corruption_error(path, f"{first['loc'][0]}: {first['msg']}") from None


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
