"""A list of themes, each a name with example phrases, and its file format."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.text.names import Names, read_name_rows

OVERALL = "overall"
"""The theme of general verdicts, such as "great app"."""
OTHER = "other"
"""The theme of opinions that fit no listed theme."""

THEMES_FILE = "themes.txt"

_HEADER = ("name", "aliases")


@dataclass(frozen=True)
class ThemeList:
    """Themes in the format of `--aspects`.

    Attributes:
        rows: Each theme's name, followed by its example phrases.
    """

    rows: list[list[str]]

    @classmethod
    def read(cls, source: Names, encoding: str | None = None) -> Self:
        """Reads themes. Rows whose names differ only in letter case are merged.

        Args:
            source: A file, a list of names, or a dict from each name to its example phrases.
            encoding: The text encoding of a file. By default it is detected.

        Returns:
            The themes, in the order of `source`.

        Raises:
            InputError: The list is unreadable or empty, or two themes have the same example.
        """
        location, rows = read_name_rows(source, encoding, "themes")
        if not rows:
            message = "the list has no themes; give a name and example phrases on each line"
            raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "themes", location)
        merged = {OVERALL: [OVERALL], OTHER: [OTHER]}
        names_by_example: dict[str, str] = {}
        for name, *examples in rows:
            row = merged.setdefault(name.casefold(), [name])
            row += examples
            for example in examples:
                if (other := names_by_example.setdefault(example.casefold(), row[0])) != row[0]:
                    message = f"{example!r} is an example of {other!r} and {name!r}; remove one"
                    raise InputError(message, ErrorCode.AMBIGUOUS_INPUT, "themes", location)
        return cls([merged[key] for key in dict.fromkeys(row[0].casefold() for row in rows)])

    def find_renames(self, examples: Mapping[str, str]) -> dict[str, str]:
        """Maps each name in `examples` that the list lacks to the theme that has its example."""
        names = {row[0].casefold() for row in self.rows}
        by_example = {example.casefold(): row[0] for row in self.rows for example in row[1:]}
        return {
            name: by_example[example.casefold()]
            for name, example in examples.items()
            if name.casefold() not in names and example.casefold() in by_example
        }

    def format(self) -> str:
        """Returns the text of `themes.txt`, which `read` parses to the same list."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # Without the header, a file of one line is ambiguous.
        writer.writerow(_HEADER)
        writer.writerows([name, *examples] for name, *examples in self.rows)
        return text.getvalue()
