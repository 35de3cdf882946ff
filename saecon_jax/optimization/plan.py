"""A run's steps, planned ahead so that a step number determines its batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saecon_jax.config.training import TrainingConfig
from saecon_jax.encoder.word_cache import WordCache
from saecon_jax.optimization.losses import TrainingBatch
from saecon_jax.optimization.optimizers import compute_rate_scales
from saecon_jax.text.batching import (
    BatchLayout,
    SpanCapacity,
    collate_spans,
    collate_tokens,
    get_word_indices,
)
from saecon_jax.text.preprocessing import EncodedExamples


class Step(NamedTuple):
    """One optimizer step: the name of its objective, and the texts of its batch."""

    objective: str
    examples: EncodedExamples
    layout: BatchLayout


class Epoch(NamedTuple):
    """The steps of an epoch, each with the factor on its learning rates."""

    steps: Sequence[Step]
    rate_scales: Sequence[float]
    is_scored: bool = True
    """Whether it is evaluated on dev. Only such an epoch can be selected."""
    is_checkpointed: bool = True


def schedule_epochs(
    config: TrainingConfig, steps_by_epoch: Sequence[Sequence[Step]], first_scored: int = 0
) -> list[Epoch]:
    """Spreads the learning rate schedule over the epochs. Those before `first_scored` skip dev."""
    epochs = []
    for index, steps in enumerate(steps_by_epoch):
        epochs_done = index + (np.arange(len(steps)) + 0.5) / len(steps)
        scales = compute_rate_scales(config, epochs_done, len(steps_by_epoch))
        epochs.append(Epoch(steps, scales, is_scored=index >= first_scored))
    return epochs


class Collator:
    """Builds the batch of a step, padded to the largest step of its objective.

    Args:
        epochs: The whole run.
        word_cache: If given, batches hold its word vectors instead of tokens.
    """

    def __init__(self, epochs: Sequence[Epoch], word_cache: WordCache | None = None) -> None:
        self._word_cache = word_cache
        self._capacities: dict[str, SpanCapacity] = {}
        steps = [step for epoch in epochs for step in epoch.steps]
        for objective, examples, layout in steps:
            text_ids = layout.text_ids
            counts = len(text_ids), examples.relations_by_text.lengths[text_ids].sum()
            capacity = np.maximum(self._capacities.get(objective, (1, 1)), counts)
            self._capacities[objective] = SpanCapacity(*(-(-capacity // 8) * 8).tolist())
        if word_cache is not None:
            for examples in dict.fromkeys(step.examples for step in steps):
                word_cache.fill(examples.texts)

    def __call__(self, step: Step) -> TrainingBatch:
        objective, examples, layout = step
        texts, capacity = examples.texts, self._capacities[objective]
        relation_ids = examples.relations_by_text.take(layout.text_ids)["id"]
        tags = texts.words.columns.get("tags")
        collate_inputs = collate_tokens if self._word_cache is None else self._word_cache.read
        return TrainingBatch(
            collate_inputs(texts, layout),
            collate_spans(examples, layout, relation_ids, capacity),
            _pad_rows(examples.annotations.label_probs[relation_ids], capacity.relations),
            _pad_rows(examples.annotations.is_comparison[relation_ids], capacity.relations),
            np.arange(capacity.relations) < len(relation_ids),
            None if tags is None else _pad_rows(tags[get_word_indices(texts, layout)], layout.size),
            _pad_rows(examples.annotations.head_ids[relation_ids], capacity.relations),
        )


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    return np.pad(array, [(0, row_count - len(array))] + [(0, 0)] * (array.ndim - 1))
