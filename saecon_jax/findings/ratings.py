"""Parses ratings as review sites and spreadsheets write them."""

import polars as pl

from saecon_jax.findings.notes import describe_cells

_NUMBER = r"\d+(?:[.,]\d+)?"
_RATING = (
    rf"^(?:rated |rating:? )?(?<value>[-+]?{_NUMBER})(?: ?stars?)?"
    rf"(?: ?(?:/|out of|of) ?(?<scale>{_NUMBER}))?[ -]?(?:stars?|points?|[*\u2605\u2b50]|%)?$"
)
_NUMBER_WORDS = {"one": "1", "two": "2", "three": "3", "four": "4", "five": "5", "ten": "10"}
_COMMON_SCALES = (5, 10, 100)
_MIN_SCALE_FRACTION = 0.95
"""A scale that holds this fraction of the ratings is the column's scale."""


def parse_ratings(cells: pl.Series, documents: pl.Series) -> tuple[pl.Series, list[str]]:
    """Converts ratings such as `4`, `4,5`, `4/5` and `4 stars` to numbers on one scale.

    Args:
        cells: Trimmed text or null, under the column's name.
        documents: The number of each cell's document.

    Returns:
        The ratings, and a note for each cause of a null rating in a cell that is not blank.
    """
    text = cells.alias("text").str.to_lowercase().str.replace_all("\ufe0f", "")
    text = text.str.replace_many(_NUMBER_WORDS).str.replace_all(r"\s+", " ")
    star_counts = text.str.count_matches("[\u2605\u2b50]").cast(pl.String)
    text = star_counts.zip_with(
        text.str.contains("^[\u2605\u2b50\u2606 ]+$").fill_null(False), text
    )
    value, scale = pl.col("value"), pl.col("scale")
    parts = (
        text.str.extract_groups(_RATING)
        .struct.unnest()
        .select(pl.all().str.replace(",", ".").cast(pl.Float64, strict=False))
        .with_columns(scale=pl.when(text.str.ends_with("%")).then(100.0).otherwise(scale))
    )
    is_valid = value.is_finite() & ((value <= scale) & (scale > 0)).fill_null(True)
    parts = parts.select(pl.when(is_valid).then(column) for column in (value, scale))
    bare_ratings, notes = parts.filter(scale.is_null())["value"].drop_nulls(), []
    if len(bare_ratings) >= parts["scale"].count():
        maximum = _infer_scale(bare_ratings)
    else:
        maximum = parts["scale"].drop_nulls().mode().sort()[0]
    ratings = parts.select(pl.coalesce(value * maximum / scale, value)).to_series()
    if (is_unparsed := cells.is_not_null() & ratings.is_null()).any():
        notes.append(
            f"{describe_cells(cells, documents, is_unparsed)} cannot be read as a rating. The "
            "rating drivers leave those reviews out. Write 4, 4.5, 4/5 or 4 stars, or name another "
            "column with `rating_column`."
        )
    if maximum is not None:
        # Where negative values are rare they are placeholders, such as -1 for no rating.
        is_unsigned = (ratings >= 0).sum() >= _MIN_SCALE_FRACTION * ratings.count()
        is_outside = ((ratings > maximum) | ((ratings < 0) & is_unsigned)).fill_null(False)
        if is_outside.any():
            ratings = ratings.set(is_outside, None)
            notes.append(
                f"{describe_cells(cells, documents, is_outside)} cannot be on the other ratings' "
                f"scale, which ends at {maximum:g}. The rating drivers leave those reviews out. To "
                "include them, write each with its scale, as in 8/10."
            )
    return ratings, notes


def _infer_scale(ratings: pl.Series) -> float | None:
    minimum_count = _MIN_SCALE_FRACTION * len(ratings)
    return next((top for top in _COMMON_SCALES if (ratings <= top).sum() >= minimum_count), None)
