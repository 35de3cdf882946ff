"""Encoding items as nodes, and the training and dev nodes that a model stores as evidence.

Every command imports this module, so it must not import SciPy or the `gml_jax` kernels.
"""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from saecon_jax.datasets.labeled import LabeledData
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.inference.tables import get_chunk_size
from saecon_jax.labeling.discourse import link_items, locate_items
from saecon_jax.labeling.items import Items, deduplicate_rows
from saecon_jax.labeling.nodes import Nodes, Origin, concatenate_nodes, filter_links
from saecon_jax.models import storage
from saecon_jax.models.base import Feature, Model
from saecon_jax.numerics import log_softmax
from saecon_jax.ragged import Indices
from saecon_jax.runtime.progress import progress_bar
from saecon_jax.schema import Status, Task
from saecon_jax.text.matching import normalize_names

EVIDENCE_FILE = "evidence.safetensors"
EMBEDDING_WIDTH = 64
"""The classifier's embedding is projected to this width, so that a million rows fit in memory."""

_TRAINING_BASIS_ROWS, _INPUT_BASIS_ITEMS = 512, 2048
_HASH_BYTES = 7
"""Leaves 7 bits of an int64 for combining a hash with a class index."""

Basis = Float[np.ndarray, "width reduced_width"]


class EncodedItems(NamedTuple):
    """The usable items as nodes.

    Attributes:
        nodes: A node for each usable item.
        mentions: Each node's row of `locate_items`. `mention_count` is what the network read.
        statuses: The status of every item.
    """

    nodes: Nodes
    mentions: pl.DataFrame
    statuses: pl.Series

    @property
    def is_usable(self) -> Bool[np.ndarray, " items"]:
        """Whether each item has a node."""
        return (self.statuses == Status.OK.value).to_numpy()


class StoredEvidence(NamedTuple):
    """A model's training and dev rows. `hashes` is None in a directory of release 0.1.0."""

    nodes: Nodes
    basis: Basis
    hashes: Indices | None


def build_pipelines(pipeline: Pipeline) -> list[Pipeline]:
    """Returns `pipeline`, and then that of its model's Siamese network if there is one."""
    companions = pipeline.model.companions[:1]
    return [pipeline, *(Pipeline(model, pipeline.sentiment_classes) for model in companions)]


def encode_items(
    items: Items, pipelines: Sequence[Pipeline], class_count: int, basis: Basis | None = None
) -> EncodedItems:
    """Locates and links `items`, and runs the networks on them.

    Args:
        items: The items.
        pipelines: The result of `build_pipelines`, or none for a graph without networks.
        class_count: The number of classes. An item with a further label, `none`, is unlabeled.
        basis: Projects the classifier's embedding. By default it is fitted to the first items.
    """
    mentions, statuses = locate_items(items)
    reviews, texts, previous, links = link_items(items, mentions)
    chunks: list[tuple[np.ndarray, ...]] = []
    if pipelines:
        statuses, chunks = _run_networks(items, pipelines, basis)
    is_usable = (statuses == Status.OK.value).to_numpy()
    mentions = mentions.filter(is_usable[mentions["item"].to_numpy()])
    if chunks:
        mention_counts, log_scores, embeddings, pair_embeddings = map(
            np.concatenate, zip(*chunks, strict=True)
        )
        mentions = mentions.with_columns(mention_count=mention_counts)
    else:
        log_scores = np.zeros((len(mentions), 0, class_count), np.float32)
        embeddings = pair_embeddings = np.zeros((len(mentions), 0), np.float32)
    nodes = Nodes(
        np.where(items.labels < class_count, items.labels, -1)[is_usable],
        np.full(len(mentions), Origin.INPUT.value),
        items.table.lines[is_usable],
        log_scores,
        embeddings,
        pair_embeddings,
        reviews[is_usable],
        texts[is_usable],
        *filter_links(previous, links, is_usable),
    )
    return EncodedItems(nodes, mentions, statuses)


def _run_networks(
    items: Items, pipelines: Sequence[Pipeline], basis: Basis | None
) -> tuple[pl.Series, list[tuple[np.ndarray, ...]]]:
    """Returns all statuses, and the mention counts, scores and embeddings of each usable chunk."""
    item_count, statuses, chunks = len(items.labels), [], []
    bounds = [0, *range(_INPUT_BASIS_ITEMS, item_count, get_chunk_size()), item_count]
    with progress_bar("Encoding", item_count) as advance:
        for start, end in pairwise(bounds):
            outputs = [
                pipeline.run(items.examples[start:end], items.task) for pipeline in pipelines
            ]
            classifier, *siamese = predictions = [output.predictions for output in outputs]
            statuses.append(outputs[0].statuses)
            advance(end - start)
            if not len(classifier.log_probs):
                continue
            if (embeddings := classifier.embeddings) is None:  # A comparison has none.
                embeddings, basis = classifier.log_probs[:, :0], np.zeros((0, 0))
            if basis is None:
                basis = compute_svd_basis(embeddings)
                basis = np.pad(basis, ((0, 0), (0, EMBEDDING_WIDTH - basis.shape[1])))
            arrays = (
                np.stack([prediction.log_probs for prediction in predictions], axis=1),
                embeddings @ basis,
                siamese[0].embeddings if siamese else embeddings[:, :0],
            )
            chunks.append((outputs[0].mention_counts, *(np.array(a, np.float32) for a in arrays)))
    return pl.concat(statuses), chunks


def compute_svd_basis(embeddings: Float[np.ndarray, "rows width"]) -> Basis:
    """Returns the top singular vectors. They are not centered, to preserve cosine distances."""
    return np.linalg.svd(embeddings, full_matrices=False).Vh[:EMBEDDING_WIDTH].T


def hash_mentions(items: Items, mentions: pl.DataFrame) -> Indices:
    """Returns a content hash for each row of `mentions`. Model directories store these hashes.

    Letter case and spacing do not count, nor does giving the offsets of a name that occurs once.
    """
    examples = items.examples[mentions["item"]].hstack(mentions.select("start", "mention_count"))
    parts = [normalize_names(pl.col(name).fill_null("")) for name in ("text", "name_a", "category")]
    position = normalize_names(pl.col("text").str.head("start")).str.len_chars()
    keys = examples.select(pl.concat_str(*parts, position, "mention_count", separator="\n"))
    digests = (hashlib.sha256(key.encode()).digest()[:_HASH_BYTES] for key in keys.to_series())
    return np.fromiter(map(int.from_bytes, digests), np.int64, len(keys))


def build_evidence(
    model: Model, task: Task, train: LabeledData, dev: LabeledData
) -> storage.ArrayFiles:
    """Returns the file of a trained model's training and dev rows, as nodes without their text."""
    pipelines, row_count = build_pipelines(Pipeline(model)), len(train.annotations)
    sample = train.annotations.take(np.arange(0, row_count, -(-row_count // _TRAINING_BASIS_ROWS)))
    embeddings = pipelines[0].classify(sample, task).embeddings
    assert embeddings is not None
    basis, parts, hashes = compute_svd_basis(embeddings), [], []
    for origin, data in ((Origin.TRAINED, train), (Origin.HELD_OUT, dev)):
        items = deduplicate_rows(data.get_rows(), task, data.annotations.labels)
        nodes, mentions, _ = encode_items(items, pipelines, len(model.get_classes(task)), basis)
        parts.append(nodes._replace(origins=np.full_like(nodes.origins, origin)))
        hashes.append(hash_mentions(items, mentions))
    arrays = concatenate_nodes(parts)._asdict() | {"basis": basis, "hashes": np.concatenate(hashes)}
    return {EVIDENCE_FILE: arrays}


def load_evidence(pipeline: Pipeline) -> StoredEvidence | None:
    """Returns the stored rows of the pipeline's classes, or None if its model stores none.

    Raises:
        InputError: The file is missing or damaged.
    """
    model = pipeline.model
    if Feature.STORED_EVIDENCE not in model.features or model.directory is None:
        return None
    arrays = storage.load_arrays(model.directory / EVIDENCE_FILE)
    if missing := sorted({*Nodes._fields, "basis"} - arrays.keys()):
        cause = f"it has no array {missing[0]!r}"
        raise storage.build_corruption_error(model.directory / EVIDENCE_FILE, cause)
    nodes, all_classes = (
        Nodes(*map(arrays.__getitem__, Nodes._fields)),
        model.get_classes(Task.ASPECT),
    )
    columns = [all_classes.index(name) for name in pipeline.sentiment_classes]
    class_indices = np.full(len(all_classes), -1)
    class_indices[columns] = range(len(columns))
    labels, log_scores = class_indices[nodes.labels], log_softmax(nodes.log_scores[..., columns])
    nodes = nodes._replace(labels=labels, log_scores=log_scores).filter(labels >= 0)
    hashes = arrays["hashes"][labels >= 0] if "hashes" in arrays else None
    return StoredEvidence(nodes, arrays["basis"], hashes)
