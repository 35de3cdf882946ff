"""The example scripts and the README's snippets, as a reader would run them."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from saecon_jax.cli import gml_infer, main
from saecon_jax.models.base import MODEL_CLASSES
from tests.support import ROOT, SAMPLES

pytestmark = pytest.mark.integration

PROGRAMS = {"saecon": main.main, "gml-infer": gml_infer.main}


def read_snippets(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def run_example(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")


def compute_label_probability(results):
    """Returns the mean probability of the true label."""
    return np.mean([row[f"p_{row['label']}"] for row in results.iter_rows(named=True)])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_example_has_a_test():
    source = Path(__file__).read_text()
    tested = set(re.findall(r'run_example\("(\w+)"\)', source))
    assert tested == {path.stem for path in (ROOT / "examples").glob("*.py")}


def test_digits_are_labeled_from_five_labels_each():
    assert run_example("digits_on_a_graph")["accuracy"] > 0.85


def test_pool_keeps_its_labels_and_predicts_the_rest():
    variables = run_example("label_a_pool")
    assert (
        variables["predictions"]["prediction"][:20].to_list()
        == variables["rows"]["label"][:20].to_list()
    )
    assert variables["accuracy"] > 0.8


def test_mined_reviews_rank_the_listed_entities():
    run_example("mine_reviews")
    ranking = pl.read_csv("out/phones/ranking.csv")
    assert set(ranking["entity"]) == {"Orly K5", "Vesk M2", "Pellin X"}
    assert ranking["wins"].sum() == ranking["losses"].sum()
    assert "Orly K5" in Path("out/phones/report.html").read_text()


def test_new_model_trains_loads_and_beats_the_majority_class():
    try:
        variables = run_example("new_model")
    finally:
        MODEL_CLASSES.pop("syntax-sentiment", None)
    assert isinstance(variables["model"].model, variables["SyntaxModel"])
    assert variables["report"]["accuracy"] > variables["report"]["majority_baseline"] + 0.2


def test_training_fits_its_rows_and_keeps_held_out_accuracy(fast_model):
    variables = run_example("train_on_your_labels")
    before, after = (
        compute_label_probability(model.predict(variables["train"]))
        for model in (fast_model, variables["trained"])
    )
    assert after > before
    scores = variables["scores"]
    assert scores["trained"]["accuracy"] >= scores["built-in"]["accuracy"] - 0.1


def test_readme_python_returns_the_values_in_its_comments():
    [snippet], variables = read_snippets("python"), {}
    for line in snippet.splitlines():
        code, _, expected = line.partition("  # ")
        if expected:
            assert eval(code, variables) == expected
        else:
            exec(code, variables)


def test_readme_commands_write_their_outputs():
    aspects = pl.read_csv(SAMPLES / "aspects.csv")
    aspects[:20].write_csv("labeled.csv")
    aspects[20:].write_csv("held-out.csv")
    labels = pl.when(pl.int_range(pl.len()) < 8).then("label")
    aspects.with_columns(labels, stars=pl.int_range(pl.len()) % 5).write_csv("partly-labeled.csv")
    pl.read_csv(SAMPLES / "reviews.csv").rename({"text": "review"}).write_csv("reviews.csv")
    shutil.copy(SAMPLES / "questions.csv", "rows.csv")
    shutil.copytree(SAMPLES / "graph", ".", dirs_exist_ok=True)
    lines = "".join(read_snippets("sh")).splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith(tuple(PROGRAMS))]
    # Training on a corpus takes minutes, so only the benchmarks do it. A server does not exit.
    commands = [command for command in commands if not {"--dataset", "serve"} & set(command)]
    assert len(commands) == 7
    for program, *arguments in commands:
        extra_arguments = ["--epochs=1"] if arguments[0] == "train" else []
        assert PROGRAMS[program](arguments + extra_arguments) == 0, arguments
    assert len(pl.read_csv("results/documents.csv")) == len(pl.read_csv("reviews.csv"))
    assert pl.read_csv("predictions.csv")["status"].value_counts(sort=True).rows() == [
        ("ok", 4),
        ("not_found", 1),
    ]
    assert (
        pl.read_csv("sentiments.csv")["prediction"][:8].to_list() == aspects["label"][:8].to_list()
    )
    assert pl.read_csv("labeled-nodes.csv")["prediction"].null_count() == 0
