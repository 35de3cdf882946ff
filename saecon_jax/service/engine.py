"""A compiled model behind queues: what the endpoints do, apart from HTTP."""

import asyncio
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from saecon_jax.api.predictor import Predictor
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.compiled import compile_pipeline
from saecon_jax.inference.tables import format_unsupported_task
from saecon_jax.mining.steps import get_mining_classes
from saecon_jax.schema import Task
from saecon_jax.service import metrics
from saecon_jax.service.batching import (
    BatchQueue,
    IsDisconnected,
    Row,
    compute_size,
    get_batch_size,
)
from saecon_jax.service.config import ServiceConfig
from saecon_jax.service.mining import DocumentMiner, ListedNames
from saecon_jax.service.prediction import RowPredictor, select_task
from saecon_jax.themes.embedding import load_theme_encoder

_log = logging.getLogger(__name__)

_WARM_UP_DOCUMENTS = [
    {"text": "The lid leaks. It is louder than the Brisa.", "product": "Corvo"},
    {"text": "Der Deckel ist undicht."},  # Loads the language identifier.
]


class Engine:
    """Compiles a model, and computes the response bodies.

    Small and large requests of each endpoint have separate queues and threads, so a large request
    delays a small one only through the cores that they share.

    Args:
        predictor: The model. Its pipeline is compiled in place.
        config: The queues' limits.

    Attributes:
        predict_schemas: The result columns of each task.
        mine_schemas: The columns of each table. It is empty if the model cannot mine.
    """

    def __init__(self, predictor: Predictor, config: ServiceConfig) -> None:
        pipeline = predictor.pipeline
        compile_pipeline(pipeline)
        self._predictors = {task: RowPredictor(pipeline, task) for task in pipeline.tasks}
        self.predict_schemas = {task: p.get_schema() for task, p in self._predictors.items()}
        self.mine_schemas: dict[str, pl.Schema] = {}
        try:
            self._prepare_mining(predictor)
        except InputError as error:  # Such as a failed download, which /v1/predict does not need.
            _log.warning("/v1/mine is disabled: %s", error)
        limits = {"small": config.max_requests, "large": config.max_large_requests}
        self._queues = {
            (endpoint, size): BatchQueue(f"{endpoint}_{size}", limit)
            for endpoint in ("predict", "mine")
            for size, limit in limits.items()
        }

    async def predict(self, rows: Sequence[Row], is_disconnected: IsDisconnected) -> str:
        """Predicts `rows`, which may be of several tasks.

        Args:
            rows: The fields of each row.
            is_disconnected: Returns whether the client has closed the connection.

        Returns:
            JSON with each row's fields and result columns.

        Raises:
            InputError: The model does not support a row's task.
            QueueFullError: Too many requests are in progress.
        """
        tasks, indices_by_task = list(self._predictors), defaultdict[Task, list[int]](list)
        for index, row in enumerate(rows):
            if (task := select_task(row, tasks)) not in tasks:
                parameter = f"rows.{index}.{task.columns[0]}"
                raise InputError(
                    format_unsupported_task(task), ErrorCode.UNSUPPORTED_TASK, parameter
                )
            indices_by_task[task].append(index)
        queue, outputs = self._select_queue("predict", compute_size(rows)), list(rows)
        with queue.admit_request():
            for task, indices in indices_by_task.items():
                inputs = [rows[index] for index in indices]
                results = await queue.process_rows(self._predictors[task], inputs, is_disconnected)
                for index, result in zip(indices, results, strict=True):
                    outputs[index] = rows[index] | result
        _count_statuses("/v1/predict", (row["status"] for row in outputs))
        return json.dumps({"rows": outputs}, ensure_ascii=False, separators=(",", ":"))

    async def mine(
        self,
        documents: Sequence[Row],
        entities: ListedNames | None,
        aspects: ListedNames | None,
        themes: ListedNames | None,
        is_disconnected: IsDisconnected,
    ) -> str:
        """Finds the opinions and comparisons in `documents`. It requires `mine_schemas`.

        Args:
            documents: The `text` and `product` of each document.
            entities: The entities to compare, if they are listed.
            aspects: The aspects to report, if they are listed.
            themes: The themes with their examples, if they are listed.
            is_disconnected: Returns whether the client has closed the connection.

        Returns:
            JSON with the rows of each table.

        Raises:
            InputError: A list is empty or ambiguous.
            QueueFullError: Too many requests are in progress.
        """
        if not documents:
            return json.dumps({name: [] for name in self.mine_schemas})
        lists = entities, aspects, themes
        queue = self._select_queue("mine", compute_size(documents) + len(str(lists)))
        with queue.admit_request():
            miner = await asyncio.to_thread(
                DocumentMiner, self._mining_pipelines, documents, *lists
            )
            results = await queue.process_rows(miner, miner.rows, is_disconnected)
            tables = await asyncio.to_thread(miner.build_tables, results)
            _count_statuses("/v1/mine", tables["documents"]["status"])
            return await asyncio.to_thread(_serialize_tables, tables)

    def _prepare_mining(self, predictor: Predictor) -> None:
        self._mining_pipelines = pipelines = predictor.get_mining_pipelines()
        get_mining_classes(pipelines)
        load_theme_encoder().embed_texts(pl.Series(["price"]))  # It has one shape.
        for pipeline in pipelines:
            if pipeline is not predictor.pipeline:
                compile_pipeline(pipeline)
        miner = DocumentMiner(pipelines, _WARM_UP_DOCUMENTS)
        tables = miner.build_tables(miner.process_rows(miner.rows))
        self.mine_schemas = {name: table.schema for name, table in tables.items()}

    def _select_queue(self, endpoint: str, size: int) -> BatchQueue:
        return self._queues[endpoint, "large" if size > get_batch_size() // 2 else "small"]


def _count_statuses(endpoint: str, statuses: Iterable[str]) -> None:
    for status, count in Counter(statuses).items():
        metrics.ROWS.labels(endpoint, status).inc(count)


def _serialize_tables(tables: Mapping[str, pl.DataFrame]) -> str:
    """Serializes in polars, which releases the GIL."""
    members = (f'"{name}":{table.write_json()}' for name, table in tables.items())
    return f"{{{','.join(members)}}}"
