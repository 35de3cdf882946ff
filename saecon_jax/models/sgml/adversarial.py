"""The perturbation of BERT adversarial training, or BAT (Karimi et al., 2020)."""

import jax
import jax.numpy as jnp

from saecon_jax.encoder.transformer import TokenStates
from saecon_jax.text.batching import Tokens


def scale_perturbation(gradient: TokenStates, tokens: Tokens, norm: float) -> TokenStates:
    """Turns the gradient of a batch's loss into the perturbation that raises it most.

    Packed sequences do not interact, so each one's part of `gradient` is that of its own loss.

    Args:
        gradient: With respect to the first layer's input.
        tokens: The batch.
        norm: The L2 norm of each sequence's perturbation.

    Returns:
        The perturbation. It is zero at position 0, which is that of `[CLS]` and of padding.
    """
    _, positions, segments = (jnp.ravel(array) for array in tokens)
    gradient = jnp.where(positions[:, None] > 0, gradient, 0)
    squares = jax.ops.segment_sum(jnp.square(gradient).sum(axis=1), segments, len(segments))
    scales = norm * jax.lax.rsqrt(jnp.maximum(squares, jnp.finfo(squares.dtype).tiny))
    return scales[segments, None] * gradient
