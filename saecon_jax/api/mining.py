"""Mining a file or directory of any size."""

import os
from collections.abc import Sequence
from pathlib import Path

from saecon_jax.api.predictor import Predictor
from saecon_jax.findings.settings import DateOrder
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.io.inputs import Source
from saecon_jax.io.table import PathLike
from saecon_jax.mining.options import MiningOptions
from saecon_jax.mining.run import mine_to_directory
from saecon_jax.runtime.cluster import Cluster
from saecon_jax.schema import DEFAULT_MODEL
from saecon_jax.text.names import Names


def mine_to_folder(
    documents: Source | Sequence[str],
    out: PathLike,
    model: Predictor | PathLike = DEFAULT_MODEL,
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
    cluster: Cluster | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> None:
    """Streams the results of `Predictor.mine` to files. The same call resumes an interrupted run.

    Args:
        documents: A text, a list of texts, a table, or a directory of tables.
        out: The output directory. Its files appear only once all are complete.
        model: A `Predictor`, `fast`, `accurate`, or a model directory.
        text_column: The column that holds each review.
        product_column: The column that names the reviewed product. By default, `product`.
        entities: The entities to compare: a file, a list of names, or a dict from each name to its
            aliases. By default the model finds them.
        aspects: The aspects to report, in the same forms.
        themes: The themes and their example phrases, in the same forms. By default, `aspects`
            or else discovered ones.
        rating_column: The column of ratings. By default, `rating` or `stars`.
        date_column: The column of dates. By default, `date`.
        date_order: `dmy`, `mdy` or `ymd`, for dates such as `01/02/24`. By default, detected.
        by: The columns by which the report is broken down. By default, the product's.
        cluster: Distributes the batches over Ray workers.
        encoding: The text encoding of the files. By default it is detected.
        overwrite: Also replace files in `out` that are not unedited results of `mine`.

    Raises:
        InputError: The input is invalid, `out` holds an unfinished run with other arguments, or an
            output file is an input or would need `overwrite`.
    """
    # Unlike pathlib, os.path does not raise for a review that is too long to be a file name.
    if isinstance(documents, str) and os.path.isdir(os.path.expanduser(documents)):  # noqa: PTH111, PTH112
        documents = Path(documents)

    def get_pipelines() -> list[Pipeline]:
        predictor = model if isinstance(model, Predictor) else Predictor(Pipeline.load(model))
        return predictor.get_mining_pipelines()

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
    mine_to_directory(options, get_pipelines, out, cluster=cluster, overwrite=overwrite)
