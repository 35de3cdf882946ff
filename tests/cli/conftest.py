from typing import NamedTuple

import polars as pl
import pytest

from saecon_jax.cli import gml_infer
from saecon_jax.cli.main import main
from tests.support import ROOT, SAMPLES

STORED_MODELS = ROOT / "tests/training/stored"
TINY_MODEL = STORED_MODELS / "miner-format-1"


class Command(NamedTuple):
    """An entry point, a valid input, and the arguments with `IN` and `OUT` placeholders."""

    main: object
    frame: pl.DataFrame
    template: list

    def format_arguments(self, input_path, output_directory, output_path=None):
        paths = {"IN": input_path, "OUT": output_directory}
        paths["OUT/rows.csv"] = output_path or output_directory / "rows.csv"
        return [str(paths.get(word, word)) for word in self.template]


def read_outputs(directory):
    """Returns the files that a finished command wrote, except those that record times."""
    paths = (path for path in directory.glob("[!.]*") if path.suffix not in (".json", ".jsonl"))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(scope="session")
def commands():
    aspects, reviews = (pl.read_csv(SAMPLES / f"{name}.csv") for name in ("aspects", "reviews"))
    accented = {"text": ["The café\u2019s crème, at €9; awful."], "aspect": ["crème"]}
    aspects = pl.concat([aspects[:39], pl.DataFrame(accented | {"label": ["negative"]})])
    half_labeled = aspects.with_columns(label=pl.when(pl.row_index() % 2 == 1).then("label"))
    nodes = pl.read_csv(SAMPLES / "graph/nodes.csv").with_columns(p_positive=0.75, p_negative=0.25)
    model, edges = ["--model", TINY_MODEL], ["--edges", SAMPLES / "graph/edges.csv"]
    start = ["--model", "fast", "--start", TINY_MODEL, "--step-tokens", 128, "--resume"]
    out = ["--out", "OUT/rows.csv"]
    return {
        "predict": Command(main, aspects, ["predict", "IN", *model, *out]),
        "train": Command(
            main, aspects, ["train", *start, "--epochs", 2, "--train", "IN", "--out", "OUT"]
        ),
        "mine": Command(main, reviews[:24], ["mine", "IN", *model, "--out", "OUT"]),
        "gml-text": Command(gml_infer.main, half_labeled, ["IN", *model, "--no-fallback", *out]),
        "gml-nodes": Command(gml_infer.main, nodes, ["--nodes", "IN", *edges, *out]),
    }
