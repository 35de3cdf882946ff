"""The training examples of the theme encoder, from `data/` and the public corpora."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import polars as pl

from saecon_jax.datasets import reviews
from saecon_jax.schema import Span
from saecon_jax.themes.texts import add_texts, normalize_opinions
from saecon_jax.themes.theme_list import OVERALL

DATA_DIRECTORY = Path(__file__).parent / "data"
MEMD_DOMAINS = ("restaurant", "laptop", "clothing")
"""Books are a dev domain, and hotels are the test domain."""
DMASTE_DOMAINS = ("beauty", "electronics", "fashion", "home")

_MAX_CORPUS_ROWS_PER_THEME, _UNLABELED_ASPECTS_PER_EPOCH = 150, 1000
_COARSE_THEMES = ("drinks", "staff", "atmosphere")
_MODIFIERS = ("very", "really", "so", "a bit", "quite", "always", "not", "extremely", "often")


class Example(NamedTuple):
    """An opinion and its theme. Without a theme, its subject is its aspect."""

    aspect: str | None
    opinion: str | None
    theme: str | None


class WrittenTheme(NamedTuple):
    """A theme of `examples.toml`, which `data/README.md` describes."""

    aspects: Sequence[str]
    phrases: Sequence[str] = ()
    applies_to: Sequence[str] = ()


class WrittenExamples(NamedTuple):
    """The contents of `examples.toml`."""

    themes: dict[str, WrittenTheme]
    categories: dict[str, str]
    verdicts: list[str]
    part_opinions: list[str]
    products: list[str]


def load_written_examples() -> WrittenExamples:
    """Reads `examples.toml`."""
    table = tomllib.loads((DATA_DIRECTORY / "examples.toml").read_text(encoding="utf-8"))

    def split_values(lists: dict[str, str]) -> dict[str, list[str]]:
        return {key: re.split(r",\s", value) for key, value in lists.items()}

    themes = {k: WrittenTheme(**split_values(v)) for k, v in table.pop("themes").items()}
    return WrittenExamples(themes, table.pop("categories"), **split_values(table))


def load_categorized_opinions(name: str) -> pl.DataFrame:
    """Returns the `aspect`, `opinion` and `category` of each opinion in a file of MEMD-ABSA."""
    rows = [
        (_slice_text(review.text, opinion.aspect), _slice_text(review.text, opinion.phrase))
        for review in reviews.read_quadruples(name)
        for opinion in review.opinions
    ]
    frame = pl.DataFrame(rows, {"aspect": pl.String, "opinion": pl.String}, orient="row")
    return frame.with_columns(category=pl.Series(reviews.read_categories(name)))


def load_corpus_examples(written: WrittenExamples) -> list[Example]:
    """Returns the distinct real opinions that have a theme, and DMASTE's aspects, which have none.

    Raises:
        InputError: A corpus cannot be downloaded.
        ValueError: A review differs from the one that `labels.jsonl` labels.
    """
    themes_by_aspect = {a: name for name, theme in written.themes.items() for a in theme.aspects}
    written_phrases = {p for theme in written.themes.values() for p in theme.phrases}
    written_phrases.update(written.verdicts)
    examples = []
    for aspect, opinion, theme in (*_read_labeled_opinions(), *_read_memd_opinions(written)):
        aspect = None if aspect in written.products else aspect
        # A corpus labels "great" or "beer: ridiculous" by its sentence, which the encoder lacks.
        if opinion is None or (aspect is None and opinion in written_phrases):
            continue
        # Categories such as Drinks are coarser than the written themes.
        if opinion in written.verdicts or theme in _COARSE_THEMES:
            theme = themes_by_aspect.get(aspect or "", theme)
        examples.append(Example(aspect, opinion, theme))
    counts = Counter(
        _slice_text(review.text, opinion.aspect)
        for domain in DMASTE_DOMAINS
        for review in reviews.read_triplets(f"dmaste/{domain}/train.txt")
        for opinion in review.opinions
    )
    labeled = {None, *themes_by_aspect, *(example.aspect for example in examples)}
    examples += [Example(aspect, None, None) for aspect in counts if aspect not in labeled]
    return list(dict.fromkeys(examples))


def sample_epoch(written: WrittenExamples, corpus: Sequence[Example], rng: Random) -> pl.DataFrame:
    """Returns the shuffled `aspect`, `opinion`, `theme` and `text` of one epoch's examples."""
    examples = list(_combine_written_examples(written, rng))
    counts: Counter[str | None] = Counter()
    for example in rng.sample(corpus, len(corpus)):
        counts[example.theme] += 1
        if example.theme and counts[example.theme] <= _MAX_CORPUS_ROWS_PER_THEME:
            examples.append(example)
        elif not example.theme and counts[None] <= _UNLABELED_ASPECTS_PER_EPOCH:
            examples.append(example._replace(opinion=rng.choice(written.verdicts)))
    rng.shuffle(examples)
    frame = pl.DataFrame(examples, dict.fromkeys(Example._fields, pl.String), orient="row")
    # An aspect of punctuation only is null after normalization, which leaves its row no target.
    return add_texts(normalize_opinions(frame)).filter(pl.coalesce("theme", "aspect").is_not_null())


def _combine_written_examples(written: WrittenExamples, rng: Random) -> Iterable[Example]:
    """Pairs each aspect with random opinions, and each phrase with a random aspect."""
    general_aspects = written.themes[OVERALL].aspects
    for name, (aspects, phrases, applies_to) in written.themes.items():
        yield Example(name, None, name)
        implicit = [phrase for phrase in phrases if ": " not in phrase]
        for aspect in aspects:
            yield Example(aspect, rng.choice(written.verdicts), name)
            opinions = [written.verdicts] if name == OVERALL else [written.part_opinions]
            yield Example(aspect, rng.choice(rng.choice([*opinions, implicit or [""], [""]])), name)
        for phrase in phrases:
            if phrase not in implicit:
                aspect, _, opinion = phrase.partition(": ")
                yield Example(aspect, opinion, name)
                continue
            is_modified = " " not in phrase and name != OVERALL and rng.random() < 0.3
            yield Example(
                None, f"{rng.choice(_MODIFIERS)} {phrase}" if is_modified else phrase, name
            )
            owners = [general_aspects, *([] if name == OVERALL else [written.products])]
            yield Example(rng.choice(rng.choice(owners)), phrase, name)
            for other in rng.sample(applies_to, min(3, len(applies_to))):
                yield Example(rng.choice(written.themes[other].aspects), phrase, name)
    for verdict in written.verdicts:
        yield Example(None, verdict, OVERALL)
        yield Example(None, _misspell_text(verdict, rng), OVERALL)
        yield Example(rng.choice(general_aspects), verdict, OVERALL)


def _misspell_text(text: str, rng: Random) -> str:
    """Drops or doubles one character after the first."""
    index = rng.randrange(1, len(text))
    return text[:index] + text[index] * rng.choice([0, 2]) + text[index + 1 :]


def _read_labeled_opinions() -> Iterator[Example]:
    read_texts = cache(reviews.read_unlabeled)
    for row in map(json.loads, (DATA_DIRECTORY / "labels.jsonl").read_bytes().splitlines()):
        text = read_texts(row["file"])[row["index"]]
        if reviews.hash_review(text) != row["hash"]:
            raise ValueError(f"{row['file']}: review {row['index']} differs from the labeled one")
        convert = reviews.build_span_converter(text)
        aspect, opinion = (_slice_text(text, convert(row[key])) for key in ("aspect", "opinion"))
        yield Example(aspect, opinion, row["theme"])


def _read_memd_opinions(written: WrittenExamples) -> Iterator[Example]:
    for domain in MEMD_DOMAINS:
        frame = load_categorized_opinions(f"memd/{domain}/Train.json")
        for aspect, opinion, category in frame.iter_rows():
            for pattern, theme in written.categories.items():
                if re.search(f"(^|/){pattern}$", f"{domain}/{category}".lower()):
                    yield Example(aspect, opinion, theme)
                    break


def _slice_text(text: str, span: Span | None) -> str | None:
    return None if span is None else text[span.start : span.end].lower()
