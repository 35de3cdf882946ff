"""The rows that a model stores as evidence, and matching input rows to them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file, save_file

import saecon_jax
from saecon_jax import ErrorCode, InputError, label_aspects
from saecon_jax.io.inputs import open_table
from saecon_jax.labeling.discourse import locate_items
from saecon_jax.labeling.evidence import EVIDENCE_FILE, hash_mentions, load_evidence
from saecon_jax.labeling.items import deduplicate_rows
from saecon_jax.labeling.nodes import Origin
from saecon_jax.schema import SENTIMENT_TASKS

STORED = Path(__file__).parents[1] / "training" / "stored"


def copy_without_array(source, destination, name):
    shutil.copytree(source, destination)
    arrays = load_file(source / EVIDENCE_FILE)
    del arrays[name]
    save_file(arrays, destination / EVIDENCE_FILE)
    return destination


def hash_row(text, aspect, start=None):
    rows = [{"text": text, "aspect": aspect, "aspect_start": start}]
    items = deduplicate_rows(*open_table(rows, SENTIMENT_TASKS), np.array([-1]))
    return hash_mentions(items, locate_items(items)[0]).item()


def test_format_1_directory_reproduces_its_graph_predictions():
    expected = pl.DataFrame(json.loads((STORED / "sgml-format-1.json").read_text()))
    result = label_aspects(expected.select("text", "aspect", "review_id"), STORED / "sgml-format-1")
    assert result.used_graph
    assert result.results["prediction"].to_list() == expected["graph"].to_list()


def test_new_directory_has_the_arrays_of_format_1_and_hashes(sgml_directory):
    expected = {*load_file(STORED / "sgml-format-1" / EVIDENCE_FILE), "hashes"}
    assert set(load_file(sgml_directory / EVIDENCE_FILE)) == expected


@pytest.mark.parametrize("has_hashes", [True, False])
def test_training_rows_are_excluded_from_validation(
    sgml_model, sgml_directory, training_rows, tmp_path, has_hashes
):
    model = sgml_model
    if not has_hashes:
        model = saecon_jax.load(copy_without_array(sgml_directory, tmp_path / "model", "hashes"))
    stored = load_evidence(model.pipeline).nodes
    trained = training_rows[stored.lines[stored.origins == Origin.TRAINED]]
    validation = label_aspects(training_rows, model).validation
    expected = len(training_rows.join(trained, ["text", "label"], "anti"))
    # Without hashes, a few distinct rows match too, since their embeddings are nearly equal.
    assert validation.input_rows == (expected if has_hashes else pytest.approx(expected, rel=0.1))
    assert validation.stored_rows == 0


def test_missing_array_is_a_damaged_model(sgml_directory, training_rows, tmp_path):
    with pytest.raises(InputError) as raised:
        label_aspects(
            training_rows, copy_without_array(sgml_directory, tmp_path / "model", "links")
        )
    assert raised.value.code == ErrorCode.INVALID_MODEL


def test_hash_is_stable_across_releases():
    assert hash_row("The lid is strong.", "lid") == 0xB116FCCBAC21F7


def test_hash_ignores_case_spacing_and_redundant_offsets():
    assert hash_row(" The  LID is strong.", "Lid", 6) == hash_row("The lid is strong.", "lid")


def test_hash_distinguishes_the_mentions_of_one_name():
    assert len({hash_row("A lid, a lid.", "lid", start) for start in (None, 2, 9)}) == 3


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [
        ("labeling.evidence", {"faiss", "gml_jax.inference", "scipy.sparse", "scipy.cluster"}),
        ("graph_files", {"flax", "spacy", "transformers"}),
    ],
)
def test_import_skips_heavy_modules(module, forbidden):
    script = f"import sys, saecon_jax.{module}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert forbidden.intersection(modules) == set()
