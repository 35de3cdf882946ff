"""The message of an edge, as a function of its sender's belief.

Arrays here have the class axis first, so that the CPU vectorizes over the edges.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gml_jax.scatter import take_last_axis
from gml_jax.settings import Settings
from gml_jax.state import Weights


class EdgeFactors(NamedTuple):
    """The factor of each relation: a potential, and a term for the class of each endpoint."""

    gains: Float[Array, "1 relations"]
    """The potential is `1 + gain * identity`, unless there are `matrices`."""
    matrices: Float[Array, "classes classes matrices"]
    sender_logits: Float[Array, "classes relations"]
    receiver_scales: Float[Array, "classes relations"]

    def apply_potentials(
        self, beliefs: Float[Array, "classes edges"], relations: Int[Array, " edges"]
    ) -> Float[Array, "classes edges"]:
        """Returns the expected potential for each class of the receiver."""
        if not self.matrices.size:
            return 1 + take_last_axis(self.gains, relations) * beliefs
        if self.matrices.shape[-1] == 1:
            return self.matrices[..., 0].T @ beliefs
        return jnp.sum(beliefs[:, None] * take_last_axis(self.matrices, relations), axis=0)

    def compute_messages(
        self, cavity_logits: Float[Array, "classes edges"], relations: Int[Array, " edges"]
    ) -> Float[Array, "classes edges"]:
        """Returns the log expectation of each edge's factor under its sender's belief."""
        # Without the barrier, the gather of the logits is fused in and prevents vectorization.
        logits = cavity_logits + take_last_axis(self.sender_logits, relations)
        beliefs = jax.nn.softmax(jax.lax.optimization_barrier(logits), axis=0)
        scales = take_last_axis(self.receiver_scales, relations)
        return jnp.log(self.apply_potentials(beliefs, relations) * scales)


def build_edge_factors(
    weights: Weights, chance_distribution: Float[Array, " classes"], settings: Settings
) -> EdgeFactors:
    """Computes the factors from the weights.

    An uncorrected "same" edge favors the majority class, which then takes over a well-connected
    graph. The chance correction multiplies the factor by a term for each endpoint's class, chosen
    so that the edge preserves `chance_distribution`. This is the degree-corrected block model.
    """
    gains, has_matrices = jnp.expm1(weights.relations)[None], len(weights.compatibilities) > 0
    matrices = (
        jnp.exp(weights.compute_log_potentials()) if has_matrices else weights.compatibilities
    )
    zeros = jnp.zeros((len(chance_distribution), len(weights.relations)), gains.dtype)
    factors = EdgeFactors(gains, jnp.moveaxis(matrices, 0, -1), zeros, zeros + 1)
    if not settings.chance_correction:
        return factors
    attraction, distribution = jnp.maximum(gains, 0), chance_distribution[:, None]
    # Solves chance * (1 + attraction * chance) = constant * distribution; constant is estimated.
    target = distribution * (1 + attraction * jnp.sum(distribution**2))
    chance = target / (1 + jnp.sqrt(1 + 4 * attraction * target))
    chance /= chance.sum(axis=0, keepdims=True)
    # A "different" relation is not corrected. It has a negative weight and a zero matrix.
    is_corrected = gains > 0
    if has_matrices:
        is_corrected |= weights.compatibilities.any(axis=(1, 2))[None]
    normalizers = factors.apply_potentials(chance, jnp.arange(len(weights.relations)))
    return factors._replace(
        sender_logits=jnp.log(chance / distribution),
        receiver_scales=jnp.where(is_corrected, 1 / normalizers, 1),
    )
