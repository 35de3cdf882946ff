"""The interface of an extractor, and the steps that every batch of documents shares."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import polars as pl

from saecon_jax.io.values import to_strings
from saecon_jax.mining.naming import ProductNames
from saecon_jax.schema import Status
from saecon_jax.text.characters import WHITESPACE
from saecon_jax.text.keys import collapse_whitespace, compute_aspect_keys, compute_entity_keys
from saecon_jax.text.language import detect_non_english

MAX_DOCUMENT_CHARACTERS = 100_000
"""A document is processed in one batch, so this bounds a batch's memory."""

NAME_COLUMNS = {"aspects": ("aspect_name",), "comparisons": ("name_a", "name_b")}
"""The columns of each opinion table whose spellings are merged."""


class Opinions(NamedTuple):
    """The result columns for a batch of documents. Offsets count from the document's start.

    Both opinion tables are in document order. They start with `document`, `sentence` and
    `sentence_start`, and end with the result columns of `predict`.

    Attributes:
        aspects: Also `aspect` and `opinion`, each nullable and with its `_start` and `_end`,
            `aspect_name`, which is the listed name or null, and `subject`.
        comparisons: Only stated preferences. Also `entity_a`, `entity_a_start`, `entity_a_end`,
            `name_a`, the same for `b`, `aspect` and `opinion`. `entity_a` is null if it is
            unstated, and a name is null if the entity cannot be ranked.
        documents: `document`, `status`, and the number of `sentences`.
    """

    aspects: pl.DataFrame
    comparisons: pl.DataFrame
    documents: pl.DataFrame


class Extractor(Protocol):
    """A method of finding opinions. The rest of mining depends on nothing else of a model."""

    def extract_opinions(self, documents: pl.DataFrame) -> Opinions:
        """Reads zero or more rows of `document` (a number), `text` and `product` (a name or null).

        Every text is non-blank, English and within `MAX_DOCUMENT_CHARACTERS`.
        """


@dataclass(frozen=True)
class BatchMiner:
    """The `BatchFunction` of mining.

    It returns the extractor's tables with a `<name>_key` for each of `NAME_COLUMNS`, and with a
    row and the opinion counts for every document. Documents are numbered from `first_document`.
    """

    extractor: Extractor
    products: ProductNames
    text_column: str
    product_column: str | None
    first_document: int = 1

    def __call__(self, batch: pl.DataFrame, row_offset: int) -> Opinions:
        texts = to_strings(batch[self.text_column]).fill_null("")
        cells = to_strings(batch[self.product_column]) if self.product_column else None
        documents = pl.DataFrame({"text": texts, "status": _compute_statuses(texts)}).with_columns(
            document=pl.int_range(pl.len()) + self.first_document + row_offset,
            product=pl.lit(None, pl.String)
            if cells is None
            else self.products.resolve_cells(cells),
        )
        usable = documents.filter(status=Status.OK.value).select("document", "text", "product")
        aspects, comparisons, statuses = self.extractor.extract_opinions(usable)

        documents = documents.select("document", "status", sentences=pl.lit(0, pl.Int64))
        counts = {
            name: documents["document"].replace_strict(
                *frame["document"].value_counts(), default=0, return_dtype=pl.Int64
            )
            for name, frame in zip(NAME_COLUMNS, (aspects, comparisons), strict=True)
        }
        return Opinions(
            _name_aspects(aspects),
            comparisons.with_columns(
                compute_entity_keys(pl.col(NAME_COLUMNS["comparisons"])).name.suffix("_key")
            ),
            documents.update(statuses, on="document").with_columns(**counts),
        )


def _compute_statuses(texts: pl.Series) -> pl.Series:
    text = pl.first()
    status = (
        pl.when(text.str.len_chars() > MAX_DOCUMENT_CHARACTERS)
        .then(pl.lit(Status.TOO_LONG.value))
        .when(text.str.contains(f"[^{WHITESPACE}]"))
        .then(pl.lit(Status.OK.value))
        .otherwise(pl.lit(Status.EMPTY_TEXT.value))
    )
    statuses = texts.to_frame().select(status).to_series()
    indices = (statuses == Status.OK.value).arg_true()
    indices = indices.filter(detect_non_english(texts.gather(indices)))
    return statuses.scatter(indices, Status.UNSUPPORTED_LANGUAGE.value)


def _name_aspects(aspects: pl.DataFrame) -> pl.DataFrame:
    """Names an unlisted aspect by its mention, and gives it the key of its singular."""
    name = pl.col("aspect_name")
    return aspects.with_columns(
        name.fill_null(collapse_whitespace(pl.col("aspect").str.to_lowercase())),
        aspect_name_key=compute_entity_keys(name).fill_null(compute_aspect_keys(aspects["aspect"])),
    )
