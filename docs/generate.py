"""Rewrites the generated blocks of the docs from the result files and the source.

    python -m docs.generate

A block lies between `<!-- generated: NAME -->` and `<!-- end -->`. `NAME` is one of:

- `results FILE TABLE`: a table of `benchmarks/results/FILE.toml`;
- `comparison STUDY`: a study's scores in `benchmarks/comparison/recorded`;
- `baselines`: the scores in `benchmarks/sentiment/recorded`;
- `reference PATH...`: the signatures and docstrings of the objects at the dotted paths;
- `settings PATH`: the fields of a config section.
"""

import pkgutil
import re
import tomllib
from pathlib import Path

from benchmarks.comparison.studies import list_tables
from benchmarks.comparison.tables import format_other_domains, format_scores
from benchmarks.sentiment.comparison import format_comparison
from docs.reference import format_object, format_settings, format_table

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))

_BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def render_block(name: str) -> str:
    """Returns the Markdown of the block `name`."""
    recorded = ROOT / "benchmarks/comparison/recorded"
    match name.split():
        case ["results", file_name, key]:
            path = ROOT / f"benchmarks/results/{file_name}.toml"
            table = tomllib.loads(path.read_text(encoding="utf-8"))[key]
            return format_table(table["columns"], table["rows"])
        case ["comparison", "domains"]:
            return format_other_domains(list_tables(None)["best"], recorded)
        case ["comparison", study]:
            return format_scores(list_tables(None)[study], recorded)
        case ["baselines"]:
            return format_comparison(ROOT / "benchmarks/sentiment/recorded")
        case ["reference", *paths]:
            return "\n\n".join(format_object(pkgutil.resolve_name(path)) for path in paths)
        case ["settings", path]:
            return format_settings(pkgutil.resolve_name(path))
    raise ValueError(f"unknown generated block {name!r}")


def render_page(path: Path) -> str:
    """Returns the page at `path` with every generated block up to date."""
    text = path.read_text(encoding="utf-8")
    return _BLOCK.sub(lambda match: f"{match[1]}{render_block(match[2])}\n{match[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), encoding="utf-8")
