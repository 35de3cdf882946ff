"""`gml-infer` against LabelSpreading and Correct and Smooth: accuracy, calibration and time.

    SAECON_DATA=directory python -m benchmarks.graphs [--graphs NAME ...] [gml-infer's flags]

`gml-infer` and LabelSpreading run as fresh processes from the same files, each with an empty
compilation cache. The baselines use every edge whose kind is not "different", and get the alphas
that score best on each graph's true labels.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.generated_graphs import GRAPH_SPECS, write_graph
from benchmarks.timing import BIN, measure_process

ALPHAS = (0.2, 0.5, 0.8, 0.9, 0.99)

_PROPAGATION_STEP_COUNT = 50
_GRAPH_SEED = 100
"""No default was tuned on the graphs of this seed."""


class Measurement(NamedTuple):
    accuracy: float
    seconds: float
    gigabytes: float
    calibration_error: float


def list_input_files(directory: Path) -> dict[str, Path]:
    paths = {name: directory / f"{name}.csv" for name in ("nodes", "edges", "features")}
    return {name: path for name, path in paths.items() if path.exists()}


def score_predictions(predictions: pl.DataFrame, directory: Path) -> tuple[float, float]:
    """Returns the accuracy and the expected calibration error."""
    from saecon_jax.inference.metrics import compute_calibration_error

    truth = pl.read_csv(directory / "truth.csv", infer_schema=False)
    columns = pl.col("id").cast(str), "prediction", pl.col("confidence").cast(float)
    rows = truth.join(predictions.select(columns), "id", "left")
    is_correct = rows["label"].eq_missing(rows["prediction"]).to_numpy()
    return is_correct.mean(), compute_calibration_error(rows["confidence"].to_numpy(), is_correct)


def spread_labels(labels: np.ndarray, pairs: np.ndarray, alpha: float) -> np.ndarray:
    """Returns the class distributions of LabelSpreading, after its default iteration count."""
    import warnings

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.semi_supervised import LabelSpreading

    adjacency = sparse.csr_matrix((np.ones(len(pairs)), pairs.T), (len(labels), len(labels)))
    model = LabelSpreading(kernel=lambda *_: adjacency + adjacency.T, alpha=alpha)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(np.zeros((len(labels), 1)), labels).label_distributions_


def correct_and_smooth(
    base: np.ndarray, labels: np.ndarray, pairs: np.ndarray, alphas: tuple[float, float]
) -> np.ndarray:
    """Returns the class scores of Correct and Smooth (Huang et al., 2021), with autoscaling.

    Args:
        base: The (nodes, classes) probabilities of a classifier that ignores the edges.
        labels: The observed class of each node, or -1.
        pairs: The edges.
        alphas: The propagation weights of the correction and of the smoothing.
    """
    adjacency = sparse.csr_array((np.ones(len(pairs)), pairs.T), (len(labels), len(labels)))
    adjacency = (adjacency + adjacency.T).sign()
    scales = sparse.diags_array(np.maximum(adjacency.sum(axis=1), 1) ** -0.5)
    adjacency = scales @ adjacency @ scales

    def propagate_values(initial: np.ndarray, alpha: float) -> np.ndarray:
        values = initial
        for _ in range(_PROPAGATION_STEP_COUNT):
            values = alpha * (adjacency @ values) + (1 - alpha) * initial
        return values

    is_observed, one_hot = labels[:, None] >= 0, np.eye(base.shape[1])[labels]
    errors = (one_hot - base) * is_observed
    corrections = propagate_values(errors, alphas[0])
    norms = np.abs(corrections).sum(axis=1, keepdims=True)
    corrections *= np.abs(errors).sum() / is_observed.sum() / np.maximum(norms, 1e-12)
    return propagate_values(np.where(is_observed, one_hot, base + corrections), alphas[1])


def read_baseline_inputs(directory: Path) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """Returns the classes, labels and edges. In every graph here, an id is its row number."""
    names = pl.read_csv(directory / "nodes.csv", schema_overrides={"label": pl.String})["label"]
    edges = pl.read_csv(directory / "edges.csv")
    if "kind" in edges.columns:
        edges = edges.filter(kind="same")
    classes = names.drop_nulls().unique().sort()
    labels = names.cast(pl.Enum(classes)).to_physical().cast(int).fill_null(-1).to_numpy()
    return classes, labels, edges["source", "target"].to_numpy()


def build_predictions(scores: np.ndarray, classes: pl.Series) -> pl.DataFrame:
    """Returns each row's best class, and its normalized score as the confidence."""
    masses = np.maximum(scores, 1e-30)
    return pl.DataFrame(
        {
            "prediction": classes[scores.argmax(axis=1)],
            "confidence": masses.max(axis=1) / masses.sum(axis=1),
        }
    ).with_row_index("id")


def run_baseline(directory: Path, output_path: Path, alpha: float) -> None:
    """Runs LabelSpreading from file to file."""
    classes, labels, pairs = read_baseline_inputs(directory)
    build_predictions(spread_labels(labels, pairs, alpha), classes).write_csv(output_path)


def classify_features(path: Path, labels: np.ndarray) -> np.ndarray:
    """Returns the class probabilities of a logistic regression on the features at `path`."""
    from sklearn.linear_model import LogisticRegression

    entries = pl.read_csv(path)
    columns = entries["feature"].rank("dense").to_numpy().astype(np.int32) - 1
    values = entries.get_column("value", default=np.ones(len(entries)))
    coordinates = entries["id"].to_numpy().astype(np.int32), columns
    features = sparse.csr_array((values, coordinates), (len(labels), columns.max() + 1))
    classifier = LogisticRegression().fit(features[labels >= 0], labels[labels >= 0])
    return classifier.predict_proba(features)


def score_baselines(directory: Path) -> tuple[float, tuple[float, float]]:
    """Returns LabelSpreading's best alpha, and the scores of the best Correct and Smooth."""
    classes, labels, pairs = read_baseline_inputs(directory)

    def evaluate_scores(scores: np.ndarray) -> tuple[float, float]:
        return score_predictions(build_predictions(scores, classes), directory)

    base = np.full((len(labels), len(classes)), 1 / len(classes))
    if feature_path := list_input_files(directory).get("features"):
        base = classify_features(feature_path, labels)
    return (
        max(ALPHAS, key=lambda alpha: evaluate_scores(spread_labels(labels, pairs, alpha))[0]),
        max(
            evaluate_scores(correct_and_smooth(base, labels, pairs, alphas))
            for alphas in product(ALPHAS, repeat=2)
        ),
    )


def generate_graph(directory: Path, variable_count: int) -> None:
    """Writes a graph of four classes, 1% labeled, with 8 edges a variable, 60% within a class."""
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=variable_count)
    sources = rng.integers(variable_count, size=8 * variable_count)
    target_classes = (
        truth[sources] + rng.choice(4, len(sources), p=np.array([9, 2, 2, 2]) / 15)
    ) % 4
    sizes = np.bincount(truth)
    indices = (sizes.cumsum() - sizes)[target_classes] + rng.integers(sizes[target_classes])
    edges = pl.DataFrame({"source": sources, "target": np.argsort(truth)[indices]})
    nodes = pl.DataFrame({"id": np.arange(variable_count), "label": pl.Series(list("abcd"))[truth]})
    is_labeled = pl.Series(rng.random(variable_count) < 0.01)
    directory.mkdir()
    edges.with_columns(relation=pl.lit("link"), kind=pl.lit("same")).write_csv(
        directory / "edges.csv"
    )
    nodes.with_columns(pl.when(is_labeled).then("label")).write_csv(directory / "nodes.csv")
    nodes.filter(~is_labeled).write_csv(directory / "truth.csv")


def build_gml_command(directory: Path) -> list[object]:
    files = [
        part for name, path in list_input_files(directory).items() for part in (f"--{name}", path)
    ]
    return [BIN / "gml-infer", *files]


def build_baseline_command(directory: Path, alpha: float) -> list[object]:
    return [sys.executable, "-m", "benchmarks.graphs", "--spread", directory, "--alpha", alpha]


def measure_command(
    command: Sequence[object], directory: Path, cache_directory: Path | None = None
) -> Measurement:
    """Runs a command that takes --out, and scores its output. By default, its cache is empty."""
    with tempfile.TemporaryDirectory() as temporary:
        output_path = Path(temporary) / "out.csv"
        environment = {"JAX_COMPILATION_CACHE_DIR": str(cache_directory or temporary)}
        usage = measure_process(*command, "--out", output_path, environment=environment)
        accuracy, error = score_predictions(pl.read_csv(output_path, infer_schema=False), directory)
        return Measurement(accuracy, *usage, error)


def compare_commands(directory: Path, flags: Sequence[str]) -> None:
    alpha, (accuracy, error) = score_baselines(directory)
    commands = {
        "gml-infer": [*build_gml_command(directory), *flags],
        f"LabelSpreading, alpha {alpha}": build_baseline_command(directory, alpha),
    }
    for name, command in commands.items():
        run = measure_command(command, directory)
        print(
            f"{directory.name:14} {name:27} {run.accuracy:6.1%} ECE {run.calibration_error:5.1%} "
            f"{run.seconds:6.1f} s {run.gigabytes:5.1f} GB"
        )
    print(f"{directory.name:14} {'Correct and Smooth':27} {accuracy:6.1%} ECE {error:5.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    for name, kind in {"spread": Path, "out": Path, "alpha": float}.items():
        parser.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    names = ["cora", "cora edges", "laptops16", *GRAPH_SPECS]
    parser.add_argument("--graphs", nargs="+", choices=names, default=names)
    arguments, flags = parser.parse_known_args()
    if arguments.spread:
        return run_baseline(arguments.spread, arguments.out, arguments.alpha)
    if not (data := os.environ.get("SAECON_DATA")):
        parser.error("set SAECON_DATA to the directory that holds graphs/")
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.graphs:
            directory = Path(data) / "graphs" / name
            if name in GRAPH_SPECS:
                write_graph(directory := Path(temporary) / name, GRAPH_SPECS[name], _GRAPH_SEED)
            elif name == "cora edges":
                ignore, source = shutil.ignore_patterns("features.csv"), directory.with_name("cora")
                directory = shutil.copytree(source, Path(temporary) / name, ignore=ignore)
            compare_commands(directory, flags)
    return None


if __name__ == "__main__":
    main()
