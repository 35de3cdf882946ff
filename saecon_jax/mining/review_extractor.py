"""Extraction from whole reviews with the joint model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from saecon_jax.annotations import factorize_strings
from saecon_jax.inference.opinions import (
    Decoded,
    build_opinion_targets,
    decode_relations,
    number_spans,
    score_candidates,
    score_relations,
)
from saecon_jax.inference.pipeline import Extraction, Pipeline
from saecon_jax.inference.postprocessing import Predictions, build_result_columns
from saecon_jax.io.inputs import assign_opinion_phrases
from saecon_jax.mining.naming import ProductNames, resolve_sides
from saecon_jax.mining.opinions import Opinions
from saecon_jax.models.joint import JointModel
from saecon_jax.ragged import Ragged
from saecon_jax.schema import (
    EXAMPLE_SCHEMA,
    NO_TARGET,
    NONE_LABEL,
    SUBJECTS,
    Head,
    Role,
    Status,
    Task,
)
from saecon_jax.text.characters import NormalizedTexts, normalize_texts
from saecon_jax.text.documents import split_documents
from saecon_jax.text.names import NameList
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import find_overlaps, slice_texts

_ROW_COLUMNS = ("document", "sentence", "sentence_start")
_CONTEXT_CHARACTERS = 300


class _Batch(NamedTuple):
    """Documents, and what maps a span in one of their windows back to them."""

    documents: pl.DataFrame
    normalized: NormalizedTexts
    sentences: Ragged
    windows: pl.DataFrame
    """The result of `split_documents`, with the `text_id` of each window's distinct text."""


class ReviewExtractor:
    """An `Extractor` that reads each review, or each window of a long one, in one pass.

    Args:
        pipelines: A joint model, and optionally another that classifies the tasks it supports.
        products: The names in the product column.
        aspects: If given, only these aspects are reported, at every mention.
        entities: If given, only these entities and the reviewed product are compared.
    """

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        products: ProductNames,
        aspects: NameList | None = None,
        entities: NameList | None = None,
    ) -> None:
        self._pipeline, *classifiers = pipelines
        self._classifiers = {task: pipeline for pipeline in classifiers for task in pipeline.tasks}
        self._products, self._aspects, self._entities = products, aspects, entities
        model = self._pipeline.model
        assert isinstance(model, JointModel)
        self._thresholds = model.network_config.thresholds
        self._preprocessor = model.get_preprocessor(Task.ASPECT)

    def extract_opinions(self, documents: pl.DataFrame) -> Opinions:
        """See `Extractor.extract_opinions`."""
        normalized = normalize_texts(documents["text"], symbols=True)
        windows = split_documents(normalized.texts, self._preprocessor)
        texts, text_ids = factorize_strings(windows["text"])
        sentences = split_sentences(documents["text"])
        batch = _Batch(documents, normalized, sentences, windows.with_columns(text_id=text_ids))

        extraction = self._pipeline.extract(texts)
        spans = extraction.spans.with_columns(name=pl.lit(None, pl.String))
        for role, names in ((Role.ASPECT, self._aspects), (Role.ENTITY, self._entities)):
            if names is not None:
                spans = _add_listed_spans(spans, names.find_mentions(texts), role)
        spans = number_spans(spans)
        scored = score_candidates(self._pipeline, extraction, spans)
        decoded = decode_relations(spans, scored, self._thresholds)
        return Opinions(
            self._build_aspects(batch, decoded, extraction),
            self._build_comparisons(batch, decoded),
            documents.select(
                "document", status=pl.lit(Status.OK.value), sentences=sentences.lengths
            ),
        )

    def _build_aspects(
        self, batch: _Batch, decoded: Decoded, extraction: Extraction
    ) -> pl.DataFrame:
        spans, opinions, _ = decoded
        opinions = opinions.with_columns(aspect_name=_gather(spans["name"], opinions["aspect_id"]))
        if self._aspects is not None:
            opinions = opinions.drop_nulls("aspect_name")
        targets = build_opinion_targets(
            extraction.texts.texts, spans, opinions, [Task.ASPECT, Head.SUBJECT]
        )
        logits = score_relations(self._pipeline, targets, extraction)["logits"]
        subjects = pl.Series(SUBJECTS).gather(logits[len(opinions) :].arr.arg_max())
        opinions = opinions.with_columns(logits=logits[: len(opinions)], subject=subjects)
        if Task.ASPECT in self._pipeline.model.correctors and len(opinions):
            aspects = replace(targets, relations=targets.relations[: len(opinions)])
            embeddings = self._pipeline.classify(aspects, Task.ASPECT, extraction).embeddings
            opinions = opinions.with_columns(embeddings=embeddings)
        rows = _locate_rows(batch, spans, opinions, opinion="phrase_id", aspect="aspect_id")

        if classifier := self._classifiers.get(Task.ASPECT):
            named = rows.with_columns(
                pl.coalesce(f"aspect{part}", f"opinion{part}") for part in ("", "_start", "_end")
            )
            results = classifier.predict(_build_examples(named, ["aspect"]), Task.ASPECT)
        else:
            results = self._build_results(batch, rows, Task.ASPECT, mention_counts=pl.lit(1))
        columns = [
            *_list_span_columns("aspect"),
            "aspect_name",
            *_list_span_columns("opinion"),
            "subject",
        ]
        rows = rows.select(*_ROW_COLUMNS, *columns).hstack(results)
        return rows.filter(pl.col("prediction").ne_missing(NONE_LABEL))

    def _build_comparisons(self, batch: _Batch, decoded: Decoded) -> pl.DataFrame:
        spans, _, pairs = decoded
        is_candidate, is_stated = pl.col("is_accepted"), pl.col("target_a") != NO_TARGET
        for side in "ab":
            ids = pairs[f"target_{side}"]
            types = _gather(spans["entity_type"], ids).fill_null("self")
            pairs = pairs.with_columns(
                types.alias(f"type_{side}"), _gather(spans["name"], ids).alias(f"name_{side}")
            )
        classifier = self._classifiers.get(Task.COMPARISON)
        if self._entities is not None:
            is_listed = [pl.col(f"name_{side}").is_not_null() for side in "ab"]
            if classifier is not None:  # It decides on every pair of listed entities.
                is_candidate |= pl.all_horizontal(is_listed)
            for side, has_name in zip("ab", is_listed, strict=True):
                is_candidate &= has_name | (pl.col(f"type_{side}") == "self")
        roles = {"entity_b": "target_b", "entity_a": "target_a"}
        roles |= {"aspect": "aspect_id", "opinion": "predicate_id"}
        rows = _locate_rows(batch, spans, pairs.filter(is_candidate), **roles)
        rows = resolve_sides(rows, self._products, has_list=self._entities is not None)

        results = self._build_results(batch, rows, Task.COMPARISON, mention_counts=1 + is_stated)
        if classifier is not None:
            indices = rows.select(is_stated.arg_true()).to_series()
            predicted = classifier.predict(
                _build_examples(rows[indices], Task.COMPARISON.target_columns), Task.COMPARISON
            )
            results = (
                results.with_row_index()
                .update(predicted.with_columns(index=indices), on="index", include_nulls=True)
                .drop("index")
            )
        columns = [
            *_list_span_columns("entity_a"),
            "name_a",
            *_list_span_columns("entity_b"),
            "name_b",
        ]
        rows = rows.select(*_ROW_COLUMNS, *columns, "aspect", "opinion").hstack(results)
        return rows.filter(pl.col("prediction").ne_missing(NONE_LABEL))

    def _build_results(
        self, batch: _Batch, rows: pl.DataFrame, task: Task, mention_counts: pl.Expr
    ) -> pl.DataFrame:
        """Returns the result columns of `predict` from the `logits` of `rows`."""
        logits, sentiments = rows["logits"].to_numpy().astype(np.float64), None
        if task is Task.COMPARISON:
            sentiments = rows["entity_sentiments"].to_numpy()
        predictions = Predictions(self._pipeline.compute_log_probs(logits, task), sentiments)
        is_removed = np.zeros(len(rows), bool)
        if task in self._pipeline.model.correctors and len(rows):
            embeddings = rows["embeddings"].to_numpy() if task is Task.ASPECT else None
            predictions, is_removed = self._pipeline.correct(
                predictions._replace(embeddings=embeddings),
                _build_contexts(batch, rows, task),
                task,
            )
        counts = rows.with_columns(count=mention_counts)["count"].to_numpy()
        classes = self._pipeline.get_classes(task)
        examples = _build_examples(rows, task.target_columns)
        results = build_result_columns(predictions, task, classes, counts, examples)
        if task is Task.COMPARISON:
            return results.with_columns(pl.when(rows["entity_a"].is_not_null()).then("sentiment_a"))
        return results.with_columns(results["prediction"].set(pl.Series(is_removed), NONE_LABEL))


def _add_listed_spans(spans: pl.DataFrame, listed: pl.DataFrame, role: Role) -> pl.DataFrame:
    """Replaces the tagged spans of `role` that overlap a `listed` mention.

    A tagged name that extends a listed model name, as `Nova 2 Pro` does `Nova 2`, is another model.
    """
    spans, listed = spans.with_row_index("span_id"), listed.with_row_index("mention_id")
    overlaps = listed.join(spans.filter(role=role.value), "text_id", suffix="_tagged").filter(
        pl.col("start") < pl.col("end_tagged"), pl.col("start_tagged") < pl.col("end")
    )
    if role is Role.ENTITY:
        is_extended = (pl.col("end_tagged") > pl.col("end") + 2) & pl.col("name").str.contains(
            r"\d"
        )
        is_extended &= pl.len().over("span_id") == 1
        listed = listed.join(overlaps.filter(is_extended), "mention_id", "anti")
        overlaps = overlaps.filter(~is_extended)
    listed = listed.with_columns(role=pl.lit(role.value), confidence=pl.lit(1.0))
    kept = spans.join(overlaps, "span_id", "anti").drop("span_id")
    return pl.concat([kept, listed.select(kept.columns).cast(kept.schema)])


def _locate_rows(
    batch: _Batch, spans: pl.DataFrame, relations: pl.DataFrame, **id_columns: str
) -> pl.DataFrame:
    """Returns a row for each relation in each window whose core has the relation's first span.

    Args:
        batch: The documents.
        spans: By `target_id`.
        relations: With `text_id`.
        id_columns: For each span's output column, the column of `relations` that has its id.

    Returns:
        The columns of `relations`, `document`, `product`, the `sentence` or sentences that hold
        all spans, `sentence_start`, and each span's text and offsets in the document.
    """
    starts = (_gather(spans["start"], relations[column]) for column in id_columns.values())
    rows = batch.windows.drop("text").join(
        relations.with_columns(anchor=pl.coalesce(starts)), "text_id", maintain_order="left_right"
    )
    rows = rows.filter(pl.col("anchor").is_between("core_start", "core_end", closed="left"))
    texts, document_ids = batch.documents["text"], rows["document_id"].to_numpy()
    for name, column in id_columns.items():
        is_stated = rows[column] != NO_TARGET
        # An unstated span borrows the anchor's offsets, which keeps every index valid.
        edges = (
            (
                _gather(spans[edge], rows[column]).fill_null(rows["anchor"] + shift)
                + rows["offset"]
            ).to_numpy()
            for shift, edge in enumerate(("start", "end"))
        )
        start, end = batch.normalized.map_to_source(document_ids, *edges)
        values: dict[str, Any] = {
            name: slice_texts(texts, document_ids, start, end),
            f"{name}_start": start,
            f"{name}_end": end,
        }
        rows = rows.with_columns(
            pl.when(is_stated).then(pl.Series(key, value)) for key, value in values.items()
        )
    first = (
        rows.select(pl.min_horizontal(f"{name}_start" for name in id_columns))
        .to_series()
        .to_numpy()
    )
    last = (
        rows.select(pl.max_horizontal(f"{name}_end" for name in id_columns)).to_series().to_numpy()
    )
    sentences = batch.sentences
    low, high = (
        find_overlaps(sentences, document_ids, first, last) + sentences.offsets[document_ids]
    )
    first = np.where(high > low, np.minimum(np.append(sentences["start"], 0)[low], first), first)
    last = np.where(high > low, np.maximum(np.append(sentences["end"], 0)[high - 1], last), last)
    return rows.with_columns(
        *batch.documents["document", "product"][document_ids],
        sentence=slice_texts(texts, document_ids, first, last),
        sentence_start=first,
    )


def _gather(values: pl.Series, target_ids: pl.Series) -> pl.Series:
    """Returns the value of each target, and null for `NO_TARGET`."""
    return values.gather(target_ids.replace(NO_TARGET, None))


def _list_span_columns(name: str) -> list[str]:
    return [name, f"{name}_start", f"{name}_end"]


def _build_contexts(batch: _Batch, rows: pl.DataFrame, task: Task) -> pl.DataFrame:
    """Returns the examples that `train` reads from these rows, with the text that patterns use."""
    start, length = pl.col("sentence_start"), pl.col("sentence").str.len_chars()
    starts, ends = (
        rows.select((start - _CONTEXT_CHARACTERS).clip(0), end=start + length + _CONTEXT_CHARACTERS)
        .to_numpy()
        .T
    )
    texts = slice_texts(batch.documents["text"], rows["document_id"].to_numpy(), starts, ends)
    rows = rows.with_columns(sentence=texts, sentence_start=starts)
    columns = ("aspect", "opinion") if task is Task.ASPECT else task.target_columns
    examples = _build_examples(rows, columns).with_columns(
        pl.col("name_a", "name_b").fill_null(""), is_implicit=pl.col("name_a").is_null()
    )
    return assign_opinion_phrases(examples) if task is Task.ASPECT else examples


def _build_examples(rows: pl.DataFrame, target_columns: Sequence[str]) -> pl.DataFrame:
    """Returns each row's sentence and targets in `EXAMPLE_SCHEMA`."""
    columns: dict[str, pl.Expr] = {}
    for side, column in zip("ab", target_columns, strict=False):
        columns[f"name_{side}"] = pl.col(column)
        for edge in ("start", "end"):
            columns[f"{edge}_{side}"] = pl.col(f"{column}_{edge}") - pl.col("sentence_start")
    examples = rows.select(text="sentence", **columns)
    return examples.match_to_schema(EXAMPLE_SCHEMA, missing_columns="insert")
