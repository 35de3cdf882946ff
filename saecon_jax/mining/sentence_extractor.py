"""Extraction one sentence at a time: tag spans, pair the entities, and filter the pairs by rules.

All rules that compensate for a sentence-level tagger are in this module.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from saecon_jax.annotations import Annotations, factorize_strings
from saecon_jax.inference.pipeline import Extraction, Pipeline
from saecon_jax.inference.postprocessing import build_result_columns
from saecon_jax.mining.naming import ProductNames, compute_entity_keys
from saecon_jax.mining.opinions import Opinions
from saecon_jax.ragged import Ragged
from saecon_jax.schema import EXAMPLE_SCHEMA, NO_TARGET, Role, Span, Status, Task
from saecon_jax.text.characters import NormalizedTexts, normalize_texts
from saecon_jax.text.matching import normalize_names
from saecon_jax.text.names import NameList
from saecon_jax.text.segmentation import split_long_span, split_sentences
from saecon_jax.text.tokenization import find_overlaps, slice_texts

MAX_ENTITIES = 40
"""In one sentence, since the number of pairs is quadratic."""

MIN_COMPARISON_CONFIDENCE = 0.9
"""Most tagged pairs only co-occur, so a pair needs this confidence or a comparative cue."""
_COMPARATIVE_CUE_PATTERN = (
    r"(?i)\b(than|unlike|vs|versus|over|instead|rather|better|best|worse|superior|inferior|beats?|"
    r"wins?|(compar|switch|prefer|upgrad|replac|outperform|outclass|outdo|outshin)\w*|as \w+ as)\b"
)

_REVIEWED_PRODUCT = ""
"""The name of "it" and "this camera", until the document's product replaces it."""
_PRODUCT_REFERENCE_PATTERN = r"^(it|its|it's|(this|these)( .*)?)$"
_DEMONSTRATIVE_PATTERN = r"(?i)\b(this|these) $"
_DETERMINER_PATTERN = r"(?i)^((the|an?|my|our|your|old|new) )+"
_POSSESSIVE_PATTERN = "['\u2019]s$"
_UNNAMED_PATTERN = (
    r"^$|^(i|me|you|we|he|she|they|them|their|that|those|mine|yours|theirs|ones?|others?|another|"
    r"any\w*|some\w*|every\w*|no|most|many|all|both|several|previous|earlier|older|newer|last|"
    r"prior|similar|comparable|cheaper|pricier|regular|standard|original|competing|competit\w+|"
    r"rest|predecessors?|rivals?|more|less|same)( |$)| (ones?|models?|brands?|versions?)$"
)

_NAME_COLUMNS = {"aspect": "aspect_name", "entity_a": "name_a", "entity_b": "name_b"}


class _Pieces(NamedTuple):
    """Sentences, or the parts of an overlong one, as the encoder reads them."""

    frame: pl.DataFrame
    """`piece_id`, its sentence's columns, its `offset` in the sentence, and its `text_id`."""
    normalized: NormalizedTexts
    """A text for each `piece_id`."""
    texts: pl.Series
    """The distinct normalized texts, by `text_id`."""


class SentenceExtractor:
    """An `Extractor` for models that tag aspects and entities in single sentences.

    Args:
        pipelines: The tagger, and optionally another model that classifies the tasks it supports.
        products: The names in the product column.
        aspects: If given, it replaces the tagged aspects.
        entities: If given, it replaces the tagged entities, except references to the product.
    """

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        products: ProductNames,
        aspects: NameList | None = None,
        entities: NameList | None = None,
    ) -> None:
        self._tagger, *self._classifiers = pipelines
        self._products, self._aspects, self._entities = products, aspects, entities
        self._preprocessor = self._tagger.model.get_preprocessor(Task.ASPECT)

    def extract_opinions(self, documents: pl.DataFrame) -> Opinions:
        """See `Extractor.extract_opinions`."""
        spans = split_sentences(documents["text"])
        sentences = documents["document", "product"][spans.row_ids].with_columns(
            sentence=slice_texts(documents["text"], spans.row_ids, spans["start"], spans["end"]),
            sentence_start=spans["start"],
        )
        pieces = self._split_pieces(sentences)
        extraction = self._tagger.extract(pieces.texts)
        aspects = self._find_aspects(pieces.texts, extraction.spans)
        entities = self._find_entities(pieces.texts, extraction.spans)

        entity_counts = entities.group_by("text_id").agg(count=pl.col("target_id").n_unique())
        rejected_texts = entity_counts.filter(pl.col("count") > MAX_ENTITIES)
        rejected_documents = pieces.frame.join(rejected_texts, "text_id", "semi")["document"]
        is_rejected = pl.col("document").is_in(rejected_documents.implode())
        pieces = pieces._replace(frame=pieces.frame.filter(~is_rejected))
        entities = entities.join(rejected_texts, "text_id", "anti", maintain_order="left")
        status = pl.when(is_rejected).then(pl.lit(Status.TOO_MANY_ENTITIES.value))

        comparisons = self._classify(Task.COMPARISON, entities, pieces, extraction)
        aspects = self._classify(Task.ASPECT, aspects, pieces, extraction).drop("product")
        comparisons = self._select_preferences(comparisons).drop("product")
        text, offset = pl.lit(None, pl.String), pl.lit(None, pl.Int64)
        phrase = {"opinion": text, "opinion_start": offset, "opinion_end": offset}
        return Opinions(
            _insert_columns(aspects, **phrase, subject=pl.lit("product")),
            _insert_columns(comparisons, aspect=text, opinion=text),
            documents.select(
                "document", status=status.fill_null(Status.OK.value), sentences=spans.lengths
            ),
        )

    def _split_pieces(self, sentences: pl.DataFrame) -> _Pieces:
        """Halves each sentence that has too many tokens until its parts fit the encoder."""
        pending = sentences.with_columns(piece="sentence", offset=pl.lit(0, pl.Int64))
        normalized, parts = normalize_texts(pending["piece"]), []
        while (is_overlong := self._preprocessor.find_overlong(normalized.texts)).any():
            parts.append(pending.filter(~is_overlong))
            halves = [
                row | {"piece": row["piece"][start:end], "offset": row["offset"] + start}
                for row in pending.filter(is_overlong).iter_rows(named=True)
                for length in [len(row["piece"])]
                for start, end in split_long_span(row["piece"], Span(0, length), (length + 1) // 2)
            ]
            pending = pl.DataFrame(halves, pending.schema)
            normalized = normalize_texts(pending["piece"])
        frame = pending
        if parts:
            frame = pl.concat([*parts, pending]).sort("document", "sentence_start", "offset")
            normalized = normalize_texts(frame["piece"])
        texts, text_ids = factorize_strings(normalized.texts)
        frame = frame.drop("piece").with_columns(piece_id=pl.int_range(pl.len()), text_id=text_ids)
        return _Pieces(frame, normalized, texts)

    def _find_aspects(self, texts: pl.Series, tagged: pl.DataFrame) -> pl.DataFrame:
        """Returns each mention, in text order and as a target of its own."""
        if self._aspects is not None:
            mentions = self._aspects.find_mentions(texts)
        else:
            mentions = tagged.filter(role=Role.ASPECT.value).drop("role")
            mentions = mentions.with_columns(name=pl.lit(None, pl.String))
        return mentions.with_columns(target_id=pl.int_range(pl.len()))

    def _find_entities(self, texts: pl.Series, tagged: pl.DataFrame) -> pl.DataFrame:
        """Returns each mention in text order. Those of one name in a text share a `target_id`."""
        tagged = tagged.filter(role=Role.ENTITY.value).drop("role")
        text_ids, starts, ends = (tagged[name].to_numpy() for name in ("text_id", "start", "end"))
        surfaces = slice_texts(texts, text_ids, starts, ends)
        prefixes = slice_texts(texts, text_ids, np.zeros_like(starts), starts)
        is_product = normalize_names(surfaces).str.contains(_PRODUCT_REFERENCE_PATTERN)
        is_product |= prefixes.str.contains(_DEMONSTRATIVE_PATTERN)
        if self._entities is None:
            names = self._products.expand_names(normalize_entity_names(surfaces))
            mentions = tagged.with_columns(name=names.set(is_product, _REVIEWED_PRODUCT))
        else:
            listed = self._entities.find_mentions(texts)
            edges = {edge: listed[edge].to_numpy() for edge in Span._fields}
            by_text = Ragged.from_row_ids(listed["text_id"].to_numpy(), len(texts), **edges)
            first, last = find_overlaps(by_text, text_ids, starts, ends)
            references = tagged.filter(is_product.to_numpy() & (first >= last))
            references = references.with_columns(name=pl.lit(_REVIEWED_PRODUCT))
            mentions = pl.concat([listed, references]).sort("text_id", "start")
        target_id, key = pl.col("target_id"), pl.col("key")
        return mentions.with_columns(
            target_id=pl.int_range(pl.len()), key=compute_entity_keys(pl.col("name"))
        ).select(
            *mentions.columns,
            pl.when(key.is_null()).then(target_id).otherwise(target_id.min().over("text_id", key)),
        )

    def _classify(
        self, task: Task, mentions: pl.DataFrame, pieces: _Pieces, extraction: Extraction
    ) -> pl.DataFrame:
        """Returns a row for each aspect or pair in each piece, at its targets' first mentions."""
        relations = _generate_candidates(task, mentions)
        rows = pieces.frame.join(relations, "text_id", maintain_order="left_right")
        examples = {"text": rows["sentence"]}
        columns: dict[str, pl.Series | pl.Expr | str] = {}
        for side, column in zip("ab", task.target_columns, strict=False):
            span = rows["piece_id", f"start_{side}", f"end_{side}"].to_numpy().T
            starts, ends = pieces.normalized.map_to_source(*span) + rows["offset"].to_numpy()
            surfaces = slice_texts(rows["sentence"], np.arange(len(rows)), starts, ends)
            examples |= {f"name_{side}": surfaces, f"start_{side}": starts, f"end_{side}": ends}
            columns |= {
                column: surfaces,
                f"{column}_start": pl.col("sentence_start") + starts,
                f"{column}_end": pl.col("sentence_start") + ends,
                _NAME_COLUMNS[column]: f"name_{side}",
            }
        table = pl.DataFrame(examples).match_to_schema(EXAMPLE_SCHEMA, missing_columns="insert")

        if classifier := next((p for p in self._classifiers if task in p.tasks), None):
            results = classifier.predict(table, task)
        else:
            spans = mentions.with_columns(role=pl.lit(Role.MENTION.value))
            annotations = Annotations(pieces.texts.to_frame("text"), spans, relations)
            # The correction assumes that a pair is a comparison, and most tagged pairs are not.
            correct_prior = task is Task.ASPECT or self._entities is not None
            predictions = self._tagger.classify(
                annotations, task, extraction, correct_prior=correct_prior
            ).take(rows["relation_id"].to_numpy())
            classes, mention_counts = self._tagger.get_classes(task), rows["mentions"].to_numpy()
            results = build_result_columns(predictions, task, classes, mention_counts, table)
        rows = rows.select("document", "product", "sentence", "sentence_start", **columns)
        return rows.hstack(results)

    def _select_preferences(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Resolves references to the product, and drops the pairs that state no preference."""
        names = {column: pl.col(column) for column in ("name_a", "name_b")}
        is_preference, brand = pl.col("prediction").ne_missing("none"), pl.lit(None, pl.String)
        if self._entities is None:
            # In a review of the `Canon S100`, a bare `Canon` is that product.
            brand = normalize_names(pl.col("product")).str.extract(r"^(\S+) ")
            has_cue = pl.col("sentence").str.contains(_COMPARATIVE_CUE_PATTERN)
            is_confident = (pl.col("confidence") >= MIN_COMPARISON_CONFIDENCE).fill_null(True)
            is_preference &= has_cue | is_confident
        for column, name in names.items():
            is_product = (name == _REVIEWED_PRODUCT) | (normalize_names(name) == brand)
            names[column] = pl.when(is_product).then("product").otherwise(name)
        key_a, key_b = (compute_entity_keys(pl.col(column)) for column in names)
        pairs = pairs.filter(is_preference).with_columns(**names)
        return pairs.filter((key_a != key_b).fill_null(True))


def normalize_entity_names(mentions: pl.Series) -> pl.Series:
    """Strips determiners and possessives. A mention such as "other cameras" gives null."""
    names = mentions.str.replace(_DETERMINER_PATTERN, "").str.replace(_POSSESSIVE_PATTERN, "")
    return names.set(normalize_names(names).str.contains(_UNNAMED_PATTERN), None)


def _insert_columns(rows: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
    """Adds the columns that only the joint model fills, before the result columns."""
    index = rows.get_column_index("prediction")
    return rows.with_columns(**columns).select(
        *rows.columns[:index], *columns, *rows.columns[index:]
    )


def _generate_candidates(task: Task, mentions: pl.DataFrame) -> pl.DataFrame:
    """Returns a relation for each aspect, or for each pair of a text's entities."""
    targets = mentions.group_by("text_id", target="target_id", maintain_order=True).agg(
        pl.col("start", "end", "name").first(), mentions=pl.len()
    )
    side_a, side_b = (
        targets.select("text_id", pl.exclude("text_id").name.suffix(suffix))
        for suffix in ("_a", "_b")
    )
    if task is Task.COMPARISON:
        relations = side_a.join(side_b, "text_id", maintain_order="left_right")
        relations = relations.filter(pl.col("target_a") < pl.col("target_b"))
    else:
        relations = side_a.with_columns(target_b=pl.lit(NO_TARGET, pl.Int64), mentions_b=0)
    return relations.with_columns(
        relation_id=pl.int_range(pl.len()),
        task=pl.lit(task.value),
        mentions=pl.col("mentions_a") + pl.col("mentions_b"),
    )
