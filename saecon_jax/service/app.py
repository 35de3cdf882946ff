"""The endpoints and their OpenAPI description."""

from typing import Any

import prometheus_client
from fastapi import FastAPI, Request, Response, Security
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from saecon_jax.service import schemas
from saecon_jax.service.config import ServiceConfig
from saecon_jax.service.engine import Engine
from saecon_jax.service.errors import add_error_handlers, build_error_response
from saecon_jax.service.middleware import ApiKeyMiddleware, MonitoringMiddleware
from saecon_jax.version import __version__

_ENDPOINTS = ("/v1/predict", "/v1/mine", "/health", "/metrics")
_PUBLIC_PREFIXES = ("/health", "/docs", "/openapi.json")
_JSON = "application/json"


def create_app(engine: Engine, config: ServiceConfig, api_key: str | None = None) -> FastAPI:
    """Builds the ASGI application.

    Args:
        engine: The compiled model.
        config: The limits.
        api_key: If set, every endpoint but `/health` and the documentation requires it.

    Returns:
        The application. It handles HTTP only, so run it without lifespan events and WebSockets.
    """
    app = FastAPIOffline(
        title="saecon",
        version=__version__,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        # OpenTelemetry's records include exception messages, which can quote a review.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    # This dependency only declares the scheme, which `ApiKeyMiddleware` enforces.
    security = [Security(HTTPBearer(auto_error=False))] if api_key else []
    options: dict[str, Any] = {"dependencies": security, "responses": _describe_errors(config)}
    predict_request, mine_request = schemas.build_request_models(config)
    predict_response = schemas.build_predict_response(engine.predict_schemas)
    mine_response = schemas.build_mine_response(engine.mine_schemas)

    @app.post("/v1/predict", response_model=predict_response, **options)
    async def predict_rows(body: predict_request, request: Request) -> Response:  # type: ignore[valid-type]
        """Classifies each row. A row that cannot be used gets a `status` other than `ok`."""
        fields = body.model_dump(exclude_unset=True)  # type: ignore[attr-defined]
        content = await engine.predict(**fields, is_disconnected=request.is_disconnected)
        return Response(content, media_type=_JSON)

    @app.post("/v1/mine", response_model=mine_response, **options)
    async def mine_documents(body: mine_request, request: Request) -> Response:  # type: ignore[valid-type]
        """Finds the opinions and comparisons in reviews. `document` numbers them from 1."""
        if not engine.mine_schemas:
            message = "mining is disabled for this model; the server's log gives the reason"
            return build_error_response(422, "unsupported_task", message, ["body", "documents"])
        fields = body.model_dump()  # type: ignore[attr-defined]
        content = await engine.mine(**fields, is_disconnected=request.is_disconnected)
        return Response(content, media_type=_JSON)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """Returns 200. No request is answered before the model is loaded and compiled."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=security)
    async def get_metrics() -> Response:
        """Returns the Prometheus metrics."""
        content = prometheus_client.generate_latest()
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    add_error_handlers(app)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=config.max_body_bytes)
    if api_key:
        app.add_middleware(ApiKeyMiddleware, api_key=api_key, public_prefixes=_PUBLIC_PREFIXES)
    app.add_middleware(MonitoringMiddleware, endpoints=_ENDPOINTS)
    return app


def _describe_errors(config: ServiceConfig) -> dict[int | str, dict[str, Any]]:
    descriptions = {
        400: "The body cannot be decoded.",
        401: "The API key is missing or wrong.",
        413: f"Over {config.max_body_bytes} bytes, or over {config.max_rows} rows.",
        422: "A field is invalid.",
        503: "The queue is full. `Retry-After` gives the delay in seconds.",
    }
    responses: dict[int | str, dict[str, Any]] = {
        code: {"model": schemas.ErrorResponse, "description": description}
        for code, description in descriptions.items()
    }
    responses[413]["content"] = {"text/plain": {}}  # Starlette's response to a Content-Length.
    return responses
