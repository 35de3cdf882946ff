"""A user's list of names, each with its aliases, and their mentions in texts."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import read_text
from saecon_jax.io.table import PathLike, resolve_file
from saecon_jax.io.values import replace_surrogates
from saecon_jax.text.matching import find_names, normalize_names

Names = PathLike | Sequence[str] | Mapping[str, Sequence[str]]
"""A file with a name and its aliases on each line, a list of names, or each name's aliases."""

_NAME_HEADERS = {"name", "names", "entity", "entities", "aspect", "aspects"}
_ALIAS_HEADER_PATTERN = re.compile(r"(alias(es)?|synonyms?)[ _]?\d*")


class NameList:
    """Finds listed names as whole words, in any letter case.

    Args:
        names: A file, a list of names, or a dict from each name to its aliases.
        plurals: Whether `battery` also matches `batteries`, and the reverse.
        encoding: The text encoding of a file. By default it is detected.
        parameter: The caller's name for `names`, which errors report.

    Raises:
        InputError: The list is unreadable, empty or ambiguous.
    """

    def __init__(
        self,
        names: Names,
        *,
        plurals: bool = False,
        encoding: str | None = None,
        parameter: str | None = None,
    ) -> None:
        source, self.rows = read_name_rows(names, encoding, parameter)
        if not self.rows:
            message = "the list has no names; give a name on each line"
            raise InputError(message, ErrorCode.INSUFFICIENT_DATA, parameter, source)
        aliases = sorted({alias for row in self.rows for alias in row})
        inflections = [(form, a) for a in aliases if plurals for form in _generate_inflections(a)]
        self._spellings = pl.Series([*aliases, *(form for form, _ in inflections)]).unique().sort()
        keys = dict(zip(self._spellings, normalize_names(self._spellings), strict=True))

        names_by_key: dict[str, str] = {}
        for row in self.rows:
            name = names_by_key.get(keys[row[0]], row[0])
            for alias in row:
                if (other := names_by_key.setdefault(keys[alias], name)) != name:
                    message = f"{alias!r} stands for both {other!r} and {name!r}; remove one"
                    raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, parameter, source)
        for form, alias in inflections:
            names_by_key.setdefault(keys[form], names_by_key[keys[alias]])
        self._names = pl.Series([names_by_key[key] for key in keys.values()])

    def find_mentions(self, texts: pl.Series) -> pl.DataFrame:
        """Returns the `text_id`, `start`, `end` and listed `name` of each mention, in text order.

        Of two matches that overlap, the longer is kept, and then the earlier.
        """
        matches = find_names(texts, self._spellings)
        pending = pl.DataFrame(dict(matches.columns)).cast(pl.Int64)
        pending = pending.with_columns(name=self._names.gather(matches.row_ids))
        pending = pending.sort("text_id", "start", "name")
        start, end = pl.col("start"), pl.col("end")
        starts_cluster = (start >= end.cum_max().shift().over("text_id")).fill_null(True)
        longest = (start - end).arg_min()
        longest_start, longest_end = (edge.get(longest).over("cluster") for edge in (start, end))
        mentions = [pending.clear()]
        # Each round keeps the longest match of every cluster of overlapping matches.
        while len(pending):
            pending = pending.with_columns(cluster=starts_cluster.cum_sum())
            is_longest = (pl.int_range(pl.len()) == longest).over("cluster")
            mentions.append(pending.filter(is_longest).drop("cluster"))
            pending = pending.filter((end <= longest_start) | (start >= longest_end))
        return pl.concat(mentions).sort("text_id", "start")


def read_name_rows(
    names: Names, encoding: str | None, parameter: str | None
) -> tuple[str, list[list[str]]]:
    """Returns a description of the source, and each name followed by its aliases."""
    source = "the given names"
    raw_rows: Iterable[Sequence[str]]
    if isinstance(names, str | os.PathLike):
        source = str(file := resolve_file(names))
        if file.suffix.lower() in (".xlsx", ".xls", ".parquet"):
            message = "a list of names must be a text file; save it as CSV"
            raise InputError(message, ErrorCode.UNSUPPORTED_FORMAT, parameter, source)
        lines = re.sub("[;\t]", ",", read_text(file, encoding)).splitlines()
        raw_rows = (next(csv.reader([line], skipinitialspace=True)) for line in lines)
    elif isinstance(names, Mapping):
        raw_rows = ([k, *([v] if isinstance(v, str) else v)] for k, v in names.items())
    else:
        raw_rows = ([name] for name in names)
    trimmed_rows = ([replace_surrogates(" ".join(c.split())) for c in row] for row in raw_rows)
    rows = [cells for row in trimmed_rows if (cells := list(filter(None, row)))]
    if rows and _is_header(rows[0]):
        return source, rows[1:]
    if isinstance(names, str | os.PathLike) and len(rows) == 1 and len(rows[0]) > 1:
        message = (
            f"its only line is ambiguous. For {len(rows[0])} separate names, write each on its own "
            f"line; for {rows[0][0]!r} with aliases, add the header line 'name, aliases' above it"
        )
        raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, parameter, source)
    return source, rows


def _is_header(row: Sequence[str]) -> bool:
    first, *rest = map(str.casefold, row)
    return first in _NAME_HEADERS and bool(rest) and all(map(_ALIAS_HEADER_PATTERN.fullmatch, rest))


def _generate_inflections(noun: str) -> list[str]:
    """Returns candidate singulars of a plural, or the reverse. A wrong one matches no word."""
    noun = noun.lower()
    if not re.search(r"[a-z]{3}$", noun):
        return []
    if noun.endswith("ies"):
        return [noun[:-3] + "y", noun[:-1]]
    if re.search("(ss|x|ch|sh)es$|lenses$", noun):
        return [noun[:-2], noun[:-1]]
    if re.search("(ss|us|x|ch|sh|lens)$", noun):
        return [noun + "es"]
    if noun.endswith("s"):
        return [noun[:-1]]
    return [re.sub("(?<![aeiou])y$", "ie", noun) + "s"]
