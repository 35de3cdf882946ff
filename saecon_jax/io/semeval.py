"""Corpus formats: the XML of SemEval and MAMS, SentiHood's JSON, and the three-line format."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import polars as pl
from defusedxml import DefusedXmlException, ElementTree

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import read_text
from saecon_jax.io.table import Table
from saecon_jax.io.values import replace_surrogates

_ASPECT_COLUMNS = ("aspect", "aspect_start", "aspect_end")
_PLACEHOLDER = "$T$"
_POLARITIES = {"-1": "negative", "0": "neutral", "1": "positive"}


def is_semeval(path: Path) -> bool:
    """Returns whether `path` is XML. The test files of SemEval-2016 end in `.xml.gold`."""
    return path.name.lower().endswith((".xml", ".xml.gold"))


def read_semeval(path: Path, *, categories: bool | None = None) -> Table:
    """Reads a row for each aspect term or category, without `conflict` labels and NULL targets.

    If `categories` is None, categories are read only from a file that has no terms.
    """
    root = _parse_xml(path)
    if categories is None:
        categories = not any(_iterate_terms(root)) and any(_iterate_categories(root))
    review_ids = {
        sentence: review.get("rid")
        for review in root.iter("Review")
        for sentence in review.iter("sentence")
    }
    iterate_opinions = _iterate_categories if categories else _iterate_terms
    rows = [
        (number, sentence.findtext("text"), *target, review_ids.get(sentence), label)
        for number, sentence in enumerate(root.iter("sentence"), start=1)
        for *target, label in iterate_opinions(sentence)
        if label != "conflict"
    ]
    if not rows:
        expected = "categories" if categories else "aspect terms"
        message = f"has no {expected}; give a SemEval file that has them"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, location=path)
    columns = ["text", *(["category"] if categories else _ASPECT_COLUMNS), "review_id", "label"]
    return _build_table(path, rows, columns, "sentence")


def read_sentences_with_terms(path: Path) -> Iterator[tuple[str, list[tuple[int, int, str]]]]:
    """Yields every sentence, even one without terms, with each term's start, end and polarity."""
    for sentence in _parse_xml(path).iter("sentence"):
        terms = [
            (int(start or 0), int(end or 0), label or "")
            for _, start, end, label in _iterate_terms(sentence)
        ]
        yield sentence.findtext("text") or "", terms


def read_sentihood(path: Path, encoding: str | None = None) -> Table:
    """Reads a row for each opinion: a target, which the text mentions, and a category."""
    rows, content = [], read_text(path, encoding)
    try:
        for number, record in enumerate(json.loads(content), start=1):
            for opinion in record["opinions"]:
                text, target = record["text"], opinion["target_entity"]
                # Anonymization joined some names to the next word, where only offsets find them.
                start = text.find(target)
                offsets = (start, start + len(target)) if start >= 0 else (None, None)
                label = opinion.get("sentiment", "").lower()
                row = (number, text, target, *offsets, opinion["aspect"], label)
                rows.append([replace_surrogates(c) if isinstance(c, str) else c for c in row])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        message = (
            "not in SentiHood's format; for a table, write one JSON object on each line and end "
            "the name in .jsonl"
        )
        raise InputError(message, ErrorCode.MALFORMED_FILE, location=path) from None
    columns = ["text", "target", "target_start", "target_end", "category", "label"]
    return _build_table(path, rows, columns, "sentence")


def read_three_line_format(path: Path, encoding: str | None = None) -> Table:
    """Reads records of a text with `$T$` for its aspect, the aspect, and an optional polarity."""
    lines = [line.strip() for line in re.split(r"\r\n?|\n", read_text(path, encoding))]
    rows, index = [], 0
    while index < len(lines):
        if not lines[index]:
            index += 1
            continue
        text, aspect, label = [*lines[index : index + 3], "", ""][:3]
        if _PLACEHOLDER not in text or not aspect or _PLACEHOLDER in label:
            raise InputError(
                f"expected a text with {_PLACEHOLDER}, its aspect and its polarity; give each "
                "record these three lines",
                ErrorCode.MALFORMED_FILE,
                location=f"{path}, line {index + 1}",
            )
        start = text.index(_PLACEHOLDER)
        offsets = (start, start + len(aspect)) if text.count(_PLACEHOLDER) == 1 else (None, None)
        text = text.replace(_PLACEHOLDER, aspect)
        rows.append((index + 1, text, aspect, *offsets, _POLARITIES.get(label, label) or None))
        index += 3
    return _build_table(path, rows, ["text", *_ASPECT_COLUMNS, "label"], "line")


CORPUS_READERS = {
    ".json": read_sentihood,
    ".raw": read_three_line_format,
    ".seg": read_three_line_format,
    ".apc": read_three_line_format,
}


def _build_table(path: Path, rows: Sequence[Sequence], columns: list[str], unit: str) -> Table:
    """Builds string columns from rows that start with their line or sentence number."""
    schema = dict.fromkeys(columns, pl.String)
    frame = pl.DataFrame([row[1:] for row in rows], schema, orient="row")
    return Table(frame, str(path), np.array([row[0] for row in rows], dtype=int), unit)


def _parse_xml(path: Path) -> Element:
    try:
        return ElementTree.parse(path).getroot()
    except (ParseError, DefusedXmlException) as error:
        message = f"{error}; give well-formed XML without entities"
        raise InputError(message, ErrorCode.MALFORMED_FILE, location=path) from None


def _iterate_terms(sentence: Element) -> Iterator[tuple[str | None, ...]]:
    for tag, attribute in (("aspectTerm", "term"), ("Opinion", "target")):
        for opinion in sentence.iter(tag):
            if opinion.get(attribute, "NULL") != "NULL":
                yield tuple(map(opinion.get, (attribute, "from", "to", "polarity")))


def _iterate_categories(sentence: Element) -> Iterator[tuple[str | None, ...]]:
    for tag in ("aspectCategory", "Opinion"):
        for opinion in sentence.iter(tag):
            yield opinion.get("category"), opinion.get("polarity")
