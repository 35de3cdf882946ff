"""The facade of a trained model: tables in, tables out."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, overload

import polars as pl

from saecon_jax.findings.settings import DateOrder
from saecon_jax.inference.metrics import score_results
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.tables import (
    drop_excluded_labels,
    get_chunk_size,
    iterate_supported_tables,
    predict_tables,
)
from saecon_jax.io.inputs import Source, iterate_tables, read_labels
from saecon_jax.io.overwrite import OverwritePolicy, select_paths
from saecon_jax.io.readers import TableStream
from saecon_jax.io.table import PathLike, Table
from saecon_jax.io.writers import (
    append_results,
    rename_conflicting_columns,
    validate_output_path,
    validate_xlsx_limits,
    write_tables,
)
from saecon_jax.mining.options import MiningOptions
from saecon_jax.mining.run import Mined, mine_in_memory
from saecon_jax.models.base import Feature, Model
from saecon_jax.runtime.cluster import Cluster
from saecon_jax.schema import DEFAULT_MODEL, EXAMPLE_SCHEMA, Task
from saecon_jax.text.names import Names

Result = dict[str, Any]
"""One row of `Predictor.predict`."""


class Predictor:
    """A trained model. `saecon_jax.load` and `saecon_jax.train` return one.

    A table is a path, a polars or pandas frame, a list of dicts, or a dict of columns. Several
    threads may call one `Predictor` at the same time.

    Attributes:
        pipeline: The inference pipeline that runs the model.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._compiled_tasks: set[Task] = set()

    @property
    def model(self) -> Model:
        """The model, with its `network`, `config` and `metadata`."""
        return self.pipeline.model

    @overload
    def compare(self, text: str, entity_a: str, entity_b: str) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def compare(
        self, text: Sequence[str], entity_a: Sequence[str], entity_b: Sequence[str]
    ) -> list[Result]: ...
    def compare(
        self, text: Sequence[str], entity_a: Sequence[str], entity_b: Sequence[str]
    ) -> Result | list[Result]:
        """Predicts which of two entities a text prefers.

        Args:
            text: A text, or a list of texts.
            entity_a: A name in the text, or a list. A string among lists is repeated.
            entity_b: The other name, or a list.

        Returns:
            The columns of `predict` as a dict, or a list of them if any argument is a list.
        """
        return self._predict_fields(text=text, entity_a=entity_a, entity_b=entity_b)

    @overload
    def sentiment(  # type: ignore[overload-overlap]
        self, text: str, aspect: str | None = None, *, category: str | None = None
    ) -> Result: ...
    @overload
    def sentiment(
        self,
        text: Sequence[str],
        aspect: Sequence[str] | None = None,
        *,
        category: Sequence[str] | None = None,
    ) -> list[Result]: ...
    def sentiment(
        self,
        text: Sequence[str],
        aspect: Sequence[str] | None = None,
        *,
        category: Sequence[str] | None = None,
    ) -> Result | list[Result]:
        """Predicts the sentiment of a text toward an aspect, a category, or an aspect's category.

        Args:
            text: A text, or a list of texts.
            aspect: A term in the text, or a list. A string among lists is repeated.
            category: A category, which the text need not mention. It needs an `sgml` model.

        Returns:
            The columns of `predict` as a dict, or a list of them if any argument is a list.
        """
        if category is None:
            return self._predict_fields(text=text, aspect=aspect)
        target = {} if aspect is None else {"target": aspect}
        return self._predict_fields(text=text, **target, category=category)

    def predict(
        self, rows: Source, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
    ) -> pl.DataFrame:
        """Predicts every row of a table of comparisons, aspects or categories.

        Args:
            rows: The table.
            columns: Maps our column names to the table's, as in `{"text": "Review Body"}`.
            encoding: The text encoding of a file. By default it is detected.

        Returns:
            Every input row and column, followed by the result columns.

        Raises:
            InputError: The table is invalid, or the model does not support its task.
        """
        table, task = self._open_table(rows, columns, encoding)
        return append_results(table.frame, self._predict_table(table, task))

    def predict_to_file(
        self,
        rows: Source,
        out: PathLike,
        *,
        columns: Mapping[str, str] | None = None,
        cluster: Cluster | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Streams the result of `predict` to a file, which appears only once it is complete.

        Args:
            rows: A table of any size, or a directory of tables.
            out: The output file. Its extension sets the format.
            columns: Maps our column names to the table's.
            cluster: Distributes the batches over Ray workers.
            encoding: The text encoding of a file. By default it is detected.
            overwrite: Replace `out` even if it is not an unedited result of `predict`.

        Raises:
            InputError: The table is invalid, or `out` is an input or would need `overwrite`.
        """
        policy = OverwritePolicy("predict", select_paths(rows), overwrite)
        path = validate_output_path(out, policy)
        options: dict[str, Any] = {"columns": columns, "encoding": encoding}
        _, task = next(iterate_supported_tables(self.pipeline, rows, **options, chunk_size=1))
        read = partial(iterate_tables, rows, [task], **options, chunk_size=get_chunk_size())
        stream = TableStream(lambda: (table for table, _ in read()))
        validate_xlsx_limits((table.frame for table in stream), path)
        result_columns = self.pipeline.predict(EXAMPLE_SCHEMA.to_frame(), task).columns
        renames = rename_conflicting_columns(list(stream.schema), result_columns)
        batches = predict_tables(self.pipeline, stream, len(stream), task, cluster)
        frames = (batch.rename(renames).hstack(results) for batch, results in batches)
        write_tables({path: frames}, policy)

    def evaluate(
        self, rows: Source, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
    ) -> dict[str, Any]:
        """Scores the model on the labeled rows. A row without a prediction counts as wrong.

        Args:
            rows: A table with a `label` column.
            columns: Maps our column names to the table's.
            encoding: The text encoding of a file. By default it is detected.

        Returns:
            The scores as fractions: `accuracy`, `macro_f1`, their intervals, and more.

        Raises:
            InputError: The table is invalid, or has no labels or an unknown one.
        """
        table, task = self._open_table(rows, columns, encoding)
        table, classes = (
            drop_excluded_labels(self.pipeline, table, task),
            self.pipeline.get_classes(task),
        )
        labels = read_labels(table, classes, required=True)
        return score_results(self._predict_table(table, task), labels, classes, table.source)

    def mine(
        self,
        documents: Source | Sequence[str],
        *,
        text_column: str = "text",
        product_column: str | None = None,
        entities: Names | None = None,
        aspects: Names | None = None,
        themes: Names | None = None,
        rating_column: str | None = None,
        date_column: str | None = None,
        date_order: DateOrder | None = None,
        by: Sequence[str] = (),
        encoding: str | None = None,
    ) -> Mined:
        """Finds the opinions and comparisons in raw reviews.

        Args:
            documents: A text, a list of texts, or a table. A string is a path only if it names an
                existing table file.
            text_column: The column that holds each review.
            product_column: The column that names the reviewed product. By default, `product`.
            entities: The entities to compare: a file, a list of names, or a dict from each name to
                its aliases. By default the model finds them.
            aspects: The aspects to report, in the same forms.
            themes: The themes and their example phrases, in the same forms. By default, `aspects`
                or else discovered ones.
            rating_column: The column of ratings. By default, `rating` or `stars`.
            date_column: The column of dates. By default, `date`.
            date_order: `dmy`, `mdy` or `ymd`, for dates such as `01/02/24`. By default, detected.
            by: The columns by which the report is broken down. By default, the product's.
            encoding: The text encoding of the files. By default it is detected.

        Returns:
            The tables and the report of `saecon mine`.

        Raises:
            InputError: The documents or a list are invalid.
        """
        options = MiningOptions(
            documents,
            text_column,
            product_column,
            entities,
            aspects,
            by,
            encoding,
            themes,
            rating_column,
            date_column,
            date_order,
        )
        return mine_in_memory(options, self.get_mining_pipelines)

    def get_mining_pipelines(self) -> list[Pipeline]:
        """Returns the pipeline that finds spans, followed by this one if it only classifies.

        A stored sentence-level model keeps its own tagger, and so its results.
        """
        if Feature.EXTRACTION in self.model.features:
            return [self.pipeline]
        return [Pipeline.load(DEFAULT_MODEL), self.pipeline]

    def _open_table(
        self, rows: Source, columns: Mapping[str, str] | None = None, encoding: str | None = None
    ) -> tuple[Table, Task]:
        [opened] = iterate_supported_tables(self.pipeline, rows, columns=columns, encoding=encoding)
        return opened

    def _predict_table(self, table: Table, task: Task) -> pl.DataFrame:
        batches = predict_tables(self.pipeline, [table], len(table), task)
        return pl.concat(results for _, results in batches)

    def _predict_fields(self, **fields: Any) -> Result | list[Result]:
        table, task = self._open_table(fields)
        results = append_results(table.frame, self._predict_table(table, task)).to_dicts()
        if not all(isinstance(value, str | None) for value in fields.values()):
            return results
        if task not in self._compiled_tasks:  # Only a caller's first single text waits for XLA.
            self._compiled_tasks.add(task)
            self.pipeline.warm_up(task)
        return results[0]
