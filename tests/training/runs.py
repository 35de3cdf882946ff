"""Interrupting training runs, and reading what they write."""

import json
from contextlib import contextmanager

import pytest

from saecon_jax.optimization import loop
from tests.support import ROOT

STORED = ROOT / "tests" / "training" / "stored"


def read_metrics(directory):
    """Returns the entries of the metrics log, without their timings."""
    entries = map(json.loads, (directory / loop.METRICS_FILE).read_text().splitlines())
    return [{key: value for key, value in entry.items() if key != "seconds"} for entry in entries]


@contextmanager
def interrupt_at_checkpoint(number, run_name=""):
    """Kills a run just before its checkpoint `number`, so that its log is ahead of the last one."""
    save_checkpoint, steps = loop.save_checkpoint, []

    def save_or_interrupt(directory, step, tree):
        if not run_name or directory.parent.name == run_name:
            steps.append(step)
        if len(steps) == number:
            raise KeyboardInterrupt
        save_checkpoint(directory, step, tree)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_or_interrupt)
        yield
