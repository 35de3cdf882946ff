"""The settings of gradual inference. Imports neither JAX nor NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from gml_jax.errors import validate_bool, validate_float, validate_integer

DEFAULT_ROUND_COUNT = 20

_validate_count = partial(validate_integer, minimum=1)
_validate_fraction = partial(validate_float, minimum=0.0, maximum=1.0)
_validate_positive_fraction = partial(_validate_fraction, exclude_minimum=True)
# The reciprocal of an uncertainty must be finite in float32.
_validate_uncertainty = partial(validate_float, minimum=1e-30, maximum=1.0)
_validate_penalty = partial(validate_float, minimum=1e-6, maximum=1e12)


def _define_field(default: object, validate: Callable[[str, Any], object], help_text: str) -> Any:
    return field(default=default, metadata={"help": help_text, "validate": validate})


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of gradual inference.

    Instances are hashable, so they can be static arguments of `jax.jit`. NumPy scalars are
    converted to Python scalars. Each field has a one-line description in `metadata["help"]`.

    Args:
        labels_per_round: The number of variables labeled in each round. The paper uses 1. None
            labels 5% of the unknown variables.
        top_m: The number of candidates selected by evidential support. It is raised to at least
            four for each label of a round.
        top_k: The number of candidates selected by approximate entropy. It is raised to at least
            two for each label of a round.
        relearn_every: The fraction of the unknown variables labeled between weight updates, in
            (0, 1].
        warmup: The maximum number of iterations of message passing and learning before the first
            label, at least 1.
        guess_weight: The maximum training weight of an inferred label, in [0, 1]. An observed
            label has weight 1.
        hard_guesses: Whether an inferred label is propagated as one-hot, as in the paper, instead
            of as its probabilities.
        chance_correction: Whether "same" edges are corrected for agreement by chance.
        calibration: Whether the probabilities are calibrated on leave-one-out predictions of the
            observed labels. Turn it off if those labels were selected by their difficulty.
        relation_penalty: The L2 penalty on each relation weight's distance from its initial
            value. All three penalties are in [1e-6, 1e12].
        feature_penalty: The L2 penalty on the feature weights.
        score_penalty: The L2 penalty on the score scale's distance from 1.
        edge_doubt: The uncertainty mass of an edge in Dempster's rule, in [1e-30, 1].
        feature_doubt: The uncertainty mass of a feature or a score, in [1e-30, 1].

    Raises:
        GraphError: If a value has the wrong type or is out of range.
    """

    labels_per_round: int | None = _define_field(
        None, _validate_count, "variables labeled in each round; if unset, 1/20 of the unknown ones"
    )
    top_m: int = _define_field(
        2000, _validate_count, "number of candidates selected by evidential support"
    )
    top_k: int = _define_field(
        10, _validate_count, "number of candidates selected by approximate entropy"
    )
    relearn_every: float = _define_field(
        0.1, _validate_positive_fraction, "fraction of variables labeled between weight updates"
    )
    warmup: int = _define_field(
        10, _validate_count, "maximum number of learning iterations before the first label"
    )
    guess_weight: float = _define_field(
        0.3, _validate_fraction, "maximum training weight of an inferred label"
    )
    hard_guesses: bool = _define_field(
        False, validate_bool, "propagate inferred labels as one-hot, as in the paper"
    )
    chance_correction: bool = _define_field(
        True, validate_bool, "correct 'same' edges for agreement by chance"
    )
    calibration: bool = _define_field(
        True, validate_bool, "calibrate the probabilities on held-out predictions of the labels"
    )
    relation_penalty: float = _define_field(
        1.0, _validate_penalty, "L2 penalty on a relation weight's distance from its initial value"
    )
    feature_penalty: float = _define_field(
        4.0, _validate_penalty, "L2 penalty on the feature weights"
    )
    score_penalty: float = _define_field(
        10.0, _validate_penalty, "L2 penalty on the score scale's distance from 1"
    )
    edge_doubt: float = _define_field(
        0.1, _validate_uncertainty, "uncertainty mass of an edge in Dempster's rule"
    )
    feature_doubt: float = _define_field(
        0.4, _validate_uncertainty, "uncertainty mass of a feature or a score"
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None and setting.default is None:
                continue
            value = setting.metadata["validate"](setting.name, value)
            object.__setattr__(self, setting.name, value)

    def get_candidate_counts(self, variable_count: int) -> tuple[int, int, int]:
        """Computes the static sizes of a round's three selections.

        Args:
            variable_count: The number of variables in the graph, with its padding.

        Returns:
            The maximum numbers of variables selected by support, selected by entropy, and labeled.
        """
        label_count = self.labels_per_round or math.ceil(variable_count / DEFAULT_ROUND_COUNT)
        support_count = min(max(self.top_m, 4 * label_count), variable_count)
        entropy_count = min(max(self.top_k, 2 * label_count), support_count)
        return support_count, entropy_count, min(label_count, entropy_count)
