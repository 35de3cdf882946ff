"""Ahead-of-time compilation of every batch shape, for a process that serves requests."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np

from saecon_jax.encoder.network import Outputs
from saecon_jax.inference.pipeline import Pipeline, build_warm_up_example
from saecon_jax.inference.runner import TOKENS_PER_TEXT, EncodedBatch, NetworkRunner
from saecon_jax.models.base import Feature, Model
from saecon_jax.runtime.devices import get_token_budget
from saecon_jax.schema import Task
from saecon_jax.text.batching import (
    ROW_LENGTH,
    BatchLayout,
    collate_tokens,
    compute_row_lengths,
    compute_text_lengths,
    list_row_counts,
    plan_batches,
)
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts

_FOCUS_NODES_PER_TOKEN, _MIN_FOCUS_NODES = 4, 2048


class RowLengthError(Exception):
    """A text needs a longer row than any that was compiled."""


def compile_pipeline(pipeline: Pipeline) -> None:
    """Gives `pipeline` a runner with a fixed set of shapes, and compiles all of them.

    Its methods then raise `RowLengthError` for a text with over twice as many words as the encoder
    takes tokens, such as a run of symbols that is one unknown token.

    Args:
        pipeline: The pipeline to modify.
    """
    model = pipeline.model
    max_tokens = max(model.get_preprocessor(task).max_tokens for task in pipeline.tasks)
    # A text can have more words than tokens, and its row must hold both.
    runner = _FixedShapeRunner(model, int(compute_row_lengths(np.array(2 * max_tokens))))
    for task in pipeline.tasks:
        annotations, _ = model.get_preprocessor(task).prepare(build_warm_up_example(task), task)
        scores_all_heads = task is Task.ASPECT and Feature.OPINIONS in model.features
        run = partial(runner.run_all_shapes, extra_tasks=[None] if scores_all_heads else [])
        model.compute_outputs(model.encode_examples(annotations, task), task, run)
    pipeline.runner = runner


class _FixedShapeRunner(NetworkRunner):
    def __init__(self, model: Model, max_row_length: int) -> None:
        super().__init__(model.network, model.inference_dtype)
        self._max_row_length = max_row_length
        self._is_parsed = Feature.DEPENDENCY_PARSE in model.features

    def encode(self, texts: TokenizedTexts) -> Iterator[EncodedBatch]:
        for batch in super().encode(texts):
            yield batch
            # With one batch in flight for each thread, no thread waits for another's whole input.
            jax.block_until_ready(batch.words)

    def run_all_shapes(
        self, examples: EncodedExamples, task: Task, extra_tasks: Sequence[None]
    ) -> Outputs:
        """Runs the one text of `examples` in every layout, and returns its outputs."""
        batches, row_length = {}, ROW_LENGTH
        while row_length <= self._max_row_length:
            for row_count in list_row_counts(row_length, get_token_budget(), exact=True):
                layout = BatchLayout([[0]], row_length, row_count)
                outputs = self._encode(collate_tokens(examples.texts, layout))
                batches[layout.size] = EncodedBatch(layout, *outputs)
            row_length *= 2
        tasks = [*extra_tasks, task]
        return [self.score(examples, t, [batch]) for t in tasks for batch in batches.values()][-1]

    def _plan_batches(self, texts: TokenizedTexts) -> Iterator[BatchLayout]:
        lengths = compute_text_lengths(texts)
        if (length := lengths.max(initial=0)) > self._max_row_length:
            raise RowLengthError(f"length={length} exceeds max_row_length={self._max_row_length}")
        if self._is_parsed:  # This keeps the number of trees within `SpanCapacity.texts`.
            lengths = lengths.clip(TOKENS_PER_TEXT)
        return plan_batches(lengths, get_token_budget(), exact=True)

    def _get_fixed_size(self, layout: BatchLayout) -> int:
        if self._is_parsed:
            return max(_FOCUS_NODES_PER_TOKEN * layout.size, _MIN_FOCUS_NODES)
        return 2 * layout.size  # Both targets of a relation can cover a whole text.
