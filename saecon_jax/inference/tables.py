"""Running a pipeline on a user's table, in this process or on a cluster."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from saecon_jax.datasets.classes import drop_labels
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.io.inputs import Source, iterate_tables, read_examples
from saecon_jax.io.table import Table
from saecon_jax.runtime.cluster import BatchFunction, Cluster, map_batches_locally
from saecon_jax.runtime.devices import get_token_budget, log_devices
from saecon_jax.runtime.process import progress_bar
from saecon_jax.schema import NONE_LABEL, Task

_log = logging.getLogger(__name__)

_SUPPORTING_MODELS = {
    Task.COMPARISON: "fast, accurate or a saecon model",
    Task.ASPECT: "fast, accurate, an sgml model, or a saecon model with an analyzer",
    Task.TARGETED_CATEGORY: "an sgml model",
    Task.CATEGORY: "an sgml model",
}


def get_chunk_size() -> int:
    """Returns how many rows are preprocessed together: enough to fill dozens of batches."""
    return 4 * get_token_budget()


def iterate_supported_tables(
    pipeline: Pipeline,
    source: Source,
    tasks: Iterable[Task] = Task,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    chunk_size: int | None = None,
) -> Iterator[tuple[Table, Task]]:
    """Reads `source` as one of `tasks`, preferring the model's own. By default it is one chunk.

    Raises:
        InputError: The table is invalid, or has a task that the model does not predict.
    """
    tasks = list(dict.fromkeys([*(task for task in pipeline.tasks if task in tasks), *tasks]))
    options = {"columns": columns, "encoding": encoding, "chunk_size": chunk_size}
    for table, task in iterate_tables(source, tasks, **options):  # type: ignore[arg-type]
        if task not in pipeline.tasks:
            message = format_unsupported_task(task)
            raise InputError(message, ErrorCode.UNSUPPORTED_TASK, "model", table.source)
        yield table, task


def format_unsupported_task(task: Task) -> str:
    """Returns the error message for a row of `task` that the model does not predict."""
    return (
        f"the model does not support the {task} task ({', '.join(task.columns)}); use "
        f"{_SUPPORTING_MODELS[task]}"
    )


def drop_excluded_labels(pipeline: Pipeline, table: Table, task: Task) -> Table:
    """Removes the rows of classes that training or `classes` left out, and mined non-opinions."""
    known = {*pipeline.model.metadata.labels.get("left_out", ()), *pipeline.model.get_classes(task)}
    known |= {NONE_LABEL} if table.has_column("opinion") else set()
    return drop_labels(table, known - set(pipeline.get_classes(task)))


def map_batches(
    pipelines: Sequence[Pipeline],
    build_function: Callable[..., BatchFunction],
    read_batches: Callable[[], Iterable[pl.DataFrame]],
    cluster: Cluster | None,
) -> Iterator[tuple[pl.DataFrame, Sequence[pl.DataFrame]]]:
    """Applies `build_function(*pipelines)` to each batch. Workers load their own pipelines."""
    if cluster is None:
        log_devices()
        return map_batches_locally(build_function(*pipelines), read_batches)
    loaders = [pipeline.get_loader() for pipeline in pipelines]
    return cluster.map_batches(lambda: build_function(*(load() for load in loaders)), read_batches)


def predict_tables(
    pipeline: Pipeline,
    tables: Iterable[Table],
    row_count: int,
    task: Task,
    cluster: Cluster | None = None,
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yields each batch of input columns with its result columns. `tables` is read repeatedly."""
    template, failures, chunk_size = next(iter(tables)).take([]), Counter[str](), get_chunk_size()

    def read_batches() -> Iterator[pl.DataFrame]:
        for table in tables:
            yield from table.frame.iter_slices(chunk_size) if len(table) else [table.frame]

    def build_function(pipeline: Pipeline) -> BatchFunction:
        def predict_batch(batch: pl.DataFrame, row_offset: int) -> list[pl.DataFrame]:
            table = replace(template, frame=batch, lines=np.arange(len(batch)))
            return [pipeline.predict(read_examples(table, task), task)]

        return predict_batch

    batches = map_batches([pipeline], build_function, read_batches, cluster)
    with progress_bar("Predicting", row_count) as advance:
        for batch, [results] in batches:
            advance(len(batch))
            failures += count_failed_rows(results)
            yield batch, results
    warn_failed_rows(template.source, failures)


def count_failed_rows(results: pl.DataFrame) -> Counter[str]:
    """Counts the rows without a prediction, by status."""
    statuses = results["status"].filter(results["prediction"].is_null())
    return Counter(dict(statuses.value_counts().iter_rows()))


def warn_failed_rows(source: str, failures: Counter[str]) -> None:
    """Logs the counts of `count_failed_rows`, if there are any."""
    if failures:
        counts = ", ".join(f"{count} {status}" for status, count in failures.most_common())
        _log.warning("%s: some rows have no prediction: %s", source, counts)
