"""The request and response bodies. Responses are derived from the model's result columns."""

from collections.abc import Mapping
from typing import Annotated, Any

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, create_model

from saecon_jax.io.values import replace_surrogates
from saecon_jax.schema import Status, Task
from saecon_jax.service.config import ServiceConfig

_MAX_NAME_LENGTH, _MAX_NAMES = 500, 5000

_VALID_UNICODE = BeforeValidator(lambda v: replace_surrogates(v) if isinstance(v, str) else v)
Text = Annotated[str, _VALID_UNICODE]
Name = Annotated[str, Field(max_length=_MAX_NAME_LENGTH), _VALID_UNICODE]
Offset = Annotated[int, Field(ge=-(2**31), lt=2**31)]
NameList = Annotated[list[Name], Field(max_length=_MAX_NAMES)]
Names = Annotated[
    Annotated[NameList, Tag("list")]
    | Annotated[dict[Name, NameList], Field(max_length=_MAX_NAMES), Tag("dict")],
    Discriminator(
        lambda value: type(value).__name__,
        custom_error_type="names_type",
        custom_error_message="Input should be a list of names, or an object of names and aliases",
    ),
]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class InputRow(_Body):
    """A `text` with `aspect`, with `entity_a` and `entity_b`, or with `category`."""

    text: Text | None = None
    aspect: Text | None = None
    aspect_start: Offset | None = None
    aspect_end: Offset | None = None
    opinion: Text | None = None
    opinion_start: Offset | None = None
    opinion_end: Offset | None = None
    entity_a: Text | None = None
    entity_a_start: Offset | None = None
    entity_a_end: Offset | None = None
    entity_b: Text | None = None
    entity_b_start: Offset | None = None
    entity_b_end: Offset | None = None
    category: Text | None = None
    target: Text | None = None
    target_start: Offset | None = None
    target_end: Offset | None = None


class InputDocument(_Body):
    """A review, and the product that it is about."""

    text: Text | None = None
    product: Name | None = None


class ErrorDetail(BaseModel):
    """One cause of a failed request."""

    loc: list[str | int] = Field(description="The path of the field or header at fault.")
    msg: str
    type: str


class ErrorResponse(BaseModel):
    """The body of a failed request."""

    detail: list[ErrorDetail]


def build_request_models(config: ServiceConfig) -> tuple[type[BaseModel], type[BaseModel]]:
    """Returns the bodies of `/v1/predict` and `/v1/mine`, limited to `config.max_rows`."""
    row_limit = Field(max_length=config.max_rows, fail_fast=True)
    text = "The zoom is superb, and it is lighter than the Vesk."

    class PredictRequest(_Body):
        """Rows to classify independently."""

        rows: Annotated[list[InputRow], row_limit] = Field(
            examples=[[{"text": text, "aspect": "zoom"}]]
        )

    class MineRequest(_Body):
        """Reviews. `entities` and `aspects` list names, or map each name to its aliases."""

        documents: Annotated[list[InputDocument], row_limit] = Field(
            examples=[[{"text": text, "product": "Orly K5"}]]
        )
        entities: Names | None = Field(None, examples=[{"Orly K5": ["K5"], "Vesk": []}])
        aspects: Names | None = Field(None, examples=[["zoom", "battery"]])
        themes: Names | None = Field(None, examples=[{"optics": ["zoom", "blurry"], "weight": []}])

    return PredictRequest, MineRequest


def build_predict_response(schemas: Mapping[Task, pl.Schema]) -> type[BaseModel]:
    """Returns the response of `/v1/predict`, given the result columns of each task."""
    first, *others = (_build_row_model(task, schema, InputRow) for task, schema in schemas.items())
    row_type: Any = first
    for model in others:
        row_type |= model
    return create_model("PredictResponse", rows=list[row_type])


def build_mine_response(schemas: Mapping[str, pl.Schema]) -> type[BaseModel]:
    """Returns the response of `/v1/mine`, given the columns of each table."""
    models: dict[str, Any] = {name: _build_row_model(name, s, _Body) for name, s in schemas.items()}
    tables: dict[str, Any] = {name: list[model] for name, model in models.items()}  # type: ignore[valid-type]
    return create_model("MineResponse", **tables)


def _build_row_model(name: str, schema: pl.Schema, base: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {column: dtype | None for column, dtype in schema.to_python().items()}
    fields["status"] = Status
    return create_model(f"{name.title().replace('_', '')}Row", __base__=base, **fields)
