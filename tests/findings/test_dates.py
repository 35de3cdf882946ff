from datetime import date, timedelta

import polars as pl
import pytest

from saecon_jax.findings.dates import bin_dates, is_date_column, parse_dates

SPELLINGS = [
    *("2024-03-25", "2024/3/25", "2024.03.25", "20240325", "2024-03-25 17:04:02"),
    *("2024-03-25T23:30:00-08:00", "2024-03-25T10:00:00.123456Z", "25.03.2024", "25.3.24"),
    *("25/03/2024", "3/25/24 5:04 PM", "03 25, 2024", "Mon, 25/03/2024", "March 25, 2024"),
    *("25th March 2024", "25-Mar-24", "Mon, 25 Mar 2024 10:00:00 GMT"),
    *("Mon Mar 25 20:19:24 +0000 2024", "Reviewed in Canada on March 25, 2024"),
    *("45376", "45376.5", "1711360800", "1711360800000"),
]


def parse(*cells, order=None):
    documents = pl.Series(range(1, len(cells) + 1))
    dates, notes = parse_dates(pl.Series("date", cells, pl.String), documents, order)
    return dates.to_list(), notes


@pytest.mark.parametrize("cell", SPELLINGS)
def test_spelling_is_read(cell):
    assert parse(cell, None) == ([date(2024, 3, 25), None], [])


def test_month_is_its_first_day():
    assert parse("2024-03", "03/2024", "March 2024") == ([date(2024, 3, 1)] * 3, [])


@pytest.mark.parametrize(("other", "month"), [("13/01/2024", 2), ("01/13/2024", 1)])
def test_one_unambiguous_date_sets_the_order_of_all(other, month):
    assert parse("01/02/2024", other)[0][0].month == month


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["03/03/2024", "01/02/2024"], "'01/02/2024' in document 2, can be read month first or"),
        (["13/01/2024", "14/01/2024", "01/13/2024"], "can be read month first only"),
        (["24-03-15", "24-03-16"], "can be read year first or"),
    ],
)
def test_ambiguous_order_gives_a_note_and_no_date(cells, expected):
    dates, [note] = parse(*cells)
    assert dates == [None] * len(cells)
    assert expected in note
    assert "`date_order`" in note


@pytest.mark.parametrize(
    ("order", "expected"),
    [("dmy", date(2003, 2, 1)), ("mdy", date(2003, 1, 2)), ("ymd", date(2001, 2, 3))],
)
def test_date_order_resolves_an_ambiguous_date(order, expected):
    assert parse("01/02/03", order=order) == ([expected], [])


@pytest.mark.parametrize(
    "cell", ["2 years ago", "March 25", "2024-13-01", "1970-01-01", "31/02/2024", "Marsh 2024", "7"]
)
def test_unparsable_date_is_named(cell):
    dates, [note] = parse("2024-03-25", cell)
    assert dates == [date(2024, 3, 25), None]
    assert f"{cell!r} in document 2" in note


@pytest.mark.parametrize(
    ("day_count", "copy_count", "first_label", "unit"),
    [
        (20, 10, "2024-01-01", "day"),
        (30, 2, "2024-01-01", "week"),
        (200, 2, "2024-01-01", "week"),
        (700, 1, "2024-01", "month"),
        (3000, 1, "2024 Q1", "quarter"),
        (5000, 1, "2024", "year"),
    ],
)
def test_period_suits_the_range_and_the_volume(day_count, copy_count, first_label, unit):
    dates = [date(2024, 1, 1) + timedelta(days) for days in range(day_count)] * copy_count
    periods = bin_dates(pl.Series([*dates, None]), 40)
    assert (periods.unit, periods.labels[0]) == (unit, first_label)
    assert periods.indices[-2:].to_list() == [len(periods.labels) - 1, None]


def test_monthly_dates_are_not_binned_by_week():
    dates = pl.Series([date(2024, month, 1) for month in (1, 2, 4)] * 100)
    assert bin_dates(dates, 40).labels == ["2024-01", "2024-02", "2024-03", "2024-04"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("2024-03-25", True), ("25 Mar 2024", True), ("4.5.10", False), ("45376", False)],
)
def test_versions_and_numbers_are_not_date_columns(cell, expected):
    assert is_date_column(pl.Series([cell])) == expected
