"""Properties of the default model that hold for any text."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

WORDS = ["is better than", "the lid", "awful", "e\u0301", "👩‍🍳", "\r\n", "[SEP]", "İ", "not", "."]
FILLER = st.lists(st.text(max_size=8) | st.sampled_from(WORDS), max_size=25).map(" ".join)


@st.composite
def comparisons(draw):
    before, between, after = draw(FILLER), draw(FILLER), draw(FILLER)
    a, b = (draw(st.text(st.characters(categories=["L"]), min_size=1, max_size=6)) for _ in "ab")
    text = f"{before} {a} {between} {b} {after}"
    starts = {"entity_a_start": len(before) + 1, "entity_b_start": len(text) - len(f"{b} {after}")}
    return {"text": text, "entity_a": a, "entity_b": b} | starts


def swap_entities(row):
    pairs = [(f"entity_a{suffix}", f"entity_b{suffix}") for suffix in ("", "_start")]
    return row | {a: row[b] for a, b in pairs} | {b: row[a] for a, b in pairs}


@settings(max_examples=10)
@given(st.lists(comparisons(), min_size=2, max_size=12), st.randoms())
def test_predict_is_batch_invariant(fast_model, rows, random):
    results = fast_model.predict(rows)
    assert set(results["status"]) == {"ok"}
    assert results["text"].to_list() == [row["text"] for row in rows]
    indices = random.sample(range(len(rows)), random.randint(1, len(rows)))
    subset = fast_model.predict([rows[index] for index in indices])
    columns = ["p_better", "p_worse", "p_none"]
    np.testing.assert_allclose(subset[columns], results[columns][indices], atol=1e-4)


@settings(max_examples=10)
@given(st.lists(comparisons(), min_size=1, max_size=6))
def test_swapping_entities_swaps_probabilities(fast_model, rows):
    expected = fast_model.predict(rows)["p_better", "p_worse", "p_none"]
    swapped = fast_model.predict(list(map(swap_entities, rows)))
    np.testing.assert_allclose(swapped["p_worse", "p_better", "p_none"], expected, atol=1e-4)
