"""Describes clusters of opinions: the product's own nouns, and each theme's name and examples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from saecon_jax.themes.embedding import ThemeEncoder
from saecon_jax.themes.network import Embeddings, normalize_vectors
from saecon_jax.themes.texts import normalize_phrases
from saecon_jax.themes.theme_list import OTHER, OVERALL

MAX_NOUN_CANDIDATES, MAX_NAME_CANDIDATES, MIN_REFERENCES = 30, 2, 2
MIN_PRODUCT_PROB, MIN_RELATIVE_NOUN_SCORE, MIN_SYNONYM_SIMILARITY = 0.5, 0.15, 0.75
MIN_SUBJECT_SIMILARITY, MIN_NAME_SIMILARITY, MIN_EXAMPLE_SIMILARITY = 0.8, 0.7, 0.75
MIN_NAME_FRACTION = 0.15
"""An aspect can name a cluster if this fraction of its opinions have that aspect."""
MAX_NAME_LENGTH, MAX_EXAMPLE_LENGTH, MAX_EXAMPLES = 25, 50, 12


def count_references(texts: pl.Series) -> Counter[str]:
    """Counts the words after "this" or "these", which is how a review points at its product."""
    phrases = texts.str.to_lowercase().str.extract_all(r"\bth(?:is|ese) \p{L}+")
    words = phrases.explode(empty_as_null=False).drop_nulls().str.replace(r"^\w+ ", "")
    return Counter(dict(words.alias("word").value_counts().iter_rows()))


def find_product_nouns(
    encoder: ThemeEncoder, sample: pl.DataFrame, products: Sequence[str], references: Counter[str]
) -> list[str]:
    """Finds the aspects that denote the product itself.

    "Camera" can be a product or a part of a phone, so usage counts as well as meaning.

    Args:
        encoder: Supplies the probability that a noun denotes a product.
        sample: Normalized rows with `aspect` and `count`.
        products: The products' names.
        references: The result of `count_references`. If it has too few of the candidates, their
            frequencies as aspects are used instead.

    Returns:
        The frequent product nouns, their synonyms, and the `products` that occur as aspects.
    """
    aspects = _count_aspects(sample)
    names = pl.DataFrame({"name": pl.Series(products, dtype=pl.String)})
    spellings = pl.col("name").append(pl.col("name").str.replace_all("[-_]", " "))
    is_name = aspects["aspect"].is_in(names.select(normalize_phrases(spellings))["name"].implode())
    frequent = aspects.head(MAX_NOUN_CANDIDATES)
    embeddings = encoder.embed_texts(frequent["aspect"])
    probs = encoder.predict_product_probs(embeddings)
    probs = probs * (probs >= MIN_PRODUCT_PROB)
    counts = np.array([references[aspect.split()[-1]] for aspect in frequent["aspect"]])
    has_references = np.any((probs > 0) & (counts >= MIN_REFERENCES))
    scores = probs * (counts if has_references else frequent["count"].to_numpy())
    is_noun = scores > MIN_RELATIVE_NOUN_SCORE * scores.max(initial=0)
    is_synonym = np.any(embeddings @ embeddings[is_noun].T >= MIN_SYNONYM_SIMILARITY, axis=1)
    is_noun |= is_synonym & (scores > 0)
    return list(
        dict.fromkeys([*frequent["aspect"].filter(is_noun), *aspects["aspect"].filter(is_name)])
    )


def choose_name(
    encoder: ThemeEncoder, rows: pl.DataFrame, embeddings: Embeddings, subjects: pl.Series
) -> str | None:
    """Chooses the subject nearest to a cluster's centroid or, if none is near, its main aspect.

    Args:
        encoder: Embeds the candidates.
        rows: The cluster's `aspect` and `count`.
        embeddings: The embedding of each row.
        subjects: Neutral names, which also suit opinions without an aspect.

    Returns:
        The name, or None if no candidate describes the cluster.
    """
    aspect = pl.col("aspect")
    aspects = _count_aspects(rows).filter(
        pl.col("count") >= MIN_NAME_FRACTION * rows["count"].to_numpy().sum(),
        aspect.str.len_chars() <= MAX_NAME_LENGTH,
        ~aspect.is_in([OVERALL, OTHER]),
    )
    centroid = normalize_vectors(rows["count"].to_numpy() @ embeddings)
    for candidates, min_similarity in (
        (subjects, MIN_SUBJECT_SIMILARITY),
        (pl.concat([subjects, aspects["aspect"].head(MAX_NAME_CANDIDATES)]), MIN_NAME_SIMILARITY),
    ):
        similarities = encoder.embed_texts(candidates) @ centroid
        if similarities.max() >= min_similarity:
            return candidates[int(similarities.argmax())]
    return None


def select_examples(rows: pl.DataFrame, embeddings: Embeddings) -> list[str]:
    """Selects texts so that each row of a cluster is near one, by greedy facility location.

    Args:
        rows: The cluster's `text` and `count`.
        embeddings: The embedding of each row.

    Returns:
        At most `MAX_EXAMPLES` texts, the most representative first.
    """
    if rows.is_empty():
        return []
    counts = rows["count"].to_numpy()
    # An outlier such as "coffee machine: noisy" would attract the opinions of another theme.
    is_candidate = embeddings @ normalize_vectors(counts @ embeddings) >= MIN_EXAMPLE_SIMILARITY
    is_candidate &= (rows["text"].str.len_chars() <= MAX_EXAMPLE_LENGTH).to_numpy()
    texts = rows["text"].filter(is_candidate)
    similarities, coverage = (
        embeddings[is_candidate] @ embeddings.T,
        np.zeros(len(rows), np.float32),
    )
    examples = []
    for _ in range(min(MAX_EXAMPLES, len(texts))):
        # Rounding breaks the tie between two texts that cover each other by their order.
        gains = (np.maximum(similarities, coverage[None]) @ counts).round(3)
        best = int(gains.argmax())
        coverage = np.maximum(coverage, similarities[best])
        similarities[best] = -1
        examples.append(texts[best])
    return list(dict.fromkeys(examples))


def _count_aspects(rows: pl.DataFrame) -> pl.DataFrame:
    counts = rows.drop_nulls("aspect").group_by("aspect").agg(pl.col("count").sum())
    return counts.sort("count", "aspect", descending=[True, False])
