"""The compilation cache and the allocator settings."""

import os
import subprocess
import sys
from unittest import mock

import jax
import pytest

from saecon_jax.runtime import process

COMPILE_SCRIPT = """
import jax
from jax._src import xla_bridge
from saecon_jax.runtime.process import prepare_process
prepare_process()
print(xla_bridge.backends_are_initialized(), jax.config.jax_compilation_cache_max_size)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda value: value + 1)(1.0)
"""


def run_compilation(cache_directory):
    environment = os.environ | {"SAECON_CACHE": str(cache_directory)}
    command = [sys.executable, "-c", COMPILE_SCRIPT]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def first_output(cache_directory):
    return run_compilation(cache_directory).stdout.split()


def test_prepare_process_does_not_initialize_the_backend(first_output):
    assert first_output[0] == "False"


def test_compilation_cache_has_a_size_limit(first_output):
    assert int(first_output[1]) == process.COMPILATION_CACHE_MAX_BYTES


@pytest.mark.usefixtures("first_output")
def test_truncated_compilation_cache_entry_is_replaced_silently(cache_directory):
    [entry] = (cache_directory / "compiled").glob("*-cache")
    os.truncate(entry, 10)
    assert "Warning" not in run_compilation(cache_directory).stderr
    assert entry.stat().st_size > 10


@pytest.mark.parametrize(
    ("platforms", "plugin", "core_count", "expected"),
    [
        (None, None, 2, True),
        (None, None, 16, False),
        (None, "jax_plugins", 2, False),
        (None, "libtpu", 2, False),
        ("cpu", "jax_plugins", 2, True),
        ("cuda,cpu", "jax_plugins", 2, False),
    ],
)
def test_allocator_is_configured_only_on_few_cpu_cores(
    platforms, plugin, core_count, expected, monkeypatch
):
    monkeypatch.setattr(process, "find_spec", lambda name: name == plugin)
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(process, "ctypes", ctypes := mock.Mock())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(core_count), raising=False)
    values = jax.config.values | {"jax_platforms": platforms}
    monkeypatch.setattr(jax, "config", mock.Mock(values=values))
    process.prepare_process()
    assert ctypes.CDLL(None).mallopt.called == expected
