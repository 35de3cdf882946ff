"""The systems and data of each experiment, and the store of their predictions."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import saecon_jax
from benchmarks.sentiment import systems
from benchmarks.sentiment.systems import System, load_memoized
from saecon_jax import Predictor
from saecon_jax.config.base import read_config
from saecon_jax.datasets.catalog import load_corpus_table
from saecon_jax.datasets.classes import drop_labels
from saecon_jax.io.inputs import open_table
from saecon_jax.io.table import Table
from saecon_jax.io.writers import write_table
from saecon_jax.models.storage import is_finished
from saecon_jax.schema import Task

TERMS = ("restaurants14", "restaurants15", "restaurants16", "laptops14")
CATEGORIES = (
    *(f"restaurants{year}-categories" for year in (14, 15, 16)),
    *("laptops15", "laptops16", "sentihood"),
)
BASELINES = {
    "restaurants14": ("roberta-mlp", "bert-spc", "lcf"),
    "laptops14": ("roberta-mlp", "bert-spc", "lcf"),
    "restaurants14-categories": ("bert-pair-qa", "bert-pair-nli"),
}
BINARY_CLASSES = ["negative", "positive"]
FEW_LABEL_COUNT = 200

ModelLoader = Callable[..., Predictor]


class Store:
    """A directory for each table, dataset and seed, with its models and a file for each system."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def get_loader(
        self, table: str, dataset: str, seed: int, config: str, **training: Any
    ) -> ModelLoader:
        """Returns a function that loads the model, and first trains it if necessary."""
        directory = self._root / table / dataset / f"seed{seed}" / config

        def load_model(classes: list[str] | None = None) -> Predictor:
            if not is_finished(directory):
                settings = {"seed": seed} | training.pop("settings", {})
                data = training or {"dataset": dataset}
                saecon_jax.train(
                    config=config, out=directory, resume=True, settings=settings, **data
                )
            return load_memoized(directory, classes)

        return load_model

    def run_systems(
        self,
        run_key: tuple[str, str, int],
        selected_systems: Mapping[str, System],
        load_model: ModelLoader,
        test: Table,
        labeled_mask: np.ndarray | None = None,
    ) -> None:
        """Runs the systems that have no stored predictions, on the labels in `labeled_mask`."""
        table, dataset, seed = run_key
        is_hidden = pl.Series(np.ones(len(test), bool) if labeled_mask is None else ~labeled_mask)
        inputs = test.with_columns(label=test.get_strings("label").set(is_hidden, None))
        expected = pl.DataFrame({"row": range(len(test)), "label": test.get_strings("label")})
        expected = expected.with_columns(
            group=test.get_strings("review_id").fill_null(test.get_strings("text")).rank("dense"),
            mixed=pl.col("label").n_unique().over(test.get_strings("text")) > 1,
            table=pl.lit(table),
            dataset=pl.lit(dataset),
            seed=pl.lit(seed),
        )
        load_cached = cache(load_model)
        for name, system in selected_systems.items():
            path = self._root / table / dataset / f"seed{seed}" / f"{name}.parquet"
            if not path.exists():
                predictions = expected.hstack(system(load_cached(), inputs)).with_columns(
                    system=pl.lit(name)
                )
                write_table(predictions.filter(is_hidden), path)

    def read_predictions(self) -> pl.DataFrame:
        files = sorted(self._root.glob("*/*/seed*/*.parquet"))
        return pl.concat([pl.read_parquet(file, glob=False) for file in files], how="diagonal")


def run_three_class(store: Store, dataset: str, seed: int) -> None:
    load_model = store.get_loader("three-class", dataset, seed, "sgml")
    test = load_corpus_table(dataset, "test")
    store.run_systems(
        ("three-class", dataset, seed), systems.DEFAULT | systems.NO_FALLBACK, load_model, test
    )


def run_binary(store: Store, dataset: str, seed: int) -> None:
    selected_systems = systems.DEFAULT | systems.NO_FALLBACK | systems.ALTERNATIVES
    if dataset in TERMS:
        selected_systems |= systems.ABLATIONS | systems.SENSITIVITY
    if seed == 0:  # They are deterministic.
        selected_systems |= systems.UNSUPERVISED
    store.run_systems(
        ("binary", dataset, seed),
        selected_systems,
        _get_binary_loader(store, dataset, seed),
        _load_binary_table(dataset, "test"),
    )


def run_baselines(store: Store, dataset: str, seed: int) -> None:
    """Uses the encoder, learning rate and batch size of `sgml-small`, and seed 0 only."""
    small = read_config("sgml-small")[1]
    settings = {
        f"{part}.{k}": v for part in ("training", "encoder") for k, v in small[part].items()
    }
    for name in BASELINES[dataset] if seed == 0 else ():
        load_model = store.get_loader(
            "binary", dataset, seed, name, settings=settings | {"data.classes": BINARY_CLASSES}
        )
        store.run_systems(
            ("binary", dataset, seed),
            {name: systems.predict_classifier},
            load_model,
            _load_binary_table(dataset, "test"),
        )


def run_few_labels(store: Store, dataset: str, seed: int) -> None:
    """Samples whole reviews or sentences, as a person would label them."""
    table = _load_binary_table(dataset, "train")
    groups = (
        table.get_strings("review_id").fill_null(table.get_strings("text")).rank("dense").to_numpy()
    )
    ranks = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    train = table.take(np.argsort(ranks, kind="stable")[:FEW_LABEL_COUNT])
    load_model = store.get_loader("few-labels", dataset, seed, "sgml-small", train=train)
    selected_systems = systems.DEFAULT | systems.NO_FALLBACK
    store.run_systems(
        ("few-labels", dataset, seed),
        selected_systems,
        load_model,
        _load_binary_table(dataset, "test"),
    )


def run_new_domain(store: Store, config: str, seed: int) -> None:
    """Runs a restaurant model on product reviews, 200 of which have a label."""
    if config == "sgml":
        load_model = store.get_loader("three-class", "restaurants14", seed, config)
    else:
        load_model = _get_binary_loader(store, "restaurants14", seed)
    file = Path(os.environ["SAECON_DATA"]) / "unseen" / "product-aspects.csv"
    test = open_table(file, [Task.ASPECT])[0]
    labeled_mask = np.random.default_rng(seed).permutation(len(test)) < FEW_LABEL_COUNT
    store.run_systems(
        ("new-domain", config, seed),
        systems.DEFAULT,
        lambda: load_model(BINARY_CLASSES),
        test,
        labeled_mask,
    )


def run_shuffled_labels(store: Store, dataset: str, seed: int) -> None:
    """Passes the true or shuffled labels to the systems, as `saecon evaluate` does."""
    test, load_model = _load_binary_table(dataset, "test"), _get_binary_loader(store, dataset, seed)

    def build_system(labels: pl.Series) -> System:
        def predict(_: Predictor, table: Table) -> pl.DataFrame:
            table = table.with_columns(label=labels)
            graph = saecon_jax.label_aspects(table, load_model(), ignore_labels=True).results
            return graph.select("prediction", classifier=load_model().predict(table)["prediction"])

        return predict

    labels = test.get_strings("label")
    selected_systems = {
        "true": build_system(labels),
        "shuffled": build_system(labels.shuffle(seed)),
    }
    store.run_systems(("shuffled", dataset, seed), selected_systems, load_model, test)


def _get_binary_loader(store: Store, dataset: str, seed: int) -> ModelLoader:
    return store.get_loader(
        "binary", dataset, seed, "sgml-small", settings={"data.classes": BINARY_CLASSES}
    )


def _load_binary_table(dataset: str, split: Any) -> Table:
    return drop_labels(load_corpus_table(dataset, split), ["neutral"])


EXPERIMENTS: dict[str, tuple[Callable[[Store, str, int], None], tuple[str, ...]]] = {
    "binary": (run_binary, (*TERMS, *CATEGORIES)),
    "baselines": (run_baselines, tuple(BASELINES)),
    "few-labels": (run_few_labels, ("restaurants14", "laptops14", "laptops16")),
    "shuffled": (run_shuffled_labels, ("restaurants16",)),
    "three-class": (run_three_class, ("restaurants14", "laptops14")),
    "new-domain": (run_new_domain, ("sgml-small", "sgml")),
}
