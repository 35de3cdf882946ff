"""JAX fixes its device count at startup, so each check runs in a process with three devices."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT


def check_engine():
    import gml_jax
    from tests.gml import graphs

    rng = np.random.default_rng(0)
    truth = graphs.draw_classes(rng, 2000, [0.5, 0.3, 0.2])
    hub_pairs = np.column_stack([np.zeros(90, int), np.flatnonzero(truth == truth[0])[1:91]])
    relations = {
        "link": gml_jax.Relation(np.vstack([graphs.draw_pairs(rng, truth, 5911, 1.5), hub_pairs])),
        "rival": gml_jax.Relation(graphs.draw_pairs(rng, truth, 1500, -2.0), None),
    }
    graph = gml_jax.build_graph(graphs.reveal(rng, truth, 100), relations=relations)
    sharded = gml_jax.shard(graph)
    assert sharded.edges.relations.addressable_data(0).shape == (3072,)
    assert sharded.edges.discounts.addressable_data(0).shape == (6144,)
    expected, actual = gml_jax.infer(graph), gml_jax.infer(sharded)
    assert actual._state.beliefs.messages.addressable_data(0).shape == (6144, 3)
    # Rounding can reorder two variables, which can flip a label that is nearly tied.
    second, first = np.sort(expected.probabilities, axis=1)[:, -2:].T
    np.testing.assert_array_equal(
        *(result.labels[first - second > 0.02] for result in (expected, actual))
    )
    assert np.mean(actual.labels == expected.labels) > 0.998
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=0.03)
    assert len(actual.explain(7)) == len(expected.explain(7))


def check_encoder():
    import jax
    from flax import nnx

    from saecon_jax.encoder.network import with_dtype
    from saecon_jax.encoder.params import split_params
    from saecon_jax.encoder.transformer import Transformer, TransformerShape
    from saecon_jax.runtime.devices import replicate_locally
    from saecon_jax.text.batching import Tokens

    shape = TransformerShape(50, 128, 32, 2, 2, 64, 1e-6, 0.0)
    transformer = with_dtype(Transformer(shape, rngs=nnx.Rngs(0)), jax.numpy.bfloat16)
    definition, params = split_params(transformer)
    tokens = Tokens(*np.ones((3, 6, 128), np.int32))
    run = jax.jit(lambda params, tokens: definition.merge(params)(tokens))
    total_flops, device_flops = (
        run.lower(arrays, tokens).compile().cost_analysis()["flops"]
        for arrays in (params, replicate_locally(params))
    )
    assert device_flops < 0.4 * total_flops


@pytest.mark.integration
@pytest.mark.parametrize("check", ["check_engine", "check_encoder"])
def test_computation_is_sharded_over_three_devices(check):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    command = [sys.executable, "-m", "tests.scale.test_sharding", check]
    subprocess.run(command, env=environment, cwd=ROOT, check=True, timeout=300)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
