"""Inputs for the golden outputs of the built-in models, run through the public API only.

The expected tables beside this file are in float32. Record them again only together with
new weights: `python -m tests.golden.cases`.
"""

from pathlib import Path

import jax
import polars as pl

import saecon_jax

DIRECTORY = Path(__file__).parent
SAMPLES = DIRECTORY.parents[1] / "examples" / "data"
MODELS = ("fast", "accurate")

_FILLER = "We unpacked it on a rainy day and read the leaflet twice. " * 6
_RUN_ON = "and then we waited for the parcel " * 45
_ASPECTS = [
    ("The left hinge is solid, but the right hinge squeaks.", "hinge", None),
    ("The left hinge is solid, but the right hinge squeaks.", "hinge", 39),
    ("  The   pure\u0301e\twas\nlumpy ,  the TEA was superb. ", "pur\u00e9e", None),
    ("  The   pure\u0301e\twas\nlumpy ,  the TEA was superb. ", "tea", None),
    ("\U0001f389 Gorgeous strap/buckle,uselessmanual", "manual", 31),
    (f"{_FILLER}The nozzle clogs daily. {_FILLER}", "nozzle", None),
    (f"{_RUN_ON}and the courier was rude {_RUN_ON}", "courier", None),
    ("The fan is loud.", "cable", None),
    ("The fan is loud.", "fan", 0),
    ("   ", "fan", None),
]
_COMPARISONS = [
    ("Tern 3 Max outlasts Tern 3, and Tern 3 Max costs less.", "Tern 3", "Tern 3 Max"),
    ("Tern 3 Max outlasts Tern 3, and Tern 3 Max costs less.", "Tern 3 Max", "Tern 3"),
    (f"{_FILLER}Halden is far slower than Osk. {_FILLER}", "Halden", "Osk"),
    (f"Halden {_RUN_ON} Osk", "Halden", "Osk"),
    ("Halden beats halden.", "Halden", "HALDEN"),
]


def predict_aspects(model):
    edge_cases = pl.DataFrame(_ASPECTS, ["text", "aspect", "aspect_start"], orient="row")
    rows = pl.concat([pl.read_csv(SAMPLES / "aspects.csv")[:30], edge_cases], how="diagonal")
    return {"aspects": model.predict(rows).drop("text")}


def predict_comparisons(model):
    edge_cases = pl.DataFrame(_COMPARISONS, ["text", "entity_a", "entity_b"], orient="row")
    rows = pl.concat([pl.read_csv(SAMPLES / "comparisons.csv")[:30], edge_cases], how="diagonal")
    return {"comparisons": model.predict(rows).drop("text")}


def mine_reviews(model):
    mined = model.mine(pl.read_csv(SAMPLES / "reviews.csv")[:24])
    names = ("aspects", "comparisons", "documents", "ranking")
    return {f"mined-{name}": getattr(mined, name).drop("text", strict=False) for name in names}


def infer_labels(model):
    rows = pl.read_csv(SAMPLES / "aspects.csv")
    rows = rows.with_columns(pl.when(pl.int_range(pl.len()) < 20).then("label"))
    result = saecon_jax.label_aspects(rows, model, settings={"graph.fallback": False})
    return {"gml-infer": result.predictions().drop("text", "round", "label_next")}


CASES = (predict_aspects, predict_comparisons, mine_reviews, infer_labels)

if __name__ == "__main__":
    with jax.default_matmul_precision("float32"):
        for model_name in MODELS:
            loaded = saecon_jax.load(model_name)
            for case in CASES:
                for name, table in case(loaded).items():
                    table.write_csv(DIRECTORY / f"{model_name}-{name}.csv", float_precision=6)
