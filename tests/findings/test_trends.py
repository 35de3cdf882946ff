import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from saecon_jax.findings.trends import FALSE_ALARM_RATE, detect_trends

RANDOM = np.random.default_rng(0)
PERIODS = RANDOM.geometric(0.15, 3000).clip(max=20) - 1
RATES = np.tile(np.geomspace(0.3, 0.002, 30), (len(PERIODS), 1))
RATES[:, 3] += 0.02 * PERIODS
RATES[PERIODS >= 5, 5] /= 4
COMPLAINTS = RANDOM.random(RATES.shape) < RATES


def detect(periods, complaints=COMPLAINTS):
    totals = (
        pl.DataFrame({"product_id": 0, "period": periods}).group_by(pl.all()).len("total_count")
    )
    documents, theme_ids = np.nonzero(complaints)
    rows = pl.DataFrame({"product_id": 0, "theme_id": theme_ids, "period": periods[documents]})
    counts = rows.group_by(pl.all()).len("negative_count")
    return detect_trends(*(frame.cast(pl.Int64) for frame in (totals, counts)))


def test_only_the_changing_themes_are_flagged():
    flagged = detect(PERIODS).drop_nulls("trend").sort("theme_id")
    assert flagged["theme_id", "trend"].rows() == [(3, "rising"), (5, "falling")]


def test_flagged_change_is_dated_to_its_period():
    periods = np.repeat(np.arange(12), 100)
    complaints = np.arange(1200) % 100 < np.where(periods >= 7, 30, 5)
    assert detect(periods, complaints[:, None])["trend", "period"].rows() == [("rising", 7)]


def test_shuffled_dates_are_flagged_at_most_at_the_false_alarm_rate():
    random, run_count = np.random.default_rng(1), 100
    alarms = [detect(random.permutation(PERIODS))["trend"].count() > 0 for _ in range(run_count)]
    assert sum(alarms) <= FALSE_ALARM_RATE * run_count


@settings(max_examples=15)
@given(st.lists(st.integers(1, 30), min_size=2, max_size=12))
def test_growing_review_volume_is_not_a_trend(volumes):
    periods = np.repeat(np.arange(len(volumes)), 20 * np.array(volumes))
    rows = detect(periods, (np.arange(len(periods)) % 4 == 0)[:, None])
    assert rows["trend"].to_list() == [None]


def test_p_value_is_fishers_times_the_number_of_tests():
    complaints = np.tile(np.arange(200) % 100 < np.repeat([10, 30], 100), (5, 1)).T
    p_value = detect(np.repeat([0, 1], 100), complaints)["p_value"][0]
    assert p_value == pytest.approx(5 * fisher_exact([[10, 90], [30, 70]]).pvalue, rel=0.01)
