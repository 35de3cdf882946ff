"""Block models with word features, on which accuracy and calibration are scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Int

_VOCABULARY_SIZE = 400
_WORD_SIGNAL_RATE = 0.15
"""The probability that a word is specific to its node's class."""


@dataclass(frozen=True)
class GraphSpec:
    """The parameters of a generated graph.

    Attributes:
        node_count: The number of nodes.
        edges_per_node: The number of edges divided by `node_count`.
        class_prior: The probability of each class.
        affinities: The relative rate of edges between classes `a` and `b`, at index `a ^ b`.
        degree_exponent: The tail exponent of the expected degrees. None makes them equal.
        label_fraction: The fraction of the nodes that are labeled.
        noise_rate: The fraction of the labels that are replaced by another class.
        word_count: The number of word features drawn for each node.
        kind: The value of the `kind` column. None omits the column.
        has_hub: Whether `write_graph` adds an unlabeled node that has an edge to every other node.
    """

    node_count: int = 5000
    edges_per_node: int = 3
    class_prior: tuple[float, ...] = (0.25,) * 4
    affinities: tuple[float, ...] = (7, 1, 1, 1)
    degree_exponent: float | None = None
    label_fraction: float = 0.05
    noise_rate: float = 0.0
    word_count: int = 10
    kind: str | None = "same"
    has_hub: bool = False


GRAPH_SPECS = {
    "homophilous": GraphSpec(),
    "heterophilous": GraphSpec(affinities=(1, 7, 1, 1), kind=None),
    "power-law": GraphSpec(degree_exponent=2.2),
    "imbalanced": GraphSpec(class_prior=(0.7, 0.15, 0.1, 0.05)),
    "noisy labels": GraphSpec(noise_rate=0.2),
    "large": GraphSpec(50_000),
    "large with hub": GraphSpec(50_000, has_hub=True),
}


class GeneratedGraph(NamedTuple):
    true_labels: Int[np.ndarray, " nodes"]
    labels: Int[np.ndarray, " nodes"]
    """The observed class of each node, or -1."""
    pairs: Int[np.ndarray, "edges 2"]
    words: Int[np.ndarray, "nodes words"]


def sample_graph(spec: GraphSpec, seed: int) -> GeneratedGraph:
    """Samples the classes, observed labels, edges and words of a graph."""
    rng, class_count = np.random.default_rng(seed), len(spec.class_prior)
    true_labels = rng.choice(class_count, spec.node_count, p=spec.class_prior)
    rates = np.ones(spec.node_count)
    if spec.degree_exponent:
        rates += rng.pareto(spec.degree_exponent - 1, spec.node_count)

    # Rejection sampling: endpoints in proportion to their rates, accepted by class affinity.
    edge_count, affinities = spec.edges_per_node * spec.node_count, np.array(spec.affinities)
    shape = 2 * class_count * edge_count, 2
    pairs = rng.choice(spec.node_count, shape, p=rates / rates.sum())
    acceptance = affinities[np.bitwise_xor(*true_labels[pairs].T)] / affinities.max()
    pairs = pairs[rng.random(len(pairs)) < acceptance][:edge_count]

    is_noisy = rng.random(spec.node_count) < spec.noise_rate
    labels = (true_labels + is_noisy * rng.integers(1, class_count, spec.node_count)) % class_count
    labels[rng.random(spec.node_count) >= spec.label_fraction] = -1

    words = rng.integers(_VOCABULARY_SIZE, size=(spec.node_count, spec.word_count))
    class_words = words - words % class_count + true_labels[:, None]
    words = np.where(rng.random(words.shape) < _WORD_SIGNAL_RATE, class_words, words)
    return GeneratedGraph(true_labels, labels, pairs, words)


def write_graph(directory: Path, spec: GraphSpec, seed: int) -> None:
    """Writes the input files of `gml-infer --nodes`, and `truth.csv`, to a new directory."""
    graph, ids = sample_graph(spec, seed), np.arange(spec.node_count)
    directory.mkdir()
    labels, pairs = graph.labels, graph.pairs
    if spec.has_hub:
        labels = np.append(labels, -1)
        pairs = np.vstack([pairs, np.column_stack([np.full_like(ids, spec.node_count), ids])])
    nodes = pl.DataFrame({"id": np.arange(len(labels)), "label": labels})
    nodes.with_columns(pl.col("label").replace(-1, None)).write_csv(directory / "nodes.csv")
    truth = pl.DataFrame({"id": ids, "label": graph.true_labels})
    truth.filter(graph.labels < 0).write_csv(directory / "truth.csv")
    edges = pl.DataFrame(pairs, ["source", "target"], orient="row")
    if spec.kind:
        edges = edges.with_columns(kind=pl.lit(spec.kind))
    edges.write_csv(directory / "edges.csv")
    if spec.word_count:
        features = {"id": ids.repeat(spec.word_count), "feature": graph.words.ravel()}
        pl.DataFrame(features).write_csv(directory / "features.csv")
