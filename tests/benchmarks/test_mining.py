"""The metrics of the mining benchmark."""

from benchmarks.mining import MinedReview, score_comparisons, score_opinions
from saecon_jax.datasets.opinions import Comparison, Opinion
from saecon_jax.datasets.records import ONE_HOT
from saecon_jax.datasets.reviews import Review
from saecon_jax.schema import Span


def build_row(prediction, **spans):
    row = {"prediction": prediction, "text_start": 0, "name_a": None, "name_b": None}
    for name, span in spans.items():
        row[f"{name}_start"], row[f"{name}_end"] = span or (None, None)
    return row


def test_each_expected_opinion_matches_one_row_with_its_sentiment():
    expected = [
        Opinion(Span(0, 3), Span(5, 9), "positive"),
        Opinion(None, Span(12, 15), "negative"),
    ]
    rows = [
        build_row("positive", aspect=(0, 3), opinion=(5, 7)),
        build_row("positive", aspect=(0, 3), opinion=(7, 9)),
        build_row("negative", aspect=None, opinion=(12, 15)),
        build_row("positive", aspect=None, opinion=(12, 15)),
    ]
    scores = score_opinions([Review("", expected)], [MinedReview(rows, [])])
    assert scores == {"aspect": 100, "opinion": 66.7, "triplet": 33.3}


def test_comparison_needs_the_same_winner_and_rival():
    rival = Span(3, 7)
    review = Review(
        "to Vesk", comparisons=[Comparison(None, rival, ONE_HOT[0])], entities={rival: "named"}
    )
    rows = [
        build_row(label, entity_a=None, entity_b=span)
        for label, span in [("better", rival), ("worse", rival), ("better", (0, 2))]
    ]
    scores = score_comparisons([review], ["Orly"], [MinedReview([], rows)])
    assert (scores["precision"], scores["recall"]) == (33.3, 100)
