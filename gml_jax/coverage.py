"""Statistics of the observed labels: reachability, the class prior and the training sample."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import sparse

from gml_jax.components import find_components
from gml_jax.edges import Edges, gather_incoming_slots, get_pairs
from gml_jax.padding import round_to_power_of_two, to_device_array, to_variable_array

_MAX_SAMPLE_VARIABLES = 2**13
_MAX_SAMPLE_SLOTS = 2**17
_MIN_DEGREE_LABELS = 20
_MIN_LOG_DEGREE_DEVIATION = 0.3


class Prior(NamedTuple):
    """Constants for estimating the class prior of the unknown variables.

    The estimate interpolates between `base_distribution` and the variables' mean belief.
    """

    label_distribution: Float[Array, " classes"]
    base_distribution: Float[Array, " classes"]
    belief_weight: Float[Array, ""]
    """The interpolation weight of the mean belief, from 0 to 1."""
    estimation_mask: Bool[Array, " variables"]
    """The variables included in the mean belief."""
    variable_weights: Float[Array, " variables"]
    """The weight of each unknown variable in `Beliefs.chance_distribution`."""
    label_weights: Float[Array, " classes"]
    """The weight of each class's observed labels in `Beliefs.chance_distribution`."""
    label_randomness: Float[Array, ""]
    """About 1 if the observed variables are a uniform sample, and 0 if they are clustered."""
    log_degrees: Float[Array, " variables"]
    """The standardized log degree of each variable."""
    class_log_degrees: Float[Array, " classes"]
    """The mean of `log_degrees` in each class."""

    def compute_degree_logits(self, variables: slice) -> Float[ArrayLike, "selected classes"]:
        """Returns the Gaussian log likelihood of each variable's log degree in each class."""
        means = self.class_log_degrees[None, :]
        return means * (self.log_degrees[variables, None] - means / 2)


class Sample(NamedTuple):
    """Sampled variables with all their incoming slots."""

    variables: Int[Array, " sampled"]
    valid_mask: Bool[Array, " sampled"]
    slots: Int[Array, " sampled_slots"]
    segment_ids: Int[Array, " sampled_slots"]
    """The index of each slot's receiver in `variables`; out of bounds for padding."""


def build_soft_labels(
    labels: Int[np.ndarray, " variables"], scores: Float[np.ndarray, "variables classes"]
) -> sparse.csr_array:
    """Returns each variable's one-hot label, or else its normalized `scores`, or else zeros."""
    observed = np.flatnonzero(labels >= 0)
    soft_labels = scores * (labels < 0)[:, None]
    soft_labels[observed, labels[observed]] = 1
    return sparse.csr_array(soft_labels)


def compute_reachability(
    is_observed: Bool[np.ndarray, " variables"],
    has_scores: Bool[np.ndarray, " variables"],
    pairs: Int[np.ndarray, "edges 2"],
    features: sparse.coo_array,
    has_embedding: Bool[np.ndarray, " variables"],
) -> Bool[np.ndarray, " variables"]:
    """Marks the variables connected, by edges or features, to a label or another's scores."""
    variable_count = len(is_observed)
    # Each feature is a vertex adjacent to the variables that have it. The embeddings are one more.
    vertex_count = variable_count + features.shape[1] + 1
    embedded_rows = np.flatnonzero(has_embedding).astype(np.int32)
    embedding_vertex = np.full_like(embedded_rows, vertex_count - 1)
    sources = np.concatenate([pairs[:, 0], features.row, embedded_rows])
    targets = np.concatenate([pairs[:, 1], features.col + variable_count, embedding_vertex])
    components = find_components(sources, targets, vertex_count)[:variable_count]
    is_evidence = is_observed | has_scores
    return is_observed | (np.bincount(components, is_evidence)[components] > is_evidence)


def build_prior(
    labels: Int[np.ndarray, " variables"],
    scores: Float[np.ndarray, "variables classes"],
    has_evidence: Bool[np.ndarray, " variables"],
    edges: Edges,
    fixed_prior: Float[np.ndarray, " classes"] | None,
    *,
    use_degrees: bool,
) -> Prior:
    class_count = scores.shape[1]
    is_observed = labels >= 0
    label_counts = np.bincount(labels[is_observed], minlength=class_count)
    expected_counts = scores[~is_observed].sum(axis=0, dtype=np.float64)
    pairs, degrees = get_pairs(edges), np.diff(np.asarray(edges.offsets))[: len(labels)].astype(int)
    # Only the edges of the observed variables are visited, unless there is a hub.
    label_slots, _ = gather_incoming_slots(edges, np.flatnonzero(is_observed))
    labeled_ends, other_ends = pairs.ravel()[label_slots], pairs.ravel()[label_slots ^ 1]
    randomness = _estimate_label_randomness(is_observed[other_ends], pairs.size)

    # A hub's neighbors all copy its belief, which would bias the prior and the chance correction.
    estimation_mask = has_evidence & ~is_observed
    log_degrees, class_log_degrees = _fit_log_degrees(degrees * use_degrees, labels, label_counts)
    is_hub = degrees**2 > pairs.size
    if is_hub.any():
        is_hub_edge = is_hub[pairs[:, 0]] | is_hub[pairs[:, 1]]
        estimation_mask[pairs[is_hub_edge]] = False
        pairs = pairs[~is_hub_edge]
        degrees = np.bincount(pairs.ravel(), minlength=len(labels))
        is_kept = ~is_hub_edge[label_slots >> 1]
        labeled_ends, other_ends = labeled_ends[is_kept], other_ends[is_kept]

    if fixed_prior is not None:
        base_distribution, belief_weight = fixed_prior, 0.0
    elif expected_counts.any():
        base_distribution, belief_weight = _normalize_counts(expected_counts, 0.5), 0.0
    else:
        smoothed = _normalize_counts(label_counts, 5.0)
        base_distribution = randomness * smoothed + (1 - randomness) / class_count
        # The mean of only a few beliefs mostly reproduces the prior, so its weight is shrunk.
        belief_count = estimation_mask.sum()
        belief_weight = randomness * belief_count / (1.1 * belief_count + 20)

    label_degrees = np.bincount(labels[labeled_ends], minlength=class_count)
    unknown_degrees = ~is_observed * (degrees - np.bincount(other_ends, minlength=len(labels)))
    return Prior(
        label_distribution=to_device_array(_normalize_counts(label_counts, 0.5)),
        base_distribution=to_device_array(base_distribution),
        belief_weight=to_device_array(belief_weight),
        estimation_mask=to_variable_array(estimation_mask),
        variable_weights=to_variable_array(unknown_degrees.astype(float)),
        label_weights=to_device_array(randomness * label_degrees / (pairs.size + 20)),
        label_randomness=to_device_array(randomness),
        log_degrees=to_variable_array(log_degrees),
        class_log_degrees=to_device_array(randomness * class_log_degrees),
    )


def _fit_log_degrees(
    degrees: Int[np.ndarray, " variables"],
    labels: Int[np.ndarray, " variables"],
    label_counts: Int[np.ndarray, " classes"],
) -> tuple[Float[np.ndarray, " variables"], Float[np.ndarray, " classes"]]:
    """Returns the log degrees and their class means, in units of the within-class deviation.

    If one class has more edges, the chance correction needs beliefs that reflect it. The means are
    shrunk as by James and Stein, to zero unless they differ significantly.
    """
    log_degrees, is_observed = np.log1p(degrees), labels >= 0
    if is_observed.sum() < _MIN_DEGREE_LABELS:
        return np.zeros(len(labels)), np.zeros(len(label_counts))
    values, classes = log_degrees[is_observed], labels[is_observed]
    values -= values.mean()
    means = np.bincount(classes, values, len(label_counts)) / (label_counts + 2)
    deviation = max(np.std(values - means[classes]), _MIN_LOG_DEGREE_DEVIATION)
    means /= deviation
    chi_square, threshold = label_counts @ means**2, 2 * len(label_counts) + 4
    shrinkage = 1 - threshold / max(chi_square, threshold)
    standardized = (log_degrees - log_degrees.mean()) / deviation
    # Labels that were selected by degree say nothing about the degrees of the other variables.
    is_representative = abs(standardized[is_observed].mean()) < 1
    return standardized, is_representative * shrinkage * means


def _normalize_counts(counts: np.ndarray, pseudocount: float) -> Float[np.ndarray, " classes"]:
    return (counts + pseudocount) / (counts + pseudocount).sum()


def _estimate_label_randomness(
    is_observed_neighbor: Bool[np.ndarray, " label_slots"], slot_count: int
) -> float:
    """Returns about 1 if the observed variables are a uniform sample, and 0 if they are clustered.

    Clustered labels indicate selection bias, such as easy cases, so their distribution is biased.
    """
    if len(is_observed_neighbor) in (0, slot_count):
        return 1.0
    fraction = len(is_observed_neighbor) / slot_count
    joint_fraction = is_observed_neighbor.sum() / slot_count
    assortativity = (joint_fraction - fraction**2) / (fraction * (1 - fraction))
    excess_assortativity = max(assortativity - 2 / np.sqrt(slot_count / 2), 0)
    return float(np.exp(-((excess_assortativity / 0.2) ** 2)))


def draw_training_sample(
    is_observed: Bool[np.ndarray, " variables"], edges: Edges, *, include_unknown: bool
) -> Sample:
    """Samples variables to bound the cost of fitting the shared weights; all, in a small graph.

    An unknown variable is a training row only by its scores or features. Without those,
    `include_unknown` should be False.
    """
    offsets = np.asarray(edges.offsets)
    degrees, slot_count = np.diff(offsets), int(offsets[-1])
    sample_size = min(len(is_observed), _MAX_SAMPLE_VARIABLES)
    slot_budget = min(slot_count, _MAX_SAMPLE_SLOTS)

    shuffled = np.random.default_rng(0).permutation(len(is_observed))
    if slot_count > slot_budget:  # Exclude hubs, which would exhaust the budget.
        shuffled = shuffled[degrees[shuffled] <= slot_budget // 16]
    # Interleave three observed variables with each unknown variable.
    observed = shuffled[is_observed[shuffled]][:sample_size]
    unknown = shuffled[~is_observed[shuffled]][: sample_size * include_unknown]
    sort_keys = np.concatenate([np.arange(len(observed)), 3 * np.arange(len(unknown))])
    selected = np.concatenate([observed, unknown])[np.argsort(sort_keys, kind="stable")]
    selected = selected[:sample_size]
    selected = selected[np.cumsum(degrees[selected]) <= slot_budget]

    slots, segment_ids = gather_incoming_slots(edges, selected)
    row_count = round_to_power_of_two(max(len(selected), 1))
    padded_slot_count = round_to_power_of_two(len(slots))
    return Sample(
        variables=to_device_array(selected, row_count),
        valid_mask=to_device_array(np.ones(len(selected), bool), row_count),
        slots=to_device_array(slots, padded_slot_count),
        segment_ids=to_device_array(segment_ids, padded_slot_count, row_count),
    )
