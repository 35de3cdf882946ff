"""Rewriting a comparison with other entity names or another comparative."""

import re
from collections.abc import Sequence
from itertools import pairwise
from random import Random
from string import ascii_uppercase
from typing import NamedTuple

from saecon_jax.datasets.records import AnnotatedText, LabelProbs, Relation
from saecon_jax.schema import COMPARISON_LABELS, SWAPPED_LABEL_INDEX, Span, Task

_PRONOUNS = ["it"] * 4 + ["this", "this", "they", "these", "mine", "this one", "that one"]
_PRONOUNS += ["this product", "this model", "this version"]
_DETERMINERS = ("the", "the", "this", "this", "my", "the new", "the old", "their", "other")
_DETERMINER_AT_END = re.compile(r"\b(?:the|an?|my|our|your|their|this)\s+$", re.IGNORECASE)
_PRONOUN_WEIGHTS = {"first": 0.35, "second": 0.15, "neither": 0.5}
_KEEP_NAME_PROBABILITY = 0.25
_COMPARATIVES = {
    True: "better easier faster nicer wiser cooler safer cheaper stronger cleaner clearer smoother "
    "quicker smarter simpler lighter sturdier richer quieter sharper",
    False: "worse slower uglier poorer nastier weaker pricier heavier bulkier clumsier "
    "messier duller noisier flimsier",
}
_ADJECTIVES = {
    True: "reliable useful stable accurate comfortable efficient powerful intuitive convenient "
    "enjoyable versatile capable affordable durable responsive advanced pleasant solid",
    False: "expensive difficult annoying confusing complicated limited awkward fragile frustrating "
    "cumbersome sluggish boring",
}
"""Both tables are keyed by whether a word is positive."""

_ANY_COMPARATIVE = "|".join(" ".join(_COMPARATIVES.values()).split())
_CUE = re.compile(rf"\b({_ANY_COMPARATIVE})\b([^,;.]{{0,40}}?) than\b")
_EVALUATION = re.compile(
    rf"\b({_ANY_COMPARATIVE}|more|less|superior|inferior|best|worst|prefer\w*|but)\b", re.IGNORECASE
)
_DEGREE_AT_END = re.compile(r"\b(?:(?:so |very )?much|far|way|a lot|a bit|a little|even|\w+ly) $")
_COPULA_AT_END = re.compile(r"\b(?:is|are|was|were) $")


class ComparisonText(NamedTuple):
    """A text in five parts and its label, with `first` as entity A."""

    before: str
    first: str
    between: str
    second: str
    after: str
    label_probs: LabelProbs

    @classmethod
    def from_spans(
        cls, text: str, first: Span, second: Span, label_probs: LabelProbs
    ) -> "ComparisonText | None":
        """Splits `text` at both entities. Returns None unless `first` precedes `second`."""
        if first.end > second.start:
            return None
        parts = [text[start:end] for start, end in pairwise([0, *first, *second, len(text)])]
        return cls._make([*parts, label_probs])

    @property
    def text(self) -> str:
        """The whole text."""
        return "".join(self[:5])

    def to_record(self) -> AnnotatedText:
        """Returns the text with this comparison as its only relation."""
        first = Span(0, len(self.first)).shift(len(self.before))
        second = Span(0, len(self.second)).shift(first.end + len(self.between))
        relations = {Relation(Task.COMPARISON, (first,), (second,)): self.label_probs}
        return AnnotatedText(self.text, relations, entities=(first, second))


def replace_entities(
    pair: ComparisonText, entities: Sequence[str], nouns: Sequence[str], random: Random
) -> ComparisonText:
    """Renames the entities: at most one to a pronoun, and others from `entities` and `nouns`."""
    [pronoun] = random.choices(list(_PRONOUN_WEIGHTS), list(_PRONOUN_WEIGHTS.values()))

    def rename_entity(prefix: str, name: str, to_pronoun: bool) -> tuple[str, str]:
        if not to_pronoun and random.random() < _KEEP_NAME_PROBABILITY:
            return prefix, name
        name = random.choice(_PRONOUNS) if to_pronoun else _generate_name(entities, nouns, random)
        if to_pronoun or name.startswith(tuple(f"{word} " for word in _DETERMINERS)):
            prefix = _DETERMINER_AT_END.sub("", prefix)
        return prefix, name

    before, first = rename_entity(pair.before, pair.first, pronoun == "first")
    between, second = rename_entity(pair.between, pair.second, pronoun == "second")
    if not before and first != pair.first:
        first = first[0].upper() + first[1:]
    return ComparisonText(before, first, between, second, pair.after, pair.label_probs)


def _generate_name(entities: Sequence[str], nouns: Sequence[str], random: Random) -> str:
    entity, noun = random.choice(entities), random.choice(nouns or entities)
    letters = "".join(random.choices(ascii_uppercase, k=random.randint(1, 2)))
    model = f"{letters}{random.randint(1, 9) * random.choice([1, 10, 100])}"
    phrase = f"{random.choice(_DETERMINERS)} {noun}"
    names = [entity, model, f"{entity} {model}", f"{entity} {noun}", noun, phrase]
    return random.choices(names, [6, 3, 2, 2, 3, 4])[0]


def replace_comparative(pair: ComparisonText, random: Random) -> ComparisonText | None:
    """Replaces a comparative such as `faster than` between the entities, and updates the label.

    CompSent-19 was collected with about twenty cue words, and few of its rows are `worse`.
    Returns None if there is no such comparative, or it contradicts the label.
    """
    if (cue := _CUE.search(pair.between)) is None:
        return None
    was_positive = cue[1] in _COMPARATIVES[True].split()
    # The label may contradict the cue: steel is heavier than tin, and the better for it.
    if pair.label_probs.argmax() == COMPARISON_LABELS.index("worse" if was_positive else "better"):
        return None
    # With a second evaluation in the text, reversing this one would make the label ambiguous.
    is_positive = (
        random.random() < 0.5 if len(_EVALUATION.findall(pair.text)) == 1 else was_positive
    )
    comparative = random.choice(_COMPARATIVES[is_positive].split())
    synonym, antonym = (
        random.choice(_ADJECTIVES[side].split()) for side in (is_positive, not is_positive)
    )
    prefix, middle, rest = pair.between[: cue.start()], cue[2], pair.between[cue.end() :]
    words = [comparative, comparative, f"more {synonym}", f"less {antonym}"]
    forms = [f"{prefix}{word}{middle} than" for word in words]
    if _COPULA_AT_END.search(stem := _DEGREE_AT_END.sub("", prefix)):
        forms += [f"{stem}not as {antonym}{middle} as"] * 2
        forms += [f"{stem}{synonym}{middle} {random.choice(['compared to', 'unlike'])}"]
    label_probs = (
        pair.label_probs if is_positive == was_positive else pair.label_probs[SWAPPED_LABEL_INDEX]
    )
    return pair._replace(between=random.choice(forms) + rest, label_probs=label_probs)
