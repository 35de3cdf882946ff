"""NumPy functions that prediction needs, and for which it should not wait on SciPy's import."""

import numpy as np
from jaxtyping import Float


def log_softmax(logits: Float[np.ndarray, "*rows classes"]) -> Float[np.ndarray, "*rows classes"]:
    """Normalizes `logits` over the last axis."""
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
