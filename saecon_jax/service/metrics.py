"""The Prometheus metrics. They are process-wide, and no label holds a value from a request."""

from typing import Any

import jax.monitoring
from prometheus_client import Counter, Gauge, Histogram

_COMPILATION_EVENT = "/jax/core/compile/backend_compile_duration"

REQUESTS = Counter("saecon_requests", "HTTP responses", ["endpoint", "code"])
REQUEST_SECONDS = Histogram(
    "saecon_request_seconds",
    "Time from a request's headers to the end of its response",
    ["endpoint"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
ROWS = Counter("saecon_rows", "Rows and documents processed", ["endpoint", "status"])
BATCH_ROWS = Histogram(
    "saecon_batch_rows", "Rows in each batch", ["queue"], buckets=[2**i for i in range(11)]
)
QUEUED_REQUESTS = Gauge("saecon_queued_requests", "Requests waiting or running", ["queue"])
COMPILATIONS = Counter("saecon_compilations", "XLA programs compiled or read from the cache")


def _count_compilation(event: str, duration_secs: float, **_: Any) -> None:
    if event == _COMPILATION_EVENT:
        COMPILATIONS.inc()


jax.monitoring.register_event_duration_secs_listener(_count_compilation)
