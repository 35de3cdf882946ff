"""What was learned from a user's labels, applied to a classifier's predictions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from saecon_jax.corrections.adaptation import Adapter, DomainTest, LogProbs
from saecon_jax.corrections.memory import LabelMemory, Probabilities
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.schema import NONE_LABEL


class Corrector(NamedTuple):
    """An adapter, which applies to the rows that pass the domain test, and then a memory."""

    memory: LabelMemory
    adapter: Adapter | None = None
    domain_test: DomainTest | None = None

    def apply(self, rows: ScoredRows) -> Probabilities:
        """Returns the probability of each of `list_labels`, in the input's order."""
        if self.adapter is None:
            return self.combine(rows, rows.log_probs)
        return self.combine(rows, self.adapter.apply(rows.log_probs, rows.embeddings))

    def combine(self, rows: ScoredRows, log_probs: LogProbs) -> Probabilities:
        """As `apply`, with `log_probs` instead of the adapter's output."""
        if self.domain_test is not None:
            is_in_domain = self.domain_test.apply(rows.patterns)
            log_probs = np.where(is_in_domain[:, None], log_probs, rows.log_probs)
        probabilities = self.memory.apply(rows.patterns, rows.predictions, np.exp(log_probs))
        return rows.swap_columns(probabilities)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that `from_arrays` reads."""
        parts = {name: part for name, part in self._asdict().items() if part is not None}
        return {f"{n}.{k}": v for n, part in parts.items() for k, v in part._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Corrector":
        """Restores a corrector, or raises `KeyError` with the name of a missing array."""
        names = {"memory", *(name.partition(".")[0] for name in arrays)}
        types: dict = dict(zip(cls._fields, (LabelMemory, Adapter, DomainTest), strict=True))
        return cls(**{n: types[n](*(arrays[f"{n}.{k}"] for k in types[n]._fields)) for n in names})


def list_labels(classes: Sequence[str]) -> list[str]:
    """Returns the labels that a correction can have: the classes, and `none`."""
    return list(dict.fromkeys([*classes, NONE_LABEL]))


def mix_log_probs(corrected: Probabilities, log_probs: LogProbs) -> LogProbs:
    """Returns the log of `corrected`, whose missing mass is divided as in `log_probs`."""
    missing = np.maximum(1 - corrected.sum(axis=1, keepdims=True), 1e-12)
    return np.log(corrected + missing * np.exp(log_probs) + 1e-300)
