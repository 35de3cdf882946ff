"""The input's labels as a term of each node's scores, by a corrector that is fitted to them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from saecon_jax.config.graph import LabelingConfig
from saecon_jax.corrections.corrector import mix_log_probs
from saecon_jax.corrections.fitting import CorrectorFit, fit_corrector, sample_rows
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.inference.tables import get_chunk_size
from saecon_jax.labeling.evidence import EncodedItems
from saecon_jax.labeling.items import Items
from saecon_jax.ragged import Indices


class NodeCorrections(NamedTuple):
    """A corrector's outputs on the input's nodes. A labeled node's are out of fold.

    Attributes:
        fit: The corrector and its cross-validation.
        shifts: What it adds to the classifier's log probabilities.
        none_probs: The probability that an aspect is no opinion.
    """

    fit: CorrectorFit
    shifts: Float[np.ndarray, "nodes classes"]
    none_probs: Float[np.ndarray, " nodes"]


def correct_nodes(
    items: Items, encoded: EncodedItems, label_count: int, config: LabelingConfig
) -> NodeCorrections:
    """Fits a corrector to the labeled nodes, as `fit_corrector` does, and applies it to all."""
    nodes, item_ids = encoded.nodes, np.flatnonzero(encoded.is_usable)
    labels, log_probs = items.labels[item_ids], nodes.log_scores[:, 0]

    def get_rows(indices: Indices) -> ScoredRows:
        examples = items.examples[item_ids[indices]]
        outputs = log_probs[indices], nodes.embeddings[indices]
        return ScoredRows.from_examples(examples, items.task, *outputs)

    # An unlabeled node counts once for each of its rows.
    row_counts = np.where(labels < 0, np.bincount(items.row_items)[item_ids], 1)
    repeated = np.arange(len(labels)).repeat(row_counts)
    seed, adapt = config.seed, config.graph.adapt
    sample = repeated[sample_rows(labels[repeated], seed)]
    fit = fit_corrector(get_rows(sample), labels[sample], label_count, seed=seed, adapt=adapt)
    chunks = np.array_split(np.arange(len(labels)), len(labels) // get_chunk_size() + 1)
    probabilities = np.vstack([fit.corrector.apply(get_rows(chunk)) for chunk in chunks])
    probabilities[labels >= 0] = fit.held_out_probs
    class_probs, none_probs = np.hsplit(probabilities, [log_probs.shape[1]])
    shifts = (mix_log_probs(class_probs, log_probs) - log_probs).clip(-30, 30)
    return NodeCorrections(fit, shifts.astype(np.float32), none_probs.sum(axis=1))
