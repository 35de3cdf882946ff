"""Connected components, by hooking and pointer jumping in NumPy."""

import numpy as np
from jaxtyping import Int

_SAMPLE_EDGES_PER_VERTEX = 2


def find_components(
    sources: Int[np.ndarray, " edges"], targets: Int[np.ndarray, " edges"], vertex_count: int
) -> Int[np.ndarray, " vertices"]:
    """Returns the lowest vertex of each vertex's component."""
    roots = np.arange(vertex_count, dtype=np.int32)
    # A sample of the edges forms the largest component, and then most other edges are inside it.
    stride = max(len(sources) // (_SAMPLE_EDGES_PER_VERTEX * vertex_count), 1)
    for left, right in (sources[::stride], targets[::stride]), (sources, targets):
        while True:
            left, right = roots.take(left), roots.take(right)
            crossing = np.flatnonzero(left != right)
            if not len(crossing):
                break
            left, right = left[crossing], right[crossing]
            np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
            while not np.array_equal(grandparents := roots.take(roots), roots):
                roots = grandparents
    return roots
