"""`label_graph` and `gml-infer --nodes`."""

import csv
import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.graphs import list_input_files, score_predictions
from gml_jax import Settings
from saecon_jax.cli import gml_infer
from saecon_jax.graph_files import label_graph
from saecon_jax.labeling.graph_io import read_graph

ROOT = Path(__file__).parents[2]
EXAMPLE = {
    name: path.read_text() for name, path in list_input_files(ROOT / "examples/data/graph").items()
}
NODES = "id,label\na,good\nb,bad\nc,\n"
EDGES = "source,target,relation,kind\n"


@pytest.fixture
def run_gml_infer(tmp_path, monkeypatch):
    """Writes the given files, runs the command, and returns its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, **files):
        arguments = ["--out", "out.csv"]
        for name, content in files.items():
            path = Path(f"{name}.npy" if name == "embeddings" else f"{name}.csv")
            path.write_text(content) if isinstance(content, str) else np.save(path, content)
            arguments += [f"--{name}", str(path)]
        return gml_infer.main([*arguments, *flags])

    return run


def read_rows(path="out.csv"):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_results():
    return {row["id"]: row for row in read_rows()}


def test_output_has_the_input_rows_and_the_result_columns(run_gml_infer, capsys):
    assert run_gml_infer(**EXAMPLE) == 0
    assert "cpu device" in capsys.readouterr().err
    rows, input_rows = read_rows(), read_rows("nodes.csv")
    result_columns = ["prediction", "confidence", "p_negative", "p_positive", "status", "round"]
    assert list(rows[0]) == [*input_rows[0], *result_columns]
    for row, input_row in zip(rows, input_rows, strict=True):
        assert row.items() >= input_row.items()
        assert (row["round"] == "0") == (row["prediction"] == row["label"])
        assert row["confidence"] == row[f"p_{row['prediction']}"]
        assert float(row["p_negative"]) + float(row["p_positive"]) == pytest.approx(1)
        assert (row["status"] == "no_evidence") == (row["id"] == "r7-box")


def test_example_has_the_expected_predictions(run_gml_infer):
    assert run_gml_infer(**EXAMPLE) == 0
    expected = {"r1-keys": "positive", "r1-fan": "negative", "r5-cable": "negative"}
    assert {name: read_results()[name]["prediction"] for name in expected} == expected


def test_weights_have_the_expected_signs(run_gml_infer):
    assert run_gml_infer("--weights", "weights.csv", **EXAMPLE) == 0
    weights = {
        (row["name"], row["class"]): float(row["weight"]) for row in read_rows("weights.csv")
    }
    assert weights["shift_word", ""] < 0
    assert weights["same_sentence", ""] > 0
    assert weights["awful", "positive"] < 0
    assert weights["awful", "negative"] > 0


def test_evidence_sums_to_the_log_odds(run_gml_infer):
    assert run_gml_infer("--evidence", "evidence.parquet", **EXAMPLE) == 0
    totals = pl.read_parquet("evidence.parquet").group_by("id").agg(pl.sum("log_odds"))
    confidences = {row["id"]: float(row["confidence"]) for row in read_rows() if not row["label"]}
    log_odds = {name: np.log(p / (1 - p)) for name, p in confidences.items()}
    assert dict(totals.rows()) == pytest.approx(log_odds, abs=1e-4)


def test_explain_selects_the_nodes_of_the_evidence(run_gml_infer):
    assert (
        run_gml_infer("--evidence", "evidence.csv", "--explain", "r1-fan", "r2-hinge", **EXAMPLE)
        == 0
    )
    first, *_, last = read_rows("evidence.csv")
    assert first["name"] == "shift_word"
    assert first["neighbor"] == "r1-keys"
    assert last["id"] == "r2-hinge"
    assert last["factor"] == "label"


@pytest.mark.parametrize("seed", range(4))
def test_ties_are_independent_of_row_order_and_class_names(run_gml_infer, seed):
    """The graph is symmetric in the two classes, in the nodes c and d, and in e and f."""
    nodes = ["a,{0}", "b,{1}", "c,", "d,", "e,", "f,"]
    edges = [("a", "c", "same"), ("b", "c", "same"), ("a", "d", "same"), ("b", "d", "same")]
    edges += [("e", "f", "different"), ("e", "c", "same"), ("f", "d", "same")]
    rng = np.random.default_rng(seed)
    outcomes = []
    for names in (["x", "y"], ["z", "w"]):
        lines = [f"{','.join(rng.permutation(ends))},{kind},{kind}" for *ends, kind in edges]
        run_gml_infer(
            "--hard-guesses",
            nodes="\n".join(["id,label", *rng.permutation(nodes)]).format(*names),
            edges=EDGES + "\n".join(rng.permutation(lines)),
        )
        outcomes.append(
            {
                name: (names.index(row["prediction"]), row["confidence"], row["round"])
                for name, row in read_results().items()
            }
        )
    assert outcomes[0] == outcomes[1]


def test_spreadsheet_file_is_read_case_insensitively_with_text_ids(run_gml_infer):
    nodes = "ID;Label;P_good;p_bad\n007;Good;;\n7;good ;;\n8;Good;;\n9;BAD;0,1;0,9\n10;;0,3;0,7\n"
    assert run_gml_infer(nodes=nodes) == 0
    rows = read_rows()
    assert [row["prediction"] for row in rows] == ["Good", "Good", "Good", "BAD", "BAD"]
    assert rows[0]["ID"] == "007"
    assert rows[4]["input_p_bad"] == "0,7"
    assert rows[4]["status"] == "no_evidence"
    assert float(rows[4]["p_BAD"]) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("id,p_-1,p_1\na,0.9,0.1\nb,0.2,0.8\nc,0.6,0.4\n", ["-1", "1", "-1"]),
        ("id,label,p_yes\na,yes,0.9\nb,no,0.2\nc,,0.1\n", ["yes", "no", "no"]),
        ("id,label,p_not_ok,p_ok\na,not ok,1,0\nb,ok,0,1\nc,,1,0\n", ["not ok", "ok", "not ok"]),
        ("id,label,p_value\na,x,0.5\nb,y,0.5\nc,y,0.5\n", ["x", "y", "y"]),
    ],
)
def test_score_columns_are_matched_to_their_classes(run_gml_infer, nodes, expected):
    assert run_gml_infer(nodes=nodes) == 0
    assert [row["prediction"] for row in read_rows()] == expected


def test_feature_and_relation_names_are_case_insensitive(run_gml_infer):
    features = "id,feature\na,Caf\u00e9\nb,CAFE\u0301\nc,Caf\u00e9\n"
    edges = EDGES + "a,c,Link,same\nb,c,link,same\na,b,link,same\n"
    assert run_gml_infer("--weights", "w.csv", nodes=NODES, edges=edges, features=features) == 0
    assert {row["name"] for row in read_rows("w.csv")} == {"Caf\u00e9", "link", ""}


def test_embeddings_follow_the_read_rows_the_nodes_file(run_gml_infer):
    vectors = np.array([[1, 0.1], [0.1, 1], [0, 1], [1, 0]])
    nodes = "id,label\nz,\ny,\nb,up\nx,right\n"
    assert run_gml_infer("--neighbors", "1", nodes=nodes, embeddings=vectors) == 0
    assert [row["prediction"] for row in read_rows()] == ["right", "up", "up", "right"]


def test_flags_set_the_weights_of_a_split_relation_and_the_prior(run_gml_infer):
    edges = EDGES + "a,c,link,same\nb,c,link,Different\n"
    flags = ["--strengths", "link (same)=3", "--relation-penalty", "1e9", "--no-chance-correction"]
    flags += ["--class-prior", "Good=1", "bad=9", "--labels-per-round", "1"]
    assert run_gml_infer(*flags, nodes=NODES, edges=edges) == 0
    odds = np.exp(3 + 2) / 9
    assert float(read_results()["c"]["p_good"]) == pytest.approx(odds / (1 + odds), abs=1e-4)


@pytest.mark.parametrize(("header", "suffix"), [("", ""), (",kind", ",")], ids=["absent", "blank"])
def test_edges_without_a_kind_learn_their_compatibility(run_gml_infer, header, suffix):
    """The classes alternate along a path, whose last two nodes are unlabeled."""
    nodes = ["id,label", *(f"{index},{'xy'[index % 2]}" for index in range(16)), "16,", "17,"]
    edges = [f"source,target{header}", *(f"{index},{index + 1}{suffix}" for index in range(17))]
    assert run_gml_infer("--weights", "w.csv", nodes="\n".join(nodes), edges="\n".join(edges)) == 0
    assert [row["prediction"] for row in read_rows()[16:]] == ["x", "y"]
    rows = [row for row in read_rows("w.csv") if row["factor"] == "compatibility"]
    is_positive = {row["class"]: float(row["weight"]) > 0 for row in rows}
    assert is_positive == {"x / x": False, "x / y": True, "y / y": False}


def test_help_shows_the_default_of_each_option():
    parameters = inspect.signature(read_graph).parameters
    defaults = dataclasses.asdict(Settings())
    defaults |= {
        name: parameters[name].default
        for name in ("neighbors", "max_distance", "structure_correction")
    }
    help_texts = {action.dest: action.help for action in gml_infer._build_graph_parser()._actions}
    for name, default in defaults.items():
        assert ("" if default is None else f"(default: {default})") in help_texts[name]


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({"edges": EDGES + "a,b,r,same\nc,q,r,same\n"}, [], "edges.csv, line 3: target 'q'"),
        ({"edges": EDGES + "a,b,r,opposite\n"}, [], "edges.csv, line 2: kind"),
        ({"edges": EDGES + "a,,r,same\n"}, [], "edges.csv, line 2: target"),
        ({"edges": "from,to\na,b\n"}, [], "'source'"),
        ({"nodes": NODES + "a,\n"}, [], "nodes.csv, line 5: id 'a' repeats line 2"),
        ({"nodes": NODES + ",good\n"}, [], "nodes.csv, line 5: id"),
        ({"nodes": "id,label\n"}, [], "nodes.csv: there are no nodes"),
        ({"nodes": "id,label\na,\n"}, [], "nodes.csv: no labels"),
        ({"nodes": "id,label\na,x\nb,\n"}, [], "nodes.csv: the only class is 'x'"),
        ({"nodes": "id,p_x,p_y\na,1,0\nb,NaN,1\n"}, [], "nodes.csv, line 3: p_x"),
        ({"nodes": "id,p_x,p_y\na,1,\nb,0,1\n"}, [], "nodes.csv, line 2: p_y"),
        ({"nodes": "id,p_x,p_y\na,2,-1.5\n"}, [], "nodes.csv, line 2: p_y is -1.5"),
        ({"nodes": "id,label,p_x,p_y\na,z,1,0\n"}, [], "nodes.csv, line 2: label 'z'"),
        ({"features": "id,feature\nq,w\n"}, [], "features.csv, line 2: id 'q'"),
        ({"features": "id,feature,value\na,w,inf\n"}, [], "features.csv, line 2: value"),
        ({"embeddings": np.ones((2, 4))}, [], "shape (2, 4)"),
        ({"embeddings": np.array([[1], [np.nan], [1]])}, [], "of nodes.csv, line 3"),
        ({"embeddings": np.array([{}, {}, {}])}, [], "embeddings.npy: "),
        ({"embeddings": ""}, [], "embeddings.npy: "),
        ({}, ["--edges", "absent.csv"], "absent.csv: "),
        ({}, ["--top-k", "0"], "top_k"),
        ({}, ["--class-prior", "good=1"], "--class-prior"),
        ({}, ["--strengths", "r=1"], "--strengths names 'r'"),
        ({}, ["--explain", "a"], "--evidence"),
        ({}, ["--evidence", "evidence.csv", "--explain", "q"], "nodes.csv: has no id 'q'"),
        ({}, ["--weights", "out.csv"], "--weights"),
        ({}, ["--weights", "nodes.csv"], "nodes.csv: "),
        ({}, ["--weights", "nodes.csv/weights.csv"], "nodes.csv"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    run_gml_infer, capsys, files, flags, expected
):
    files = {"nodes": NODES} | files
    assert run_gml_infer(*flags, **files) == 1
    [line] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error")]
    assert expected in line
    assert {path.stem for path in Path().iterdir()} == set(files)


def test_help_runs_from_a_checkout_without_loading_jax():
    arguments = [sys.executable, "-X", "importtime", ROOT / "bin/gml-infer", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--labels-per-round" in process.stdout
    assert {"jax", "numpy", "polars"} & set(process.stderr.split()) == set()


@pytest.mark.parametrize(("name", "min_accuracy"), [("cora", 0.83), ("laptops16", 0.68)])
def test_real_graph_is_accurate_and_calibrated(corpora, name, min_accuracy):
    directory = corpora / "graphs" / name
    predictions = label_graph(**list_input_files(directory)).predictions()
    accuracy, calibration_error = score_predictions(predictions, directory)
    assert accuracy >= min_accuracy
    assert calibration_error < 0.05
