"""Markup parsing, and the conversion between records and annotations."""

import numpy as np
import pytest

from saecon_jax.datasets.markup import parse_markup, read_synthetic_lines
from saecon_jax.datasets.records import (
    ONE_HOT,
    AnnotatedText,
    Relation,
    build_annotations,
    build_records,
)
from saecon_jax.schema import Span, Task

BETTER, WORSE, NONE = range(3)
FIRST, SECOND = (Span(0, 1),), (Span(3, 4),)


def get_fields(record):
    relations = {relation: probs.tolist() for relation, probs in record.relations.items()}
    return {"text": record.text, "relations": relations}


def test_markup_becomes_relations_in_text_order():
    record = parse_markup("{Ab}2 has a worse [lid]- than {Cd}1 or {E}0, a fine <pot>+.")
    assert record.text == "Ab has a worse lid than Cd or E, a fine pot."
    labels = {
        tuple(record.text[slice(*span)] for span in a + b): probs.argmax()
        for (_, a, b), probs in record.relations.items()
    }
    comparisons = {("Ab", "Cd"): WORSE, ("Ab", "E"): NONE, ("Cd", "E"): NONE}
    assert labels == {("lid",): 0, ("pot",): 2} | comparisons
    assert record.aspects == (Span(15, 18),)


def test_synthetic_examples_have_no_unparsed_brackets():
    characters = set().union(*(parse_markup(line).text for line in read_synthetic_lines()))
    assert characters & set("[]{}<>") == set()


@pytest.mark.parametrize(
    "records",
    [
        [],
        [AnnotatedText("No labels"), AnnotatedText("No spans", {}, (), ())],
        [AnnotatedText("A, B", {Relation(Task.COMPARISON, (), SECOND): ONE_HOT[0]}, None, SECOND)],
        [AnnotatedText("A, A", {Relation(Task.ASPECT, FIRST + SECOND): np.array([0.5, 0, 0.5])})],
        list(map(parse_markup, read_synthetic_lines()[::20])),
    ],
    ids=["empty", "unlabeled", "unstated_entity", "two_mentions", "synthetic"],
)
def test_build_records_restores_the_texts_and_relations(records):
    restored = build_records(build_annotations(records))
    assert list(map(get_fields, restored)) == list(map(get_fields, records))


@pytest.mark.parametrize(("label", "expected"), [(BETTER, WORSE), (WORSE, BETTER), (NONE, NONE)])
def test_comparison_with_the_later_entity_first_is_put_in_text_order(label, expected):
    record = AnnotatedText("A, B", {Relation(Task.COMPARISON, SECOND, FIRST): ONE_HOT[label]})
    [ordered] = build_records(build_annotations([record]))
    relation = Relation(Task.COMPARISON, FIRST, SECOND)
    assert get_fields(ordered)["relations"] == {relation: ONE_HOT[expected].tolist()}
