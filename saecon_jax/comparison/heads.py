"""SAECON's three classifiers. Each returns logits."""

import jax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from saecon_jax.comparison.reversal import reverse_gradient
from saecon_jax.encoder.transformer import dropout
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS


class ComparisonHead(nnx.Module):
    """Classifies pairs of entity vectors as `better`, `worse` or `none`.

    Args:
        in_width: The width of an entity vector.
        width: The width of the hidden layer.
        entity_layer: Whether a shared layer is first applied to each entity.
        dropout_rate: The dropout on the hidden layer, when a key is given.
        rngs: Initializes the parameters.
    """

    def __init__(
        self,
        in_width: int,
        width: int,
        *,
        entity_layer: bool = True,
        dropout_rate: float = 0.2,
        rngs: nnx.Rngs,
    ) -> None:
        self.dropout_rate = dropout_rate
        self.entity = nnx.Linear(in_width, in_width, rngs=rngs) if entity_layer else None
        self.hidden = nnx.Linear(2 * in_width, width, rngs=rngs)
        self.output = nnx.Linear(width, len(COMPARISON_LABELS), rngs=rngs)

    def __call__(
        self,
        entities: Float[Array, "entities in_width"],
        pairs: Int[ArrayLike, "pairs 2"],
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "pairs 3"]:
        if self.entity is not None:
            entities = jax.nn.relu(self.entity(entities))
        hidden = jax.nn.relu(self.hidden(entities[pairs].reshape(-1, self.hidden.in_features)))
        return self.output(dropout(hidden, self.dropout_rate, key))


class SentimentHead(nnx.Module):
    """Classifies target vectors as `negative`, `neutral` or `positive`.

    Args:
        in_width: The width of a target vector.
        rngs: Initializes the parameters.
    """

    def __init__(self, in_width: int, *, rngs: nnx.Rngs) -> None:
        self.output = nnx.Linear(in_width, len(SENTIMENT_LABELS), rngs=rngs)

    def __call__(self, sentiments: Float[Array, "targets width"]) -> Float[Array, "targets 3"]:
        return self.output(sentiments)


class DomainHead(nnx.Module):
    """Predicts a vector's source corpus behind a gradient reversal, which removes that signal.

    Args:
        in_width: The width of a target vector.
        alpha: The strength of the reversed gradient.
        rngs: Initializes the parameters.
    """

    def __init__(self, in_width: int, *, alpha: float = 1.0, rngs: nnx.Rngs) -> None:
        self.alpha = alpha
        self.hidden = nnx.Linear(in_width, in_width, rngs=rngs)
        self.output = nnx.Linear(in_width, 2, rngs=rngs)

    def __call__(self, sentiments: Float[Array, "targets width"]) -> Float[Array, "targets 2"]:
        return self.output(jax.nn.relu(self.hidden(reverse_gradient(sentiments, self.alpha))))
