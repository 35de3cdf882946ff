import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from saecon_jax.findings.ranking import PRIOR_DEVIATION, rank_entities


def rank_pairs(pairs):
    schema = {"winner": pl.String, "loser": pl.String}
    return rank_entities(pl.DataFrame(list(pairs), schema, orient="row"))


def test_two_entities_match_a_brute_force_posterior():
    grid = np.linspace(-5, 5, 20001)  # The score of A. That of B is its negative.
    prior = np.exp(-((grid / PRIOR_DEVIATION) ** 2))
    posterior = expit(2 * grid) ** 40 * expit(-2 * grid) ** 15 * prior
    low, high = grid[np.searchsorted(posterior.cumsum() / posterior.sum(), [0.025, 0.975])]
    first, second = rank_pairs([("A", "B")] * 40 + [("B", "A")] * 15).to_dicts()
    assert first["score"] == pytest.approx(grid[posterior.argmax()], abs=1e-3)
    assert second["score"] == -first["score"]
    assert first["low"] == pytest.approx(low, abs=0.025)
    assert first["high"] == pytest.approx(high, abs=0.025)


def test_wins_and_losses_are_counted():
    ranking = rank_pairs([("A", "B")] * 4 + [("B", "A")])
    assert ranking["entity", "wins", "losses"].rows() == [("A", 4, 1), ("B", 1, 4)]


def test_intervals_cover_the_true_scores():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(40):
        scores = rng.normal(0, 1, 6)
        scores -= scores.mean()
        pairs = [rng.choice(6, 2, replace=False) for _ in range(150)]
        pairs = [
            (a, b) if rng.random() < expit(scores[a] - scores[b]) else (b, a) for a, b in pairs
        ]
        ranking = rank_pairs((str(a), str(b)) for a, b in pairs).sort("entity")
        low, high = ranking["low", "high"].to_numpy().T
        is_covered += list((low < scores) & (scores < high))
    assert 0.91 < np.mean(is_covered) < 0.99


def test_unconnected_entities_are_ranked_in_separate_groups():
    ranking = rank_pairs([("X", "Y"), ("B", "C"), ("A", "B"), ("A", "B")])
    assert ranking["group", "rank", "entity"].rows() == [
        *[(1, 1, "A"), (1, 2, "B"), (1, 3, "C")],
        *[(2, 1, "X"), (2, 2, "Y")],
    ]


def test_empty_ranking_has_all_columns():
    assert rank_pairs([]).schema == rank_pairs([("A", "B")]).schema
