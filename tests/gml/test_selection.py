"""Top-k selection against a stable sort."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gml_jax.selection import select_top_k

jitted_select_top_k = jax.jit(select_top_k, static_argnums=2)


@pytest.mark.parametrize("size", [100, 3000], ids=["sorting", "bisection"])
@pytest.mark.parametrize("count", [0, 1, 77, 2500, 9999])
@pytest.mark.parametrize("eligible_fraction", [0, 0.01, 0.6])
def test_selection_matches_stable_sort(size, count, eligible_fraction):
    rng = np.random.default_rng(0)
    scores = rng.choice([-np.inf, np.inf, *rng.normal(size=30)], 4500).astype(np.float32)
    is_eligible = rng.random(len(scores)) < eligible_fraction
    indices, valid_mask = jitted_select_top_k(scores, is_eligible, size, jnp.array(count))
    order = np.argsort(-scores, kind="stable")
    expected = order[is_eligible[order]][: min(count, size)]
    assert sorted(np.asarray(indices)[valid_mask]) == sorted(expected)
