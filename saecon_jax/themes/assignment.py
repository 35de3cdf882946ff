"""Assigns opinions to the themes of a list, by meaning."""

import numpy as np
import polars as pl

from saecon_jax.annotations import factorize_strings
from saecon_jax.themes.embedding import load_theme_encoder
from saecon_jax.themes.texts import add_texts, normalize_opinions, parse_examples
from saecon_jax.themes.theme_list import OTHER, OVERALL, ThemeList

MIN_SIMILARITY = 0.45
"""An opinion whose cosine similarity to every name and example is lower goes to `other`."""
MIN_PART_SIMILARITY = 0.8
"""An aspect that is this similar to a name or an example is not taken for the product's noun."""
ROW_CHUNK_SIZE = 8192


class ThemeAssigner:
    """Gives each opinion the theme of the most similar name or example.

    The aspects in the examples of `overall`, such as `app` in `app: great`, are the product's own
    nouns. If there are none, the encoder's classifier decides for each aspect.

    Args:
        themes: The themes. `overall` and `other` need not be listed.

    Raises:
        InputError: The base encoder cannot be downloaded, or is corrupt.
    """

    def __init__(self, themes: ThemeList) -> None:
        self._encoder = load_theme_encoder()
        # Of equal texts the last is kept, so an example overrides another theme's name.
        pairs = [(OVERALL, OVERALL), *((row[0], row[0]) for row in themes.rows if row[0] != OTHER)]
        pairs += [(name, example) for name, *examples in themes.rows for example in examples]
        names, texts = map(pl.Series, zip(*reversed(pairs), strict=True))
        examples = parse_examples(texts).with_columns(theme=names)
        self._product_nouns = examples.filter(theme=OVERALL)["aspect"].drop_nulls().to_list()
        examples = add_texts(examples, self._product_nouns).filter(pl.col("text") != "")
        examples = examples.unique("text", keep="first", maintain_order=True)
        self._names = examples["theme"]
        self._vectors = self._encoder.embed_texts(examples["text"])

    def __call__(self, opinions: pl.DataFrame) -> pl.Series:
        """Assigns opinions. A row's theme does not depend on the other rows.

        Args:
            opinions: The columns `aspect` and `opinion`, either of which may be null.

        Returns:
            Each row's theme: a listed name, `overall` or `other`.
        """
        is_blank = opinions["aspect"].is_null() & opinions["opinion"].is_null()
        opinions = normalize_opinions(opinions.select("aspect", "opinion"))
        if not self._product_nouns:
            aspect = pl.col("aspect")
            is_product = aspect.is_in(self._predict_product_nouns(opinions["aspect"]))
            opinions = opinions.with_columns(pl.when(~is_product).then(aspect))
        # A bare mention of the product, or an emoji, has no text left.
        texts = add_texts(opinions, self._product_nouns)["text"].replace("", OVERALL)
        distinct, indices = factorize_strings(texts)
        chunks = distinct.to_frame().iter_slices(ROW_CHUNK_SIZE)
        themes = pl.concat([self._names.clear(), *(self._assign_texts(c["text"]) for c in chunks)])
        return themes.gather(indices).set(is_blank, OTHER)

    def _assign_texts(self, texts: pl.Series) -> pl.Series:
        similarities = self._encoder.embed_texts(texts) @ self._vectors.T
        is_distant = pl.Series(similarities.max(axis=1) < MIN_SIMILARITY)
        return self._names.gather(similarities.argmax(axis=1)).set(is_distant, OTHER)

    def _predict_product_nouns(self, aspects: pl.Series) -> list[str]:
        nouns: list[str] = []
        part_vectors = self._vectors[(self._names != OVERALL).to_numpy()]
        for chunk in aspects.drop_nulls().unique().to_frame().iter_slices(ROW_CHUNK_SIZE):
            embeddings = self._encoder.embed_texts(chunk["aspect"])
            is_part = np.any(embeddings @ part_vectors.T >= MIN_PART_SIMILARITY, axis=1)
            is_product = self._encoder.predict_product_probs(embeddings) > 0.5
            nouns.extend(chunk["aspect"].filter(is_product & ~is_part))
        return nouns
