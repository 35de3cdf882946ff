"""The settings of the service."""

from pydantic import Field

from saecon_jax.config.base import Count, Section

API_KEY_VARIABLE = "SAECON_API_KEY"


class ServiceConfig(Section):
    """The address and the limits. Each field is a flag of `saecon serve`."""

    host: str = Field("127.0.0.1", description="any but a loopback address requires an API key")
    port: int = Field(8000, ge=0, le=65535, description="0 selects a free port")
    max_body_bytes: Count = Field(2**20, description="the size of a request body")
    max_rows: Count = Field(5000, description="the rows or documents in a request")
    max_requests: Count = Field(256, description="small requests in progress, for each endpoint")
    max_large_requests: Count = Field(16, description="the same, for large requests")
    shutdown_timeout: Count = Field(300, description="seconds to finish requests after SIGTERM")
