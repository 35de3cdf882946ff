"""The presets that document every setting."""

import re

import pytest

from saecon_jax.config.base import iterate_settings, list_presets
from saecon_jax.models.registry import resolve_config


@pytest.mark.parametrize("name", ["saecon-paper", "sgml"])
def test_reference_preset_lists_every_setting(name):
    """TOML has no null, so a setting that is unset by default is listed in a comment."""
    listed, prefix = set(), ""
    pattern = r"^\[(\w+)\]|^(?:# )?(\w+) = "
    for section, key in re.findall(pattern, list_presets()[name].read_text(), re.MULTILINE):
        prefix = f"{section}." if section else prefix
        listed.add(prefix + key if key else section)
    assert {key for key, _ in iterate_settings(type(resolve_config(name, None)))} - listed == set()
