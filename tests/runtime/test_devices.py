import jax
import pytest

from saecon_jax.runtime.devices import get_token_budget


@pytest.mark.parametrize(
    ("backend", "device_count", "expected"),
    [("cpu", 1, 1_024), ("cpu", 2, 1_024), ("gpu", 1, 16_384), ("gpu", 2, 32_768)],
)
def test_token_budget_scales_with_accelerators(backend, device_count, expected, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_device_count", lambda: device_count)
    assert get_token_budget() == expected
