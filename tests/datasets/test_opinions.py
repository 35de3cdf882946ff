"""The joint model's training relations, the review readers, and the typing styles."""

from random import Random

import pytest

from saecon_jax.datasets import reviews
from saecon_jax.datasets.mixture import CORPORA
from saecon_jax.datasets.opinions import (
    Comparison,
    Opinion,
    add_comparisons,
    add_negative_relations,
    build_opinion_record,
)
from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, build_annotations
from saecon_jax.datasets.typing_styles import StyleGenerator
from saecon_jax.schema import Head, Span

FIRST, SECOND, THIRD = Span(0, 1), Span(2, 3), Span(4, 5)


@pytest.fixture(scope="module")
def made_up():
    return list(CORPORA["made-up"]())


def get_span_texts(record):
    return sorted("".join(record.text[slice(*s)].lower().split()) for s in record.aspects or ())


def test_candidates_without_a_label_are_unlinked():
    opinions = [Opinion(FIRST, SECOND, "positive"), Opinion(None, THIRD, "negative")]
    annotations = add_negative_relations(
        build_annotations([build_opinion_record("a b c", opinions)])
    )
    is_link = (annotations.relations["task"] == Head.OPINION_LINK.value).to_numpy()
    assert sorted(annotations.labels[is_link]) == [0, 0, 1, 1]


@pytest.mark.parametrize(("has_all_entities", "expected"), [(True, 3), (False, 0)])
def test_entities_are_negatives_only_if_all_comparisons_are_annotated(has_all_entities, expected):
    record = AnnotatedText("a b", entities=(FIRST, SECOND), has_all_entities=has_all_entities)
    assert len(add_negative_relations(build_annotations([record]))) == expected


def test_comparison_with_the_product_is_also_one_with_the_unstated_side():
    comparison, types = Comparison(FIRST, SECOND, ONE_HOT[0]), {FIRST: "named", SECOND: "self"}
    relations = add_comparisons(AnnotatedText("a b"), [comparison], types).relations
    assert relations[Head.PREFERENCE, (), (FIRST,)].tolist() == [0, 1, 0]


def test_restore_spacing_removes_only_the_tokenizers_spaces():
    tokenized = 'I did n\'t pay $ 5 ( really ) for " this " .'
    assert reviews.restore_spacing(tokenized) == 'I didn\'t pay $5 (really) for "this".'


def test_labels_of_another_review_are_rejected():
    with pytest.raises(ValueError, match="not the one that was labeled"):
        next(
            reviews.read_model_labels(
                reviews.MODEL_LABEL_DIRECTORY / "amazon-home.jsonl", ["x"] * 10_000
            )
        )


def test_labels_of_real_reviews_hold_no_text():
    for path in reviews.MODEL_LABEL_DIRECTORY.glob("a*.jsonl"):
        assert " " not in path.read_text()


def test_renaming_entities_keeps_the_other_spans(made_up):
    styles = StyleGenerator(made_up, Random(0))
    records = [r for r in made_up if not {*r.entities} & {*r.aspects}]
    renamed = list(map(styles.rename_entities, records))
    assert sum(a.text != b.text for a, b in zip(records, renamed, strict=True)) > 100
    matches = [
        get_span_texts(a) == get_span_texts(b) for a, b in zip(records, renamed, strict=True)
    ]
    assert sum(matches) > 0.98 * len(matches)  # The rest have a name inside an aspect.


def test_named_product_is_an_entity_that_is_compared_with_nothing(made_up):
    record = AnnotatedText("I use this app daily", entities=(), has_all_entities=True)
    named = StyleGenerator(made_up, Random(0)).name_product(record)
    [(start, end)] = named.entities
    assert (named.text[:start], named.text[end:]) == ("I use ", " daily")
    annotations = add_negative_relations(build_annotations([named]))
    is_preference = (annotations.relations["task"] == Head.PREFERENCE.value).to_numpy()
    assert annotations.labels[is_preference].tolist() == [2]


def test_restyled_and_generated_spans_are_not_blank(made_up):
    styles = StyleGenerator(made_up, Random(0))
    for record in [*map(styles.restyle, made_up), *(styles.generate() for _ in range(500))]:
        assert all(record.text[slice(*span)].strip() for span in record.get_spans())
