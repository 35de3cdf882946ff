"""Augmentation toward text as people type it: casual spelling, lists, scores, emoji and rivals."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random

from saecon_jax.datasets.opinions import Opinion, add_comparisons, build_opinion_record
from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, Relation
from saecon_jax.schema import ENTITY_TYPES, SENTIMENT_LABELS, SUBJECTS, Head, Span, Task

_NAMED = ENTITY_TYPES.index("named")
_ABBREVIATIONS = {
    "with": "w/",
    "without": "w/o",
    "because": "bc",
    "very": "v",
    "great": "gr8",
    "please": "pls",
    "you": "u",
    "really": "rly",
    "especially": "esp.",
    "about": "approx.",
    "and": "&",
    "good": "gud",
    "though": "tho",
}
_HEADINGS = {
    "positive": "Pros|Pro|The good|Good|Likes|What I liked|Positives|Pluses|Strengths|Upsides|+",
    "negative": "Cons|Con|The bad|Bad|Dislikes|What I didn't like|Negatives|Minuses|Weaknesses|"
    "Downsides|-",
}
_EMOJI = {
    "positive": "\U0001f44d\U0001f44c\U0001f60d\U0001f970\u2764\U0001f496\U0001f525\U0001f4af"
    "\U0001f60a\U0001f600\U0001f601\U0001f603\U0001f929\U0001f44f\U0001f64c\u2705\U0001f60e"
    "\U0001f60b\U0001f4aa\U0001f618\U0001f642\U0001f495\u263a\U0001f3c6",
    "negative": "\U0001f44e\U0001f621\U0001f620\U0001f92c\U0001f4a9\U0001f92e\U0001f922"
    "\U0001f61e\U0001f622\U0001f62d\U0001f612\U0001f644\u274c\U0001f494\U0001f624\U0001f629"
    "\U0001f926\U0001f5d1\u2639\U0001f641\U0001f615\U0001f62b\U0001f614\U0001f6ab",
}
_EMOTICONS = {"positive": (":)", ":-)", ":D", "<3"), "negative": (":(", ":-(", ":/", ">:(")}
_GRADES = {"positive": ("A+", "A", "A-"), "negative": ("F", "D", "D-")}
_RIVAL_FRAMES = (
    "On my old {}, |With my previous {}, |With the {} I had before, |I used to own a {}. |"
    "My last one was a {}. |Before this I had a {} and |I returned a {} because |"
    "I tried the {} first. |I got rid of my {}: |My brother has the {}, and on his "
)
_PRODUCT_FRAMES = (
    "On this one |Here, |With this one, |Now with this, |This one is different: |On the new one "
)
_NAME_SUFFIXES = ("", "", "", "", " One", " Pro", " Max", " Plus", " Mini", " 2", " 15 Pro", " X5")
_SYLLABLES = "ba bel cor da dri el fa gan ho is jo ka lun mer no ol pa qui ro sel tor ul ve wyn zo"
_NO_CLAUSE = re.compile(r"(?i)\b(this|these)\b|[.!?] ")
_CASES: tuple[Callable[[str], str], ...] = (str, str, str.upper, str.lower)
_PRODUCT_REFERENCE = re.compile(
    r"(?i)\b(?:(?:this|the) (?:app|game|company)|it(?! *\S?s\b)|they(?= ))\b"
)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) ")


def edit_text(record: AnnotatedText, edits: Sequence[tuple[Span, str]]) -> AnnotatedText:
    """Applies ordered, disjoint replacements. One that would cut or empty a span is skipped."""
    spans, ends, shifts = record.get_spans(), [0], [0]
    parts: list[str] = []
    for edit, replacement in edits:
        if any(
            (edit.start < span.start < edit.end or edit.start < span.end < edit.end)
            or (not replacement.strip() and edit.overlaps(span))
            for span in spans
        ):
            continue
        parts += record.text[ends[-1] : edit.start], replacement
        ends.append(edit.end)
        shifts.append(shifts[-1] + len(replacement) - (edit.end - edit.start))

    def move_span(span: Span) -> Span:
        return Span(*(offset + shifts[bisect_right(ends, offset) - 1] for offset in span))

    return record.replace_text("".join([*parts, record.text[ends[-1] :]]), move_span)


def join_records(records: Sequence[AnnotatedText], separator: str = " ") -> AnnotatedText:
    """Concatenates texts. A role is annotated in the result only if it is in every part."""
    text, parts = separator.join(record.text for record in records), []
    offset = 0
    for record in records:
        parts.append(record.replace_text(text, lambda span, offset=offset: span.shift(offset)))  # type: ignore[misc]
        offset += len(record.text) + len(separator)
    tags: dict = {}
    for name in parts[0].get_tags():
        spans = [getattr(part, name) for part in parts]
        tags[name] = None if None in spans else sum(spans, ())
    relations = {key: probs for part in parts for key, probs in part.relations.items()}
    has_all_entities = all(part.has_all_entities for part in parts)
    return AnnotatedText(text, relations, has_all_entities=has_all_entities, **tags)


class StyleGenerator:
    """Restyles records, and generates short ones from the aspects and clauses of real reviews.

    Args:
        records: The source of aspect terms, names and clauses.
        random: The source of all random choices.
    """

    def __init__(self, records: Iterable[AnnotatedText], random: Random) -> None:
        self._random = random
        self._reviews = [r for r in records if r.opinions and len(r.text) < 400]
        self._clauses = [
            record
            for record in self._reviews
            if len(record.text) < 90
            and record.entities == ()
            and not _NO_CLAUSE.search(record.text)
        ]
        terms = (r.text[slice(*span)].lower() for r in self._reviews for span in r.aspects or ())
        self.terms = [term for term in terms if re.fullmatch(r"[a-z]{3,}( [a-z]+)?", term)]
        self.names = [r.text[slice(*span)] for r in self._reviews for span in _find_names(r)]
        self.can_generate = bool(self._clauses and self.terms)

    def restyle(self, record: AnnotatedText) -> AnnotatedText:
        """Applies one of the ways in which typed text differs from a corpus."""
        text, random = record.text, self._random

        def substitute(
            pattern: str | re.Pattern, replace_match: Callable[[str], str]
        ) -> AnnotatedText:
            matches = re.finditer(pattern, text)
            return edit_text(record, [(Span(*m.span()), replace_match(m[0])) for m in matches])

        match random.randrange(11):
            case 0 | 1:
                record = substitute(r"[.,!?;]+(?= |$)", lambda _: "")
                return _change_case(record, str.lower) if random.random() < 0.6 else record
            case 2:
                return _change_case(record, random.choice([str.lower, str.lower, str.upper]))
            case 3:
                return substitute(r"(?<=[.!?,]) ", lambda _: "")
            case 4:
                return substitute(
                    _SENTENCE_BREAK, lambda _: random.choice([" ", "\n", "\n", "\n- "])
                )
            case 5:
                return substitute(rf"\b({'|'.join(_ABBREVIATIONS)})\b", _ABBREVIATIONS.__getitem__)
            case 7 | 8 | 9:
                return substitute(r",(?= )", lambda _: "")
            case 6:
                return substitute(r" ", lambda _: "\n" if random.random() < 0.07 else " ")
            case _:
                link = random.choice(["See http://a.b", "Photos: http://a.b", "http://a.b"])
                return substitute(
                    r"(?<=[.!?]) |$", lambda s: f" {link}{s}" if random.random() < 0.3 else s
                )

    def rename_entities(self, record: AnnotatedText) -> AnnotatedText:
        """Replaces each name with an invented one or another real one."""
        names: dict[str, str] = {}
        spans = _find_names(record)
        edits = [
            (s, names.setdefault(record.text[slice(*s)].lower(), self._draw_name())) for s in spans
        ]
        return edit_text(record, edits) if edits else record

    def name_product(self, record: AnnotatedText) -> AnnotatedText:
        """Calls the product by a name, which is then an entity that is compared with nothing."""
        spans, name = record.get_spans(), self._draw_name()
        matches = (Span(*match.span()) for match in _PRODUCT_REFERENCE.finditer(record.text))
        references = [span for span in matches if not any(map(span.overlaps, spans))]
        if not references:
            return record
        span = self._random.choice(references)
        record = add_comparisons(replace(record, entities=(span,)), (), {span: "named"})
        return edit_text(record, [(span, self._random.choice([name, name, name.lower()]))])

    def generate(self) -> AnnotatedText:
        """Returns a list, scores, emoji or a rival's story, alone or beside a real review."""
        random = self._random
        generators = [self._generate_list, self._generate_scores, self._generate_rival_story]
        record = random.choices(generators, [3, 4, 3])[0]()
        if random.random() < 0.6:
            return record
        parts = [random.choice(self._reviews), record]
        return join_records(parts[:: random.choice([1, 1, -1])], random.choice([" ", "\n"]))

    def _draw_name(self) -> str:
        random = self._random
        if self.names and random.random() < 0.4:
            return random.choice(self.names)
        stem = "".join(random.choices(_SYLLABLES.split(), k=random.randint(2, 3))).title()
        return (
            random.choice([""] * 20 + ["New ", "Blue ", "Best "])
            + stem
            + random.choice(_NAME_SUFFIXES)
        )

    def _generate_list(self) -> AnnotatedText:
        random, builder = self._random, _TextBuilder()
        heading_index, change_case = (
            random.randrange(11),
            random.choice(_CASES),
        )
        bullet = random.choice(["- ", "* ", "\u2022 ", "", "1) "])
        opener, separator = random.choice(
            [
                (": ", ", "),
                (" - ", ", "),
                (": ", "; "),
                (":\n" + bullet, "\n" + bullet),
                ("\n" + bullet, "\n" + bullet),
            ]
        )
        closer = "\n" if "\n" in opener else random.choice(["\n", ". ", " "])
        for sentiment in random.choice(
            [["positive", "negative"]] * 4 + [["negative", "positive"], ["negative"]]
        ):
            builder.add(change_case(_HEADINGS[sentiment].split("|")[heading_index]))
            for index in range(random.randint(1, 4)):
                builder.add(separator if index else opener)
                aspect = builder.add(self._draw_term())
                builder.opinions.append(Opinion(aspect, None, sentiment, "product"))
            builder.add(closer)
        return builder.build()

    def _generate_scores(self) -> AnnotatedText:
        random, builder = self._random, _TextBuilder()
        style, scale = random.randrange(7), random.choice([5, 10])
        frames = [
            ("", ": "),
            ("", " "),
            ("", " - "),
            ("", " is "),
            ("the ", " is a "),
            ("The ", " gets "),
        ]
        (prefix, link), closer = (
            random.choice([*frames, ("I give the ", " "), ("", " = ")]),
            random.choice([", ", "\n", ". ", " ", "; "]),
        )
        is_reversed = random.random() < 0.12
        for _ in range(random.randint(1, 4)):
            sentiment = random.choice(
                ["positive", "negative"] * 4 + ["neutral"] * (style in (2, 3, 4))
            )
            score = self._draw_score(style, scale, sentiment)
            if random.random() < 0.1:
                aspect, phrase = None, builder.add(score)
            elif is_reversed:
                phrase, _, aspect = (
                    builder.add(score),
                    builder.add(" for the "),
                    builder.add(self._draw_term()),
                )
            else:
                builder.add(prefix)
                aspect, _, phrase = (
                    builder.add(self._draw_term()),
                    builder.add(link),
                    builder.add(score),
                )
            builder.opinions.append(Opinion(aspect, phrase, sentiment, "product"))
            builder.add("\n" if aspect is None else closer)
        return builder.build()

    def _draw_score(self, style: int, scale: int, sentiment: str) -> str:
        random, scale = self._random, 5 if style == 4 else scale
        ranges = {5: ((1, 2), (3, 3), (4, 5)), 10: ((0, 4), (5, 6), (8, 10))}
        value = random.randint(*ranges[scale][SENTIMENT_LABELS.index(sentiment)])
        match style:
            case 2:
                return f"{value}/{scale}"
            case 3:
                return random.choice(
                    [f"{value} out of {scale}", f"{value} stars" if scale == 5 else f"{value}/10"]
                )
            case 4:
                return "\u2605" * value + "\u2606" * (5 - value)
            case 5:
                return random.choice((*_EMOTICONS[sentiment], *_GRADES[sentiment]))
            case _:
                return "".join(random.choices(_EMOJI[sentiment], k=random.choice([1, 1, 1, 2])))

    def _draw_term(self) -> str:
        term = self._random.choice(self.terms)
        return term.capitalize() if self._random.random() < 0.4 else term

    def _generate_rival_story(self) -> AnnotatedText:
        """Frames a real clause as being about a rival, and another as being about the product."""
        random, builder = self._random, _TextBuilder()
        before, after = random.choice(_RIVAL_FRAMES.split("|")).split("{}")
        _, name, _ = builder.add(before), builder.add(self._draw_name()), builder.add(after)
        frame = add_comparisons(replace(builder.build(), entities=(name,)), (), {name: "named"})
        parts = [frame, self._draw_clause("other", is_inner=not after.endswith(". "))]
        if random.random() < 0.6:
            builder = _TextBuilder()
            builder.add(" " + random.choice(_PRODUCT_FRAMES.split("|")))
            parts += builder.build(), self._draw_clause("product", is_inner=True)
        return join_records(parts, "")

    def _draw_clause(self, subject: str, *, is_inner: bool) -> AnnotatedText:
        record = self._random.choice(self._clauses)
        targets = (a for task, a, _ in record.relations if task is Task.ASPECT)
        subjects = {Relation(Head.SUBJECT, a): ONE_HOT[SUBJECTS.index(subject)] for a in targets}
        is_lowered = is_inner and record.text[0].isascii() and record.text[1:2].islower()
        text = record.text[0].lower() + record.text[1:] if is_lowered else record.text
        return replace(record, text=text, relations={**record.relations, **subjects})


class _TextBuilder:
    """Appends strings to a text, and returns their spans."""

    def __init__(self) -> None:
        self.text = ""
        self.opinions: list[Opinion] = []

    def add(self, string: str) -> Span:
        self.text += string
        return Span(len(self.text) - len(string), len(self.text))

    def build(self) -> AnnotatedText:
        return replace(build_opinion_record(self.text, self.opinions), entities=(), predicates=())


def _find_names(record: AnnotatedText) -> list[Span]:
    relations = record.relations.items()
    return sorted(
        a[0] for (task, a, _), p in relations if task is Head.ENTITY_TYPE and p.argmax() == _NAMED
    )


def _change_case(record: AnnotatedText, convert: Callable[[str], str]) -> AnnotatedText:
    return replace(record, text=convert(record.text)) if record.text.isascii() else record
