"""The dev split, and the random grouping of texts into training batches."""

from collections.abc import Hashable, Sequence
from itertools import batched

import numpy as np
from jaxtyping import Bool

from saecon_jax.config.training import TrainingConfig
from saecon_jax.ragged import Indices
from saecon_jax.text.batching import (
    ROW_LENGTH,
    BatchLayout,
    compute_row_lengths,
    group_by_row_length,
    pack_rows,
)

_PACKING_POOL_SIZE = 200
"""Texts packed together: enough to fill the rows, and too few to fix which texts share one."""


def split_dev(
    groups: Sequence[Hashable], labels: Sequence[int], fraction: float, seed: int
) -> Bool[np.ndarray, " rows"]:
    """Marks a seeded `fraction` of each label's groups as dev. A group has its last label."""
    groups_by_label: dict[int, list[Hashable]] = {}
    for group, label in dict(zip(groups, labels, strict=True)).items():
        groups_by_label.setdefault(label, []).append(group)
    random = np.random.default_rng(seed)
    dev_groups: set[Hashable] = set()
    for _, members in sorted(groups_by_label.items()):
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        dev_groups.update(members[index] for index in random.permutation(len(members))[:count])
    return np.array([group in dev_groups for group in groups], dtype=bool)


class BatchSampler:
    """Shuffles texts into batches of `batch_size` texts or, if packed, of one size in tokens.

    Args:
        config: The batch settings.
        mean_length: The mean number of tokens per relation.
        seed: The seed of `random`.
        min_row_length: Lets short and long texts share packed batches of one shape.
    """

    def __init__(
        self,
        config: TrainingConfig,
        mean_length: float,
        seed: int,
        min_row_length: int = ROW_LENGTH,
    ) -> None:
        self._min_row_length = min_row_length
        self.random, self._batch_size = np.random.default_rng(seed), config.batch_size
        self._step_tokens = config.step_tokens
        if config.packed and self._step_tokens is None:
            row_count = max(round(config.batch_size * mean_length / ROW_LENGTH), 1)
            self._step_tokens = row_count * ROW_LENGTH
        self.is_packed = self._step_tokens is not None

    def sample(
        self, lengths: Indices, text_ids: Indices | None = None, fraction: float = 1.0
    ) -> list[BatchLayout]:
        """Returns one epoch of batches in random order.

        Args:
            lengths: The length of every text.
            text_ids: The texts to use. By default, all.
            fraction: Scales the size of the batches.
        """
        order = self.random.permutation(np.arange(len(lengths)) if text_ids is None else text_ids)
        if self._step_tokens is None:
            groups = batched(order.tolist(), max(round(fraction * self._batch_size), 1))
            return [_pack_group(np.array(group), lengths) for group in groups]
        layouts = []
        for row_length, members in group_by_row_length(order, lengths.clip(self._min_row_length)):
            row_count = max(round(fraction * (self._step_tokens // row_length)), 1)
            pools = map(np.array, batched(members.tolist(), _PACKING_POOL_SIZE))
            rows = [row for pool in pools for row in pack_rows(pool, lengths, row_length)]
            # Best-fit decreasing orders rows by text length, so slices would be length-biased.
            rows = [rows[index] for index in self.random.permutation(len(rows))]
            count = -(-len(rows) // row_count)
            layouts += [BatchLayout(rows[i::count], row_length, row_count) for i in range(count)]
        return [layouts[index] for index in self.random.permutation(len(layouts))]


def merge_layouts(first: BatchLayout, second: BatchLayout) -> BatchLayout:
    """Returns one batch with the rows of both."""
    row_length = max(first.row_length, second.row_length)
    row_count = _round_row_count(first.row_count + second.row_count)
    return BatchLayout([*first.rows, *second.rows], row_length, row_count)


def _pack_group(text_ids: Indices, lengths: Indices) -> BatchLayout:
    row_length = int(compute_row_lengths(lengths[text_ids]).max())
    rows = pack_rows(text_ids, lengths, row_length)
    return BatchLayout(rows, row_length, _round_row_count(len(rows)))


def _round_row_count(row_count: int) -> int:
    """Rounds up to 1, ..., 6, 8, 12, 16, 24, ..., since each shape is compiled."""
    if row_count <= 6:
        return row_count
    power = 1 << (row_count - 1).bit_length()
    return power * 3 // 4 if row_count <= power * 3 // 4 else power
