import re

import pytest

from saecon_jax.findings.ordering import sort_values
from tests.findings.builders import summarize


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("stars", ["1", "1.5", "2", "5", "10"]),
        ("stars", ["1", "1,5", "2", "(blank)"]),
        ("stars", ["1 star", "4 stars", "4.5 stars", "10 stars"]),
        ("change", ["-10", "-2.5", "0", ".5", "+3"]),
        ("price", ["$4.25", "$4.50", "$999", "$1,200"]),
        ("score", ["4.05", "4.10", "4.25", "4.50"]),
        ("score", ["4.11", "4.9"]),
        ("app", ["4.2", "4.9", "4.10"]),
        ("app", ["4.9.1", "4.11", "4.11.2"]),
        ("app", ["v4.9", "v4.11"]),
        ("App Version", ["4.9", "4.11"]),
        ("date", ["2023-12-31", "2024-01-02", "2024-01-02 09:30:00", "2024-10"]),
        ("date", ["31.12.2023", "02.01.2024"]),
    ],
)
def test_numeric_values_ascend(column, expected):
    assert sort_values(expected[::-1], column) == expected


def test_names_stay_in_order_of_frequency():
    assert sort_values(["Vesk", "3M", "Orly"], "product") == ["Vesk", "3M", "Orly"]


def test_report_lists_half_stars_in_order():
    rows = [{"text": "Fine.", "stars": stars} for stars in ("5", "1.5", "2", "1")]
    report = summarize(rows, by=["stars"]).report
    assert re.findall(r"<h3>([\d.]+) ", report) == ["1", "1.5", "2", "5"]
