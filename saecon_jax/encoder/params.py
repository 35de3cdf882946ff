"""A Flax module as a static definition and a flat dict of arrays.

Checkpoints, model files and optimizers all use the flat names, and a split module passes through
plain `jax.jit` without being traversed on every call.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx

Params = dict[str, jax.Array]

_STORED_NAMES = {"lora.lora_a": "down", "lora.lora_b": "up"}


@dataclass(frozen=True)
class ModuleDef:
    """A module without its arrays. It is hashable, so it can be a static argument."""

    graph: nnx.GraphDef
    paths: tuple[tuple[Any, ...], ...]

    def __hash__(self) -> int:
        # Every jitted call hashes this, and the graph's own hash traverses the whole module.
        return len(self.paths)

    def merge(self, params: Mapping[str, jax.Array]) -> Any:
        """Returns the module with the given `params`."""
        flat_state = {path: nnx.Param(params[_format_name(path)]) for path in self.paths}
        return nnx.merge(self.graph, nnx.from_flat_state(flat_state))


def split_params(module: nnx.Module) -> tuple[ModuleDef, dict[str, Any]]:
    """Splits `module` into the two arguments of `ModuleDef.merge`."""
    graph, state = nnx.split(module)
    flat = {path: variable.get_value() for path, variable in nnx.to_flat_state(state)}
    return ModuleDef(graph, tuple(flat)), {_format_name(path): flat[path] for path in flat}


def restore_params[Module: nnx.Module](module: Module, arrays: Mapping[str, Any]) -> Module:
    """Returns `module`, which may be abstract, with `arrays` as its float32 parameters.

    Raises:
        ValueError: A name or a shape differs from the module's.
    """
    definition, expected = split_params(module)
    if mismatches := sorted(expected.keys() ^ arrays.keys()):
        problem = "missing" if mismatches[0] in expected else "unknown"
        raise ValueError(f"the parameter {mismatches[0]} is {problem}")
    for name, array in arrays.items():
        if array.shape != expected[name].shape:
            raise ValueError(f"{name} has shape {array.shape}, expected {expected[name].shape}")
    # NumPy converts, because JAX would compile a conversion for each shape.
    converted = {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
    return definition.merge(jax.device_put(converted))


def _format_name(path: tuple[Any, ...]) -> str:
    name = ".".join(map(str, path))
    for attribute, stored_name in _STORED_NAMES.items():
        name = name.replace(attribute, stored_name)
    return name
