"""`gml-infer` on up to a million variables, as a whole process.

A cold run has an empty compilation cache, and a warm run has the cache that the cold run left.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.graphs import (
    ALPHAS,
    build_baseline_command,
    build_gml_command,
    generate_graph,
    measure_command,
)
from benchmarks.timing import BIN, OURS, ResultRow, format_timings

VARIABLE_COUNT = 1_000_000

_WIDTH, _LATENT_WIDTH, _TOPIC_COUNT, _CHECKED_COUNT = 384, 32, 1000, 500


def time_graph(directory: Path, round_count: int) -> Iterator[ResultRow]:
    """Times Cora, if `SAECON_DATA` is set, and two generated graphs, against LabelSpreading."""
    if data_directory := os.environ.get("SAECON_DATA"):
        cora_directory = Path(data_directory, "graphs", "cora")
        yield from _compare_times(
            "Cora", cora_directory, _select_alpha(cora_directory), round_count
        )
    alpha = None
    for count in (VARIABLE_COUNT // 10, VARIABLE_COUNT):
        generate_graph(graph_directory := directory / f"graph-{count}", count)
        alpha = alpha or _select_alpha(graph_directory)
        yield from _compare_times(f"{count:,} variables", graph_directory, alpha, round_count)


def _select_alpha(directory: Path) -> float:
    """Returns the alpha at which LabelSpreading is most accurate."""
    return max(
        ALPHAS,
        key=lambda alpha: (
            measure_command(build_baseline_command(directory, alpha), directory).accuracy
        ),
    )


def _compare_times(
    name: str, directory: Path, alpha: float, round_count: int
) -> Iterator[ResultRow]:
    commands = [*[build_gml_command(directory)] * 2, build_baseline_command(directory, alpha)]
    results = []
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as cache:
            results.append([measure_command(item, directory, Path(cache)) for item in commands])
    accuracies, seconds, memory, _ = np.transpose(results)
    for index, cache_state in enumerate(("cold", "warm")):
        timings = {OURS: seconds[index], "LabelSpreading": seconds[-1]}
        yield from format_timings(f"GML, {name}, {cache_state}", timings)
    result, baseline = (f"{accuracies[n, 0]:.1%}, {memory[n].max():.1f} GB" for n in (0, -1))
    yield ResultRow(f"GML, {name}: accuracy, memory", result, "LabelSpreading", baseline)


def time_embeddings(directory: Path, round_count: int) -> Iterator[ResultRow]:
    """Runs once. Recall is the fraction of a node's ten nearest neighbors that have an edge."""
    (graph_directory := directory / "embedded").mkdir()
    vectors, checked_ids = _generate_embeddings(graph_directory)
    command = [
        BIN / "gml-infer",
        "--nodes",
        graph_directory / "nodes.csv",
        "--embeddings",
        vectors.filename,
    ]
    command += ["--evidence", graph_directory / "evidence.csv", "--explain", *checked_ids]
    accuracy, seconds, memory, _ = measure_command(command, graph_directory)
    edges = set(
        pl.read_csv(graph_directory / "evidence.csv")
        .select("id", pl.col("neighbor").cast(int))
        .rows()
    )
    recall = np.mean(
        [
            (row, other) in edges
            for rows in np.array_split(checked_ids, 10)
            for row, similarities in zip(rows, vectors[rows] @ vectors.T, strict=True)
            for other in np.argpartition(-similarities, 11)[:11]
            if other != row
        ]
    )
    result = f"{seconds:.0f} s, {memory:.1f} GB, recall {recall:.3f}, accuracy {accuracy:.1%}"
    yield ResultRow(f"Embeddings, {VARIABLE_COUNT:,} x {_WIDTH}", result)


def _generate_embeddings(graph_directory: Path) -> tuple[np.memmap, np.ndarray]:
    """Writes overlapping topics in a subspace, with isotropic noise. Each topic has a class."""
    rng = np.random.default_rng(0)
    centers, topics = (
        rng.normal(size=(_TOPIC_COUNT, _LATENT_WIDTH)),
        rng.integers(_TOPIC_COUNT, size=VARIABLE_COUNT),
    )
    directions = rng.normal(size=(_LATENT_WIDTH, _WIDTH)).astype(np.float32)
    shape = VARIABLE_COUNT, _WIDTH
    vectors = np.lib.format.open_memmap(graph_directory / "vectors.npy", "w+", np.float32, shape)
    for rows in np.array_split(np.arange(VARIABLE_COUNT), 100):
        latent = centers[topics[rows]] + 0.7 * rng.normal(size=(len(rows), _LATENT_WIDTH))
        block = latent.astype(np.float32) @ directions
        block += 2 * rng.standard_normal(block.shape, np.float32)
        vectors[rows] = block / np.linalg.norm(block, axis=1, keepdims=True)
    vectors.flush()
    nodes = pl.DataFrame(
        {"id": np.arange(VARIABLE_COUNT), "label": pl.Series(list("abcd"))[topics % 4]}
    )
    is_labeled = pl.Series(rng.random(VARIABLE_COUNT) < 0.01)
    nodes.with_columns(pl.when(is_labeled).then("label")).write_csv(graph_directory / "nodes.csv")
    nodes.filter(~is_labeled).write_csv(graph_directory / "truth.csv")
    return vectors, nodes.filter(~is_labeled)["id"].to_numpy()[:_CHECKED_COUNT]
