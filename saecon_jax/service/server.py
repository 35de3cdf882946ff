"""The server process: its socket, start-up and shutdown."""

import gc
import ipaddress
import logging
import socket
from collections.abc import Sequence
from contextlib import suppress

import uvicorn

from saecon_jax.api.predictor import Predictor
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.runtime.devices import log_devices
from saecon_jax.service.app import create_app
from saecon_jax.service.config import API_KEY_VARIABLE, ServiceConfig
from saecon_jax.service.engine import Engine

_log = logging.getLogger(__name__)


def serve_model(
    model: str, classes: Sequence[str] | None, config: ServiceConfig, api_key: str | None
) -> None:
    """Serves a model until SIGTERM or SIGINT, and then finishes the requests in progress.

    Args:
        model: `fast`, `accurate`, or a model directory.
        classes: The sentiment classes to choose among, if not all.
        config: The address and the limits.
        api_key: The bearer token that clients must send, if any.

    Raises:
        InputError: The address is unavailable or needs `api_key`, or the model is invalid.
    """
    # Opened first, so that an unavailable address is reported before the model loads.
    with open_listener(config, api_key) as listener:
        predictor = Predictor(Pipeline.load(model, classes))
        log_devices()
        _log.info("compiling %s", model)
        app = create_app(Engine(predictor, config), config, api_key)
        gc.freeze()  # A collection pauses every request, so it skips the objects of start-up.
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,  # A query string could hold a review.
                timeout_graceful_shutdown=config.shutdown_timeout,
            )
        )
        host = f"[{config.host}]" if ":" in config.host else config.host
        _log.info("serving on http://%s:%d", host, listener.getsockname()[1])
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again after its shutdown.
            server.run([listener])


def open_listener(config: ServiceConfig, api_key: str | None) -> socket.socket:
    """Listens on the address in `config`.

    Args:
        config: `host` and `port`.
        api_key: It is required unless `host` is a loopback address.

    Returns:
        The listening socket.

    Raises:
        InputError: `api_key` is missing, or the address is unavailable.
    """
    if not api_key and not _is_loopback(config.host):
        message = (
            f"`host` {config.host!r} is not a loopback address, so it requires an API key; set the "
            f"environment variable {API_KEY_VARIABLE}"
        )
        raise InputError(message, ErrorCode.INVALID_CONFIG, "host")
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        message = f"{error.strerror}; give another `host` or `port`"
        raise InputError(message, ErrorCode.INVALID_CONFIG, "port") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:  # Any other name could resolve to any address.
        return host == "localhost"
