"""Decoding the joint model's spans and relation probabilities into opinions and comparisons."""

from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.annotations import Annotations
from saecon_jax.inference.pipeline import Extraction, Pipeline
from saecon_jax.inference.postprocessing import apply_temperature
from saecon_jax.models.joint import Thresholds
from saecon_jax.schema import (
    ENTITY_TYPES,
    JOINT_RELATIONS,
    NO_TARGET,
    RELATION_SCHEMA,
    SPAN_SCHEMA,
    Head,
    Role,
    Task,
)
from saecon_jax.text.candidates import generate_candidates
from saecon_jax.text.preprocessing import EncodedExamples

_LINK_PROB = pl.col("probs").arr.get(1)


class Decoded(NamedTuple):
    """The opinions and comparisons of some texts. Spans are given by their `target_id`.

    Attributes:
        spans: The tagged spans, by `target_id`, with the `entity_type` of each entity.
        opinions: `text_id`, `aspect_id` and `phrase_id`, either of which can be `NO_TARGET`.
        preferences: Every candidate's `text_id`, `target_a`, `target_b`, `logits`,
            `entity_sentiments`, `predicate_id` and `aspect_id`, and whether it `is_accepted`.
    """

    spans: pl.DataFrame
    opinions: pl.DataFrame
    preferences: pl.DataFrame


def score_relations(
    pipeline: Pipeline, annotations: Annotations, extraction: Extraction
) -> pl.DataFrame:
    """Returns the relations of `annotations`, each with the `logits` and `probs` of its head.

    `entity_sentiments` has the index of both targets' most probable sentiment.
    """
    logits, sentiments = np.zeros((0, 3), np.float32), np.zeros((0, 2), np.int64)
    if len(annotations):
        distinct, indices = annotations.deduplicate()
        examples = EncodedExamples.from_annotations(distinct, extraction.texts)
        outputs = pipeline.runner.score(examples, None, extraction.batches)
        by_head = np.reshape(outputs.logits, (-1, len(JOINT_RELATIONS), 3))
        logits = by_head[indices, annotations.head_ids]
        sentiments = np.argmax(np.asarray(outputs.entity_logits), axis=2)[indices]
    probs = np.exp(apply_temperature(logits, 1.0))
    return annotations.relations.with_columns(
        logits=logits, probs=probs, entity_sentiments=sentiments
    )


def number_spans(spans: pl.DataFrame) -> pl.DataFrame:
    """Sorts `spans` into text order, and makes each row's index its `target_id`."""
    return spans.sort("text_id", "start", "role").with_columns(target_id=pl.int_range(pl.len()))


def build_target_relations(targets: pl.DataFrame, task: Task | Head) -> pl.DataFrame:
    """Returns a relation of `task` for each `text_id` and `target_id` in `targets`."""
    relations = targets.select(
        "text_id", task=pl.lit(task.value), target_a="target_id", target_b=NO_TARGET
    )
    return relations.cast(RELATION_SCHEMA)


def score_candidates(
    pipeline: Pipeline, extraction: Extraction, spans: pl.DataFrame
) -> pl.DataFrame:
    """Scores every candidate relation of numbered `spans`, and the type of each entity."""
    types = build_target_relations(spans.filter(role=Role.ENTITY.value), Head.ENTITY_TYPE)
    relations = pl.concat([generate_candidates(spans), types])
    annotations = Annotations(extraction.texts.texts.to_frame("text"), spans, relations)
    return score_relations(pipeline, annotations, extraction)


def decode_relations(spans: pl.DataFrame, scored: pl.DataFrame, thresholds: Thresholds) -> Decoded:
    """Selects the opinions and comparisons among the `scored` candidates of `spans`.

    A span with a `name` was listed by the user: it is a named entity, or a reported aspect.
    """
    types = scored.filter(task=Head.ENTITY_TYPE.value)
    names = pl.Series(ENTITY_TYPES).gather(types["probs"].arr.arg_max())
    entity_types = pl.repeat(None, len(spans), dtype=pl.String, eager=True)
    spans = spans.with_columns(entity_type=entity_types.scatter(types["target_a"], names))
    if "name" in spans.columns:
        is_listed = pl.col("name").is_not_null() & pl.col("entity_type").is_not_null()
        entity_type = pl.when(is_listed).then(pl.lit("named")).otherwise("entity_type")
        spans = spans.with_columns(entity_type=entity_type)
    pairs = _link_predicates(spans, scored, thresholds)
    return Decoded(
        spans,
        link_opinions(spans, scored, thresholds),
        _select_preferences(spans, pairs, thresholds),
    )


def build_opinion_targets(
    texts: pl.Series, spans: pl.DataFrame, opinions: pl.DataFrame, tasks: list[Task | Head]
) -> Annotations:
    """Returns each of `tasks` in turn for all `opinions`, whose target is aspect and phrase."""
    opinions = opinions.with_columns(target_id=pl.int_range(pl.len()))
    parts = opinions.unpivot(["aspect_id", "phrase_id"], index="target_id")
    parts = parts.filter(pl.col("value") != NO_TARGET)
    mentions = spans[parts["value"]].with_columns(parts["target_id"]).select(*SPAN_SCHEMA)
    relations = pl.concat(build_target_relations(opinions, task) for task in tasks)
    return Annotations(texts.to_frame("text"), mentions, relations)


def link_opinions(
    spans: pl.DataFrame, scored: pl.DataFrame, thresholds: Thresholds
) -> pl.DataFrame:
    """Returns `Decoded.opinions`.

    Each phrase gets its best aspect or none, and any further aspects that are likely enough. An
    aspect without a phrase is an opinion only if the tagger is sure of it.
    """
    links = scored.filter(task=Head.OPINION_LINK.value).select(
        "text_id", aspect_id="target_a", phrase_id="target_b", prob=_LINK_PROB
    )
    links = links.filter(spans["confidence"].gather(links["phrase_id"]) >= thresholds.phrase)
    prob, is_explicit = pl.col("prob"), pl.col("aspect_id") != NO_TARGET
    is_best = (pl.int_range(pl.len()) == prob.arg_max()).over("phrase_id")
    links = links.with_columns(is_best=is_best).filter(
        pl.col("is_best") & (prob >= thresholds.link)
        | is_explicit
        & (prob >= thresholds.extra_link)
        & (pl.col("is_best") & is_explicit).any().over("phrase_id")
    )
    bare = spans.filter(
        pl.col("confidence") >= thresholds.bare_aspect,
        ~pl.col("target_id").is_in(links["aspect_id"].implode()),
        role=Role.ASPECT.value,
    ).select("text_id", aspect_id="target_id", phrase_id=pl.lit(NO_TARGET, pl.Int64))
    opinions = pl.concat([links.select(bare.columns), bare])
    position = pl.when(is_explicit).then("aspect_id").otherwise("phrase_id")
    return opinions.sort(position, "phrase_id")


def _select_preferences(
    spans: pl.DataFrame, pairs: pl.DataFrame, thresholds: Thresholds
) -> pl.DataFrame:
    """Accepts the likely pairs. The unstated product is a side only for an entity that is in no
    accepted pair, and each entity is compared with one mention of the product at most."""
    has_predicate = pl.col("predicate_id") != NO_TARGET
    threshold = (
        pl.when(has_predicate).then(thresholds.preference).otherwise(thresholds.implied_preference)
    )
    is_self = np.append(spans["entity_type"].eq_missing("self").to_numpy(), True)
    a, b = (pairs[column].to_numpy() for column in ("target_a", "target_b"))
    pairs = pairs.with_columns(
        prob=pl.col("probs").arr.slice(0, 2).list.max(),
        rival=np.where(is_self[a], b, np.where(is_self[b], a, -2 - np.arange(len(a)))),
    ).filter(~(is_self[a] & is_self[b]))
    prob, is_stated = pl.col("prob"), pl.col("target_a") != NO_TARGET
    stated_prob = pl.when(is_stated).then(prob).otherwise(0)
    is_pair = is_stated & (prob >= threshold) & (prob == stated_prob.max().over("rival"))
    paired = pl.concat([pl.col(side).filter(is_pair) for side in ("target_a", "target_b")])
    is_alone = ~is_stated & (prob >= threshold) & ~pl.col("target_b").is_in(paired.implode())
    return pairs.with_columns(is_accepted=is_pair | is_alone).sort("target_b", "target_a")


def _link_predicates(
    spans: pl.DataFrame, scored: pl.DataFrame, thresholds: Thresholds
) -> pl.DataFrame:
    """Returns each candidate pair with the predicate that both sides link to best, and with that
    predicate's best aspect that overlaps no entity."""
    links = scored.filter(task=Head.PREDICATE_LINK.value)
    links = links.select(target="target_a", predicate_id="target_b", prob=_LINK_PROB)
    aspects, entities = (spans.filter(role=role.value) for role in (Role.ASPECT, Role.ENTITY))
    overlaps = aspects.join(entities, "text_id").filter(
        pl.col("start") < pl.col("end_right"), pl.col("start_right") < pl.col("end")
    )
    aspects = (
        links.filter(pl.col("prob") > thresholds.compared_aspect)
        .join(aspects.join(overlaps, "target_id", "anti"), left_on="target", right_on="target_id")
        .sort("prob", "target")
        .group_by("predicate_id")
        .agg(aspect_id=pl.col("target").last())
    )
    pairs = scored.filter(task=Head.PREFERENCE.value).with_row_index("pair_id")
    predicates = (
        pairs.unpivot(["target_a", "target_b"], index="pair_id", value_name="target")
        .join(links, "target")
        .group_by("pair_id", "predicate_id")
        .agg(pl.col("prob").sum())
        .filter(pl.col("prob") > thresholds.predicate_link)
        .sort("prob", "predicate_id")
        .unique("pair_id", keep="last")
        .join(aspects, "predicate_id", "left")
    )
    return (
        pairs.join(predicates.drop("prob"), "pair_id", "left", maintain_order="left")
        .with_columns(pl.col("predicate_id", "aspect_id").fill_null(NO_TARGET))
        .drop("pair_id")
    )
