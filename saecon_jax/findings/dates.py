"""Parses dates in their usual spellings, and bins them by a period that suits their range."""

import warnings
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import polars as pl
from dateutil import parser

from saecon_jax.annotations import factorize_strings
from saecon_jax.findings.notes import describe_cells
from saecon_jax.findings.settings import DateOrder

MIN_REVIEWS_PER_PERIOD = 10

_FIRST_DATE, _LAST_DATE = date(1980, 1, 1), date(2099, 12, 31)
"""Other dates are placeholders or misreadings, such as 1970-01-01."""
_TIME = (
    r"(?i)(t|,?\s+(at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?(z|utc|gmt)? ?([+-][\d:]+)?"
)
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* "
_MONTH_NAME = r"(?i)(^|[^a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SHORT_DATE = r"^\d\d?-\d\d?-(\d\d|\d{4})$"
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_EXCEL_EPOCH_DAYS = 25_569
"""Excel's serial number of 1970-01-01."""
_PERIODS = {
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%Y-%m-%d"),
    "month": ("1mo", "%Y-%m"),
    "quarter": ("1q", "%Y Q%q"),
    "year": ("1y", "%Y"),
}


class Periods(NamedTuple):
    """Consecutive periods of one `unit`, and the index of each date's period."""

    unit: str
    labels: list[str]
    indices: pl.Series


def parse_dates(
    cells: pl.Series, documents: pl.Series, order: DateOrder | None = None
) -> tuple[pl.Series, list[str]]:
    """Converts dates, timestamps and Excel's serial numbers to the dates as written.

    Args:
        cells: Trimmed text or null, under the column's name.
        documents: The number of each cell's document.
        order: The order of the numbers in `01/02/24`. None takes the only one that fits all cells.

    Returns:
        The dates, and a note if a cell that is not blank has none. All are null if the order is
        ambiguous.
    """
    stripped = cells.alias("").str.replace(_TIME, "").str.replace(_WEEKDAY, "")
    texts, indices = factorize_strings(stripped.str.strip_chars().fill_null(""))
    numeric = texts.str.replace_all(r"[-/., ]+", "-").str.strip_chars_end("-")
    readings = _parse_short_dates(texts, numeric, order)
    short_dates = max(readings.values(), key=pl.Series.count)
    # Another order is plausible if it reads a date that this one cannot, or reads as many.
    for name, other in readings.items():
        is_conflict = other.is_not_null() & other.ne_missing(short_dates)
        if other.count() < short_dates.count():
            is_conflict &= short_dates.is_null() & (name != "ymd")
        if is_conflict.any():
            is_mixed = (is_conflict & short_dates.is_null()).any()
            cause = "only, unlike the others" if is_mixed else "or in another order"
            note = (
                f"{describe_cells(cells, documents, is_conflict.gather(indices))} can be read "
                f"{_ORDER_NAMES[name]} {cause}, so no date is used. Set `date_order` to dmy, mdy "
                "or ymd; saecon report applies it without mining again."
            )
            return short_dates.clear(len(cells)), [note]
    dates = short_dates.fill_null(_parse_unambiguous_dates(texts, numeric))
    dates = pl.select(pl.when(dates.is_between(_FIRST_DATE, _LAST_DATE)).then(dates)).to_series()
    dates = dates.gather(indices)
    if not (is_unparsed := cells.is_not_null() & dates.is_null()).any():
        return dates, []
    note = (
        f"{describe_cells(cells, documents, is_unparsed)} cannot be read as a date from "
        f"{_FIRST_DATE.year} to {_LAST_DATE.year}. Those reviews are in no period. Write "
        "2024-03-31, or name another column with `date_column`."
    )
    return dates, [note]


def is_date_column(cells: pl.Series) -> bool:
    """Returns whether nine in ten cells are written as dates, and not as numbers or versions."""
    pattern = (
        r"^(19|20)\d\d[-/]\d\d?[-/]\d|^\d\d?[-/.]\d\d?[-/.](19|20)\d\d\b|^\d\d?/\d\d?/\d\d\b"
        rf"|{_MONTH_NAME}[a-z]*[ ,.-]+(\d\d?[a-z]*[ ,]+)?(19|20)\d\d"
    )
    return cells.str.contains(pattern).sum() > 0.9 * cells.count()


def bin_dates(dates: pl.Series, max_count: int) -> Periods:
    """Bins `dates` by the shortest unit that gives at most `max_count` periods, or else by year.

    A unit is skipped if the dates are less precise, or if a longer one gives at least three
    periods and this one averages under `MIN_REVIEWS_PER_PERIOD` dates.
    """
    if not dates.count():
        return Periods("year", [], pl.Series(dtype=pl.Int64).clear(len(dates)))
    distinct = dates.drop_nulls().unique().sort()
    ranges = {
        unit: pl.date_range(distinct.dt.truncate(step)[0], distinct[-1], step, eager=True)
        for unit, (step, _) in _PERIODS.items()
    }
    unit = "day"
    for longer_unit, starts in list(ranges.items())[1:]:
        count = len(ranges[unit])
        is_sparse = dates.count() < MIN_REVIEWS_PER_PERIOD * count and len(starts) >= 3
        if (
            count > max_count
            or is_sparse
            or (len(distinct) > 1 and distinct.is_in(starts.implode()).all())
        ):
            unit = longer_unit
    indices = ranges[unit].search_sorted(dates, "right").cast(pl.Int64) - 1
    labels = ranges[unit].dt.to_string(_PERIODS[unit][1]).to_list()
    return Periods(unit, labels, indices.set(dates.is_null(), None))


def _parse_short_dates(
    texts: pl.Series, numeric: pl.Series, order: DateOrder | None
) -> dict[str, pl.Series]:
    """Returns the dates that start with one or two digits, as read in each candidate order."""
    is_short = numeric.str.contains(_SHORT_DATE)
    # By convention, dots mean day first, and only hyphens follow a two-digit year.
    masks = {
        "dmy": is_short,
        "mdy": is_short & ~texts.str.contains(".", literal=True),
        "ymd": is_short & texts.str.contains(r"^\d\d-\d\d-\d\d$"),
    }
    readings = {}
    for name, mask in ({order: is_short} if order else masks).items():
        pattern = "-".join(f"%{field}" for field in name)
        candidates = pl.when(mask).then(numeric)
        has_century = numeric.str.contains(r"\d{4}$")
        readings[name] = pl.select(
            pl.when(has_century)
            .then(candidates.str.to_date(pattern.replace("y", "Y"), strict=False))
            .otherwise(candidates.str.to_date(pattern, strict=False))
        ).to_series()
    return readings


def _parse_unambiguous_dates(texts: pl.Series, numeric: pl.Series) -> pl.Series:
    """Parses year-first dates, months, years, serial numbers, Unix times and month names."""
    iso = (
        numeric.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
        .str.replace(r"^(\d\d?)-(\d{4})$", "$2-$1")
        .str.replace(r"^(\d{4})(-0)?$", "$1-01")
        .str.replace(r"^(\d{4}-\d\d?)$", "$1-01")
    )
    digits = texts.str.extract(r"^(\d+)([.,]\d+)?$")
    number, length = digits.cast(pl.Int64, strict=False), digits.str.len_bytes()
    epoch_days = (
        pl.when(length == 5)
        .then(number - _EXCEL_EPOCH_DAYS)
        .when(length.is_between(9, 10))
        .then(number // 86_400)
        .when(length.is_between(12, 13))
        .then(number // 86_400_000)
    )
    iso_dates = iso.str.extract(r"^(\d{4}-\d\d?-\d\d?)$").str.to_date("%Y-%m-%d", strict=False)
    dates = pl.select(pl.coalesce(iso_dates, epoch_days.cast(pl.Date))).to_series()
    named = texts.str.contains(_MONTH_NAME).arg_true()
    return dates.scatter(
        named, pl.Series(map(_parse_named_month, texts.gather(named)), dtype=pl.Date)
    )


def _parse_named_month(text: str) -> date | None:
    # A text without a year gets the default's, which is before `_FIRST_DATE`.
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        parsed = parser.parse(text, default=datetime(1904, 1, 1), fuzzy=True, ignoretz=True)
        # A word such as "Marsh" matches `_MONTH_NAME`, and then the month is the default's.
        return parsed.date() if f"{parsed:%b}".lower() in text.lower() else None
    return None
