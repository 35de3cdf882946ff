"""Opinion mining in JAX.

>>> model = saecon_jax.load()
>>> model.compare("Brisa is quieter than Corvo.", "Brisa", "Corvo")["winner"]
'Brisa'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.version import __version__

if TYPE_CHECKING:
    from saecon_jax.api.labeling import label_aspects
    from saecon_jax.api.loading import load, train
    from saecon_jax.api.mining import mine_to_folder
    from saecon_jax.api.post_training import post_train
    from saecon_jax.api.predictor import Predictor
    from saecon_jax.api.reporting import report
    from saecon_jax.datasets.catalog import load_dataset
    from saecon_jax.findings.results import Findings
    from saecon_jax.mining.run import Mined
    from saecon_jax.runtime.cluster import Cluster

__all__ = [
    "Cluster",
    "ErrorCode",
    "Findings",
    "InputError",
    "Mined",
    "Predictor",
    "__version__",
    "label_aspects",
    "load",
    "load_dataset",
    "mine_to_folder",
    "post_train",
    "report",
    "train",
]

# Imported on first use, so that `--help` and the graph command load neither Flax nor spaCy.
_MODULES = {
    "Cluster": "runtime.cluster",
    "Findings": "findings.results",
    "Mined": "mining.run",
    "Predictor": "api.predictor",
    "label_aspects": "api.labeling",
    "load": "api.loading",
    "load_dataset": "datasets.catalog",
    "mine_to_folder": "api.mining",
    "post_train": "api.post_training",
    "report": "api.reporting",
    "train": "api.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
