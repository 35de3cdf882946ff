"""The keys under which the spellings of an aspect or an entity are merged."""

import polars as pl

from saecon_jax.text.characters import WHITESPACE
from saecon_jax.text.matching import normalize_names

_NUMBER_REWRITES = (
    ("(lens|gas|canvas|alias|bias|iris|bus|bonus|virus|status|campus|focus)es$", "$1"),
    ("^(news|means|goods|glasses|shorts)$", "${1}_"),  # Not the plural of `new`, `mean`...
    ("(..[^s])s$", "$1"),
    ("^(ad|tv|pc|cd|id|ga|bu)s$", "$1"),
    ("(ss|x|zz|ch|sh|..o)e$", "$1"),
    ("(..)ie$", "${1}y"),
    ("(kni|shel|hal|loa|scar)(fe|ve)$", "${1}f"),
)
"""Applied in order, they give a singular and its plural one form, which need not be a word."""


def collapse_whitespace[Strings: (pl.Series, pl.Expr)](strings: Strings) -> Strings:
    """Returns `strings` trimmed and with single spaces."""
    return strings.str.replace_all(f"{WHITESPACE}+", " ").str.strip_chars()


def compute_entity_keys[Strings: (pl.Series, pl.Expr)](names: Strings) -> Strings:
    """Returns keys that are equal for `WX-300` and `wx 300`."""
    return normalize_names(names).str.replace_all("[ -]", "")


def compute_aspect_keys(mentions: pl.Series) -> pl.Series:
    """Returns keys that ignore case, spacing and number. `ship` and `shipping` stay apart."""
    keys = compute_entity_keys(mentions)
    for pattern, replacement in _NUMBER_REWRITES:
        keys = keys.str.replace(pattern, replacement)
    return keys


def compute_initials[Strings: (pl.Series, pl.Expr)](names: Strings) -> Strings:
    """Returns the key of each name's acronym: `ba` for `British Airways`. One word gives null."""
    words = normalize_names(names).str.extract(r"^(\p{L}+(?:[ -]\p{L}+)+)$")
    return words.str.replace_all(r"(\p{L})\p{L}*[ -]?", "$1")
