"""The state of inference between rounds. All arrays are in the graph's canonical order."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int


class Weights(NamedTuple):
    relations: Float[Array, " relations"]
    compatibilities: Float[Array, "matrices classes classes"]
    """Added to each relation's `weight * identity`. Empty if every relation has a kind."""
    score_scale: Float[Array, ""]
    feature_scale: Float[Array, ""]
    features: Float[Array, "columns classes"]
    prior: Float[Array, " classes"]

    def compute_log_potentials(self) -> Float[ArrayLike, "matrices classes classes"]:
        """Returns each relation's whole matrix. `compatibilities` must not be empty."""
        identity = np.eye(len(self.prior), dtype=np.float32)[None]
        return self.relations[:, None, None] * identity + self.compatibilities


class Beliefs(NamedTuple):
    """Log potentials. The logits and incoming messages of a labeled variable are constant."""

    logits: Float[Array, "variables classes"]
    """The sum of `unary` and the variable's incoming messages."""
    unary: Float[Array, "variables classes"]
    """The logits from the variable's scores or the prior, and from its features."""
    feature_logits: Float[Array, "variables classes"]
    """The leave-one-out logits of the features, before `feature_scale` is applied."""
    messages: Float[Array, "slots classes"]
    sent_beliefs: Float[Array, "variables classes"]
    """The probabilities from which the last sweep computed the messages; zero once outdated."""
    chance_distribution: Float[Array, " classes"]
    """The mean belief at the endpoint of a random edge."""


class EvidenceCounts(NamedTuple):
    """The inputs of Dempster's rule. Only `neighbor_counts` is updated in every round."""

    neighbor_counts: Int[Array, "variables relations classes"]
    """The number of labeled neighbors, by relation and class."""
    reliability: Float[Array, " relations"]
    """The fraction of a relation's labeled pairs that are consistent with its kind."""
    unary_support: Float[Array, "variables 2"]
    """The log commonalities of a variable's features and scores, for and against labeling it."""
    unary_classes: Float[Array, "variables classes"]
    """The log commonalities of a variable's features and scores, for each class."""


class State(NamedTuple):
    """The state of gradual inference, as a pytree. `init` creates it and `step` advances it.

    Variables and classes are in the graph's canonical order, and the variables are followed by
    padding. `collect` restores the input order.

    Attributes:
        labels: The class of each variable, or -1 if it is still unlabeled.
        rounds: The round in which each variable was labeled; 0 if observed, -1 if unlabeled.
        round: The number of completed rounds.
        remaining: The number of unlabeled variables.
        relearn_threshold: The value of `remaining` at which the weights are next updated.
        has_converged: Whether further updates of the weights are skipped, since the last had no
            effect.
        weights: The current weights.
        beliefs: The current logits and messages.
        evidence: The statistics by which candidates are ranked.
        held_out_logits: The logits of each variable of the graph's `sample`, without its own label.
    """

    labels: Int[Array, " variables"]
    rounds: Int[Array, " variables"]
    round: Int[Array, ""]
    remaining: Int[Array, ""]
    relearn_threshold: Int[Array, ""]
    has_converged: Bool[Array, ""]
    weights: Weights
    beliefs: Beliefs
    evidence: EvidenceCounts
    held_out_logits: Float[Array, "sampled classes"]
