"""Readers for the corpora of opinion triplets, comparative quintuples and unlabeled reviews.

All of them are pre-tokenized, so their spacing is restored. Spans count non-space characters until
then, which makes them independent of the spacing.
"""

import ast
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from saecon_jax.datasets.catalog import REVIEW_FILES, download_corpus_file
from saecon_jax.datasets.opinions import Comparison, Opinion
from saecon_jax.datasets.records import ONE_HOT
from saecon_jax.schema import COMPARISON_LABELS, Span

MODEL_LABEL_DIRECTORY = Path(__file__).parent / "model_labels"

_DEV_REVIEW_HASHES = frozenset(["b744ce8e3ee1", "ec4d86b3ea7b", "678efa4f2a1e"])
"""The reviews that are also in Ding, Liu and Yu (2008), a dev set that the catalog lacks."""
_SENTIMENTS = {"POS": "positive", "NEG": "negative", "NEU": "neutral"}
_DIRECTIONS = {"1": "better", "-1": "worse"}
_TOKEN_SPELLINGS = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}
_PRONOUNS = frozenset(["it", "they", "them", "these", "this", "those"])
_SPACE_TO_REMOVE = re.compile(
    r" (?=[.,!?;:%)\]]|(?i:n't|'(?:t|s|m|re|ve|ll|d))\b)|(?<=[(\[$]) |(?<=\w) (?=[-/]\w)"
    r"|(?<=\w) (?=/ \w)|(?<=\w /) (?=\w)"
)
_QUOTATION = re.compile(r'" ?([^"]*?) ?"')


class Review(NamedTuple):
    """A text with its annotations. `entities` has the type of each entity span."""

    text: str
    opinions: Sequence[Opinion] = ()
    comparisons: Sequence[Comparison] = ()
    entities: dict[Span, str] | None = None


def restore_spacing(tokenized_text: str) -> str:
    """Removes the spaces that tokenization added. No other character changes."""
    return _QUOTATION.sub(r'"\1"', _SPACE_TO_REMOVE.sub("", " ".join(tokenized_text.split())))


def remove_whitespace(text: str) -> str:
    """Returns the characters that spacing-independent offsets count."""
    return "".join(text.split())


def hash_review(text: str) -> str:
    """Returns a short hash of `text` that ignores its spacing."""
    return hashlib.sha256(remove_whitespace(text).encode()).hexdigest()[:12]


def build_span_converter(text: str) -> Callable[[Sequence[int] | None], Span | None]:
    """Returns a function from a range of non-space characters to its span in `text`."""
    offsets = [index for index, character in enumerate(text) if not character.isspace()]
    return lambda span: Span(offsets[span[0]], offsets[span[1] - 1] + 1) if span else None


def _detokenize(
    tokens: Sequence[str], originals: dict[str, str] | None = None
) -> tuple[str, Callable[[int, int], Span | None]]:
    """Returns the text, and a function from a first and last token index to their span."""
    tokens = [_TOKEN_SPELLINGS.get(token, token) for token in tokens]
    text = (originals or {}).get("".join(tokens)) or restore_spacing(" ".join(tokens))
    convert, offsets = build_span_converter(text), [0, *accumulate(map(len, tokens))]

    def find_span(first: int, last: int) -> Span | None:
        return convert((offsets[first], offsets[last + 1])) if 0 <= first <= last else None

    return text, find_span


def _read_lines(name: str) -> list[str]:
    path = download_corpus_file(REVIEW_FILES[name])
    return path.read_bytes().decode(errors="replace").removesuffix("\n").split("\n")


def read_triplets(name: str, originals: dict[str, str] | None = None) -> Iterator[Review]:
    """Reads a file of DMASTE or ASTE.

    Args:
        name: The file's name in the catalog.
        originals: Texts with their true spacing, by `remove_whitespace`.
    """
    for line in _read_lines(name):
        tokenized, triplets, *_ = line.split("####")
        text, find_span = _detokenize(tokenized.split(), originals)
        opinions = [
            Opinion(find_span(a[0], a[-1]), find_span(p[0], p[-1]), _SENTIMENTS[sentiment])
            for a, p, sentiment in ast.literal_eval(triplets.strip())
        ]
        yield Review(text, [opinion for opinion in opinions if opinion.phrase])


def read_quadruples(name: str) -> Iterator[Review]:
    """Reads a file of MEMD-ABSA. A pronoun counts as an implicit aspect, as in DMASTE."""
    for row in json.loads("\n".join(_read_lines(name))):
        (text, find_span), opinions = _detokenize(row["raw_words"].split()), []
        for item in row["quadruples"]:
            aspect, phrase = (
                find_span(item[k]["from"], item[k]["to"] - 1) for k in ("aspect", "opinion")
            )
            aspect = None if aspect and text[slice(*aspect)].lower() in _PRONOUNS else aspect
            opinions.append(Opinion(aspect, phrase, _SENTIMENTS[item["sentiment"]]))
        yield Review(text, opinions)


def read_categories(name: str) -> list[str]:
    """Reads the category of each opinion that `read_quadruples` yields, in the same order."""
    rows = json.loads("\n".join(_read_lines(name)))
    return [item["category"] for row in rows for item in row["quadruples"]]


def read_quintuples(name: str) -> Iterator[Review]:
    """Reads a file of Camera-COQE. A tie or a mere difference has the label `none`."""
    for block in re.split(r"\n(?!\[\[)", "\n".join(_read_lines(name))):
        sentence, *lines = block.strip().split("\n")
        (text, find_span), comparisons = _detokenize(sentence.rpartition("\t")[0].split()), []
        for line in lines:
            *elements, direction = line.strip()[2:-2].split("];[")
            indices = [
                [int(i) - 1 for i in re.findall(r"(?:^| )(\d+)&&", part)] for part in elements
            ]
            a, b, aspect, predicate = (find_span(i[0], i[-1]) if i else None for i in indices)
            probs = ONE_HOT[COMPARISON_LABELS.index(_DIRECTIONS.get(direction, "none"))]
            if predicate is not None:
                comparisons.append(Comparison(a, b, probs, predicate, aspect))
        yield Review(text, comparisons=comparisons)


def read_texts(name: str) -> list[str]:
    """Reads the texts of a file of any of the labeled corpora."""
    readers: dict[str, Callable[[str], Iterator[Review]]] = {
        "coqe": read_quintuples,
        "memd": read_quadruples,
    }
    return [review.text for review in readers.get(name.partition("/")[0], read_triplets)(name)]


def read_unlabeled(name: str) -> list[str]:
    """Reads a file with a review on each line. Amazon's lines are tokenized, after a rating.

    A review of the dev sets becomes an empty string, so that the others keep their indices.
    """
    if "/amazon/" not in name:
        return [line.strip() for line in _read_lines(name)]
    texts = (line.split(" #### ", 1)[-1] for line in _read_lines(name))
    texts = (restore_spacing(re.sub(r"(?<=\w) - (?=\w)", "-", text)) for text in texts)
    return ["" if hash_review(text) in _DEV_REVIEW_HASHES else text for text in texts]


def read_model_labels(path: Path, texts: Sequence[str] = ()) -> Iterator[Review]:
    """Applies a file of model-made labels, which holds the text of made-up reviews only.

    Args:
        path: JSON Lines, as `model_labels/README.md` describes.
        texts: The reviews that its `index` refers to.

    Raises:
        ValueError: A review's hash differs from the one that was labeled.
    """
    for row in map(json.loads, path.read_bytes().splitlines()):
        text = row.get("text") or texts[row["index"]]
        if "text" not in row and hash_review(text) != row["hash"]:
            raise ValueError(f"{path}: review {row['index']} is not the one that was labeled")
        convert = build_span_converter(text)
        opinions = [
            Opinion(convert(a), convert(p), *labels) for a, p, *labels in row.get("opinions", ())
        ]
        comparisons = [
            Comparison(
                convert(a), convert(b), ONE_HOT[COMPARISON_LABELS.index(label)], *map(convert, rest)
            )
            for a, b, label, *rest in row["comparisons"]
        ]
        entities = {span: kind for offsets, kind in row["entities"] if (span := convert(offsets))}
        yield Review(text, opinions, comparisons, entities)
