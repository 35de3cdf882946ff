"""The built-in theme encoder, whose embeddings follow an opinion's subject and not its polarity."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float
from safetensors import safe_open
from scipy.special import expit

from saecon_jax.themes.network import (
    BASE_SHAPE,
    Embeddings,
    compute_embeddings,
    load_encoder,
    normalize_vectors,
)

WEIGHTS_PATH = Path(__file__).parent / "weights.safetensors"
MAX_CACHED_TEXTS = 20_000


class ThemeEncoder:
    """Embeds short texts, and caches the first `MAX_CACHED_TEXTS` of them.

    Args:
        path: The output of `build_theme_model`.

    Attributes:
        theme_names: The subjects of the training examples, which are candidates for names.

    Raises:
        InputError: The base encoder cannot be downloaded, or is corrupt.
    """

    def __init__(self, path: Path) -> None:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            self.theme_names: list[str] = json.loads(file.metadata()["theme_names"])
        self._center, self._product_kernel, self._product_bias = map(
            arrays.pop, ("center", "product.kernel", "product.bias")
        )
        self._encoder, self._tokenizer = load_encoder(arrays)
        self._cache: dict[str, Float[np.ndarray, " width"]] = {}

    def embed_texts(self, texts: pl.Series) -> Embeddings:
        """Returns a unit vector for each of `texts`. Equal texts are encoded once."""
        vectors = self._cache
        if missing := sorted({text for text in texts if text not in vectors}):
            embeddings = compute_embeddings(self._encoder, self._tokenizer, pl.Series(missing))
            embeddings = normalize_vectors(embeddings - self._center[None])
            vectors = vectors | dict(zip(missing, embeddings, strict=True))
            if len(vectors) <= MAX_CACHED_TEXTS:
                self._cache = vectors
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, BASE_SHAPE.width)

    def predict_product_probs(self, embeddings: Embeddings) -> Float[np.ndarray, " texts"]:
        """Returns the probability that each embedded noun denotes a whole product or business."""
        return expit(embeddings @ self._product_kernel + self._product_bias[0])


@cache
def load_theme_encoder() -> ThemeEncoder:
    """Returns the built-in encoder, which discovery and assignment share with its cache."""
    return ThemeEncoder(WEIGHTS_PATH)
