"""Opinions and comparisons as the relations that the joint model's heads predict."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.annotations import Annotations
from saecon_jax.datasets.markup import parse_markup
from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, LabelProbs, Mentions, Relation
from saecon_jax.ragged import Indices, factorize
from saecon_jax.schema import (
    COMPARISON_LABELS,
    ENTITY_TYPES,
    LINK_LABELS,
    SENTIMENT_LABELS,
    SUBJECTS,
    SWAPPED_LABEL_INDEX,
    Coverage,
    Head,
    Span,
    Task,
)
from saecon_jax.text.candidates import generate_candidates

Relations = dict[Relation, LabelProbs]

_LINKED, _UNLINKED = (ONE_HOT[LINK_LABELS.index(label)] for label in ("linked", "none"))
_NO_PREFERENCE = ONE_HOT[COMPARISON_LABELS.index("none")]
_SELF_MENTION = re.compile(r"it|its|it's|you|your|you guys|(this|these|your)( .*)?|the app")


class Opinion(NamedTuple):
    """An aspect, a phrase, or both. `subject` is None if the corpus does not say."""

    aspect: Span | None
    phrase: Span | None
    sentiment: str
    subject: str | None = None


class Comparison(NamedTuple):
    """Two sides, of which an unstated one is the product, with the probabilities of the labels."""

    side_a: Span | None
    side_b: Span | None
    label_probs: LabelProbs
    predicate: Span | None = None
    aspect: Span | None = None


def build_opinion_record(
    text: str, opinions: Sequence[Opinion], *, has_spans: bool = True
) -> AnnotatedText:
    """Returns the relations of `opinions` and, with `has_spans`, their spans as tagger labels."""
    relations: Relations = {}
    by_aspect: dict[Span, list[LabelProbs]] = {}
    for aspect, phrase, sentiment, subject in opinions:
        target, probs = _get_mentions(aspect, phrase), ONE_HOT[SENTIMENT_LABELS.index(sentiment)]
        relations[Relation(Task.ASPECT, target)] = probs
        if subject is not None:
            relations[Relation(Head.SUBJECT, target)] = ONE_HOT[SUBJECTS.index(subject)]
        if phrase is not None and has_spans:
            relations[Relation(Head.OPINION_LINK, _get_mentions(aspect), (phrase,))] = _LINKED
        if aspect is not None:
            by_aspect.setdefault(aspect, []).append(probs)
            if subject is not None:
                relations[Relation(Head.SUBJECT, (aspect,))] = ONE_HOT[SUBJECTS.index(subject)]
    for aspect, sentiments in by_aspect.items():
        relations[Relation(Task.ASPECT, (aspect,))] = np.mean(sentiments, axis=0)
    if not has_spans:
        return AnnotatedText(text, relations)
    phrases = _get_mentions(*(opinion.phrase for opinion in opinions))
    return AnnotatedText(text, relations, _get_mentions(*by_aspect), opinions=phrases)


def add_comparisons(
    record: AnnotatedText, comparisons: Iterable[Comparison], types: Mapping[Span, str | None]
) -> AnnotatedText:
    """Adds the relations of `comparisons`, and the entity `types` that are known.

    A comparison with a mention of the product itself is also one with the unstated product, so
    mining needs no such mention.
    """
    relations = dict(record.relations)
    for span, entity_type in types.items():
        if entity_type is not None:
            relations[Relation(Head.ENTITY_TYPE, (span,))] = ONE_HOT[
                ENTITY_TYPES.index(entity_type)
            ]
    for side_a, side_b, probs, predicate, aspect in comparisons:
        sides = [(side_a, side_b, probs), (side_b, side_a, probs[SWAPPED_LABEL_INDEX])]
        for first, second, ordered_probs in sides:
            if second is None:
                continue
            if first is not None and first < second:
                relations[Relation(Head.PREFERENCE, (first,), (second,))] = ordered_probs
                relations[Relation(Task.COMPARISON, (first,), (second,))] = ordered_probs
            if (first is None or types.get(first) == "self") and types.get(second) != "self":
                relation = Relation(Head.PREFERENCE, (), (second,))
                if relation not in relations or ordered_probs @ _NO_PREFERENCE < 0.5:
                    relations[relation] = ordered_probs
        for span in _get_mentions(side_a, side_b, aspect) if predicate else ():
            relations[Relation(Head.PREDICATE_LINK, (span,), _get_mentions(predicate))] = _LINKED
    return replace(record, relations=relations)


def build_unlinked_aspects(aspects: Iterable[Span], predicates: Iterable[Span]) -> Relations:
    """Labels every aspect as unrelated to every predicate, for the true links to overwrite."""
    pairs = product(sorted(aspects), predicates)
    return {Relation(Head.PREDICATE_LINK, (a,), (b,)): _UNLINKED for a, b in pairs}


def infer_entity_type(mention: str) -> str | None:
    """Guesses the type of an entity in a corpus that does not give it, or returns None."""
    if _SELF_MENTION.fullmatch(mention.lower()):
        return "self"
    is_name = all(word[0].isupper() or word[0].isdigit() for word in mention.split())
    return "named" if is_name and mention.lower() not in ("they", "that", "mine") else None


def derive_mining_labels(record: AnnotatedText) -> AnnotatedText:
    """Derives preferences and entity types from the given-pair comparisons of `record`."""
    comparisons = [
        Comparison(next(iter(a), None), next(iter(b), None), probs)
        for (task, a, b), probs in record.relations.items()
        if task is Task.COMPARISON and len(a) <= 1 and len(b) == 1
    ]
    types = {span: infer_entity_type(record.text[slice(*span)]) for span in record.entities or ()}
    return add_comparisons(record, comparisons, types)


def add_preferences(record: AnnotatedText) -> AnnotatedText:
    """Labels each given pair as a preference too, so that its label also affects mining."""
    preferences = {
        Relation(Head.PREFERENCE, a, b): probs
        for (task, a, b), probs in record.relations.items()
        if task is Task.COMPARISON and a and a < b
    }
    return replace(record, relations={**preferences, **record.relations}) if preferences else record


def parse_example(line: str) -> AnnotatedText:
    """Parses a synthetic example. As in DMASTE, the product's own noun is an aspect too."""
    record = parse_markup(line)
    aspects = tuple(a[0] for task, a, _ in record.relations if task is Task.ASPECT)
    tags: dict = {"aspects": aspects or None, "entities": record.entities or None}
    return derive_mining_labels(replace(record, **tags))


def add_negative_relations(annotations: Annotations) -> Annotations:
    """Labels as unrelated each candidate of the tagged spans that `annotations` does not have."""
    candidates = generate_candidates(annotations.spans)
    is_preference = pl.col("task") == Head.PREFERENCE.value
    has_all_entities = annotations.texts["entity_coverage"] == Coverage.COMPLETE.value
    candidates = candidates.filter(~is_preference | has_all_entities.gather(candidates["text_id"]))
    masks = candidates.select(is_preference).to_numpy()
    negatives = candidates.with_columns(label_probs=np.where(masks, _NO_PREFERENCE, _UNLINKED))
    annotations = replace(annotations, relations=pl.concat([annotations.relations, negatives]))
    return replace(
        annotations, relations=annotations.relations[find_distinct_relations(annotations)]
    )


def find_distinct_relations(annotations: Annotations) -> Indices:
    """Returns the index of the first relation with each text, head and mentions."""
    hashes = annotations.get_mentions().hash_rows()
    return factorize(annotations.text_ids, annotations.head_ids, hashes[::2], hashes[1::2])[0]


def _get_mentions(*spans: Span | None) -> Mentions:
    return tuple(sorted({span for span in spans if span is not None}))
