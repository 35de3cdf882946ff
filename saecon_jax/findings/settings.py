"""The choices of a run that its summaries depend on, which `run.json` records."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.table import normalize_column_name

SETTINGS_FILE = "run.json"
DEFAULT_COLUMNS = {
    "text_column": ("text",),
    "product_column": ("product",),
    "rating_column": ("rating", "stars"),
    "date_column": ("date",),
}

DateOrder = Literal["dmy", "mdy", "ymd"]


class RunSettings(BaseModel, frozen=True):
    """Columns are spelled as in `documents.csv`, and are None if there is no such column.

    Attributes:
        source: The input's file name.
        date_order: The order of the numbers in a date such as `01/02/24`. None detects it.
        product_name: The product of a run without a product column. None detects it.
        product_entities: The listed entity of each product cell. None if no list was given.
        theme_examples: Each mined theme's first example, which identifies it after a rename.
        summary_hashes: The SHA-256 of each summary file as it was written.
    """

    source: str | None = None
    text_column: str | None = None
    product_column: str | None = None
    rating_column: str | None = None
    date_column: str | None = None
    by: Sequence[str] = ()
    date_order: DateOrder | None = None
    product_name: str | None = None
    product_entities: dict[str, str] | None = None
    theme_examples: dict[str, str] = {}
    summary_hashes: dict[str, str] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads `run.json`, or raises an `InputError` if it is malformed."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            message = f"{_format_error(error)}; correct the file, or delete it to use the defaults"
            raise InputError(message, ErrorCode.MALFORMED_FILE, location=path) from None

    def override(self, columns: Iterable[str], source: str, choices: Mapping[str, Any]) -> Self:
        """Applies the user's choices.

        Args:
            columns: The column names of the documents.
            source: The documents' location, for errors.
            choices: New values by field name. None, and an empty `by`, keep the current value.

        Returns:
            The settings, with each column spelled as in `columns`.

        Raises:
            InputError: A column is missing, or a value is invalid.
        """
        spellings = {normalize_column_name(name): name for name in columns}

        def find_column(name: str, parameter: str) -> str:
            if (spelling := spellings.get(normalize_column_name(name))) is None:
                names = ", ".join(spellings.values())
                message = f"no column {name!r}; give `{parameter}` one of {names}"
                raise InputError(message, ErrorCode.MISSING_COLUMN, parameter, source)
            return spelling

        values = dict(self) | {name: value for name, value in choices.items() if value is not None}
        for parameter in DEFAULT_COLUMNS:
            if values[parameter] is not None:
                values[parameter] = find_column(values[parameter], parameter)
        by = [values["by"]] if isinstance(values["by"], str) else values["by"] or self.by
        values["by"] = list(dict.fromkeys(find_column(name, "by") for name in by))
        try:
            return type(self)(**values)
        except ValidationError as error:
            parameter = str(error.errors()[0]["loc"][0])
            raise InputError(_format_error(error), ErrorCode.INVALID_VALUE, parameter) from None

    @classmethod
    def from_columns(cls, columns: Iterable[str]) -> Self:
        """Returns the settings that select the `DEFAULT_COLUMNS` among `columns`."""
        spellings = {normalize_column_name(name): name for name in columns}
        return cls.model_validate(
            {
                parameter: next((spellings[name] for name in names if name in spellings), None)
                for parameter, names in DEFAULT_COLUMNS.items()
            }
        )


def _format_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return "".join(f"`{name}`: " for name in first["loc"][:1]) + first["msg"]
