"""SAECON's losses against their formulas."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from saecon_jax.config.base import parse_config
from saecon_jax.encoder.network import Network, Outputs
from saecon_jax.models.saecon import SaeconConfig, SaeconModel
from saecon_jax.optimization.losses import TrainingBatch, compute_cross_entropy
from saecon_jax.schema import Task
from saecon_jax.text.batching import SpanBatch


def compute_loss_terms(outputs, label_probs):
    """Returns the loss terms for fixed `outputs`, under the default class weights of 2, 4, 1."""

    class ConstantNetwork(Network):
        def score(self, words, spans, task, key=None):
            return outputs

    model = SimpleNamespace(
        config=parse_config(SaeconConfig, {"sentiment": {"contrast_weight": 1}})
    )
    indices, mask = np.zeros(3, int), np.ones(3, bool)
    spans = SpanBatch(*[indices] * 4, np.zeros((3, 2), int), None, None)
    batch = TrainingBatch(np.zeros((3, 1)), spans, label_probs, mask, mask, None)
    key = jax.random.key(0)
    return SaeconModel.compute_loss(model, Task.COMPARISON, ConstantNetwork(), batch, key)[1]


def test_weighted_loss_is_divided_by_the_summed_weights():
    logits = jnp.log(jnp.array([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7], [0.9, 0.05, 0.05]]))
    loss = compute_cross_entropy(logits, np.diag([2.0, 4.0, 0.0]))
    assert loss == pytest.approx(-(2 * np.log(0.5) + 4 * np.log(0.2)) / 6)


def test_soft_labels_are_weighted_by_probability_and_class():
    label_probs = np.array([[0.6, 0, 0.4], [0, 1, 0], [0, 0, 0]])
    log_probs = np.log(np.random.default_rng(0).dirichlet(np.ones(3), 3))
    weighted = label_probs * [2, 4, 1]
    loss = compute_loss_terms(Outputs(jnp.asarray(log_probs)), label_probs)["comparison"]
    assert loss == pytest.approx(-(weighted * log_probs).sum() / weighted.sum(), abs=1e-6)


def test_contrast_loss_is_the_log_probability_that_the_winner_ranks_higher():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    (a, b), (c, d), _ = probabilities
    better = sum(a[i] * b[j] for i in range(3) for j in range(i))
    worse = sum(d[i] * c[j] for i in range(3) for j in range(i))
    outputs = Outputs(jnp.zeros((3, 3)), jnp.log(probabilities))
    loss = compute_loss_terms(outputs, np.eye(3))["contrast"]
    assert loss == pytest.approx(-(2 * np.log(better) + 4 * np.log(worse)) / 7, rel=1e-5)
