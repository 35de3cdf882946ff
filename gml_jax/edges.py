"""Typed edges as flat arrays, and loops whose cost is proportional to the edges visited.

Edge `e` has two message slots, `2e` and `2e + 1`, one for each direction. Slot `s` holds the
message from `receivers[s ^ 1]` to `receivers[s]`. Padding edges are self-loops on a padding row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from gml_jax.errors import GraphError, validate_float
from gml_jax.padding import get_row_count, round_to_bucket, to_device_array
from gml_jax.selection import compute_prefix_sums

MIN_WEIGHT, MAX_WEIGHT = 1e-3, 8.0
CPU_CHUNK_SIZE = 2**12
"""The maximum number of slots processed together, so that temporary arrays fit in the cache."""
ACCELERATOR_CHUNK_SIZE = 2**24
"""An accelerator's cost is per kernel launch, so only its memory limits a chunk."""

type Visitor[Carry] = Callable[[Carry, Int[Array, " chunk"], Bool[Array, " chunk"]], Carry]


@dataclass(frozen=True)
class Relation:
    """A set of undirected edges that share one weight. Duplicates and self-loops are ignored.

    Args:
        pairs: Variable indices, of shape (edges, 2).
        kind: "same" or "different" if the two endpoints tend to have the same label or different
            labels. With None, the compatibility of each pair of classes is learned.
        strength: The initial magnitude of the weight, from 0.001 to 8. A `kind` fixes its sign.
            Below 0.5, a smaller value is regularized more strongly.

    Raises:
        GraphError: If `kind` or `strength` is invalid.
    """

    pairs: ArrayLike
    kind: str | None = "same"
    strength: float | int = 2.0

    def __post_init__(self) -> None:
        if self.kind not in ("same", "different", None):
            raise GraphError(f"kind is {self.kind!r}; expected 'same', 'different' or None")
        validate_float("strength", self.strength, MIN_WEIGHT, MAX_WEIGHT)

    @property
    def weight(self) -> float:
        """The initial weight, which is `-strength` for "different", and otherwise `strength`."""
        return -float(self.strength) if self.kind == "different" else float(self.strength)


class Edges(NamedTuple):
    receivers: Int[Array, " slots"]
    relations: Int[Array, " edges"]
    initial_weights: Float[Array, " relations"]
    incoming_slots: Int[Array, " slots"]
    """Slots sorted by receiver. Those of variable `v` are at `offsets[v]:offsets[v + 1]`."""
    offsets: Int[Array, " variables+1"]
    """The last offset is the number of slots without the padding."""
    discounts: Float[Array, " discounted_slots"]
    """The factor on each slot's message. Empty if every factor is 1."""


def deduplicate_pairs(pairs: Int[np.ndarray, "pairs 2"]) -> Int[np.ndarray, "edges 2"]:
    """Returns the sorted unique edges, with the lower index first and without self-loops."""
    keys = _sort_rows(np.minimum(*pairs.T), np.maximum(*pairs.T))
    low, high = _get_columns(keys)
    is_kept = low != high
    is_kept[1:] &= keys[1:] != keys[:-1]
    return np.stack(_get_columns(keys[is_kept]), axis=1)


def build_edges(
    pairs: Sequence[np.ndarray], weights: Sequence[float], variable_count: int
) -> Edges:
    """Concatenates the deduplicated pairs of each relation, and indexes the slots by receiver."""
    receivers = np.concatenate([np.zeros((0, 2), np.int32), *pairs]).ravel()
    keys = _sort_rows(receivers, np.arange(len(receivers), dtype=np.int32))
    row_count, edge_count = get_row_count(variable_count), round_to_bucket(len(receivers) // 2)
    relations = np.repeat(np.arange(len(pairs), dtype=np.int32), list(map(len, pairs)))
    return Edges(
        receivers=to_device_array(receivers, 2 * edge_count, row_count - 1),
        relations=to_device_array(relations, edge_count),
        initial_weights=to_device_array(weights),
        incoming_slots=to_device_array(_get_columns(keys)[1], 2 * edge_count),
        offsets=to_device_array(keys.searchsorted(np.arange(row_count + 1) << 32)),
        discounts=to_device_array(np.zeros(0)),
    )


def get_pairs(edges: Edges) -> Int[np.ndarray, "edges 2"]:
    """Returns the endpoints of each edge, without the padding."""
    return np.asarray(edges.receivers)[: np.asarray(edges.offsets)[-1]].reshape(-1, 2)


def get_relations(edges: Edges, slots: Int[Array, " chunk"]) -> Int[Array, " chunk"]:
    """Returns the relation of each slot. With one relation, it reads no memory."""
    return jnp.zeros_like(slots) if len(edges.initial_weights) == 1 else edges.relations[slots >> 1]


def gather_incoming_slots(
    edges: Edges, variables: Int[np.ndarray, " selected"]
) -> tuple[Int[np.ndarray, " gathered"], Int[np.ndarray, " gathered"]]:
    """Returns the incoming slots of `variables`, and the index in `variables` of each receiver."""
    offsets = np.asarray(edges.offsets)
    degrees = offsets[variables + 1] - offsets[variables]
    segment_ids = np.repeat(np.arange(len(variables), dtype=np.int32), degrees)
    shifts = offsets[variables + 1] - np.cumsum(degrees)
    indices = np.arange(len(segment_ids)) + shifts[segment_ids]
    return np.asarray(edges.incoming_slots)[indices], segment_ids


def fold_slot_ranges[Carry](
    edges: Edges, visit: Callable[[Carry, Callable[[Array], Array], Array], Carry], carry: Carry
) -> Carry:
    """Folds `visit(carry, get_range, start)` over all slots, in ranges of whole edges.

    `get_range` slices the range from an array that has a row for each slot or for each edge.
    """
    slot_count, max_size = len(edges.receivers), _get_max_chunk_size()
    if not slot_count:
        return carry
    # A bucket size is a small multiple of a power of two, so this divisor is large.
    chunk_size = slot_count if slot_count <= max_size else math.gcd(slot_count, max_size)
    chunk_count = slot_count // chunk_size

    def visit_chunk(chunk_index: Array, carry: Carry) -> Carry:
        def get_range(array: Array) -> Array:
            size = len(array) // chunk_count
            return jax.lax.dynamic_slice_in_dim(
                array, chunk_index * size, size, allow_negative_indices=False
            )

        return visit(carry, get_range, chunk_index * chunk_size)

    return jax.lax.fori_loop(0, chunk_count, visit_chunk, carry)


def fold_incoming_slots[Carry](
    edges: Edges,
    variables: Int[Array, " selected"],
    valid_mask: Bool[Array, " selected"],
    visit: Visitor[Carry],
    carry: Carry,
) -> Carry:
    """Folds `visit(carry, slots, valid_mask)` over the incoming slots of `variables[valid_mask]`.

    The variables' slots are concatenated, not padded to the maximum degree, so the cost is the sum
    of their degrees.
    """
    slot_count = len(edges.receivers)
    if not slot_count:
        return carry
    mean_degree = slot_count // (len(edges.offsets) - 1) + 1
    chunk_size = min(max(len(variables) * mean_degree, 256), slot_count, _get_max_chunk_size())
    start_offsets = edges.offsets[variables]
    degrees = jnp.where(valid_mask, edges.offsets[variables + 1] - start_offsets, 0)
    # Segments without slots are removed, so that at most `chunk_size` segments overlap a chunk.
    window_size = min(len(variables), chunk_size)
    ranks = jnp.where(
        degrees > 0, compute_prefix_sums(jnp.sign(degrees)) - 1, len(variables) + window_size
    )
    ends = compute_prefix_sums(degrees)
    segments = jnp.full((len(variables) + window_size, 2), slot_count, jnp.int32)
    segments = segments.at[ranks].set(
        jnp.stack([ends, start_offsets + degrees - ends], axis=1), mode="drop"
    )

    def visit_chunk(chunk_index: Array, loop_carry: tuple[Array, Carry]) -> tuple[Array, Carry]:
        first_segment, carry = loop_carry
        window_ends, shifts = jax.lax.dynamic_slice_in_dim(segments, first_segment, window_size).T
        start = (chunk_index * chunk_size).astype(jnp.int32)
        positions = start + jnp.arange(chunk_size, dtype=jnp.int32)
        # A position's segment id is the number of segments that end at or before it.
        end_counts = jnp.zeros(chunk_size, jnp.int32).at[window_ends - start].add(1, mode="drop")
        indices = positions + shifts.at[compute_prefix_sums(end_counts)].get(mode="clip")
        slots = edges.incoming_slots.at[indices].get(mode="clip")
        first_segment += jnp.sum(window_ends <= start + chunk_size, dtype=jnp.int32)
        return first_segment, visit(carry, slots, positions < ends[-1])

    chunk_count = jax.lax.div(ends[-1] + chunk_size - 1, jnp.int32(chunk_size))
    return jax.lax.fori_loop(0, chunk_count, visit_chunk, (jnp.int32(0), carry))[1]


def _get_max_chunk_size() -> int:
    return CPU_CHUNK_SIZE if jax.default_backend() == "cpu" else ACCELERATOR_CHUNK_SIZE


def _sort_rows(major: np.ndarray, minor: np.ndarray) -> Int[np.ndarray, " rows"]:
    """Packs two int32 columns into int64 keys, which sort many times faster than `lexsort`."""
    keys = np.empty(len(major), "<i8")
    major_column, minor_column = _get_columns(keys)
    major_column[:], minor_column[:] = major, minor
    keys.sort()
    return keys


def _get_columns(keys: Int[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns views of the major and the minor half of each key."""
    halves = keys.view("<i4")
    return halves[1::2], halves[::2]
