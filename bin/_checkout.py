"""Lets the scripts here run from a checkout, whether or not its environment is active."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def enter_checkout() -> None:
    """Adds the checkout to `sys.path`, and restarts in its `.venv` if a dependency is missing."""
    root = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(root))
    if find_spec("jraph") and find_spec("polars"):
        return
    python = root / ".venv/bin/python"
    if not python.exists() or Path(sys.prefix).resolve() == (root / ".venv").resolve():
        sys.exit(f"error: the dependencies are not installed; run `make setup` in {root}")
    os.execv(python, [str(python), *sys.argv])
