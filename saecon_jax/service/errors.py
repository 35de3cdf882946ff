"""Error responses. None repeats a value from the request's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from saecon_jax.errors import InputError
from saecon_jax.io.values import replace_surrogates
from saecon_jax.service.batching import QueueFullError
from saecon_jax.service.schemas import ErrorDetail, ErrorResponse

_MAX_DETAILS = 20
_RETRY_AFTER_SECONDS = 1
_CLIENT_CLOSED_REQUEST = 499
_ROW_LISTS = (("body", "rows"), ("body", "documents"))


def build_error_response(
    status_code: int,
    error_type: str,
    message: str,
    location: Sequence[str | int] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Returns an `ErrorResponse` with one detail.

    Args:
        status_code: The HTTP status.
        error_type: A stable identifier of the error.
        message: Its cause and remedy.
        location: The path of the field or header at fault.
        headers: Further response headers.
    """
    detail = ErrorDetail(loc=list(location), msg=message, type=error_type)
    return _build_response(status_code, [detail], headers)


def add_error_handlers(app: FastAPI) -> None:
    """Makes `app` return an `ErrorResponse` for each expected exception."""

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        errors = error.errors()[:_MAX_DETAILS]
        has_too_many_rows = any(e["type"] == "too_long" and e["loc"] in _ROW_LISTS for e in errors)
        return _build_response(413 if has_too_many_rows else 422, list(map(_build_detail, errors)))

    @app.exception_handler(InputError)
    async def handle_input_error(_: Request, error: InputError) -> Response:
        path = [int(part) if part.isdigit() else part for part in str(error.parameter).split(".")]
        return build_error_response(422, error.code, error.message, ["body", *path])

    @app.exception_handler(QueueFullError)
    async def handle_full_queue(_: Request, error: QueueFullError) -> Response:
        headers = {"Retry-After": str(_RETRY_AFTER_SECONDS)}
        return build_error_response(503, "queue_full", f"{error}; retry later", headers=headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=_CLIENT_CLOSED_REQUEST)

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        location = ["body"] if error.status_code == 400 else []
        return build_error_response(
            error.status_code, "http_error", error.detail, location, error.headers
        )


def _build_detail(error: Mapping[str, Any]) -> ErrorDetail:
    location = [replace_surrogates(p) if isinstance(p, str) else p for p in error["loc"]]
    message = error["msg"]
    if isinstance(error.get("input"), bytes):
        message = "the body must be JSON, with the header Content-Type: application/json"
    return ErrorDetail(loc=location, msg=message, type=error["type"])


def _build_response(
    status_code: int, details: list[ErrorDetail], headers: Mapping[str, str] | None = None
) -> Response:
    body = ErrorResponse(detail=details).model_dump_json()
    return Response(body, status_code, headers, "application/json")
