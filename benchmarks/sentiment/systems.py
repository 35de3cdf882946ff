"""The systems that are compared. Each returns a prediction for every row of a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.semi_supervised import LabelSpreading

import saecon_jax
from saecon_jax import Predictor
from saecon_jax.encoder.network import Outputs
from saecon_jax.inference.tables import iterate_supported_tables
from saecon_jax.io.table import Table
from saecon_jax.labeling.evidence import build_pipelines, encode_items, load_evidence
from saecon_jax.labeling.items import Items, deduplicate_rows
from saecon_jax.labeling.nodes import Nodes, Origin, concatenate_nodes
from saecon_jax.models.base import RunNetwork
from saecon_jax.schema import Task
from saecon_jax.text.preprocessing import EncodedExamples

System = Callable[[Predictor, Table], pl.DataFrame]


def load_memoized(directory: Path, classes: list[str] | None = None) -> Predictor:
    """Loads a model whose networks run once on each input, however many graphs use them."""
    predictor = saecon_jax.load(directory, classes=classes)
    for model in (predictor.model, *predictor.model.companions):
        model.compute_outputs = _memoize_outputs(model.compute_outputs)
    return predictor


def predict_classifier(predictor: Predictor, table: Table) -> pl.DataFrame:
    """Returns the predictions of `saecon predict`."""
    return predictor.predict(table).select("prediction")


def build_graph_system(config: str, **settings: Any) -> System:
    """Returns `gml-infer` with a preset and overrides of its `graph` settings."""

    def predict(predictor: Predictor, table: Table) -> pl.DataFrame:
        overrides = {f"graph.{name}": value for name, value in settings.items()}
        labeled = saecon_jax.label_aspects(table, predictor, config=config, settings=overrides)
        return labeled.results.select("prediction", used_graph=pl.lit(labeled.used_graph))

    return predict


def predict_average(predictor: Predictor, table: Table) -> pl.DataFrame:
    """Predicts from the mean of both networks' calibrated probabilities."""
    items, nodes = _encode_table(predictor, table)
    return _build_predictions(
        predictor, items, np.exp(nodes.log_scores).mean(axis=1).argmax(axis=1)
    )


def predict_label_spreading(predictor: Predictor, table: Table) -> pl.DataFrame:
    """Spreads the training labels in the classifier's embedding, with settings selected on dev."""
    items, input_nodes = _encode_table(predictor, table)
    nodes = concatenate_nodes([input_nodes, load_evidence(predictor.pipeline).nodes])
    directions = nodes.embeddings / np.linalg.norm(nodes.embeddings, axis=1, keepdims=True)
    is_dev = nodes.origins == Origin.HELD_OUT

    def spread_labels(labels: np.ndarray, neighbors: int, alpha: float) -> np.ndarray:
        spreading = LabelSpreading("knn", n_neighbors=neighbors, alpha=alpha, max_iter=200)
        return spreading.fit(directions, labels).transduction_

    def compute_dev_accuracy(settings: tuple[int, float]) -> float:
        predictions = spread_labels(np.where(is_dev, -1, nodes.labels), *settings)
        return np.mean(predictions[is_dev] == nodes.labels[is_dev])

    best = max([(7, 0.2), (7, 0.8), (30, 0.2), (30, 0.8)], key=compute_dev_accuracy)
    return _build_predictions(predictor, items, spread_labels(nodes.labels, *best))


def _memoize_outputs(compute_outputs: Callable[..., Outputs]) -> Callable[..., Outputs]:
    cache: dict[tuple, Outputs] = {}

    def get_outputs(examples: EncodedExamples, task: Task, run: RunNetwork) -> Outputs:
        arrays = examples.texts.tokens["id"], examples.pairs, *examples.mentions.columns.values()
        key = task, *(array.tobytes() for array in arrays)
        if key not in cache:
            cache[key] = compute_outputs(examples, task, run)
        return cache[key]

    return get_outputs


def _encode_table(predictor: Predictor, table: Table) -> tuple[Items, Nodes]:
    pipeline = predictor.pipeline
    [(table, task)] = iterate_supported_tables(pipeline, table)
    items, basis = (
        deduplicate_rows(table, task, np.full(len(table), -1)),
        load_evidence(pipeline).basis,
    )
    encoded = encode_items(items, build_pipelines(pipeline), len(pipeline.sentiment_classes), basis)
    assert encoded.is_usable.all()
    return items, encoded.nodes


def _build_predictions(predictor: Predictor, items: Items, labels: np.ndarray) -> pl.DataFrame:
    classes = np.array(predictor.pipeline.sentiment_classes)
    return pl.DataFrame({"prediction": classes[labels[items.row_items]]})


DEFAULT = {
    "classifier": predict_classifier,
    "average": predict_average,
    "default graph": build_graph_system("sgml"),
}
NO_FALLBACK = {"graph, no fallback": build_graph_system("sgml", folds=0)}
ALTERNATIVES = {
    "LabelSpreading": predict_label_spreading,
    "hybrid": build_graph_system("gml-hybrid", folds=0),
    "paper's graph": build_graph_system("sgml-paper", folds=0),
}
UNSUPERVISED = {
    "lexicon": build_graph_system("gml-lexicon", folds=0),
    "clusters": build_graph_system("gml-clusters", folds=0),
}
ABLATIONS = {
    "no neighbors": build_graph_system("sgml-paper", folds=0, neighbors=0),
    "no Siamese": build_graph_system("sgml-paper", folds=0, partners=0),
    "no discourse": build_graph_system("sgml-paper", folds=0, discourse=False),
}
SENSITIVITY = {
    f"kn={neighbors}, ks={partners}": build_graph_system(
        "sgml-paper", folds=0, neighbors=neighbors, partners=partners
    )
    for neighbors, partners in [(3, 3), (5, 5), (7, 3), (7, 7), (9, 3), (9, 9)]
}
