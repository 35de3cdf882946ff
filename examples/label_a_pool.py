"""Uses a few labels as evidence for the other rows, with no training."""

from pathlib import Path

import polars as pl

import saecon_jax

rows = pl.read_csv(Path(__file__).parent / "data/aspects.csv")
pool = rows.with_columns(pl.when(pl.int_range(pl.len()) < 20).then("label"))

predictions = saecon_jax.label_aspects(pool).predictions()
accuracy = (predictions["prediction"] == rows["label"])[20:].mean()
print(f"accuracy on the unlabeled rows: {accuracy:.0%}")
