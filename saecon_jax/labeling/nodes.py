"""The nodes of a graph of aspects, as arrays without text.

The field names of `Nodes` and the integers of `Origin` and `Link` are stored in model directories.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from saecon_jax.ragged import Indices

NodeMask = Bool[np.ndarray, " nodes"]


class Origin(IntEnum):
    """Where a node comes from. The networks' scores are too accurate on their training rows."""

    INPUT = 0
    HELD_OUT = 1
    TRAINED = 2
    SEEN_IN_TRAINING = 3
    """An input row that the networks trained on, with the same label, or any other labeled row
    from which the graph must not learn weights."""


class Link(IntEnum):
    """The discourse relation of an aspect to the preceding one."""

    NONE = 0
    SAME_SENTENCE = 1
    NEXT_SENTENCE = 2
    SHIFT = 3


class Nodes(NamedTuple):
    """One row for each node. The arrays of an absent network have size zero.

    Attributes:
        labels: The class index, or -1.
        origins: The `Origin`.
        lines: The line number in the source table.
        log_scores: The calibrated log probabilities of the classifier, then the Siamese network.
        embeddings: The classifier's embedding, projected on an SVD basis.
        pair_embeddings: The Siamese network's embedding.
        reviews: The review's id. A text without a `review_id` is its own review.
        texts: The id of the text, which is unique to its review.
        previous: The node to which `links` relates this one, or -1.
        links: The `Link`.
    """

    labels: Indices
    origins: Indices
    lines: Indices
    log_scores: Float[np.ndarray, "nodes networks classes"]
    embeddings: Float[np.ndarray, "nodes width"]
    pair_embeddings: Float[np.ndarray, "nodes pair_width"]
    reviews: Indices
    texts: Indices
    previous: Indices
    links: Indices

    @property
    def is_input(self) -> NodeMask:
        """Whether each node is from the input table, and not from the model directory."""
        return np.isin(self.origins, (Origin.INPUT, Origin.SEEN_IN_TRAINING))

    @property
    def has_new_label(self) -> NodeMask:
        """Whether each node has an input label that the networks did not train on."""
        return (self.origins == Origin.INPUT) & (self.labels >= 0)

    def filter(self, mask: NodeMask) -> "Nodes":
        """Returns the nodes in `mask`, without their links to other nodes."""
        if mask.all():
            return self
        previous, links = filter_links(self.previous, self.links, mask)
        return Nodes(*(array[mask] for array in self))._replace(previous=previous, links=links)


def compute_filtered_indices(mask: NodeMask) -> Indices:
    """Returns each element's index after filtering by `mask`, or -1 if it is removed."""
    return np.where(mask, np.cumsum(mask) - 1, -1)


def filter_links(previous: Indices, links: Indices, mask: NodeMask) -> tuple[Indices, Indices]:
    """Returns `previous` and `links` for the nodes in `mask`, renumbered."""
    previous = np.append(compute_filtered_indices(mask), -1)[previous[mask]]
    return previous, np.where(previous < 0, Link.NONE, links[mask])


def concatenate_nodes(parts: Sequence[Nodes]) -> Nodes:
    """Concatenates `parts`, renumbering them so that they share no review or text."""
    renumbered, node_count, id_offset = [], 0, 0
    for part in parts:
        previous = np.where(part.previous < 0, -1, part.previous + node_count)
        reviews, texts = part.reviews + id_offset, part.texts + id_offset
        renumbered.append(part._replace(reviews=reviews, texts=texts, previous=previous))
        node_count += len(previous)
        id_offset = max(reviews.max(initial=id_offset), texts.max(initial=id_offset)) + 1
    return Nodes(*(np.concatenate(arrays) for arrays in zip(*renumbered, strict=True)))
