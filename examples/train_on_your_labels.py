"""Trains the built-in model on a few labels, and scores both models on held-out rows."""

from pathlib import Path

import polars as pl

import saecon_jax

rows = pl.read_csv(Path(__file__).parent / "data/aspects.csv")
held_out, train = rows[:15], rows[15:]

trained = saecon_jax.train(model="fast", train=train, out="out/trained")
scores = {
    "built-in": saecon_jax.load().evaluate(held_out),
    "trained": trained.evaluate(held_out),
}
for name, report in scores.items():
    print(f"{name}: {report['accuracy']:.0%} accuracy")
