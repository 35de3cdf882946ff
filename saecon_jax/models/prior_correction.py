"""Prior correction for out-of-domain text.

The frequency of `none` or `neutral` reflects how a corpus was collected, and a network predicts
that class on unfamiliar text. A logistic regression on token ids estimates `p_ood`, the
probability that a text is out of domain, and `shift * p_ood` is subtracted from the class's logit.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from saecon_jax.models.storage import build_corruption_error, load_arrays
from saecon_jax.ragged import Ragged

PRIOR_CORRECTION_FILE = "backoff.safetensors"

_L2_PENALTY = 1 / 3


class PriorCorrection(NamedTuple):
    """The domain classifier, and the logit shift at `p_ood = 1`."""

    weights: Float[np.ndarray, " vocabulary"]
    bias: Float[np.ndarray, " 1"]
    shift: Float[np.ndarray, " 1"]

    @classmethod
    def fit(
        cls, tokens: Ragged, is_out_of_domain: np.ndarray, vocabulary_size: int, shift: float
    ) -> "PriorCorrection":
        """Fits the classifier to the token `id`s of texts and their domain labels."""
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        bags = _build_bags(tokens, vocabulary_size)
        shape = len(bags), vocabulary_size
        features = sparse.csr_array((bags["value"], bags["id"], bags.offsets), shape)
        learner = LogisticRegression(alpha=_L2_PENALTY, class_weight="balanced", max_iter=1000)
        learner.fit(features, is_out_of_domain)
        return cls(learner.coef_[0].astype(np.float32), learner.intercept_, np.array([shift]))

    @classmethod
    def load(cls, directory: Path, prefix: str = "") -> "PriorCorrection":
        """Reads the arrays whose names start with `prefix`, or raises `InputError`."""
        arrays = load_arrays(path := directory / PRIOR_CORRECTION_FILE)
        if missing := [prefix + name for name in cls._fields if prefix + name not in arrays]:
            raise build_corruption_error(path, f"the array {missing[0]} is missing")
        return cls(*(arrays[prefix + name] for name in cls._fields))

    def get_arrays(self) -> Mapping[str, np.ndarray]:
        """Returns the arrays that `load` reads."""
        return self._asdict()

    def compute_shifts(self, tokens: Ragged) -> Float[np.ndarray, " texts"]:
        """Returns `shift * p_ood` for each text."""
        bags = _build_bags(tokens, len(self.weights))
        logits = np.bincount(bags.row_ids, self.weights[bags["id"]] * bags["value"], len(bags))
        return self.shift[0] / (1 + np.exp(-logits - self.bias[0]))


def _build_bags(tokens: Ragged, vocabulary_size: int) -> Ragged:
    """Returns each text's distinct token `id`s, each with a `value` that gives the text norm 1."""
    keys = np.sort(tokens.row_ids * vocabulary_size + tokens["id"])
    ids = keys - tokens.row_ids * vocabulary_size
    bags = Ragged(tokens.offsets, {"id": ids}).filter(np.diff(keys, prepend=-1) > 0)
    return bags.with_columns(value=(np.maximum(bags.lengths, 1) ** -0.5)[bags.row_ids])
