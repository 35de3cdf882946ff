"""The sizes and the random inputs that the JAX and PyTorch workloads share."""

from typing import NamedTuple

import numpy as np

from saecon_jax.encoder.transformer import TransformerShape

SENTENCE_LENGTH, CLASS_COUNT = 32, 4


class Sizes(NamedTuple):
    """The size of every workload."""

    encoder: TransformerShape
    sentence_count: int
    variable_count: int
    row_count: int
    batch_sizes: tuple[int, ...]
    """The batch sizes that a transformers pipeline tries."""

    def generate_tokens(self) -> np.ndarray:
        """Returns the token ids of each sentence."""
        random = np.random.default_rng(0)
        return random.integers(self.encoder.vocabulary, size=(self.sentence_count, SENTENCE_LENGTH))

    def generate_graph(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns labels for 5% of the variables, and eight edges for each, most within a class."""
        random, count = np.random.default_rng(0), self.variable_count
        pairs = random.integers(count, size=(8 * count, 2))
        is_same_class = random.random(len(pairs)) < 0.6
        pairs[:, 1] += is_same_class * (pairs[:, 0] % CLASS_COUNT - pairs[:, 1] % CLASS_COUNT)
        return np.where(random.random(count) < 0.05, np.arange(count) % CLASS_COUNT, -1), pairs


FULL = Sizes(
    TransformerShape(30_000, 512, 768, 12, 12, 3072, 1e-12, 0.1),
    128,
    1_000_000,
    50_000,
    (32, 128, 512, 2048),
)
SMALL = Sizes(TransformerShape(100, 128, 32, 1, 2, 64, 1e-12, 0.1), 4, 400, 20, (8,))
