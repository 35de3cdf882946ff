"""The docs agree with the result files, the source and each other."""

import re
import tomllib

import pytest

import gml_jax
import saecon_jax
from docs.generate import PAGES, ROOT, render_page

README = ROOT / "README.md"
REFERENCE = (ROOT / "docs/api.md").read_text()
DOCS = "\n".join(page.read_text() for page in PAGES)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_blocks_are_current(page):
    assert page.read_text() == render_page(page), "run python -m docs.generate"


def test_every_result_table_is_shown_once():
    expected = [
        (path.stem, key)
        for path in (ROOT / "benchmarks/results").glob("*.toml")
        for key in tomllib.loads(path.read_text())
    ]
    assert sorted(re.findall(r"<!-- generated: results (\S+) (\S+) -->", DOCS)) == sorted(expected)


def test_readme_scores_occur_in_the_docs():
    section = README.read_text().partition("## Results")[2].partition("\n## ")[0]
    scores, documented = (set(re.findall(r"\d+\.\d+", text)) for text in (section, DOCS))
    assert scores
    assert scores - documented == set()


@pytest.mark.parametrize("package", [saecon_jax, gml_jax])
def test_reference_has_every_public_name(package):
    documented = re.findall(r"^### `(\w+)`", REFERENCE, re.MULTILINE)
    assert set(package.__all__) - {"__version__", *documented} == set()


def test_reference_has_every_error_code():
    documented = re.findall(r"^\| `([A-Z_]+)` \|", REFERENCE, re.MULTILINE)
    assert documented == list(saecon_jax.ErrorCode.__members__)


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)
