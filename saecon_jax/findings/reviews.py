"""Reads the documents table: which reviews count, and their products, ratings and dates."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.findings.dates import Periods, bin_dates, is_date_column, parse_dates
from saecon_jax.findings.notes import format_count
from saecon_jax.findings.ordering import sort_values
from saecon_jax.findings.ratings import parse_ratings
from saecon_jax.findings.settings import RunSettings
from saecon_jax.findings.tables import find_indices, get_cells, get_documents
from saecon_jax.io.table import Table
from saecon_jax.schema import Status
from saecon_jax.text.keys import collapse_whitespace, compute_entity_keys

ALL_PRODUCTS = 0
"""The `product_id` of all reviews together, and of the only product if there is one."""
MIN_DUPLICATE_LENGTH = 50
"""Characters. Different people write the same shorter text, such as "Very good service"."""
MAX_PERIODS = 40
MAX_BREAKDOWN_VALUES = 12
BLANK_VALUE = "(blank)"

_SKIP_CAUSES = {
    Status.EMPTY_TEXT: "no text",
    Status.UNSUPPORTED_LANGUAGE: "not in English",
    Status.TOO_LONG: "too long",
    Status.TOO_MANY_ENTITIES: "too many names in a sentence",
}


class Breakdown(NamedTuple):
    """The `values` by which `column` is broken down, out of `value_count`."""

    column: str
    values: list[str]
    value_count: int


@dataclass(frozen=True)
class Reviews:
    """The reviews that count: those that were read, without duplicates.

    Attributes:
        frame: `document`, `product_id`, `rating`, `date`, `period`, and for breakdown `i` the index
            `by_i` of the review's value.
        products: `product_id`, which is the row index, `product`, `entity` (its name in
            comparisons) and `total_count`, the most reviewed first.
        mentions: `document`, and the `term` of each searched name in its text.
        duplicates: Each left out `document`, and the one that it is a `duplicate_of`.
        documents: The numbers of all documents, counted or not.
    """

    frame: pl.DataFrame
    products: pl.DataFrame
    periods: Periods
    breakdowns: list[Breakdown]
    mentions: pl.DataFrame
    duplicates: pl.DataFrame
    documents: pl.Series
    notes: list[str]


def compute_terms[Strings: (pl.Series, pl.Expr)](texts: Strings) -> Strings:
    """Returns lower-case words with a space on each side, so that a substring is whole words."""
    return " " + texts.str.to_lowercase().str.replace_all(r"[^\w+#]+", " ").str.strip_chars() + " "


def hash_long_texts(texts: pl.Series) -> pl.Series:
    """Returns a hash that ignores case and spacing, or null under `MIN_DUPLICATE_LENGTH`."""
    texts = collapse_whitespace(texts.fill_null("")).str.to_lowercase()
    return texts.hash().set(texts.str.len_chars() < MIN_DUPLICATE_LENGTH, None)


def add_totals(frame: pl.DataFrame) -> pl.DataFrame:
    """Repeats the rows of `frame` under `ALL_PRODUCTS`, unless that is their `product_id`."""
    rows = frame.filter(pl.col("product_id") != ALL_PRODUCTS)
    return pl.concat([frame, rows.with_columns(product_id=pl.lit(ALL_PRODUCTS, pl.Int64))])


def read_reviews(tables: Iterable[Table], settings: RunSettings, names: pl.Series) -> Reviews:
    """Reads the chunks of the documents table, and keeps no text.

    Args:
        tables: At least one chunk.
        settings: The columns to read.
        names: The entity names to search for in each text.

    Returns:
        The reviews.

    Raises:
        InputError: A document number is invalid or repeated.
    """
    terms = compute_terms(names).unique().drop_nulls()
    rows = pl.concat(_read_chunk(table, settings, terms) for table in tables).sort("document")
    if len(repeated := rows["document"].filter(rows["document"].is_duplicated())):
        message = f"document {repeated[0]} has two rows; give each review its own number"
        raise InputError(message, ErrorCode.INVALID_VALUE, "document", "documents.csv")
    is_read = pl.col("status") == Status.OK.value
    notes = [
        f"{format_count(count, 'review')} not read: {_SKIP_CAUSES.get(status, status)}. "
        f"The status in documents.csv is {status}."
        for status, count in rows.filter(~is_read)["status"].value_counts().sort("status").rows()
    ]
    documents, rows = rows["document"], rows.filter(is_read)
    original = pl.when(pl.col("hash").is_not_null()).then(pl.col("document").first().over("hash"))
    rows = rows.with_columns(duplicate_of=original)
    is_duplicate = (pl.col("duplicate_of") != pl.col("document")).fill_null(False)
    duplicates = rows.filter(is_duplicate)["document", "duplicate_of"]
    rows = rows.filter(~is_duplicate)
    if len(duplicates):
        notes.append(
            f"{format_count(len(duplicates), 'duplicate')} left out: a text of "
            f"{MIN_DUPLICATE_LENGTH} characters or more counts once. summary.xlsx lists them."
        )

    def get_column(name: str, column: str | None) -> tuple[pl.Series, pl.Series]:
        return rows[name].alias(column or name), rows["document"]

    ratings, rating_notes = parse_ratings(*get_column("rating", settings.rating_column))
    dates, date_notes = parse_dates(*get_column("date", settings.date_column), settings.date_order)
    notes += rating_notes + date_notes
    periods = bin_dates(dates, MAX_PERIODS)
    products, product_ids = _index_products(rows["product"], settings)
    frame = rows.select(
        "document", product_id=product_ids, rating=ratings, date=dates, period=periods.indices
    )
    breakdowns = []
    for index, column in enumerate(settings.by):
        cells, _ = get_column(f"by_{index}", column)
        if column == settings.date_column:
            breakdown, value_ids = _index_periods(cells, dates)
        elif is_date_column(cells.alias("")):
            by_dates, by_notes = parse_dates(cells, rows["document"], settings.date_order)
            notes += by_notes
            breakdown, value_ids = _index_periods(cells, by_dates)
        else:
            breakdown, value_ids = _index_values(cells)
        breakdowns.append(breakdown)
        frame = frame.with_columns(value_ids.alias(f"by_{index}"))
    mentions = rows.select("document", "term").explode("term", empty_as_null=False).drop_nulls()
    return Reviews(frame, products, periods, breakdowns, mentions, duplicates, documents, notes)


def _read_chunk(table: Table, settings: RunSettings, terms: pl.Series) -> pl.DataFrame:
    texts = get_cells(table, settings.text_column)
    columns = {
        "product": settings.product_column,
        "rating": settings.rating_column,
        "date": settings.date_column,
    } | {f"by_{index}": column for index, column in enumerate(settings.by)}
    matches = pl.Series(dtype=pl.List(pl.String)).clear(len(table))
    if len(terms):
        matches = compute_terms(texts).str.extract_many(terms.to_list(), overlapping=True)
    return pl.DataFrame(
        {
            "document": get_documents(table),
            "status": get_cells(table, "status").str.to_lowercase().fill_null("blank"),
            "hash": hash_long_texts(texts),
            "term": matches.list.unique(),
        }
        | {name: get_cells(table, column) for name, column in columns.items()}
    )


def _count_values(cells: pl.Series, keys: pl.Series) -> pl.DataFrame:
    """Returns each `key` with its first `value` and its `count`, the most frequent first."""
    values = pl.DataFrame({"key": keys, "value": cells})
    counts = values.group_by("key", maintain_order=True).agg(
        pl.col("value").first(), count=pl.len()
    )
    return counts.sort("count", descending=True, maintain_order=True)


def _index_products(cells: pl.Series, settings: RunSettings) -> tuple[pl.DataFrame, pl.Series]:
    cells = collapse_whitespace(cells)
    keys = compute_entity_keys(cells).fill_null("")
    counts = _count_values(cells, keys)
    entities = pl.col("value").replace(settings.product_entities or {})
    products = counts.select("key", product="value", entity=entities, total_count="count")
    if len(products) != 1:
        total = pl.DataFrame({"total_count": [len(cells)]})
        products = products.with_columns(pl.col("product").fill_null(BLANK_VALUE))
        products = pl.concat([total, products], how="diagonal_relaxed")
    products = products.with_columns(
        pl.col("total_count").cast(pl.Int64), product_id=pl.int_range(pl.len())
    )
    return products.drop("key"), find_indices(keys, products["key"])


def _index_values(cells: pl.Series) -> tuple[Breakdown, pl.Series]:
    filled = cells.alias("").fill_null(BLANK_VALUE)
    counts = _count_values(filled, keys := filled.str.to_lowercase())
    top_keys = dict(counts["value", "key"].head(MAX_BREAKDOWN_VALUES).rows())
    values = sort_values(list(top_keys), cells.name)
    value_ids = find_indices(
        keys, pl.Series([top_keys[value] for value in values], dtype=pl.String)
    )
    return Breakdown(cells.name, values, len(counts)), value_ids


def _index_periods(cells: pl.Series, dates: pl.Series) -> tuple[Breakdown, pl.Series]:
    unit, labels, indices = bin_dates(dates, MAX_BREAKDOWN_VALUES)
    labels = [f"Week of {label}" if unit == "week" else label for label in labels]
    return Breakdown(cells.name, labels, len(labels)), indices
