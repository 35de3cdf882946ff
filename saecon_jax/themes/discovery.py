"""Finds the themes of a set of opinions by clustering their embeddings."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from jaxtyping import Float
from sklearn.cluster import AgglomerativeClustering

from saecon_jax.ragged import Indices
from saecon_jax.themes.embedding import ThemeEncoder, load_theme_encoder
from saecon_jax.themes.naming import choose_name, find_product_nouns, select_examples
from saecon_jax.themes.network import Embeddings
from saecon_jax.themes.texts import add_texts, match_nouns, normalize_opinions
from saecon_jax.themes.theme_list import OVERALL, ThemeList

SAMPLE_SIZE = 5000
MIN_CLUSTER_SIMILARITY = 0.58
"""Clusters merge while the mean cosine similarity between their texts is at least this."""
MIN_OVERALL_SIMILARITY = 0.6
MIN_THEME_FRACTION, MAX_THEMES = 0.003, 40


def discover_themes(
    phrases: pl.DataFrame, products: Sequence[str], references: Counter[str] | None = None
) -> ThemeList:
    """Clusters a sample of opinions, and gives each cluster a name and examples.

    Args:
        phrases: Rows of `aspect` and `opinion`, either of which may be null, with their `count`.
            Their order has no effect.
        products: The names of the reviewed products, which are never themes.
        references: The result of `count_references` on the reviews, if they are known.

    Returns:
        `overall`, followed by the themes from the largest to the smallest.

    Raises:
        InputError: The base encoder cannot be downloaded, or is corrupt.
    """
    sample = sample_opinions(phrases, SAMPLE_SIZE)
    if sample.is_empty():
        return ThemeList([[OVERALL]])
    encoder = load_theme_encoder()
    nouns = find_product_nouns(encoder, sample, products, references or Counter())
    rows = add_texts(sample, nouns).filter(pl.col("text") != "")
    rows = rows.group_by("text").agg(pl.col("aspect").min(), pl.col("count").sum())
    rows = rows.sort("count", "text", descending=[True, False])
    embeddings = encoder.embed_texts(rows["text"])
    overall_vector = encoder.embed_texts(pl.Series([OVERALL]))[0]
    is_overall = embeddings @ overall_vector >= MIN_OVERALL_SIMILARITY

    # An aspect in an example of `overall` would declare a product noun.
    is_verdict = is_overall & rows["aspect"].is_null().to_numpy()
    verdicts = select_examples(rows.filter(is_verdict), embeddings[is_verdict])
    themes = [[OVERALL, *(f"{noun}: good" for noun in nouns), *verdicts]]
    total_count = int(sample["count"].sum())
    rows, embeddings = rows.filter(~is_overall), embeddings[~is_overall]
    clusters = _name_clusters(encoder, rows, embeddings, nouns, MIN_THEME_FRACTION * total_count)
    theme_count = min(MAX_THEMES, math.ceil(2 * math.sqrt(total_count)))
    for name, indices in list(clusters.items())[:theme_count]:
        themes.append([name, *select_examples(rows[indices], embeddings[indices])])
    return ThemeList(themes)


def sample_opinions(phrases: pl.DataFrame, size: int) -> pl.DataFrame:
    """Draws a systematic sample from the sorted opinions, which needs no random numbers.

    Args:
        phrases: Rows of `aspect`, `opinion` and `count`.
        size: The maximum sum of the sample's counts.

    Returns:
        Distinct normalized rows, each with the number of times that it was drawn as `count`.
    """
    rows = normalize_opinions(phrases).filter(pl.coalesce("aspect", "opinion").is_not_null())
    rows = rows.group_by("aspect", "opinion").agg(pl.col("count").cast(pl.Int64).sum())
    count = pl.col("count")
    drawn = count.cum_sum() * size // count.sum().clip(lower_bound=size)
    rows = rows.sort("aspect", "opinion").with_columns(drawn - drawn.shift(fill_value=0))
    return rows.filter(count > 0)


def _name_clusters(
    encoder: ThemeEncoder,
    rows: pl.DataFrame,
    embeddings: Embeddings,
    product_nouns: Sequence[str],
    min_count: float,
) -> dict[str, Indices]:
    """Returns the row indices of each theme, largest first. Clusters with one name are merged."""
    counts: Float[np.ndarray, " rows"] = rows["count"].to_numpy()
    labels = np.zeros(len(rows), np.int64)
    if len(rows) > 1:
        labels = AgglomerativeClustering(
            None, metric="cosine", linkage="average", distance_threshold=1 - MIN_CLUSTER_SIMILARITY
        ).fit_predict(embeddings)
    subjects = pl.DataFrame({"name": encoder.theme_names})
    subjects = subjects.filter(~match_nouns(pl.col("name"), product_nouns))
    masks: dict[str, np.ndarray] = {}
    for label in np.flatnonzero(np.bincount(labels, counts) >= min_count):
        mask = labels == label
        if name := choose_name(encoder, rows.filter(mask), embeddings[mask], subjects["name"]):
            masks[name] = mask | masks.get(name, False)
    names = sorted(masks, key=lambda name: (-counts[masks[name]].sum(), name))
    return {name: np.flatnonzero(masks[name]) for name in names}
