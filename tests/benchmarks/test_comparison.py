"""The comparison benchmark's runs, tables and paired test."""

import json
from pathlib import Path

import pytest

import saecon_jax
from benchmarks.comparison import studies
from benchmarks.comparison.corpora import split_by_pair
from benchmarks.comparison.runs import Run
from benchmarks.comparison.tables import format_difference
from saecon_jax.config.base import list_presets, read_config
from saecon_jax.models.registry import get_model_class
from saecon_jax.schema import Task

GROUPS = [
    *studies.list_tables(Path("glove.txt")).values(),
    *(rows for panels in studies.list_sweeps(short=False).values() for rows in panels.values()),
]
RUNS = sorted({row.run for rows in GROUPS for row in rows})


def test_run_names_are_unique():
    assert len({run.name for run in RUNS}) == len(RUNS)


def test_every_comparison_preset_but_the_demo_has_a_run():
    presets = {
        name
        for name in list_presets()
        if list(get_model_class(read_config(name)[1]["model"]).tasks) == [Task.COMPARISON]
    }
    assert presets - {run.flags.split()[1] for run in RUNS} == {"saecon-demo"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_run_has_valid_flags(run, run_cli, tmp_path):
    # Settings are validated before the table is opened.
    _, _, stderr = run_cli("train", *run.flags.split(), "--train=absent.csv", "--out", tmp_path)
    assert stderr.startswith("error: absent.csv")


def test_difference_is_paired_by_row(tmp_path):
    for name, correct in {"a": "10" * 200, "b": "10" * 196 + "11" * 4}.items():
        (tmp_path / f"{name}-0.json").write_text(json.dumps({"test": {"correct": correct}}))
    assert format_difference(Run("b", ""), Run("a", ""), tmp_path) == "+1.0 (+0.2 to +2.0)"


def test_pair_split_shares_no_pair_or_sentence(corpora):
    train, test = split_by_pair()
    train_pairs, test_pairs = (
        {frozenset(map(str.lower, row)) for row in part["entity_a", "entity_b"].rows()}
        for part in (train, test)
    )
    assert train_pairs & test_pairs == set()
    assert set(train["text"]) & set(test["text"]) == set()
    assert len(train) == 4601
    assert len(test) == 1441


@pytest.mark.parametrize(("split", "row_count"), [("train", 1849), ("test", 651)])
def test_pixie_offsets_locate_entity_b(corpora, split, row_count):
    rows = saecon_jax.load_dataset("pixie", split)
    assert len(rows) == row_count
    for text, name, start in rows["text", "entity_b", "entity_b_start"].rows():
        assert text[start : start + len(name)] == name
