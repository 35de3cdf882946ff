"""The short text that represents an opinion: `aspect: opinion`."""

from collections.abc import Iterable

import polars as pl

from saecon_jax.text.matching import normalize_names

MAX_PART_LENGTH = 80
"""An aspect or a phrase is cut to this many characters."""
# The separators of themes.txt, and emoji, which express a polarity and rarely a subject.
_IGNORED_CHARACTERS = r'[,;:"\p{Cc}\p{Cf}\p{So}\p{Sk}\p{Extended_Pictographic}\uFE0F]'


def normalize_phrases(phrases: pl.Expr) -> pl.Expr:
    """Returns `phrases` in lower case, without separators and emoji. Blanks are null."""
    cleaned = phrases.cast(pl.String).str.replace_all(_IGNORED_CHARACTERS, " ")
    cut = normalize_names(cleaned).str.slice(0, MAX_PART_LENGTH).str.strip_chars(" .!?")
    return cut.replace("", None)


def normalize_opinions(opinions: pl.DataFrame) -> pl.DataFrame:
    """Applies `normalize_phrases` to the columns `aspect` and `opinion`."""
    return opinions.with_columns(normalize_phrases(pl.col("aspect", "opinion")))


def match_nouns(phrases: pl.Expr, nouns: Iterable[str]) -> pl.Expr:
    """Returns whether each normalized phrase ends in one of `nouns`, or in its plural."""
    suffixes = [f" {noun}{ending}\n" for noun in nouns for ending in ("", "s", "es")]
    if not suffixes:
        return pl.lit(False)
    return (" " + phrases + "\n").str.contains_any(suffixes).fill_null(False)


def add_texts(opinions: pl.DataFrame, product_nouns: Iterable[str] = ()) -> pl.DataFrame:
    """Adds the column `text` to normalized opinions.

    Args:
        opinions: The result of `normalize_opinions`.
        product_nouns: Aspects that denote the product itself. They become null, since "lounge:
            packed" has the subject of "packed".

    Returns:
        `opinions` with `text`, which is empty if a row has neither part left.
    """
    aspect = pl.col("aspect")
    opinions = opinions.with_columns(pl.when(~match_nouns(aspect, product_nouns)).then(aspect))
    return opinions.with_columns(
        text=pl.concat_str("aspect", "opinion", separator=": ", ignore_nulls=True)
    )


def parse_examples(examples: pl.Series) -> pl.DataFrame:
    """Splits the examples of a theme list into the normalized columns `aspect` and `opinion`."""
    parts = examples.str.extract_groups(r"(?s)^(?:(?<aspect>.*?): )?(?<opinion>.*)$")
    return normalize_opinions(parts.struct.unnest())
