"""The base class of all settings, the shipped presets, and validation of TOML files."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from saecon_jax.errors import ErrorCode, InputError

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A group of settings that rejects unknown keys. A field's alias, if any, is its TOML key."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _merge_section_defaults(cls, values: Any) -> Any:
        """Fills a partly given section from this class's default for it, not the section's own."""
        if not isinstance(values, dict):
            return values
        merged = dict(values)
        for name, field in cls.model_fields.items():
            key, default = field.alias or name, field.default
            if isinstance(default, Section) and isinstance(values.get(key), dict):
                merged[key] = default.model_dump(exclude_unset=True) | values[key]
        return merged


def iterate_settings(schema: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yields every setting of `schema` with its dotted key."""
    for name, field in schema.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from iterate_settings(field.annotation, f"{key}.")
        else:
            yield key, field


def list_presets(subdirectory: str = "") -> dict[str, Path]:
    """Returns the shipped configs by name. They are in the package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package if (package / "configs").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / "configs" / subdirectory).glob("*.toml"))}


def read_config(source: str | Path) -> tuple[Path, dict[str, Any]]:
    """Reads a TOML file or a preset, without validating it.

    Args:
        source: A path, or the name of a preset.

    Returns:
        The file's path and its nested values.

    Raises:
        InputError: There is no such file or preset, or it is not TOML.
    """
    path, presets = Path(source).expanduser(), list_presets()
    if not path.is_file():
        if str(source).removeprefix("configs/").removesuffix(".toml") not in presets:
            message = f"no such file; give a TOML file or one of {', '.join(presets)}"
            raise InputError(message, ErrorCode.FILE_NOT_FOUND, "config", source)
        path = presets[path.stem]
    try:
        return path, tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        message = f"{error}; a config must be TOML in UTF-8"
        raise InputError(message, ErrorCode.MALFORMED_FILE, "config", path) from None


def merge_values(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merges nested config values. Those of `overrides` win."""
    merged = dict(base)
    for key, value in overrides.items():
        is_section = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_values(base[key], value) if is_section else value
    return merged


def load_config[Config: Section](
    schema: type[Config], source: str | Path, settings: Mapping[str, Any] | None = None
) -> Config:
    """Reads a file or preset with `read_config`, and validates it with `parse_config`."""
    path, values = read_config(source)
    return parse_config(schema, values, settings, source=path)


def parse_config[Config: Section](
    schema: type[Config],
    values: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    *,
    source: str | Path | None = None,
) -> Config:
    """Validates nested `values` after applying `settings`.

    Args:
        schema: The config's class.
        values: Nested values, as in a TOML file.
        settings: Overrides by dotted key, such as `sgcn.layers`.
        source: Where `values` came from, for error messages.

    Returns:
        The validated config.

    Raises:
        InputError: A key is unknown or a value is invalid. Its `parameter` is the dotted key.
    """
    for key, value in (settings or {}).items():
        section, _, name = key.rpartition(".")
        values = merge_values(values, {section: {name: value}} if section else {name: value})
    try:
        return schema.model_validate(dict(values))
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    key = ".".join(map(str, error["loc"][:2]))
    if error["type"] == "extra_forbidden":
        matches = difflib.get_close_matches(key, dict(iterate_settings(schema)), n=1)
        message = f"unknown setting {key}" + "".join(f"; did you mean {name}?" for name in matches)
    elif error["type"] == "value_error":
        message = error["msg"].removeprefix("Value error, ")
    else:
        message = f"{key} is {error['input']!r}; {error['msg'].lower()}"
    location = None if key in (settings or {}) else source
    raise InputError(message, ErrorCode.INVALID_CONFIG, key or None, location)
