"""The documents of `/v1/mine`: their opinions, and the tables that hold them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.mining.opinions import Opinions
from saecon_jax.mining.options import MiningOptions, validate_input
from saecon_jax.mining.shards import MemoryShardStore
from saecon_jax.mining.steps import add_themes, bind_miner, concatenate_tables, merges_acronyms
from saecon_jax.schema import Status
from saecon_jax.service.batching import Row

_INPUT_SCHEMA = pl.Schema({"text": pl.String, "product": pl.String})

ListedNames = list[str] | dict[str, list[str]]
"""Unlike `Names`, it excludes a string, which would be a path."""


class DocumentMiner:
    """The `Processor` of one request's documents.

    Args:
        pipelines: The result of `Predictor.get_mining_pipelines`.
        documents: `text` and `product`, for one or more documents.
        entities: The entities to compare, if they are listed.
        aspects: The aspects to report, if they are listed.
        themes: The themes with their examples, if they are listed.

    Attributes:
        rows: `documents`, each with its `document` number.
        key: All that a document's opinions depend on, besides the document.

    Raises:
        InputError: A list is empty or ambiguous.
    """

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        documents: Sequence[Row],
        entities: ListedNames | None = None,
        aspects: ListedNames | None = None,
        themes: ListedNames | None = None,
    ) -> None:
        self.rows = [{**row, "document": number} for number, row in enumerate(documents, start=1)]
        self._inputs = pl.from_dicts(documents, _INPUT_SCHEMA)
        options = MiningOptions(self._inputs, entities=entities, aspects=aspects, themes=themes)
        validated = validate_input(options)
        self.key = repr((validated.products, entities, aspects))
        self._mine_batch = bind_miner(validated, first_document=0)(*pipelines)
        self._validated, self._pipelines = validated, pipelines

    def process_rows(self, rows: Sequence[Row]) -> list[Opinions]:
        """See `Processor.process_rows`."""
        numbers, tables = pl.Series([row["document"] for row in rows]), []
        for table in self._mine_batch(pl.from_dicts(rows, _INPUT_SCHEMA), 0):
            offsets = table["document"].to_numpy().searchsorted(np.arange(len(rows) + 1)).tolist()
            table = table.with_columns(document=numbers.gather(table["document"]))
            tables.append([table[offsets[i] : offsets[i + 1]] for i in range(len(rows))])
        return list(map(Opinions, *tables))

    def reject_row(self, row: Row) -> Opinions:
        """See `Processor.reject_row`."""
        [opinions] = self.process_rows([row | {"text": None}])
        documents = opinions.documents.with_columns(status=pl.lit(Status.TOO_LONG.value))
        return opinions._replace(documents=documents)

    def build_tables(self, results: Sequence[Opinions]) -> dict[str, pl.DataFrame]:
        """Runs the steps that need all of the request's rows. The response schema follows it.

        Args:
            results: The result of each of `rows`.

        Returns:
            The response's tables, by name.
        """
        opinions = Opinions(*(pl.concat(parts).rechunk() for parts in zip(*results, strict=True)))
        shards = MemoryShardStore()
        shards.merges_acronyms = merges_acronyms(self._pipelines, self._validated)
        shards.add_shard(0, self._inputs, opinions)
        return concatenate_tables(add_themes(shards, self._validated)[0])._asdict()
