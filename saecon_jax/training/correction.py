"""Training a joint model's corrector on a table, of which only some rows may have a label."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saecon_jax.corrections.corrector import Corrector, list_labels
from saecon_jax.corrections.fitting import fit_corrector, sample_rows
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.io.inputs import read_examples, read_labels
from saecon_jax.io.table import Table
from saecon_jax.models.base import Model
from saecon_jax.models.fine_tuning import MultiTaskConfig
from saecon_jax.ragged import Indices
from saecon_jax.schema import Task

_log = logging.getLogger(__name__)

MIN_FINE_TUNING_ROWS = 500
"""With fewer labels, the dev split is too small to show that fine-tuning did no harm."""
_MIN_DOMAIN_RECALL = 0.8


class ScoredTable(NamedTuple):
    """A table's usable labeled rows and a sample of the others, with their labels or -1."""

    rows: ScoredRows
    labels: Indices


def score_table(pipeline: Pipeline, table: Table, task: Task) -> ScoredTable:
    """Runs the network, without any corrector, on the rows that a corrector is fitted to."""
    labels = read_labels(table, list_labels(pipeline.get_classes(task)), required=True)
    indices = sample_rows(labels, pipeline.model.seed)
    examples = read_examples(table, task)[indices]
    _, row_ids, _, (log_probs, _, embeddings) = pipeline.run(examples, task, correct=False)
    rows = ScoredRows.from_examples(examples[row_ids], task, log_probs, embeddings)
    return ScoredTable(rows, labels[indices[row_ids]])


def should_fine_tune(config: MultiTaskConfig, scored: ScoredTable) -> bool:
    """Resolves the setting `fine_tune`, and logs why the network is left unchanged."""
    if config.fine_tune != "auto":
        return config.fine_tune == "always"
    rows, labels = scored
    row_count = np.sum((labels >= 0) & (labels < rows.log_probs.shape[1]))
    if rows.detect_biased_selection(labels):
        reason = "the labels look like corrections"
    elif row_count < (MIN_FINE_TUNING_ROWS if config.training.epochs == "auto" else 1):
        reason = f"there are under {MIN_FINE_TUNING_ROWS} labels"
    else:
        return True
    _log.info(
        "the network is not fine-tuned, since %s; to force it, set `fine_tune` to always", reason
    )
    return False


def train_corrector(
    model: Model, task: Task, scored: ScoredTable, dev: Sequence[Table], *, is_fine_tuned: bool
) -> None:
    """Sets the model's corrector of `task`, which keeps the patterns of any earlier one.

    Args:
        model: A joint model.
        task: The task of the tables.
        scored: The result of `score_table`.
        dev: Tables on which the accuracy is logged.
        is_fine_tuned: Whether the network was trained on these labels. Its scores on them can then
            neither fit an adapter nor measure a gain.
    """
    rows, labels = scored
    label_count, earlier = len(list_labels(model.get_classes(task))), model.correctors.get(task)
    fit = fit_corrector(
        rows,
        labels,
        label_count,
        seed=model.seed,
        adapt=not is_fine_tuned,
        domain_only=model.config.domain_only,
    )
    memory, adapter, domain_test = fit.corrector
    if adapter is None and earlier is not None:
        _, adapter, domain_test = earlier
    memory = memory if earlier is None else earlier.memory.merge(memory)
    model.correctors[task] = corrector = Corrector(memory, adapter, domain_test)
    is_overruled = (labels >= 0) & (corrector.apply(rows).argmax(axis=1) != labels)
    if is_overruled.any():
        _log.warning(
            "%d labeled rows keep another prediction, since more rows with the same text have "
            "another label or are unlabeled; label more of those",
            is_overruled.sum(),
        )
    if is_fine_tuned:
        return

    def predict_both(rows: ScoredRows) -> tuple[Indices, Indices]:
        before = earlier.apply(rows) if earlier else rows.swap_columns(rows.log_probs)
        return before.argmax(axis=1), corrector.apply(rows).argmax(axis=1)

    _log.info("%s", fit)
    if fit.domain_recall < _MIN_DOMAIN_RECALL:
        _log.warning(
            "only %.0f%% of held-out rows are recognized as this domain's, and adapted; add "
            "unlabeled rows to the table, or set `domain_only` to false to adapt every row",
            100 * fit.domain_recall,
        )
    if len(others := np.flatnonzero(labels < 0)):
        changed_count = np.not_equal(*predict_both(rows.take(others))).sum()
        _log.info(
            "the prediction changes in %d of %d sampled unlabeled rows", changed_count, len(others)
        )
    for dev_rows, expected in (score_table(Pipeline(model), table, task) for table in dev):
        counts = [np.sum(predictions == expected) for predictions in predict_both(dev_rows)]
        _log.info(
            "of %d dev rows, %d were right before, and %d are", np.sum(expected >= 0), *counts
        )
