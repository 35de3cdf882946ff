"""Random variants of training examples, so that a model generalizes beyond its corpus."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from random import Random

from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, LabelProbs
from saecon_jax.datasets.rewriting import ComparisonText, replace_comparative, replace_entities
from saecon_jax.schema import COMPARISON_LABELS, Span, Task

_NONE = COMPARISON_LABELS.index("none")
_NONE_RENAME_FACTOR = 0.3
"""`none` rows are renamed less often: in a review, "it" beside a rival is usually a comparison."""
_MAX_CLAUSE_CHARACTERS = 100
_CONJUNCTIONS, _CONTRASTS = (", ", ", and ", " and ", ". "), (", but ", " but ", ", while ")
_MAX_ASPECTS_PER_TEXT = 8
_CONFIDENCE_OVER_NEUTRAL = 0.8


class Augmenter:
    """Generates variants of examples. Each rate is a probability per example.

    Args:
        names: The entity names to substitute.
        aspect_records: Examples with aspects, which supply nouns.
        random: The source of all random choices.
        name_rate: Of renaming a comparison's entities.
        wording_rate: Of adding a copy with another comparative.
    """

    def __init__(
        self,
        names: Iterable[str],
        aspect_records: Sequence[AnnotatedText],
        random: Random,
        *,
        name_rate: float,
        wording_rate: float,
    ) -> None:
        self._random, self._names = random, sorted(set(names))
        self._name_rate, self._wording_rate = name_rate, wording_rate
        terms = {r.text[slice(*span)].lower() for r in aspect_records for span in r.aspects or ()}
        self._nouns = sorted(term for term in terms if term.count(" ") < 2)

    def augment(self, record: AnnotatedText) -> Iterator[AnnotatedText]:
        """Yields `record` or a variant of it, and then any added copies."""
        random, pair = self._random, self._choose_comparison(record)
        factor = _NONE_RENAME_FACTOR if pair and pair.label_probs.argmax() == _NONE else 1
        if pair and self._names and random.random() < factor * self._name_rate:
            pair = self.rename_entities(pair)
            yield pair.to_record()
        else:
            yield record
        is_reworded = random.random() < self._wording_rate
        if pair and is_reworded and (reworded := replace_comparative(pair, random)):
            yield reworded.to_record()

    def rename_entities(self, pair: ComparisonText) -> ComparisonText:
        """Applies `replace_entities` with this augmenter's vocabulary."""
        return replace_entities(pair, self._names, self._nouns, self._random)

    def _choose_comparison(self, record: AnnotatedText) -> ComparisonText | None:
        """Picks one of the comparisons in which each entity is mentioned once."""
        candidates = [
            (a[0], b[0], label_probs)
            for (task, a, b), label_probs in record.relations.items()
            if task is Task.COMPARISON and len(a) == len(b) == 1
        ]
        if not candidates:
            return None
        return ComparisonText.from_spans(record.text, *self._random.choice(candidates))


def replace_aspect(record: AnnotatedText, aspect: Span, term: str) -> AnnotatedText:
    """Replaces the text of `aspect` by `term`, so that the context determines the label."""
    if any(span != aspect and span.overlaps(aspect) for span in record.get_spans()):
        return record
    shift = len(term) - (aspect.end - aspect.start)
    text = record.text[: aspect.start] + term + record.text[aspect.end :]
    return record.replace_text(text, lambda s: Span(*(i + shift * (i >= aspect.end) for i in s)))


def concatenate_examples(left: AnnotatedText, link: str, right: AnnotatedText) -> AnnotatedText:
    """Joins two sentences with annotated aspects. Each aspect keeps its sentiment."""
    end = max(span.end for span in left.get_spans())
    prefix = left.text[:end] + left.text[end:].rstrip(".! ") + link
    is_lowered = link != ". " and right.text[:1].isascii() and right.text[1:2].islower()
    text = prefix + (right.text[0].lower() + right.text[1:] if is_lowered else right.text)
    right = right.replace_text(text, lambda span: span.shift(len(prefix)))
    aspects = (left.aspects or ()) + (right.aspects or ())
    return AnnotatedText(text, {**left.relations, **right.relations}, aspects)


class AspectPairSampler:
    """Draws comparisons of two aspects, in which the higher sentiment wins.

    They show a preference without a comparative, as reviews often do. The aspects come from one
    text, or from two short texts that are joined.
    """

    def __init__(self, aspect_records: Sequence[AnnotatedText]) -> None:
        self._pairs: dict[tuple[int, int], list[ComparisonText]] = {
            (a, b): [] for a, b in product(range(3), repeat=2)
        }
        self._clauses: list[list[AnnotatedText]] = [[], [], []]
        for record in aspect_records:
            aspects = sorted((r.target_a[0], int(p.argmax())) for r, p in record.relations.items())
            if len(aspects) == 1 and _is_clause(record):
                self._clauses[aspects[0][1]].append(record)
            for (first, a), (second, b) in combinations(aspects[:_MAX_ASPECTS_PER_TEXT], 2):
                if pair := ComparisonText.from_spans(record.text, first, second, _compare(a, b)):
                    self._pairs[a, b].append(pair)

    def sample(self, random: Random) -> ComparisonText | None:
        """Returns None if the data has no pair with the sentiments that were drawn."""
        [(a, b)] = random.choices(list(self._pairs), [2 ** abs(a - b) for a, b in self._pairs])
        can_join = self._clauses[a] and self._clauses[b]
        if self._pairs[a, b] and (not can_join or random.random() < 0.5):
            return random.choice(self._pairs[a, b])
        if not can_join:
            return None
        link = random.choice(_CONJUNCTIONS if a == b else _CONJUNCTIONS + _CONTRASTS)
        left, right = random.choice(self._clauses[a]), random.choice(self._clauses[b])
        joined = concatenate_examples(left, link, right)
        first, second = (relation.target_a[0] for relation in joined.relations)
        return ComparisonText.from_spans(joined.text, first, second, _compare(a, b))


def _is_clause(record: AnnotatedText) -> bool:
    return bool(record.aspects) and len(record.text) < _MAX_CLAUSE_CHARACTERS


def _compare(sentiment_a: int, sentiment_b: int) -> LabelProbs:
    """Returns the comparison label of two sentiment indices. A neutral side softens it."""
    confidence = (0.0, _CONFIDENCE_OVER_NEUTRAL, 1.0)[abs(sentiment_a - sentiment_b)]
    winner = ONE_HOT[COMPARISON_LABELS.index("better" if sentiment_a > sentiment_b else "worse")]
    return confidence * winner + (1 - confidence) * ONE_HOT[_NONE]
