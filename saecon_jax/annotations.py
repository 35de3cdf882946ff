"""The data model: tables of texts, spans and relations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from saecon_jax.ragged import Indices, Ragged, expand_ranges, factorize
from saecon_jax.schema import (
    JOINT_RELATIONS,
    NO_TARGET,
    PAIR_RELATIONS,
    SPAN_SCHEMA,
    SWAPPED_LABEL_INDEX,
    Role,
    Task,
)


def factorize_strings(strings: pl.Series) -> tuple[pl.Series, Indices]:
    """Returns the distinct strings in order of first occurrence, and each string's index there."""
    distinct = strings.unique(maintain_order=True)
    indices = pl.int_range(len(distinct), eager=True)
    return distinct, strings.replace_strict(distinct, indices).cast(pl.Int64).to_numpy()


@dataclass(frozen=True, eq=False)
class Annotations:
    """Texts, the spans in them, and the relations to classify.

    Prediction fills `spans` by string matching, mining from the tagger, and training from a
    corpus. Columns beyond the required ones are carried through every method.

    Attributes:
        texts: `text`; a row's index is its `text_id`. Tagger training adds a `<role>_coverage`
            for each tagged role.
        spans: `SPAN_SCHEMA`. The mentions of one target share a `target_id`.
        relations: `RELATION_SCHEMA`. Input rows add `row_id` and `category`, and training adds
            `label_probs`. Only `PAIR_RELATIONS` have a `target_b`.
    """

    texts: pl.DataFrame
    spans: pl.DataFrame
    relations: pl.DataFrame

    @classmethod
    def from_mentions(cls, texts: pl.DataFrame, relations: pl.DataFrame, mentions: Ragged) -> Self:
        """Builds annotations in which each relation has its own targets.

        Args:
            texts: The table of texts.
            relations: At least `text_id` and `task`.
            mentions: `start` and `end`, laid out as `get_mentions` returns them.
        """
        spans = {
            "text_id": relations["text_id"].to_numpy()[mentions.row_ids // 2],
            "start": mentions["start"],
            "end": mentions["end"],
            "role": pl.repeat(Role.MENTION.value, len(mentions.row_ids), eager=True),
            "target_id": mentions.row_ids,
        }
        targets = np.where(mentions.lengths > 0, np.arange(len(mentions)), NO_TARGET)
        relations = relations.with_columns(target_a=targets[::2], target_b=targets[1::2])
        return cls(texts, pl.DataFrame(spans, SPAN_SCHEMA), relations)

    @classmethod
    def concatenate(cls, parts: Sequence["Annotations"]) -> Self:
        """Concatenates `parts`, renumbering their texts and targets."""
        text_count = target_count = 0
        spans, relations = [], []
        for part in parts:
            text_ids = pl.col("text_id") + text_count
            targets = pl.col("^target_(id|a|b)$")
            targets = targets + (targets != NO_TARGET) * target_count
            spans.append(part.spans.with_columns(text_ids, targets))
            relations.append(part.relations.with_columns(text_ids, targets))
            text_count += len(part.texts)
            target_count += part.spans["target_id"].to_numpy().max(initial=NO_TARGET) + 1
        tables = [part.texts for part in parts], spans, relations
        return cls(*(pl.concat(table, how="diagonal") for table in tables))

    def __len__(self) -> int:
        return len(self.relations)

    @cached_property
    def text_ids(self) -> Indices:
        """The text of each relation."""
        return self.relations["text_id"].to_numpy()

    @cached_property
    def is_comparison(self) -> Bool[np.ndarray, " relations"]:
        """Whether each relation is a comparison."""
        return (self.relations["task"] == Task.COMPARISON.value).to_numpy()

    @cached_property
    def is_pair(self) -> Bool[np.ndarray, " relations"]:
        """Whether each relation has two targets."""
        return self.relations["task"].is_in(list(map(str, PAIR_RELATIONS))).to_numpy()

    @cached_property
    def has_phrase(self) -> Bool[np.ndarray, " relations"]:
        """Whether each relation is an input row whose target includes an opinion phrase."""
        has_column = "has_phrase" in self.relations.columns
        return self.relations["has_phrase"].to_numpy() if has_column else np.zeros(len(self), bool)

    @cached_property
    def head_ids(self) -> Indices:
        """Each relation's index in `JOINT_RELATIONS`. A category counts as an aspect."""
        indices = {str(task): index for index, task in enumerate(JOINT_RELATIONS)}
        return (
            self.relations["task"]
            .replace_strict(indices, default=0, return_dtype=pl.Int32)
            .to_numpy()
        )

    @cached_property
    def label_probs(self) -> Float[np.ndarray, "relations classes"]:
        """Each relation's target distribution. It is all zeros for an unlabeled relation."""
        return self.relations["label_probs"].to_numpy()

    @cached_property
    def labels(self) -> Indices:
        """The index of each relation's most probable label."""
        return self.label_probs.argmax(axis=1)

    def with_label_probs(self, label_probs: Float[np.ndarray, "relations classes"]) -> Self:
        """Returns a copy with the given target distributions."""
        relations = self.relations.with_columns(label_probs=label_probs.astype(np.float32))
        return replace(self, relations=relations)

    def get_mentions(self) -> Ragged:
        """Returns `start` and `end` in text order: row `2 * i` is relation `i`'s `target_a`, and
        row `2 * i + 1` its `target_b`."""
        target_ids, starts, ends = (self.spans[c].to_numpy() for c in ("target_id", "start", "end"))
        order = np.lexsort((starts, target_ids))
        requested = self.relations.select("target_a", "target_b").to_numpy().ravel()
        first, last = (target_ids[order].searchsorted(requested, s) for s in ("left", "right"))
        lengths = np.where(requested == NO_TARGET, 0, last - first)
        spans = order[expand_ranges(first, lengths)]
        return Ragged.from_lengths(lengths, start=starts[spans], end=ends[spans])

    def take(self, relation_ids: Indices) -> Self:
        """Returns the given relations, with only the texts and spans that they use."""
        relations = self.relations[relation_ids]
        used_texts, text_ids = np.unique(relations["text_id"].to_numpy(), return_inverse=True)
        mentions = replace(self, relations=relations).get_mentions()
        relations = relations.with_columns(text_id=text_ids)
        return self.from_mentions(self.texts[used_texts], relations, mentions)

    def take_texts(self, text_ids: Indices) -> Self:
        """Returns the given distinct texts with all of their spans and relations."""
        new_ids = np.full(len(self.texts), -1)
        new_ids[text_ids] = np.arange(len(text_ids))
        spans, relations = (
            table.with_columns(text_id=new_ids[table["text_id"].to_numpy()]).filter(
                pl.col("text_id") >= 0
            )
            for table in (self.spans, self.relations)
        )
        return type(self)(self.texts[text_ids], spans, relations)

    def separate_relations(self) -> Self:
        """Gives each relation its own copy of its text, so that training samples it alone."""
        relations = self.relations.with_columns(text_id=np.arange(len(self)))
        return self.from_mentions(self.texts[self.text_ids], relations, self.get_mentions())

    def merge_equal_texts(self) -> Self:
        """Stores each distinct text once."""
        distinct, new_ids = factorize_strings(self.texts["text"])
        spans, relations = (
            table.with_columns(text_id=new_ids[table["text_id"].to_numpy()])
            for table in (self.spans, self.relations)
        )
        return type(self)(distinct.to_frame(), spans, relations)

    def swap_entities(self, mask: Bool[np.ndarray, " relations"]) -> Self:
        """Swaps the targets of the comparisons in `mask`, and their `better` and `worse` labels."""
        targets = self.relations.select("target_a", "target_b").to_numpy()
        target_a, target_b = np.where(mask[:, None], targets[:, ::-1], targets).T
        relations = self.relations.with_columns(target_a=target_a, target_b=target_b)
        swapped = replace(self, relations=relations)
        if "label_probs" not in relations.columns or not mask.any():
            return swapped
        probs = self.label_probs
        return swapped.with_label_probs(
            np.where(mask[:, None], probs[:, SWAPPED_LABEL_INDEX], probs)
        )

    def canonicalize_pair_order(self) -> tuple[Self, Bool[np.ndarray, " relations"]]:
        """Puts the earlier entity of each comparison first, the order in which networks train.

        Returns:
            The reordered annotations, and which relations were swapped.
        """
        mentions = self.get_mentions()
        sort_keys = mentions["start"] * 2**31 + mentions["end"]
        first = np.where(mentions.lengths > 0, np.append(sort_keys, 0)[mentions.offsets[:-1]], -1)
        is_swapped = self.is_comparison & (first[::2] > first[1::2])
        return self.swap_entities(is_swapped), is_swapped

    def deduplicate(self) -> tuple[Self, Indices]:
        """Returns the distinct relations, with all texts, and each relation's index among them."""
        hashes = self.get_mentions().hash_rows()
        keys = [self.text_ids, self.is_comparison, hashes[::2], hashes[1::2]]
        if "category" in self.relations.columns:
            keys.append(factorize_strings(self.relations["category"].fill_null(""))[1])
        first, inverse = factorize(*keys)
        return replace(self, relations=self.relations[first]), inverse
