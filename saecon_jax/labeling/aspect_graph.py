"""The `gml_jax` graph of a table of aspects: its edges, its scores, and inference on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy.special import softmax

import gml_jax
from gml_jax import Relation, nearest_neighbors
from saecon_jax.config.graph import LabelingConfig
from saecon_jax.labeling.groups import ClassValues, GroupFactor, fit_group_factors
from saecon_jax.labeling.inputs import GraphInputs
from saecon_jax.labeling.nodes import Link, Nodes, Origin
from saecon_jax.ragged import Indices

PairHead = Callable[[np.ndarray, np.ndarray], Float[ArrayLike, " pairs"]]
"""Returns the log odds that two pair embeddings have the same class."""
Embeddings = Float[np.ndarray, "nodes width"]

_NETWORK_NAMES = {"none": (), "classifier": ("classifier",), "both": ("classifier", "siamese")}
_PAIR_CHUNK_SIZE = 2**16


class GraphResult(NamedTuple):
    """The engine's result, the additive terms of its log scores, and each grouping's weight."""

    result: gml_jax.Result
    score_terms: dict[str, ClassValues]
    group_weights: dict[str, float]


class AspectGraph:
    """The edges are built once, so that all folds of cross-validation share a compilation."""

    def __init__(
        self, inputs: GraphInputs, config: LabelingConfig, pair_head: PairHead | None = None
    ) -> None:
        self.inputs, self._config, nodes = inputs, config, inputs.nodes
        self._embeddings = _standardize_embeddings(nodes) if config.graph.adapt else None
        # Rows seen in training would inflate the learned weights of scores and edges. So if there
        # are scores, those rows count only for their groups.
        is_unseen = nodes.origins != Origin.SEEN_IN_TRAINING
        self._is_active = is_unseen | (config.graph.scores == "none")
        self.relations = {}
        for name, relation in _build_relations(nodes, self._embeddings, config, pair_head).items():
            pairs = np.asarray(relation.pairs)
            if len(pairs := pairs[self._is_active[pairs].all(axis=1)]):
                self.relations[name] = replace(relation, pairs=pairs)

    def infer_labels(self, labels: Indices) -> GraphResult:
        """Infers every node whose entry in `labels` is -1."""
        log_scores, is_active = self.inputs.nodes.log_scores, self._is_active[:, None]
        names = _NETWORK_NAMES[self._config.graph.scores][: log_scores.shape[1]]
        terms = {name: log_scores[:, index] / len(names) for index, name in enumerate(names)}
        if self.inputs.shifts.any():
            terms["labels"] = self.inputs.shifts
        factors = (
            self._fit_group_factors(labels, np.sum([*terms.values()], axis=0)) if terms else {}
        )
        terms |= {name: factor.logits for name, factor in factors.items()}
        graph = gml_jax.build_graph(
            np.where(labels < 0, self.inputs.easy_labels, labels),
            relations=self.relations,
            features=self.inputs.features * is_active,
            scores=softmax(sum(terms.values()), axis=1) * is_active if terms else None,
            embeddings=self._embeddings,
            neighbors=0,
            num_classes=log_scores.shape[2],
            structure_correction=False,
        )
        result = gml_jax.infer(graph, self._config.engine_settings)
        return GraphResult(result, terms, {name: factor.weight for name, factor in factors.items()})

    def _fit_group_factors(self, labels: Indices, logits: ClassValues) -> dict[str, GroupFactor]:
        """Fits input and stored nodes separately, since their class distributions may differ."""
        nodes, groupings = self.inputs.nodes, dict(self.inputs.groupings)
        if self._config.graph.reviews:
            groupings["review"] = nodes.reviews
        probabilities = softmax(logits, axis=1)
        probabilities[labels >= 0] = np.eye(logits.shape[1])[labels[labels >= 0]]
        input_factors, stored_factors = (
            fit_group_factors(
                {k: v[mask] for k, v in groupings.items()}, probabilities[mask], nodes.texts[mask]
            )
            for mask in (nodes.is_input, ~nodes.is_input)
        )
        return {
            name: factor._replace(logits=np.vstack([factor.logits, stored_factors[name].logits]))
            for name, factor in input_factors.items()
            if factor.weight or stored_factors[name].weight or name in self.inputs.groupings
        }


def _standardize_embeddings(nodes: Nodes) -> Embeddings | None:
    """Returns the input's embeddings with unit variance in each direction, if it has new labels.

    Training collapses an embedding onto the classes, so what new labels can add lies in its
    low-variance directions. Other nodes get zeros, so that they affect no weight on it.
    """
    if not nodes.embeddings.size or not nodes.has_new_label.any():
        return None
    mask = nodes.origins == Origin.INPUT
    centered = (nodes.embeddings - nodes.embeddings[mask].mean(axis=0)) * mask[:, None]
    deviations = centered[mask].std(axis=0)
    return centered / (deviations + 1e-3 * deviations.max() + 1e-12)


def _build_relations(
    nodes: Nodes,
    standardized: Embeddings | None,
    config: LabelingConfig,
    pair_head: PairHead | None,
) -> dict[str, Relation]:
    """Similarity edges start at nodes other than the stored training rows, and end at any node."""
    graph, strength, is_source = config.graph, config.strength, nodes.origins != Origin.TRAINED
    relations = _build_discourse_relations(nodes, config) if graph.discourse else {}
    if graph.neighbors and nodes.embeddings.size:
        pairs = nearest_neighbors(nodes.embeddings, graph.neighbors, graph.max_distance)
        relations["neighbors"] = Relation(pairs[is_source[pairs[:, 0]]], "same", strength.neighbors)
    if graph.labeled_neighbors and standardized is not None:
        pairs = nearest_neighbors(
            standardized, graph.labeled_neighbors, graph.labeled_distance, among=nodes.labels >= 0
        )
        relations["labelled_neighbors"] = Relation(pairs, "same", strength.labeled_neighbors)
    if graph.partners and pair_head is not None:
        sources = np.repeat(np.flatnonzero(is_source), graph.partners)
        partners = np.random.default_rng(config.seed).integers(len(is_source), size=len(sources))
        pairs = np.column_stack([sources, partners])
        chunks = np.array_split(pairs, len(pairs) // _PAIR_CHUNK_SIZE + 1)
        is_same = np.hstack([pair_head(*nodes.pair_embeddings[chunk.T]) for chunk in chunks]) > 0
        relations["siamese_same"] = Relation(pairs[is_same], "same", strength.siamese)
        relations["siamese_different"] = Relation(pairs[~is_same], "different", strength.siamese)
    return relations


def _build_discourse_relations(nodes: Nodes, config: LabelingConfig) -> dict[str, Relation]:
    def get_pairs(*links: Link) -> Int[np.ndarray, "edges 2"]:
        targets = np.flatnonzero(np.isin(nodes.links, links))
        return np.column_stack([nodes.previous[targets], targets])

    strength = config.strength
    relations = {
        "discourse_different": Relation(get_pairs(Link.SHIFT), "different", strength.shift)
    }
    if config.graph.tied_discourse:
        pairs = get_pairs(Link.SAME_SENTENCE, Link.NEXT_SENTENCE)
        return relations | {"discourse_same": Relation(pairs, "same", strength.same_sentence)}
    return relations | {
        "same_sentence": Relation(get_pairs(Link.SAME_SENTENCE), "same", strength.same_sentence),
        "next_sentence": Relation(get_pairs(Link.NEXT_SENTENCE), "same", strength.next_sentence),
    }
