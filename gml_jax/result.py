"""The result of inference in the input order, and the evidence for each label."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from gml_jax.calibration import Calibration, fit_calibration
from gml_jax.compatibility import compute_mean_weight
from gml_jax.edges import get_pairs
from gml_jax.graph import Graph
from gml_jax.ordering import invert_permutation
from gml_jax.settings import Settings
from gml_jax.state import State

_DEFAULT_SETTINGS = Settings()
_LOOPY_FRACTION = 0.1
"""From this `Graph.loop_fraction` on, no calibration outlier is attributed to a wrong label."""


class LearnedWeights(NamedTuple):
    """The weights after the last round.

    Attributes:
        relations: The weight of each relation, by name. It is negative for the kind "different".
            Without a kind, it is the mean of the matrix's diagonal minus the mean of the rest.
        features: The weight of each feature and class, in the units of the input features. Each
            row has mean zero.
        score_scale: The factor applied to the log scores.
        class_prior: The class distribution of the unknown variables.
        compatibilities: The log potential of each pair of classes, for each relation without a
            kind. Each matrix is symmetric and has mean zero.
        temperature: The divisor of the logits in calibration.
        smoothing: The weight of the uniform distribution in the calibrated probabilities.
    """

    relations: dict[str, float]
    features: Float[np.ndarray, "features classes"]
    score_scale: float
    class_prior: Float[np.ndarray, " classes"]
    compatibilities: dict[str, Float[np.ndarray, "classes classes"]]
    temperature: float
    smoothing: float


class Evidence(NamedTuple):
    """One additive term of a variable's log probabilities.

    Attributes:
        kind: The source of the term. "adjustment" is the residual: the features' intercept, the
            leave-one-out correction, and weight updates after the variable was labeled.
            "calibration" is the change that calibration makes to the sum of the other terms.
        logits: The term's contribution to each class, with mean zero.
        feature: The column index, if `kind` is "feature".
        neighbor: The index of the variable at the other endpoint, if `kind` is "edge".
        relation: The relation name, if `kind` is "edge".
    """

    kind: Literal["prior", "scores", "edge", "feature", "embedding", "adjustment", "calibration"]
    logits: Float[np.ndarray, " classes"]
    feature: int | None = None
    neighbor: int | None = None
    relation: str | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """The output of `infer` or `collect`, with variables and classes in the input order.

    Attributes:
        labels: The class of each variable. Observed labels are unchanged.
        probabilities: Each variable's marginal distribution when it was labeled, calibrated.
        rounds: The round in which each variable was labeled, from 1; 0 for an observed label.
        has_evidence: False for a variable that is connected to no label and to no other variable's
            scores. Its probabilities are its own scores, or else the class prior.
        weights: The learned weights.
    """

    labels: Int[np.ndarray, " variables"]
    probabilities: Float[np.ndarray, "variables classes"]
    rounds: Int[np.ndarray, " variables"]
    has_evidence: Bool[np.ndarray, " variables"]
    weights: LearnedWeights
    _graph: Graph = field(repr=False)
    _state: State = field(repr=False)

    def explain(self, variable: int | np.integer) -> list[Evidence]:
        """Decomposes a variable's log probabilities into additive terms.

        Args:
            variable: The index of the variable.

        Returns:
            Terms that sum to the log probabilities, up to a constant, in descending order of their
            logit for the variable's label. The list is empty for an observed variable.

        Raises:
            IndexError: If `variable` is out of range.
        """
        graph, state = self._host_arrays
        positions, class_positions = self._positions
        position = int(positions[variable])
        if graph.labels[position] >= 0:
            return []
        if graph.has_evidence[position]:
            terms, logits = (
                _decompose_logits(graph, state, position),
                np.asarray(state.beliefs.logits[position]),
            )
            calibration = Calibration(self.weights.temperature, self.weights.smoothing)
            if calibration != Calibration():
                terms.append(Evidence("calibration", calibration.calibrate_logits(logits) - logits))
        else:
            kind: Literal["scores", "prior"] = "scores" if graph.has_scores[position] else "prior"
            terms = [Evidence(kind, _get_fallback_logits(graph, state, np.array([position]))[0])]
        terms = [
            term._replace(logits=(term.logits - term.logits.mean())[class_positions])
            for term in terms
        ]
        return sorted(terms, key=lambda term: -term.logits[self.labels[variable]])

    @cached_property
    def _host_arrays(self) -> tuple[Graph, State]:
        return jax.device_get((self._graph, self._state))

    @cached_property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        return _get_positions(self._graph)


def collect(graph: Graph, state: State, settings: Settings = _DEFAULT_SETTINGS) -> Result:
    """Converts a state to a result in the input order.

    Args:
        graph: The graph that was passed to `init`.
        state: A state from `init` or `step`. Inference does not have to be complete.
        settings: The hyperparameters. Only `calibration` is used.

    Returns:
        The result. A variable that is still unlabeled has label -1 and round -1.
    """
    positions, class_positions = _get_positions(graph)
    arrays = state.labels, state.beliefs.logits, graph.labels, graph.has_evidence
    labels, logits, input_labels, has_evidence = (
        array[: len(positions)].copy() for array in jax.device_get(arrays)
    )
    calibration = _calibrate_state(graph, state) if settings.calibration else Calibration()
    is_unknown = input_labels < 0
    logits[is_unknown] = calibration.calibrate_logits(logits[is_unknown])
    isolated = np.flatnonzero(~has_evidence)
    logits[isolated] = _get_fallback_logits(graph, state, isolated)
    labels[isolated] = np.where(labels[isolated] < 0, -1, logits[isolated].argmax(axis=1))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))

    return Result(
        labels=np.where(labels < 0, -1, np.asarray(graph.class_order)[labels])[positions],
        probabilities=(odds / odds.sum(axis=1, keepdims=True))[positions][:, class_positions],
        rounds=np.asarray(state.rounds)[positions],
        has_evidence=has_evidence[positions],
        weights=_export_weights(graph, state, class_positions, calibration),
        _graph=graph,
        _state=state,
    )


def _get_positions(
    graph: Graph,
) -> tuple[Int[np.ndarray, " variables"], Int[np.ndarray, " classes"]]:
    """Returns the canonical position of each variable and of each class of the input."""
    variable_order = np.asarray(graph.variable_order)[: int(graph.sizes.variables)]
    return invert_permutation(variable_order), invert_permutation(np.asarray(graph.class_order))


def _calibrate_state(graph: Graph, state: State) -> Calibration:
    """Fits a calibration to the sampled labels, once a step has computed their logits."""
    labels = np.asarray(graph.labels)[np.asarray(graph.sample.variables)]
    mask = np.asarray(graph.sample.valid_mask) & (labels >= 0) & (int(state.round) > 0)
    # The marginals are exact only if edges carry the evidence and form few short loops.
    is_connected = len(get_pairs(graph.edges)) >= int(graph.sizes.variables)
    loop_weight = min(float(graph.loop_fraction) / _LOOPY_FRACTION, 1.0)
    noise_fraction = is_connected * (1 - loop_weight)
    logits, label_weight = np.asarray(state.held_out_logits), float(graph.prior.label_randomness)
    return fit_calibration(logits[mask], labels[mask], label_weight, noise_fraction, loop_weight)


def _get_fallback_logits(
    graph: Graph, state: State, positions: Int[np.ndarray, " selected"]
) -> Float[np.ndarray, "selected classes"]:
    """Returns the logits of variables without evidence: unscaled log scores, or the log prior."""
    has_scores, log_scores = np.asarray(graph.has_scores), np.asarray(graph.log_scores)
    return np.where(has_scores[positions, None], log_scores[positions], np.log(state.weights.prior))


def _export_weights(
    graph: Graph,
    state: State,
    class_positions: Int[np.ndarray, " classes"],
    calibration: Calibration,
) -> LearnedWeights:
    weights = jax.device_get(state.weights)
    scales, input_columns = jax.device_get((graph.features.scales, graph.features.input_columns))
    scaled_weights = weights.feature_scale * scales[:, None] * weights.features
    is_feature = input_columns >= 0
    feature_weights = np.zeros((int(graph.sizes.features), len(class_positions)), np.float32)
    feature_weights[input_columns[is_feature]] = scaled_weights[is_feature][:, class_positions]
    relations = dict(zip(graph.names.relations, weights.relations.tolist(), strict=True))
    compatibilities = {}
    for index in np.flatnonzero(np.asarray(graph.compatibility.is_learned)):
        matrix = np.asarray(weights.compute_log_potentials())[index]
        name = graph.names.relations[index]
        relations[name] = compute_mean_weight(matrix)
        compatibilities[name] = matrix[np.ix_(class_positions, class_positions)] - matrix.mean()
    return LearnedWeights(
        relations=relations,
        features=feature_weights - feature_weights.mean(axis=1, keepdims=True),
        score_scale=float(weights.score_scale),
        class_prior=weights.prior[class_positions],
        compatibilities=compatibilities,
        temperature=calibration.temperature,
        smoothing=calibration.smoothing,
    )


def _decompose_logits(graph: Any, state: Any, position: int) -> list[Evidence]:
    """Lists the terms of one variable's logits, from a `Graph` and a `State` of NumPy arrays."""
    edges, features, weights = graph.edges, graph.features, state.weights
    if graph.has_scores[position]:
        terms = [Evidence("scores", weights.score_scale * graph.log_scores[position])]
    else:
        [degree_logits] = graph.prior.compute_degree_logits(slice(position, position + 1))
        terms = [Evidence("prior", np.log(weights.prior) + degree_logits)]

    entries = slice(*features.rows.searchsorted(np.array([position, position + 1], np.int32)))
    columns = np.concatenate([np.arange(features.dense.shape[1]), features.columns[entries]])
    values = np.concatenate([features.dense[position], features.values[entries]])
    logits = weights.feature_scale * values[:, None] * weights.features[columns]
    input_columns = features.input_columns[columns]
    is_embedding = input_columns < 0
    for index in np.flatnonzero(~is_embedding):
        terms.append(Evidence("feature", logits[index], int(input_columns[index])))
    if is_embedding.any():
        terms.append(Evidence("embedding", logits[is_embedding].sum(axis=0)))
    residual = state.beliefs.unary[position] - sum(term.logits for term in terms)
    if np.ptp(residual) > 1e-5:
        terms.append(Evidence("adjustment", residual))

    for slot in edges.incoming_slots[edges.offsets[position] : edges.offsets[position + 1]]:
        neighbor = int(graph.variable_order[edges.receivers[slot ^ 1]])
        relation = graph.names.relations[edges.relations[slot >> 1]]
        terms.append(Evidence("edge", state.beliefs.messages[slot], None, neighbor, relation))
    return terms
