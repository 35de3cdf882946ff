"""The calibration map, and the calibration error of the default settings."""

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.generated_graphs import GRAPH_SPECS, GraphSpec, sample_graph
from gml_jax import Relation, build_graph, infer
from gml_jax.calibration import Calibration, fit_calibration
from saecon_jax.inference.metrics import compute_calibration_error


@pytest.fixture(scope="module")
def held_out_rows():
    """Logits, and labels that were sampled at temperature 2 with 20% outliers."""
    rng = np.random.default_rng(0)
    logits = 6 * rng.normal(size=(4000, 4))
    probabilities = 0.8 * softmax(logits / 2, axis=1) + 0.2 / 4
    return logits, rng.multinomial(1, probabilities).argmax(axis=1)


def test_temperature_and_smoothing_are_recovered(held_out_rows):
    assert fit_calibration(*held_out_rows, 1.0, 0.0) == pytest.approx((2, 0.2), rel=0.15)


def test_label_noise_causes_no_smoothing(held_out_rows):
    assert fit_calibration(*held_out_rows, 1.0, 1.0) == pytest.approx((2, 0), rel=0.15)


def test_loops_add_a_bounded_rate_of_hidden_outliers(held_out_rows):
    with_loops, without_loops = (fit_calibration(*held_out_rows, 1.0, 0.0, w) for w in (1.0, 0.0))
    assert with_loops.smoothing == pytest.approx(without_loops.smoothing + 0.06)


def test_labels_of_low_total_weight_give_the_identity(held_out_rows):
    assert fit_calibration(*held_out_rows, 0.001, 0.0) == Calibration()


def test_calibrated_logits_match_their_definition(held_out_rows):
    logits, _ = held_out_rows
    probabilities = softmax(Calibration(2.0, 0.2).calibrate_logits(logits), axis=1)
    np.testing.assert_allclose(probabilities, 0.8 * softmax(logits / 2, axis=1) + 0.05)


def test_calibration_error_with_noisy_labels_is_below_five_percent():
    generated = sample_graph(GraphSpec(noise_rate=0.2), seed=0)
    result = infer(build_graph(generated.labels, relations={"edge": Relation(generated.pairs)}))
    mask, is_correct = generated.labels < 0, result.labels == generated.true_labels
    confidences = result.probabilities.max(axis=1)
    assert compute_calibration_error(confidences[mask], is_correct[mask]) < 0.05


@pytest.mark.parametrize(("name", "expected"), [("imbalanced", True), ("homophilous", False)])
def test_degree_is_evidence_only_if_it_depends_on_the_class(name, expected):
    generated = sample_graph(GRAPH_SPECS[name], seed=0)
    graph = build_graph(generated.labels, relations={"edge": Relation(generated.pairs)})
    assert np.any(graph.prior.class_log_degrees) == expected
