"""Process-wide settings, made by a command or a Ray worker and never by an import."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from saecon_jax.runtime.cache import get_cache_directory
from saecon_jax.runtime.progress import progress_bar

__all__ = ["prepare_process", "progress_bar"]

COMPILATION_CACHE_MAX_BYTES = 2**29
MAX_SINGLE_ARENA_CORES = 4
"""With more cores, threads contend for the lock of a single malloc arena."""

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_CACHE_READ_ERROR = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def prepare_process() -> None:
    """Configures the compilation cache, the allocator and the libraries' logging.

    It does not initialize JAX's backend, so `jax.distributed.initialize` may follow it.
    """
    # Imports create millions of long-lived objects, which every collection would traverse.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # The same holds for the collections at interpreter shutdown.
    # Only transformers' tokenizers and configs are used, so its PyTorch warning does not apply.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    _configure_compilation_cache()
    # On a full disk, Orbax logs the error that it also raises, and leaves coroutines pending.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _report_unraisable
    if platform.libc_ver()[0] == "glibc" and _is_small_cpu_host():
        # XLA frees its buffers after each step; if glibc returns them, every step page-faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)


def _is_small_cpu_host() -> bool:
    """Returns whether JAX will run on a few CPU cores, without initializing its backend."""
    import jax

    if platforms := jax.config.values["jax_platforms"]:
        uses_cpu = platforms.split(",")[0] == "cpu"
    else:
        uses_cpu = not any(map(find_spec, ("jax_plugins", "libtpu")))
    return uses_cpu and len(os.sched_getaffinity(0)) <= MAX_SINGLE_ARENA_CORES


def _configure_compilation_cache() -> None:
    """Enables JAX's persistent cache, unless the user has set a directory for it."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = get_cache_directory() / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if jax.config.values["jax_compilation_cache_max_size"] == -1:
        jax.config.update("jax_compilation_cache_max_size", COMPILATION_CACHE_MAX_BYTES)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    warnings.filterwarnings("always", _CACHE_READ_ERROR.pattern)
    warnings.showwarning = partial(_handle_warning, directory, warnings.showwarning)


def _handle_warning(
    cache_directory: Path,
    show_warning: Callable[..., None],
    message: Warning | str,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Deletes the cache entries of a module that JAX cannot read, and shows any other warning.

    JAX reports a corrupt entry only by this warning. It then recompiles the module, but does not
    overwrite an existing entry.
    """
    if match := _CACHE_READ_ERROR.match(str(message)):
        for entry in cache_directory.glob(f"{match[1]}-*"):
            with suppress(OSError):
                entry.unlink()
    else:
        show_warning(message, *args, **kwargs)


def _report_unraisable(unraisable: Any) -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
