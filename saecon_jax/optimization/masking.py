"""The objective of masked language modeling (Devlin et al., 2019), on batches of a fixed shape."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from saecon_jax.encoder.language_model import MaskedLanguageModel
from saecon_jax.optimization.losses import Scalar
from saecon_jax.text.batching import Tokens


class Masking(NamedTuple):
    """Which tokens are predicted, and what replaces them.

    Attributes:
        fraction: The fraction of the tokens to predict.
        mask_id: The mask token.
        special_ids: The tokens around a text, which are never predicted.
        vocabulary: The number of tokens that a random replacement is drawn from.
    """

    fraction: float
    mask_id: int
    special_ids: tuple[int, ...]
    vocabulary: int


def mask_tokens(
    tokens: Tokens, masking: Masking, key: PRNGKeyArray
) -> tuple[Tokens, Int[Array, " masked"], Bool[Array, " masked"]]:
    """Selects tokens, and masks 80% of them, replaces 10% at random and keeps the rest.

    Returns:
        The corrupted tokens, the flat indices of the selected ones, and which indices are valid.
    """
    order_key, choice_key, replacement_key = jax.random.split(key, 3)
    ids = jnp.ravel(tokens.ids)
    is_content = (jnp.ravel(tokens.segments) > 0) & ~jnp.isin(ids, jnp.array(masking.special_ids))
    capacity = math.ceil(masking.fraction * len(ids))
    indices = jax.lax.top_k(jax.random.uniform(order_key, ids.shape) + 2 * is_content, capacity)[1]
    valid_mask = jnp.arange(capacity) < masking.fraction * is_content.sum()
    choices = jnp.where(valid_mask, jax.random.uniform(choice_key, indices.shape), 1)
    random_ids = jax.random.randint(
        replacement_key, indices.shape, 0, masking.vocabulary, ids.dtype
    )
    replacements = jnp.where(choices < 0.8, masking.mask_id, random_ids)
    ids = ids.at[indices].set(jnp.where(choices < 0.9, replacements, ids[indices]))
    return tokens._replace(ids=ids.reshape(jnp.shape(tokens.ids))), indices, valid_mask


def compute_masked_loss(
    network: MaskedLanguageModel,
    tokens: Tokens,
    masking: Masking,
    mask_key: PRNGKeyArray,
    dropout_key: PRNGKeyArray | None = None,
) -> Scalar:
    """Returns the mean cross-entropy of the tokens that `mask_tokens` selects."""
    corrupted, indices, valid_mask = mask_tokens(tokens, masking, mask_key)
    logits, labels = network(corrupted, indices, dropout_key), jnp.ravel(tokens.ids)[indices]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses.sum(where=valid_mask) / jnp.maximum(valid_mask.sum(), 1)
