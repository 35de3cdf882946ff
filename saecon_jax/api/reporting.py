"""Rebuilding the summaries of a mined directory. It imports no model."""

from collections.abc import Sequence
from pathlib import Path

from saecon_jax.findings.directory import rebuild_directory
from saecon_jax.findings.results import Findings
from saecon_jax.findings.settings import DateOrder
from saecon_jax.io.table import PathLike


def report(
    directory: PathLike,
    *,
    text_column: str | None = None,
    product_column: str | None = None,
    rating_column: str | None = None,
    date_column: str | None = None,
    date_order: DateOrder | None = None,
    product_name: str | None = None,
    by: Sequence[str] = (),
    encoding: str | None = None,
    overwrite: bool = False,
) -> Findings:
    """Rebuilds the summary files of a mined directory from its tables, with their corrections.

    It runs no model and changes no mined table. A column argument, `date_order`, `product_name`
    and `by` default to the directory's recorded choice, and replace it if they are given.

    Args:
        directory: The output directory of `mine`.
        text_column: The column that holds each review.
        product_column: The column that names the reviewed product.
        rating_column: The column that holds each review's rating.
        date_column: The column that holds each review's date.
        date_order: `dmy`, `mdy` or `ymd`, for dates such as `01/02/24`.
        product_name: The reviewed product's name, if there is no product column.
        by: The columns by which the report is broken down.
        encoding: The text encoding of the tables. By default it is detected.
        overwrite: Also replace summary files that have been edited.

    Returns:
        The summary tables and the report.

    Raises:
        InputError: A table is missing or invalid, or a summary file would need `overwrite`.
    """
    choices = {
        "text_column": text_column,
        "product_column": product_column,
        "rating_column": rating_column,
        "date_column": date_column,
        "date_order": date_order,
        "product_name": product_name,
        "by": by,
    }
    return rebuild_directory(Path(directory).expanduser(), choices, encoding, overwrite)
