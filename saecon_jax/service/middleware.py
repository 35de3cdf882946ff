"""ASGI middleware that runs before a body is read."""

import logging
import os
import secrets
import time
import traceback
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from saecon_jax.service import metrics
from saecon_jax.service.errors import build_error_response

_log = logging.getLogger(__name__)


@dataclass
class MonitoringMiddleware:
    """Records each request's metrics, and logs an unexpected exception without its message.

    Attributes:
        endpoints: The paths that have their own label.
    """

    app: ASGIApp
    endpoints: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = scope["path"] if scope["path"] in self.endpoints else "other"
        start_time, has_started = time.perf_counter(), False

        async def count_and_send(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                metrics.REQUESTS.labels(endpoint, message["status"]).inc()
            await send(message)

        try:
            await self.app(scope, receive, count_and_send)
        except Exception as error:
            # An exception's message can quote a review.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            _log.error("%s raised %s\n%s", endpoint, type(error).__name__, frames)
            if not has_started:
                response = build_error_response(500, "internal_error", "see the server's log")
                await response(scope, receive, count_and_send)
        finally:
            metrics.REQUEST_SECONDS.labels(endpoint).observe(time.perf_counter() - start_time)


@dataclass(repr=False)
class ApiKeyMiddleware:
    """Requires `api_key` as a bearer token. A FastAPI dependency would run after the body is read.

    Attributes:
        public_prefixes: The paths that need no key start with one of these.
    """

    app: ASGIApp
    api_key: str
    public_prefixes: tuple[str, ...]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        is_valid = secrets.compare_digest(token.encode("latin-1"), os.fsencode(self.api_key))
        app = self.app
        if not (is_valid and scheme.lower() == "bearer") and not scope["path"].startswith(
            self.public_prefixes
        ):
            message, headers = "send the API key as a bearer token", {"WWW-Authenticate": "Bearer"}
            location = ["header", "authorization"]
            app = build_error_response(401, "unauthorized", message, location, headers)
        await app(scope, receive, send)
