"""The bundled synthetic examples, which are made up and model-labelled.

`[strap]-` is an aspect term with its sentiment: `+`, `-`, or `0` for neutral. `<vacuum>-` is the
product as a whole, which has a sentiment but is no aspect. `{Lumo}2` is an entity with its rank:
1 is preferred to 2, and 0 is not compared.
"""

import re
from itertools import combinations
from pathlib import Path

from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, Relation
from saecon_jax.schema import COMPARISON_LABELS, Span, Task

_MARK = re.compile(r"([\[<{])([^\]>}]+)[\]>}]([-+0-9])")
_SENTIMENT_MARKS = "-0+"


def read_synthetic_lines(pattern: str = "**/*.txt") -> list[str]:
    """Returns the examples in the files that match `pattern`, in path order."""
    files = sorted((Path(__file__).parent / "synthetic").glob(pattern))
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    return [line for line in lines if line and not line.startswith("# ")]


def parse_markup(line: str) -> AnnotatedText:
    """Parses one example. Each pair of its entities becomes a comparison."""
    text, position, relations, aspects, ranks = "", 0, {}, [], {}
    for match in _MARK.finditer(line):
        bracket, name, value = match.groups()
        text, position = text + line[position : match.start()] + name, match.end()
        span = Span(len(text) - len(name), len(text))
        if bracket == "{":
            ranks[span] = int(value)
            continue
        relations[Relation(Task.ASPECT, (span,))] = ONE_HOT[_SENTIMENT_MARKS.index(value)]
        if bracket == "[":
            aspects.append(span)
    for (first, a), (second, b) in combinations(ranks.items(), 2):
        label = "none" if a == b or 0 in (a, b) else "better" if a < b else "worse"
        relation = Relation(Task.COMPARISON, (first,), (second,))
        relations[relation] = ONE_HOT[COMPARISON_LABELS.index(label)]
    text += line[position:]
    return AnnotatedText(text, relations, tuple(aspects), tuple(ranks), bool(ranks))
