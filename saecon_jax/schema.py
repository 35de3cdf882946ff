"""Tasks, statuses, label sets and table schemas shared by training, prediction and mining."""

from enum import StrEnum
from typing import NamedTuple

import polars as pl

BUILT_IN_MODELS = ("fast", "accurate")
DEFAULT_MODEL = "fast"

COMPARISON_LABELS = ("better", "worse", "none")
SENTIMENT_LABELS = ("negative", "neutral", "positive")
NONE_LABEL = "none"
"""As a correction, it says that a mined row is no opinion, or no comparison."""
SWAPPED_LABEL_INDEX = [1, 0, 2]
"""The index of each comparison label after the two entities are swapped."""

NO_TARGET = -1
"""The id of a target without mentions: an unstated entity, or the target of a category."""


class Task(StrEnum):
    """What a relation asks about its text."""

    COMPARISON = "comparison"
    ASPECT = "aspect"
    TARGETED_CATEGORY = "targeted_category"
    CATEGORY = "category"

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The input columns that name something which the text must mention."""
        return _TARGET_COLUMNS[self]

    @property
    def has_category(self) -> bool:
        """Whether a row has a `category`, which the text need not mention."""
        return self in (Task.TARGETED_CATEGORY, Task.CATEGORY)

    @property
    def columns(self) -> tuple[str, ...]:
        """The input columns that the task requires besides `text`."""
        return (*self.target_columns, "category") if self.has_category else self.target_columns


_TARGET_COLUMNS = {
    Task.COMPARISON: ("entity_a", "entity_b"),
    Task.ASPECT: ("aspect",),
    Task.TARGETED_CATEGORY: ("target",),
    Task.CATEGORY: (),
}
SENTIMENT_TASKS = (Task.ASPECT, Task.TARGETED_CATEGORY, Task.CATEGORY)


class Status(StrEnum):
    """`ok`, or the reason why a row has no prediction."""

    OK = "ok"
    EMPTY_TEXT = "empty_text"
    NOT_FOUND = "not_found"
    SAME_ENTITY = "same_entity"
    BAD_OFFSETS = "bad_offsets"
    TOO_FAR_APART = "too_far_apart"
    TOO_LONG = "too_long"
    TOO_MANY_ENTITIES = "too_many_entities"
    UNSUPPORTED_LANGUAGE = "unsupported_language"


class Role(StrEnum):
    """What a span is. All but `MENTION` are tagger labels."""

    MENTION = "mention"
    ASPECT = "aspect"
    ENTITY = "entity"
    OPINION = "opinion"
    """The words that express an opinion."""
    PREDICATE = "predicate"
    """The words that express a comparison."""


class Head(StrEnum):
    """The relations that the joint model predicts for mining, besides aspects and comparisons."""

    SUBJECT = "subject"
    """`SUBJECTS`, of an opinion."""
    ENTITY_TYPE = "entity_type"
    """`ENTITY_TYPES`, of an entity."""
    OPINION_LINK = "opinion_link"
    """`LINK_LABELS`, of an aspect or none, and an opinion phrase."""
    PREFERENCE = "preference"
    """`COMPARISON_LABELS`, of two tagged entities, or of the unstated product and one."""
    PREDICATE_LINK = "predicate_link"
    """`LINK_LABELS`, of an entity or an aspect, and a predicate."""


SUBJECTS = ("product", "other")
ENTITY_TYPES = ("self", "named", "generic")
LINK_LABELS = ("none", "linked")
SINGLE_TARGET_RELATIONS = (Task.ASPECT, Head.SUBJECT, Head.ENTITY_TYPE)
PAIR_RELATIONS = (Task.COMPARISON, Head.OPINION_LINK, Head.PREFERENCE, Head.PREDICATE_LINK)
JOINT_RELATIONS = (*SINGLE_TARGET_RELATIONS, *PAIR_RELATIONS)
"""The order of the joint model's outputs."""


class Coverage(StrEnum):
    """How many of a text's spans of one role are annotated. It sets the tagger's loss mask."""

    NONE = "none"
    PARTIAL = "partial"
    COMPLETE = "complete"


class Span(NamedTuple):
    """A half-open range of code points."""

    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        """Returns whether the two spans share a code point."""
        return self.start < other.end and other.start < self.end

    def shift(self, offset: int) -> "Span":
        """Returns the span moved by `offset`."""
        return Span(self.start + offset, self.end + offset)


EXAMPLE_SCHEMA = pl.Schema(
    {
        "text": pl.String,
        "name_a": pl.String,
        "start_a": pl.Int64,
        "end_a": pl.Int64,
        "name_b": pl.String,
        "start_b": pl.Int64,
        "end_b": pl.Int64,
        "category": pl.String,
        "is_implicit": pl.Boolean,
    }
)
"""Input rows under fixed column names. Unused columns, and offsets that are not given, are null.

`is_implicit` marks a row of `mine` whose side `a` is unstated. An aspect's is then its phrase.
"""

SPAN_SCHEMA = pl.Schema(
    {
        "text_id": pl.Int64,
        "start": pl.Int64,
        "end": pl.Int64,
        "role": pl.String,
        "target_id": pl.Int64,
    }
)
RELATION_SCHEMA = pl.Schema(
    {"text_id": pl.Int64, "task": pl.String, "target_a": pl.Int64, "target_b": pl.Int64}
)
