"""Multi-device inference: edges are partitioned over the devices, and variables are replicated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from gml_jax.edges import Edges
from gml_jax.graph import Graph
from gml_jax.padding import round_to_bucket

_AXIS = "edges"
_PARTITIONED, _REPLICATED = PartitionSpec(_AXIS), PartitionSpec()
_EDGE_SPECS: Any = Edges._make(
    [_PARTITIONED, _PARTITIONED, _REPLICATED, _PARTITIONED, _REPLICATED, _PARTITIONED]
)


def shard(graph: Graph, devices: Sequence[Any] | None = None) -> Graph:
    """Partitions the edges of a graph over several devices, and replicates its other arrays.

    `infer` calls this function for a large graph that is not sharded yet.

    Args:
        graph: A graph from `build_graph`.
        devices: The JAX devices to use. Defaults to all local devices.

    Returns:
        The sharded graph, or `graph` itself if there is one device or no edge.
    """
    mesh = Mesh(np.array(devices or jax.local_devices()), (_AXIS,))
    edges = graph.edges
    if mesh.size == 1 or not len(edges.relations):
        return graph
    edge_count, padding_row = len(edges.relations), len(graph.labels) - 1
    padding_count = mesh.size * round_to_bucket(-(-edge_count // mesh.size)) - edge_count
    edges = edges._replace(
        receivers=jnp.pad(edges.receivers, (0, 2 * padding_count), constant_values=padding_row),
        relations=jnp.pad(edges.relations, (0, padding_count)),
        incoming_slots=jnp.pad(edges.incoming_slots, (0, 2 * padding_count)),
        discounts=jnp.pad(edges.discounts, (0, 2 * padding_count if len(edges.discounts) else 0)),
    )
    edge_shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), _EDGE_SPECS)
    without_edges = graph._replace(edges=None)  # type: ignore[arg-type]
    replicated = jax.device_put(without_edges, NamedSharding(mesh, _REPLICATED))
    return replicated._replace(edges=jax.device_put(edges, edge_shardings))


def sum_over_shards[Inputs](
    update_shard: Callable[[Edges, Array, Inputs], tuple[Array, Array]],
    edges: Edges,
    messages: Float[Array, "slots classes"],
    inputs: Inputs,
) -> tuple[Float[Array, "slots classes"], Float[Array, "variables classes"]]:
    """Calls `update_shard` on each device's edges and messages, and sums its second result."""
    mesh = jax.typeof(edges.receivers).sharding.mesh
    if _AXIS not in mesh.axis_names:
        return update_shard(edges, messages, inputs)

    def update_and_reduce(edges: Edges, messages: Array, inputs: Inputs) -> tuple[Array, Array]:
        messages, sums = update_shard(edges, messages, inputs)
        return messages, jax.lax.psum(sums, _AXIS)

    return jax.shard_map(
        update_and_reduce,
        mesh=mesh,
        in_specs=(_EDGE_SPECS, _PARTITIONED, _REPLICATED),
        out_specs=(_PARTITIONED, _REPLICATED),
        check_vma=False,
    )(edges, messages, inputs)
