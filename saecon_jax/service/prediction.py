"""The rows of `/v1/predict`: their task, and their result columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.io.inputs import read_examples
from saecon_jax.io.readers import build_table
from saecon_jax.schema import EXAMPLE_SCHEMA, Status, Task
from saecon_jax.service.batching import Row


def select_task(row: Row, supported_tasks: Sequence[Task]) -> Task:
    """Returns the task of a row, which may be unsupported.

    Args:
        row: The request's fields.
        supported_tasks: The model's tasks. As for a table, they take precedence, in order.

    Returns:
        The first task for which the row has all fields, or else any field, or else the first task.
    """
    fields = {name for name, value in row.items() if value is not None}
    if "opinion" in fields:  # It stands for an implicit aspect.
        fields.add("aspect")
    tasks = [*supported_tasks, *Task]
    complete = (task for task in tasks if fields.issuperset(task.columns))
    partial = (task for task in supported_tasks if not fields.isdisjoint(task.columns))
    return next(complete, None) or next(partial, supported_tasks[0])


@dataclass(frozen=True)
class RowPredictor:
    """The `Processor` of one task's rows. A result has the result columns of `predict`."""

    pipeline: Pipeline
    key: Task

    def get_schema(self) -> pl.Schema:
        """Returns the result columns."""
        return self.pipeline.predict(EXAMPLE_SCHEMA.to_frame(), self.key).schema

    def process_rows(self, rows: Sequence[Row]) -> list[Row]:
        """See `Processor.process_rows`."""
        names = {"text", *self.key.columns}.union(*rows)
        if "opinion" in names:  # Otherwise, the other rows would decide whether it is read.
            names.add("opinion_start")
        table = build_table({name: [row.get(name) for row in rows] for name in names}, ["text"])
        return self.pipeline.predict(read_examples(table, self.key), self.key).to_dicts()

    def reject_row(self, row: Row) -> Row:
        """See `Processor.reject_row`."""
        return dict.fromkeys(self.get_schema()) | {"status": Status.TOO_LONG.value}
