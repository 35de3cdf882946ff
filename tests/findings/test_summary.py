import json
import re

import pytest

from saecon_jax.findings import report
from tests.findings.builders import summarize

LONG_TEXT = "The lid cracked on the second day, and nobody answered my messages."


def get_quotes(page):
    return [row[-1] for row in json.loads(re.search('id="quote-data">(.*?)</script>', page)[1])]


def get_headlines(page, name):
    return re.findall("<h3>(.*?)</h3>", page.split(f'<div class="{name}">')[1].split("</div>")[0])


def test_review_counts_once_for_each_theme_and_side():
    predictions = ["negative", "negative", "positive"]
    aspects = [{"document": 1, "prediction": prediction} for prediction in predictions]
    aspects += [{"document": 2, "prediction": "neutral"}, {"document": 3, "subject": "other"}]
    themes = summarize([{"product": "Orly"}] * 4, aspects).themes
    assert themes.to_dicts() == [
        {"product": "Orly", "theme": "lid", "review_count": 2, "positive_count": 1}
        | {"negative_count": 1, "review_share": 0.5}
        | dict.fromkeys(["rating_effect", "rating_effect_low", "rating_effect_high"])
    ]


def test_long_repeated_text_counts_once_and_a_short_one_each_time():
    texts = [LONG_TEXT, f" {LONG_TEXT.upper()}", LONG_TEXT, "Bad lid.", "Bad lid."]
    findings = summarize([{"text": text} for text in texts], [{}] * 5)
    assert findings.themes["negative_count"].to_list() == [3]
    assert findings.duplicates.rows() == [(2, 1), (3, 1)]
    assert "0 skipped and 2 duplicates" in findings.report


def test_general_themes_are_neither_complaints_nor_strengths():
    votes = {"overall": (9, 8), "Other": (7, 6), "lid": (3, 1), "fan": (2, 2), "cord": (0, 4)}
    aspects = [
        {"theme": theme, "prediction": prediction}
        for theme, (positive_count, negative_count) in votes.items()
        for prediction in ["positive"] * positive_count + ["negative"] * negative_count
    ]
    page = summarize([{}] * len(aspects), aspects).report
    assert get_headlines(page, "complaints") == ["cord", "fan", "lid"]
    assert get_headlines(page, "strengths") == ["lid"]


def test_overall_verdict_does_not_absorb_a_themes_effect():
    aspects = [{}] * 20 + [{"document": i + 1, "theme": "overall"} for i in range(20)]
    themes = summarize([{"stars": 2}] * 20 + [{"stars": 5}] * 20, aspects).themes
    assert themes["theme", "rating_effect"].rows() == [("lid", -3), ("overall", None)]


def test_date_columns_are_broken_down_by_period():
    dates = [f"2024-{month:02}-{day:02}" for month in (1, 2, 3) for day in range(1, 29)]
    documents = [{"date": date, "bought": date} for date in dates]
    rows = summarize(documents, [{}] * len(dates), by=["date", "bought"]).breakdowns
    expected = [("2024-01", 28), ("2024-02", 28), ("2024-03", 28)]
    assert rows["value", "negative_count"].rows() == expected * 2


def test_rise_of_low_ratings_is_reported_without_a_theme():
    ratings = {"2024-01-01": [5] * 40, "2024-02-01": [None] * 40, "2024-03-01": [1, 2, 3, 5] * 10}
    findings = summarize([{"date": date, "stars": n} for date in ratings for n in ratings[date]])
    rows = findings.rating_trends["trend", "since", "low_rating", "share_after"].rows()
    assert rows == [("rising", "2024-03", 2, 0.5)]
    assert "rose from 0% to 50% since 2024-03" in findings.report


def test_rows_of_an_unknown_document_are_noted():
    assert summarize([{}], [{}, {}]).notes[0].startswith("1 row of aspects.csv")


def test_quotes_are_decoded_highlighted_and_bounded():
    run_on = f"{'and so on ' * 100}the lid leaks {'and so on ' * 100}"
    rows = [
        ("A &#34;lid&#34; &amp; a<br />bad lid", 33, "bad"),
        (run_on, run_on.index("lid"), None),
    ]
    aspects = [
        {
            "sentence": text,
            "sentence_start": 0,
            "aspect": "lid",
            "aspect_start": start,
            "opinion": opinion,
        }
        for text, start, opinion in rows
    ]
    short, long = sorted(
        get_quotes(summarize([{}] * 2, aspects).report), key=lambda quote: len(quote[0])
    )
    assert short == ['A "lid" & a ', "bad", " ", "lid", ""]
    assert (long[0][0], long[1], long[2][-1]) == ("…", "lid", "…")
    assert len("".join(long)) == 402


@pytest.mark.parametrize("step", [1, -1])
def test_size_limit_keeps_a_quote_for_every_theme(step, monkeypatch):
    aspects = [{"sentence": f"Lid {index} {'<' * 300}"} for index in range(200)]
    aspects.append({"theme": "fan", "sentence": "Loud."})
    limit = len(report.get_plotlyjs().encode()) + 100_000
    monkeypatch.setattr(report, "MAX_REPORT_BYTES", limit)
    page = summarize([{}] * 201, aspects[::step]).report
    assert len(page.encode()) <= limit
    assert ["Loud."] in get_quotes(page)
