"""Gradual machine learning: labels the variables of a factor graph, most certain first.

`build_graph` takes arrays and `infer` returns a `Result`. To run the loop yourself, call `init`,
then `step` until `state.remaining` is zero, then `collect`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gml_jax.errors import GraphError
from gml_jax.settings import Settings

if TYPE_CHECKING:
    from gml_jax.edges import Relation
    from gml_jax.graph import Graph, build_graph
    from gml_jax.inference import infer, init, step
    from gml_jax.neighbors import nearest_neighbors
    from gml_jax.result import Evidence, LearnedWeights, Result, collect
    from gml_jax.sharding import shard
    from gml_jax.state import State

__all__ = [
    "Evidence",
    "Graph",
    "GraphError",
    "LearnedWeights",
    "Relation",
    "Result",
    "Settings",
    "State",
    "build_graph",
    "collect",
    "infer",
    "init",
    "nearest_neighbors",
    "shard",
    "step",
]

# Imported on first use, so that a command line can read `Settings` without loading JAX or NumPy.
_MODULE_BY_NAME = {
    "Evidence": "result",
    "Graph": "graph",
    "LearnedWeights": "result",
    "Relation": "edges",
    "Result": "result",
    "State": "state",
    "build_graph": "graph",
    "collect": "result",
    "infer": "inference",
    "init": "inference",
    "nearest_neighbors": "neighbors",
    "shard": "sharding",
    "step": "inference",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
