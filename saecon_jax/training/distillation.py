"""Distillation: a joint model adds soft labels to training examples."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from saecon_jax.annotations import Annotations
from saecon_jax.datasets.opinions import find_distinct_relations
from saecon_jax.inference.opinions import (
    build_opinion_targets,
    build_target_relations,
    link_opinions,
    number_spans,
    score_candidates,
    score_relations,
)
from saecon_jax.inference.pipeline import Extraction, Pipeline
from saecon_jax.models.joint import Thresholds
from saecon_jax.schema import NO_TARGET, RELATION_SCHEMA, SPAN_SCHEMA, Head, Role, Task
from saecon_jax.text.preprocessing import EncodedExamples

_CHUNK_SIZE = 8192
"""The teacher's word vectors of this many texts stay on the device together."""


def add_teacher_labels(
    teacher: Pipeline,
    examples: EncodedExamples,
    *,
    weight: float,
    skipped_tasks: Collection[Task | Head] = (),
) -> EncodedExamples:
    """Adds the teacher's tags and relations. Texts that are too long for it are dropped.

    Args:
        teacher: A joint model.
        examples: With tagger labels, which are all zeros where they are unknown.
        weight: The teacher's share in a label that `examples` has.
        skipped_tasks: The tasks of which the teacher adds no relation.
    """
    is_overlong = teacher.model.get_preprocessor(Task.ASPECT).find_overlong(examples.texts.texts)
    text_ids, parts, tag_probs = np.flatnonzero(~is_overlong), [], []
    for chunk in np.array_split(text_ids, -(-len(text_ids) // _CHUNK_SIZE)):
        given = examples.annotations.take_texts(chunk)
        extraction = teacher.extract(given.texts["text"])
        added = _propose_relations(teacher, extraction)
        is_skipped = pl.col("task").is_in(list(map(str, skipped_tasks)))
        added = replace(added, relations=added.relations.filter(~is_skipped))
        merged = _merge(given, added.with_label_probs(np.zeros((len(added), 3))))
        merged = replace(merged, relations=merged.relations[find_distinct_relations(merged)])
        probs = score_relations(teacher, merged, extraction)["probs"].to_numpy()
        parts.append(merged.with_label_probs(_blend(merged.label_probs, probs, weight)))
        tag_probs.append(extraction.tag_probs)
    texts = examples.texts.take(text_ids)
    words = texts.words.with_columns(tags=_blend(texts.words["tags"], np.vstack(tag_probs), weight))
    annotations = Annotations.concatenate(parts)
    return EncodedExamples.from_annotations(annotations, replace(texts, words=words))


def _propose_relations(teacher: Pipeline, extraction: Extraction) -> Annotations:
    """Returns each relation that mining or prediction could ask about the teacher's spans."""
    spans = number_spans(extraction.spans)
    scored = score_candidates(teacher, extraction, spans)
    opinions = link_opinions(spans, scored, Thresholds(link=0.1))
    texts, candidates = extraction.texts.texts, scored.select(*RELATION_SCHEMA)
    pairs = candidates.filter(pl.col("target_a") != NO_TARGET, task=Head.PREFERENCE.value)
    relations = [
        candidates,
        pairs.with_columns(task=pl.lit(Task.COMPARISON.value)),
        build_target_relations(spans.filter(role=Role.ASPECT.value), Task.ASPECT),
    ]
    tagged = Annotations(texts.to_frame("text"), spans.select(*SPAN_SCHEMA), pl.concat(relations))
    return _merge(
        tagged, build_opinion_targets(texts, spans, opinions, [Task.ASPECT, Head.SUBJECT])
    )


def _merge(first: Annotations, second: Annotations) -> Annotations:
    """Combines two annotations of the same texts."""
    both, text_ids = Annotations.concatenate([first, second]), pl.col("text_id") % len(first.texts)
    tables = (table.with_columns(text_ids) for table in (both.spans, both.relations))
    return Annotations(first.texts, *tables)


def _blend(given: np.ndarray, predicted: np.ndarray, weight: float) -> np.ndarray:
    weights = np.where(given.any(axis=-1, keepdims=True), weight, 1)
    return (given + weights * (predicted - given)).astype(np.float32)
