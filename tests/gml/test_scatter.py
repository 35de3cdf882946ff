"""The sums that make reruns identical on an accelerator. They are run or lowered on the CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gml_jax import Relation, Settings, build_graph, inference, scatter


@pytest.fixture(params=[1e-12, 1, 1e25])
def indexed_updates(request):
    """Updates whose magnitudes span six decades. Index 5 is out of bounds."""
    rng = np.random.default_rng(0)
    updates = request.param * rng.normal(size=(2000, 3)) * 10 ** rng.uniform(-6, 0, (2000, 1))
    return rng.integers(6, size=2000), updates.astype(np.float32)


def sum_in_fixed_point(indices, updates):
    return scatter._add_in_fixed_point(jnp.zeros((5, 3)), indices, updates)


def test_fixed_point_sum_matches_float64(indexed_updates):
    indices, updates = indexed_updates
    expected = np.eye(6)[indices].T @ updates
    np.testing.assert_allclose(sum_in_fixed_point(indices, updates), expected[:5], rtol=2e-7)


def test_fixed_point_sum_is_independent_of_update_order(indexed_updates):
    indices, updates = indexed_updates
    np.testing.assert_array_equal(
        sum_in_fixed_point(indices, updates), sum_in_fixed_point(indices[::-1], updates[::-1])
    )


@pytest.mark.parametrize("value", [0, -0.99999])
def test_fixed_point_sum_of_equal_updates_does_not_overflow(value):
    sums = sum_in_fixed_point(np.zeros(2047, int), np.full((2047, 3), value, np.float32))
    np.testing.assert_allclose(sums[0], 2047 * value, rtol=2e-7)


def test_derivative_of_take_matches_that_of_indexing():
    table, indices = jnp.arange(6.0).reshape(2, 3), jnp.array([2, 0, 2, 1])
    np.testing.assert_array_equal(
        jax.jacrev(scatter.take_last_axis)(table, indices),
        jax.jacrev(lambda table: table[:, indices])(table),
    )


def test_gpu_program_has_no_order_dependent_scatter():
    relations = {"same": Relation([[0, 2], [1, 2]]), "unknown": Relation([[2, 3]], None)}
    graph = build_graph([0, 1, -1, -1], relations=relations, features=np.eye(2)[[0, 1, 0, 1]])
    traced = jax.jit(inference._run_loop, static_argnums=1).trace(graph, Settings())
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    pattern = r"unique_indices = (\w+)}> \({\n.*\n.*stablehlo\.add .* tensor<(\w+)>"
    scatter_adds = set(re.findall(pattern, program))
    assert ("false", "i64") in scatter_adds
    assert ("false", "f32") not in scatter_adds
