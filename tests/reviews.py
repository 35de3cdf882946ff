"""Synthetic reviews in the tiny encoder's vocabulary, and a lexicon for them."""

import numpy as np
import polars as pl

ASPECTS = ["speakers", "bathroom", "menu", "lid", "battery"]
WORDS = {"negative": ["filthy", "overpriced", "ruined"], "positive": ["rich", "clear", "strong"]}


def reviews(count, seed=0, vague=0.0):
    """Returns reviews of four sentences and one label. A fraction `vague` has no opinion word."""
    rng, rows = np.random.default_rng(seed), []
    for review in range(count):
        label = ["negative", "positive"][rng.integers(2)]
        for aspect in rng.permutation(ASPECTS)[:4]:
            word = "little" if rng.random() < vague else rng.choice(WORDS[label])
            text = f"The {aspect} is {word} {rng.integers(100)}."
            rows.append((text, aspect, f"r{review}", label))
    return pl.DataFrame(rows, ["text", "aspect", "review_id", "label"], orient="row")


def write_lexicon(directory):
    (directory / "lexicon").mkdir()
    for polarity, words in WORDS.items():
        text = "; a comment\n\n" + "\n".join([*words, "naïve"])
        (directory / "lexicon" / f"{polarity}-words.txt").write_text(text, encoding="latin-1")
