"""Gives the rows of a finished run their themes."""

from collections import Counter
from typing import NamedTuple

import polars as pl

from saecon_jax.findings.reviews import hash_long_texts
from saecon_jax.mining.options import ValidatedInput
from saecon_jax.mining.shards import ShardStore, count_rows
from saecon_jax.themes.assignment import ThemeAssigner
from saecon_jax.themes.discovery import discover_themes
from saecon_jax.themes.naming import count_references
from saecon_jax.themes.theme_list import OVERALL, ThemeList

_PHRASE, _WORDS = ["aspect", "opinion"], ["document", "opinion"]


class RunThemes(NamedTuple):
    """A run's themes.

    Attributes:
        theme_list: The user's list, the listed aspects, or the discovered themes.
        phrases: The `theme` of each distinct `aspect` and `opinion`.
        uses_aspects: Whether an opinion's theme is its listed aspect.
        evaluations: The `document` and `opinion` of each comparison whose words are an opinion too.
    """

    theme_list: ThemeList
    phrases: pl.DataFrame
    uses_aspects: bool
    evaluations: pl.DataFrame

    def add_theme_column(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the result columns of `aspects` or `comparisons`, followed by `theme`."""
        if self.uses_aspects and table == "aspects":
            return rows.with_columns(theme="aspect_name")
        keys = rows.select(_hash_phrases()).to_series()
        themes = self.phrases["theme"].gather(self.phrases["key"].search_sorted(keys))
        if table == "aspects":
            return rows.with_columns(themes)
        # "Cheaper than Kab" implies a subject, but "use Kab" says nothing about ease of use.
        is_evaluation = pl.struct(_WORDS).is_in(self.evaluations.to_struct().implode())
        has_subject = pl.col("aspect").is_not_null() | is_evaluation
        return rows.with_columns(theme=pl.when(has_subject).then(themes).otherwise(pl.lit(OVERALL)))


def assign_themes(shards: ShardStore, validated: ValidatedInput) -> RunThemes:
    """Discovers the themes unless the user listed themes or aspects, and assigns each phrase once.

    Args:
        shards: A finished run.
        validated: Its input.

    Returns:
        The themes.
    """
    theme_list, tables = validated.themes, ["comparisons", "aspects"]
    if theme_list is None and validated.aspects is not None:
        theme_list, tables = ThemeList(validated.aspects.rows), ["comparisons"]
    if theme_list is None:
        references = Counter[str]()
        for frame in shards.scan_table("documents", text=validated.settings.text_column):
            references.update(count_references(frame["text"]))
        theme_list = discover_themes(
            _count_phrases(shards, validated), validated.products, references
        )
    frames = (frame[_PHRASE] for table in tables for frame in shards.scan_table(table))
    phrases = count_rows(frames)[_PHRASE]
    themes = ThemeAssigner(theme_list)(phrases) if len(phrases) else pl.Series(dtype=pl.String)
    phrases = phrases.select(_hash_phrases(), theme=themes).sort("key").rechunk()
    return RunThemes(theme_list, phrases, "aspects" not in tables, _find_evaluations(shards))


def _find_evaluations(shards: ShardStore) -> pl.DataFrame:
    words, phrase = pl.col("opinion").cast(pl.String), pl.col("opinion_right").cast(pl.String)
    overlaps = words.str.contains(phrase, literal=True) | phrase.str.contains(words, literal=True)
    frames = zip(shards.scan_table("comparisons"), shards.scan_table("aspects"), strict=True)
    return pl.concat(
        comparisons[_WORDS].unique().join(aspects[_WORDS].unique(), "document").filter(overlaps)
        for comparisons, aspects in frames
    )[_WORDS].unique()


def _hash_phrases() -> pl.Expr:
    """A sorted key allows a binary search, where a join would hash all phrases for each shard."""
    return pl.struct(pl.col(_PHRASE).cast(pl.String)).hash().alias("key")


def _count_phrases(shards: ShardStore, validated: ValidatedInput) -> pl.DataFrame:
    """Counts the opinions about the product. A pasted review must not make a theme."""
    hashes = pl.concat(
        frame.select("document", hash=hash_long_texts(frame["text"]))
        for frame in shards.scan_table("documents", text=validated.settings.text_column)
    )
    duplicates = hashes.drop_nulls().filter(~pl.col("hash").is_first_distinct())
    return count_rows(
        frame.filter(subject="product").join(duplicates, "document", "anti", maintain_order="left")[
            _PHRASE
        ]
        for frame in shards.scan_table("aspects")
    )
