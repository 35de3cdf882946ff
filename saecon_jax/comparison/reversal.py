"""Gradient reversal (Ganin and Lempitsky, 2015)."""

import jax
from jaxtyping import Array, Float, ScalarLike


@jax.custom_vjp
def reverse_gradient(values: Float[Array, "*shape"], alpha: ScalarLike) -> Float[Array, "*shape"]:
    """Returns `values` unchanged, and multiplies their gradient by `-alpha`.

    Args:
        values: Any array.
        alpha: The strength of the reversed gradient.

    Returns:
        `values`.
    """
    return values


reverse_gradient.defvjp(
    lambda values, alpha: (values, alpha), lambda alpha, gradient: (-alpha * gradient, None)
)
