"""Augmented examples keep valid offsets, and their labels follow their words."""

import re
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saecon_jax.datasets.augmentation import AspectPairSampler, concatenate_examples, replace_aspect
from saecon_jax.datasets.markup import parse_markup
from saecon_jax.datasets.rewriting import ComparisonText, replace_comparative, replace_entities

BETTER, WORSE, NONE = range(3)
NEGATIVE, NEUTRAL, POSITIVE = range(3)
SOFT_BETTER = np.array([0.8, 0.0, 0.2], np.float32)


@given(st.integers(0, 10**6), st.sampled_from(["", "The ", "Überall, my "]), st.text(max_size=9))
def test_replace_entities_keeps_the_label_context_and_offsets(seed, before, after):
    pair = ComparisonText(before, "Oak", " is stronger than the ", "pine", after, SOFT_BETTER)
    renamed = replace_entities(pair, ["Elm", "C++"], ["lid", "battery life"], Random(seed))
    [(_, [first], [second])] = renamed.to_record().relations
    assert renamed.text[slice(*first)] == renamed.first
    assert renamed.text[slice(*second)] == renamed.second
    assert renamed.label_probs is SOFT_BETTER
    assert renamed.after == after
    assert renamed.between.startswith(" is stronger than ")
    text = renamed._replace(after="").text
    assert not re.search(r"\b(the|my) (it|the|this|my|they)\b", text, re.IGNORECASE)


def test_replace_comparative_swaps_the_label_only_for_negative_wording():
    pair = ComparisonText("", "Oak", " is much stronger than ", "pine", ".", SOFT_BETTER)
    random = Random(0)
    variants = [replace_comparative(pair, random) for _ in range(3000)]
    label_probs = {variant.between.strip(): variant.label_probs for variant in variants}
    positive = ["is much faster than", "is much less fragile than", "is not as awkward as"]
    negative = ["is much slower than", "is much less stable than", "is not as useful as"]
    for wording in [*positive, "is much more reliable than"]:
        np.testing.assert_array_equal(label_probs[wording], SOFT_BETTER)
    for wording in [*negative, "is much more expensive than"]:
        np.testing.assert_array_equal(label_probs[wording], SOFT_BETTER[[1, 0, 2]])


def test_text_with_two_evaluations_keeps_its_label():
    pair = ComparisonText("", "Oak", " is stronger than ", "pine", ", and cheaper.", SOFT_BETTER)
    for seed in range(30):
        assert replace_comparative(pair, Random(seed)).label_probs is SOFT_BETTER


@pytest.mark.parametrize("between", [" or ", " is heavier than "])
def test_text_without_a_cue_that_agrees_with_its_label_is_not_reworded(between):
    pair = ComparisonText("", "Oak", between, "pine", ".", SOFT_BETTER)
    assert replace_comparative(pair, Random(0)) is None


def test_aspect_pair_is_labeled_by_the_higher_sentiment():
    sentiments = {"soup": POSITIVE, "staff": NEGATIVE, "lid": NEGATIVE, "İzmir": POSITIVE}
    sentiments |= {"menu": NEUTRAL, "bill": NEUTRAL}
    lines = ["Fine [soup]+, rude [staff]- and a [menu]0.", "The [lid]- broke!"]
    records = list(map(parse_markup, [*lines, "[İzmir]+ is lovely.", "A [bill]0."]))
    sampler, random, texts = AspectPairSampler(records), Random(0), set()
    for pair in filter(None, (sampler.sample(random) for _ in range(1000))):
        a, b = sentiments[pair.first], sentiments[pair.second]
        assert (pair.label_probs.max() < 1) == (a != b and NEUTRAL in (a, b))
        assert pair.label_probs.argmax() == (NONE if a == b else BETTER if a > b else WORSE)
        texts.add(pair.text)
    assert {records[0].text, "The lid broke. İzmir is lovely."} < texts


def test_replacing_and_concatenating_keep_each_label_on_its_term():
    left, right = parse_markup("The [lid]- and [cord]+ differ."), parse_markup("Nice [tray]+!")
    left = replace_aspect(left, left.aspects[0], "power switch")
    joined = concatenate_examples(left, ", but ", right)
    assert joined.text == "The power switch and cord differ, but nice tray!"
    labels = {joined.text[slice(*r.target_a[0])]: p.argmax() for r, p in joined.relations.items()}
    assert labels == {"power switch": NEGATIVE, "cord": POSITIVE, "tray": POSITIVE}
