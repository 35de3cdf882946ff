"""The address rules. A test of another address than 127.0.0.1 replaces the socket with a mock."""

import socket
from unittest import mock

import pytest

from saecon_jax.service.config import API_KEY_VARIABLE, ServiceConfig
from saecon_jax.service.server import open_listener


@pytest.fixture
def create_server(monkeypatch):
    monkeypatch.setattr(socket, "create_server", function := mock.Mock(side_effect=OSError))
    return function


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"])
@pytest.mark.parametrize("api_key", ["", " "])
def test_other_address_requires_an_api_key(run_cli, create_server, monkeypatch, host, api_key):
    monkeypatch.setenv(API_KEY_VARIABLE, api_key)
    status, _, stderr = run_cli("serve", "--host", host)
    assert status == 1
    assert API_KEY_VARIABLE in stderr
    create_server.assert_not_called()


@pytest.mark.parametrize(("host", "api_key"), [("localhost", ""), ("::1", ""), ("0.0.0.0", "key")])
def test_loopback_address_or_api_key_is_accepted(
    run_cli, create_server, monkeypatch, host, api_key
):
    monkeypatch.setenv(API_KEY_VARIABLE, api_key)
    run_cli("serve", "--host", host)
    assert create_server.call_args.args == ((host, 8000),)


def test_port_in_use_is_reported_before_the_model_loads(run_cli):
    with open_listener(ServiceConfig(port=0), None) as listener:
        status, _, stderr = run_cli("serve", "--port", listener.getsockname()[1], "--model", "none")
    assert status == 1
    assert "--port" in stderr


def test_invalid_limit_is_rejected(run_cli, create_server):
    status, _, stderr = run_cli("serve", "--max-rows", 0)
    assert status == 1
    assert "max_rows" in stderr
