"""One text with its labels: the row form of `Annotations`, for loaders and augmentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from saecon_jax.annotations import Annotations
from saecon_jax.schema import (
    NO_TARGET,
    RELATION_SCHEMA,
    SPAN_SCHEMA,
    Coverage,
    Head,
    Role,
    Span,
    Task,
)
from saecon_jax.text.characters import normalize_annotations

Mentions = tuple[Span, ...]
LabelProbs = Float[np.ndarray, " 3"]
ONE_HOT = np.eye(3, dtype=np.float32)

TAG_FIELDS = {
    Role.ASPECT: "aspects",
    Role.ENTITY: "entities",
    Role.OPINION: "opinions",
    Role.PREDICATE: "predicates",
}


class Relation(NamedTuple):
    """One or two targets, and what is predicted of them. An unstated target has no mentions."""

    task: Task | Head
    target_a: Mentions
    target_b: Mentions = ()


@dataclass(frozen=True, eq=False)
class AnnotatedText:
    """A text, its labeled relations, and its tagger labels, which are None where unknown."""

    text: str
    relations: Mapping[Relation, LabelProbs] = field(default_factory=dict)
    aspects: Mentions | None = None
    entities: Mentions | None = None
    has_all_entities: bool = False
    """Most corpora annotate two entities and ignore any others."""
    opinions: Mentions | None = None
    predicates: Mentions | None = None

    def get_tags(self) -> dict[str, Mentions | None]:
        """Returns the tagger labels by field name."""
        return {name: getattr(self, name) for name in TAG_FIELDS.values()}

    def get_spans(self) -> set[Span]:
        """Returns every span of a relation or a tagger label."""
        mentions = (span for _, a, b in self.relations for span in (*a, *b))
        return {*mentions, *(span for spans in self.get_tags().values() for span in spans or ())}

    def replace_text(self, text: str, move_span: Callable[[Span], Span]) -> "AnnotatedText":
        """Returns the same labels on an edited `text`, with each span moved by `move_span`."""
        moved = {span: move_span(span) for span in self.get_spans()}

        def move(spans: Mentions) -> Mentions:
            return tuple(map(moved.__getitem__, spans))

        relations = {Relation(t, move(a), move(b)): p for (t, a, b), p in self.relations.items()}
        tags: dict = {name: spans and move(spans) for name, spans in self.get_tags().items()}
        return replace(self, text=text, relations=relations, **tags)


def build_annotations(records: Sequence[AnnotatedText], *, symbols: bool = False) -> Annotations:
    """Converts `records` to annotations that are normalized, with `symbols` if that is set.

    Each tagged span has its own target, and comparisons are in canonical order.
    """
    texts, relations, label_probs = [], [], []
    spans: list[tuple] = []
    for text_id, record in enumerate(records):
        coverages = []
        for role, name in TAG_FIELDS.items():
            tagged = getattr(record, name)
            is_partial = role is Role.ENTITY and not record.has_all_entities
            coverage = Coverage.PARTIAL if is_partial else Coverage.COMPLETE
            coverages.append(str(Coverage.NONE if tagged is None else coverage))
            spans += [(text_id, *s, str(role), len(spans) + i) for i, s in enumerate(tagged or ())]
        texts.append((record.text, *coverages))
        target_ids: dict[Mentions, int] = {(): NO_TARGET}
        for (task, *targets), probs in record.relations.items():
            for mentions in targets:
                if mentions not in target_ids:
                    target_ids[mentions] = target_id = len(spans)
                    spans += [(text_id, *span, "mention", target_id) for span in mentions]
            relations.append((text_id, str(task), target_ids[targets[0]], target_ids[targets[1]]))
            label_probs.append(probs)
    columns = ("text", *(f"{role}_coverage" for role in TAG_FIELDS))
    annotations = Annotations(
        pl.DataFrame(texts, dict.fromkeys(columns, pl.String), orient="row"),
        pl.DataFrame(spans, SPAN_SCHEMA, orient="row"),
        pl.DataFrame(relations, RELATION_SCHEMA, orient="row"),
    ).with_label_probs(np.reshape(label_probs, (-1, 3)))
    return normalize_annotations(annotations, symbols=symbols).canonicalize_pair_order()[0]


def build_records(annotations: Annotations) -> list[AnnotatedText]:
    """Converts the labeled relations of a table to a record for each text, averaging equal ones."""
    mentions = annotations.get_mentions()
    spans = list(map(Span, mentions["start"].tolist(), mentions["end"].tolist()))
    targets = [tuple(spans[start:end]) for start, end in pairwise(mentions.offsets.tolist())]
    labels: list[dict[Relation, list]] = [{} for _ in range(len(annotations.texts))]
    for index, (text_id, task) in enumerate(annotations.relations["text_id", "task"].iter_rows()):
        relation = Relation(Task(task), *targets[2 * index : 2 * index + 2])
        labels[text_id].setdefault(relation, []).append(annotations.label_probs[index])
    return [
        AnnotatedText(text, {relation: np.mean(probs, axis=0) for relation, probs in given.items()})
        for text, given in zip(annotations.texts["text"], labels, strict=True)
    ]
