"""The tables that runs are trained and scored on, written as files that the commands can read."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from saecon_jax import load_dataset
from saecon_jax.runtime.cache import atomic_write

_SHORT_ROW_COUNT = 160


def split_by_pair() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the training rows without a fifth of the pairs, and all rows of that fifth."""
    pair = (
        pl.concat_list(pl.col("entity_a", "entity_b").str.to_lowercase()).list.sort().list.join("|")
    )
    train = load_dataset("compsent19", "train")
    all_rows = pl.concat([train, load_dataset("compsent19", "test")])
    pairs = all_rows.select(pair.unique().sort()).to_series().to_numpy()
    is_held_out = pair.is_in(
        np.random.default_rng(0).permutation(pairs)[: len(pairs) // 5].tolist()
    )
    test = all_rows.filter(is_held_out)
    return train.filter(~is_held_out & ~pl.col("text").is_in(test["text"].to_list())), test


def load_cameras() -> pl.DataFrame | None:
    """Returns Kessler and Kuhn's (2014) camera comparisons, which cannot be downloaded."""
    path = Path(os.environ.get("SAECON_DATA", "")) / "unseen" / "camera-comparisons.csv"
    return pl.read_csv(path, infer_schema=False) if path.is_file() else None


_TABLES = {
    "train": lambda: load_dataset("compsent19", "train"),
    "test": lambda: load_dataset("compsent19", "test"),
    "short-train": lambda: load_dataset("compsent19", "train").sample(_SHORT_ROW_COUNT, seed=0),
    "short-test": lambda: load_dataset("compsent19", "test").sample(_SHORT_ROW_COUNT, seed=0),
    "pairs-train": lambda: split_by_pair()[0],
    "pairs-test": lambda: split_by_pair()[1],
    "pixie-train": lambda: load_dataset("pixie", "train"),
    "pixie-val": lambda: load_dataset("pixie", "test"),
    "cameras": load_cameras,
}


def get_table_path(name: str, output_directory: Path) -> Path | None:
    """Returns the table's path, and writes it on first use. Returns None if it is unavailable."""
    path = output_directory / "data" / f"{name}.csv"
    if not path.exists():
        if (frame := _TABLES[name]()) is None:
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path:
            frame.write_csv(temporary_path)
    return path
