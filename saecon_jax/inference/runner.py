"""Running a network on batches: `encode` once for each text, and `score` for its relations."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from saecon_jax.encoder.network import Network, Outputs, Words, with_dtype
from saecon_jax.encoder.params import ModuleDef, Params, split_params
from saecon_jax.encoder.word_cache import WordCache
from saecon_jax.runtime.devices import get_token_budget, replicate_locally
from saecon_jax.schema import Task
from saecon_jax.text.batching import (
    BatchLayout,
    PackedBatch,
    SpanBatch,
    SpanCapacity,
    collate_spans,
    collate_tokens,
    compute_text_lengths,
    plan_batches,
    split_relations,
)
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts

TOKENS_PER_TEXT, _TOKENS_PER_RELATION = 16, 8
"""A batch has capacity for one text, and for one relation, per this many tokens."""


class EncodedBatch(NamedTuple):
    """A batch's word vectors and any tag probabilities, which stay on the device."""

    layout: BatchLayout
    words: Float[ArrayLike, "words width"]
    tag_probs: Float[Array, "words roles 3"] | None


class NetworkRunner:
    """A network as a function on any number of texts. Calls are dispatched asynchronously.

    Args:
        network: The network, whose current parameters are used.
        dtype: The dtype of the encoder's matmuls.
        word_cache: If given, it replaces the encoder.
    """

    def __init__(
        self, network: Network, dtype: DTypeLike, word_cache: WordCache | None = None
    ) -> None:
        definition, params = split_params(with_dtype(network, dtype))
        if dtype == jnp.bfloat16:  # Kernels are rounded once, instead of in every call.
            kernels = [name for name in params if _is_encoder_kernel(name)]
            params |= jax.device_put({k: np.asarray(params[k]).astype(dtype) for k in kernels})
        params = replicate_locally(params)
        self._encode = partial(_encode, definition, params)
        self._score = partial(_score, definition, params)
        self._word_cache = word_cache

    def __call__(self, examples: EncodedExamples, task: Task) -> Outputs:
        """Encodes the texts of `examples`, and returns the outputs of each relation."""
        return self.score(examples, task, self.encode(examples.texts))

    def encode(self, texts: TokenizedTexts) -> Iterator[EncodedBatch]:
        """Packs `texts` into batches of the backend's token budget, and encodes each lazily."""
        for layout in self._plan_batches(texts):
            if self._word_cache is None:
                yield EncodedBatch(layout, *self._encode(collate_tokens(texts, layout)))
            else:
                yield EncodedBatch(layout, self._word_cache.read(texts, layout), None)

    def score(
        self, examples: EncodedExamples, task: Task | None, batches: Iterable[EncodedBatch]
    ) -> Outputs:
        """Returns each relation's outputs as NumPy arrays. `examples` must have a relation.

        Without a `task`, the joint model returns the logits of all of its heads.
        """
        groups, outputs = [], []
        for layout, words, _ in batches:
            size, fixed_size = layout.size, self._get_fixed_size(layout)
            capacity = SpanCapacity(size // TOKENS_PER_TEXT, size // _TOKENS_PER_RELATION)
            for relation_ids in split_relations(examples, layout, capacity, fixed_size):
                spans = collate_spans(examples, layout, relation_ids, capacity, fixed_size)
                outputs.append(self._score(words, spans, task))
                groups.append(relation_ids)
        order = np.argsort(np.concatenate(groups))

        def gather(*parts: Array) -> np.ndarray:
            rows = [np.asarray(part)[: len(ids)] for part, ids in zip(parts, groups, strict=True)]
            return np.concatenate(rows)[order]

        return jax.tree.map(gather, *outputs)

    def _plan_batches(self, texts: TokenizedTexts) -> Iterable[BatchLayout]:
        return plan_batches(compute_text_lengths(texts), get_token_budget())

    def _get_fixed_size(self, layout: BatchLayout) -> int | None:
        return None


def _is_encoder_kernel(name: str) -> bool:
    return name.startswith("encoder.") and ".layers." in name and name.endswith(".kernel")


@partial(jax.jit, static_argnums=0)
def _encode(
    definition: ModuleDef, params: Params, batch: PackedBatch
) -> tuple[Words, Float[Array, "words roles 3"] | None]:
    network = definition.merge(params)
    words = network.encode(batch)
    tag_logits = network.tag(words)
    return words, None if tag_logits is None else jax.nn.softmax(tag_logits)


@partial(jax.jit, static_argnums=(0, 4))
def _score(
    definition: ModuleDef, params: Params, words: Words, spans: SpanBatch, task: Task | None
) -> Outputs:
    return definition.merge(params).score(words, spans, task)
