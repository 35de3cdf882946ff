"""`Predictor.mine` from several threads, and on strings that resemble paths."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import SAMPLES

REVIEWS = pl.read_csv(SAMPLES / "reviews.csv").select("text", "product").to_dicts()


def test_threads_mine_the_results_of_sequential_calls(fast_model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast_model.mine, [REVIEWS[:3]] * 4))
    expected = fast_model.mine(REVIEWS[:3])
    for actual in results:
        assert_frame_equal(actual.aspects, expected.aspects)


@pytest.mark.parametrize("text", ["It crashed when I opened notes.txt", "absent.csv"])
def test_mine_reads_a_missing_path_as_a_text(fast_model, caplog, text):
    assert fast_model.mine(text).documents["text"].to_list() == [text]
    assert ("no such file" in caplog.text) == (" " not in text)


def test_mine_reads_an_existing_path_as_a_table(fast_model):
    assert len(fast_model.mine(str(SAMPLES / "reviews.csv")).documents) == len(REVIEWS)
