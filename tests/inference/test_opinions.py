"""Decoding opinions and comparisons from given probabilities."""

import numpy as np
import polars as pl
import pytest

from saecon_jax.inference.opinions import build_target_relations, decode_relations, number_spans
from saecon_jax.models.joint import Thresholds
from saecon_jax.schema import ENTITY_TYPES, Head
from saecon_jax.text.candidates import generate_candidates

BETTER, WORSE = [0.9, 0, 0.1], [0, 0.8, 0.2]


def link(probability):
    return [1 - probability, probability, 0]


def decode(roles, probabilities, confidence=0.6):
    """Span `i` has `roles[i]`, or is an entity of that type. Unlisted pairs are unrelated."""
    starts = np.arange(len(roles)) * 10
    names = ["entity" if role in ENTITY_TYPES else role for role in roles]
    spans = pl.DataFrame({"text_id": 0 * starts, "start": starts, "end": starts + 5, "role": names})
    spans = number_spans(spans.with_columns(confidence=confidence))
    types = build_target_relations(spans.filter(role="entity"), Head.ENTITY_TYPE)
    relations = pl.concat([generate_candidates(spans), types])
    probs = [
        np.eye(3)[ENTITY_TYPES.index(roles[a])]
        if task == Head.ENTITY_TYPE
        else probabilities.get((a, b), [0, 0, 1] if task == Head.PREFERENCE else link(0))
        for _, task, a, b in relations.iter_rows()
    ]
    scored = relations.with_columns(probs=np.reshape(probs, (-1, 3)).astype(float))
    return decode_relations(spans, scored, Thresholds())


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ({(0, 2): link(0.4), (1, 2): link(0.45)}, [(1, 2)]),
        ({(0, 2): link(0.7), (1, 2): link(0.9)}, [(0, 2), (1, 2)]),
        ({(-1, 2): link(0.9), (0, 2): link(0.6)}, [(-1, 2)]),
        ({(-1, 2): link(0.6), (0, 2): link(0.9)}, [(0, 2)]),
        ({(0, 2): link(0.1)}, []),
    ],
    ids=["best", "coordinated", "implicit", "explicit", "no_relation"],
)
def test_phrase_links_to_its_aspects(probabilities, expected):
    opinions = decode(["aspect", "aspect", "opinion"], probabilities).opinions
    assert opinions["aspect_id", "phrase_id"].rows() == expected


@pytest.mark.parametrize(("confidence", "expected"), [(0.6, []), (0.99, [(0, -1)])])
def test_aspect_without_a_phrase_needs_a_confident_tagger(confidence, expected):
    assert decode(["aspect"], {}, confidence).opinions["aspect_id", "phrase_id"].rows() == expected


@pytest.mark.parametrize(
    ("roles", "probabilities", "expected"),
    [
        (["named"], {(-1, 0): BETTER}, [(-1, 0)]),
        (["self"], {(-1, 0): BETTER}, []),
        (["self", "named"], {(-1, 1): BETTER, (0, 1): BETTER}, [(0, 1)]),
        (["self", "self", "named"], {(0, 2): WORSE, (1, 2): BETTER}, [(1, 2)]),
        (["named", "named"], {(0, 1): BETTER, (-1, 0): WORSE, (-1, 1): BETTER}, [(0, 1)]),
        (["named", "generic"], {(-1, 0): BETTER, (-1, 1): WORSE}, [(-1, 0), (-1, 1)]),
        (["named"] * 3, {(0, 1): BETTER, (0, 2): WORSE}, [(0, 1), (0, 2)]),
        (["named"], {(-1, 0): [0.3, 0.3, 0.4]}, []),
    ],
)
def test_each_comparison_is_accepted_once(roles, probabilities, expected):
    accepted = decode(roles, probabilities).preferences.filter("is_accepted")
    assert accepted["target_a", "target_b"].rows() == expected


def test_comparison_gets_its_predicate_and_that_predicates_aspect():
    roles = ["aspect", "predicate", "named", "aspect", "predicate"]
    probabilities = {(-1, 2): BETTER, (2, 1): link(0.9), (2, 4): link(0.3)}
    decoded = decode(roles, probabilities | {(0, 1): link(0.8), (3, 4): link(0.9)})
    assert decoded.preferences["predicate_id", "aspect_id"].rows() == [(1, 0)]
