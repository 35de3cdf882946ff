"""Which runs make up each table and figure, with the paper's scores (Li et al., 2021)."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.comparison.runs import Run

Scores = tuple[float, float, float, float]
"""Micro-F1, and F1 on better, worse and none."""

EVALUATION_TABLES = ("test", "pixie-val", "cameras")


class Row(NamedTuple):
    """A table row. `run` is None if it cannot be run."""

    label: str
    run: Run | None
    paper: Scores | None = None


def _build_variant(name: str, flags: str) -> Run:
    return Run(name, f"--config saecon-paper {flags}")


def _build_baseline(model: str) -> Run:
    return Run(model, f"--model {model}")


def _build_preset(name: str, flags: str) -> Run:
    return Run(name, flags, seed_count=3, scored_on=(*EVALUATION_TABLES, "pixie-train"))


SMALL = _build_preset("saecon-small", "--config saecon-small")
PAPER = Run("saecon-paper", "--config saecon-paper", seed_count=3, scored_on=EVALUATION_TABLES)
_PUBLISHED = (86.74, 77.10, 54.08, 92.64)
_NO_REVERSAL = Row(
    "without reversal", _build_variant("no-reversal", "--no-domain"), (86.53, 76.16, 49.77, 92.93)
)


def list_tables(glove: Path | None) -> dict[str, list[Row]]:
    """Returns each table's rows. The first row is the reference of the paired tests."""

    def build_glove_run(name: str, flags: str) -> Run | None:
        return None if glove is None else Run(name, f"{flags} --word-vectors {glove}")

    by_pair = {"train": "pairs-train", "scored_on": ("pairs-test",)}
    return {
        "best": [
            Row("`saecon`", _build_preset("saecon", "--model saecon")),
            Row(
                "`fine-tuned`, the plain encoder", _build_preset("fine-tuned", "--model fine-tuned")
            ),
            Row("`saecon-small`", SMALL),
            Row("`saecon-paper`", PAPER),
        ],
        "pairs": [
            Row("`saecon`", Run("saecon-pairs", "--model saecon", **by_pair)),
            Row("`saecon-small`", Run("saecon-small-pairs", SMALL.flags, **by_pair)),
        ],
        "table2": [
            Row("SAECON-B", PAPER, _PUBLISHED),
            Row("SAECON-G", build_glove_run("saecon-g", PAPER.flags), (83.78, 71.06, 45.90, 91.05)),
            Row("ED-GAT-B", _build_baseline("ed-gat"), (85.42, 71.65, 47.29, 92.34)),
            Row(
                "ED-GAT-G",
                build_glove_run("ed-gat-g", "--model ed-gat"),
                (82.73, 70.23, 43.30, 89.84),
            ),
            Row("AvgWE-B", _build_baseline("avgwe"), (77.64, 53.94, 26.88, 87.47)),
            Row(
                "AvgWE-G", build_glove_run("avgwe-g", "--model avgwe"), (76.32, 48.28, 20.12, 86.34)
            ),
            Row("BERT-CLS", _build_baseline("bert-cls"), (83.12, 69.62, 50.37, 89.84)),
            Row("SVM-Tree", _build_baseline("svm-tree"), (68.12, 53.35, 13.90, 78.13)),
            Row("SE-XGB", _build_baseline("se-xgb"), (85.00, 75.00, 43.00, 92.00)),
            Row("SE-Lin", _build_baseline("se-lin"), (79.31, 62.71, 37.61, 88.42)),
            Row("Majority", _build_baseline("majority"), (68.95, 0.0, 0.0, 81.62)),
        ],
        "table3": [
            Row("SAECON", PAPER, _PUBLISHED),
            Row(
                "without the BiLSTM",
                _build_variant("no-bilstm", "--no-bilstm"),
                (85.21, 72.94, 43.86, 92.63),
            ),
            Row(
                "without the SGCN",
                _build_variant("no-sgcn", "--no-sgcn"),
                (86.53, 76.22, 51.38, 92.24),
            ),
            _NO_REVERSAL,
            Row(
                "without the analyzer",
                _build_variant("no-analyzer", "--no-analyzer"),
                (85.97, 74.82, 52.44, 92.45),
            ),
        ],
        "table4": [
            Row("directed and gated", PAPER, _PUBLISHED),
            Row(
                "gated", _build_variant("undirected", "--no-directed"), (86.18, 75.72, 49.78, 92.40)
            ),
            Row("directed", _build_variant("ungated", "--no-gated"), (85.35, 74.03, 43.27, 92.34)),
            Row(
                "neither",
                _build_variant("undirected-ungated", "--no-directed --no-gated"),
                (85.35, 73.39, 35.78, 93.04),
            ),
        ],
        "table5": [
            Row("weighted loss", PAPER, _PUBLISHED),
            Row(
                "no remedy",
                _build_variant("unweighted", "--no-weighted-loss"),
                (85.97, 73.80, 46.15, 92.90),
            ),
            Row(
                "flipping",
                _build_variant("flipped", "--no-weighted-loss --flip"),
                (84.93, 73.07, 42.45, 91.99),
            ),
            Row(
                "upsampling",
                _build_variant("upsampled", "--no-weighted-loss --upsample"),
                (85.83, 73.11, 46.36, 92.95),
            ),
        ],
        "figure4": [
            Row("SAECON", PAPER, _PUBLISHED),
            _NO_REVERSAL,
            Row(
                "pretrained, frozen analyzer",
                _build_variant("fixed-analyzer", "--pretrain-epochs 5"),
            ),
        ],
    }


_WIDTHS = "--bilstm.width {0} --sgcn.width {0} --analyzer.width {0}"
_SWEEPS = {
    "figure2": {
        "learning rate": ("--learning-rate {}", "5e-4", ["1e-4", "2e-4", "5e-4", "1e-3", "2e-3"]),
        "width": (_WIDTHS, "240", ["60", "120", "240", "360", "480"]),
        "L2": ("--l2 {}", "1e-4", ["1e-6", "1e-5", "1e-4", "1e-3", "1e-2"]),
        "SGCN layers": ("--sgcn.layers {}", "2", ["1", "2", "3", "4", "5"]),
    },
    "figure3": {
        "batch ratio": ("--batch-ratio {}", "1:1", ["3:1", "2:1", "1:1", "2:3", "1:2", "1:5"]),
    },
}


def list_sweeps(short: bool) -> dict[str, dict[str, list[Row]]]:
    """Returns each figure's panels. A `short` sweep has two values, and one epoch on few rows."""

    def build_row(panel: str, flags: str, value: str, default: str) -> Row:
        name = f"{panel}-{value}".replace(" ", "-").replace(":", "to").lower()
        run = PAPER if value == default else _build_variant(name, flags.format(value))
        if short:
            run = Run(
                f"short-{run.name}", f"{run.flags} --epochs 1", 1, "short-train", ("short-test",)
            )
        return Row(value, run, _PUBLISHED if value == default else None)

    return {
        figure: {
            panel: [
                build_row(panel, flags, v, default)
                for v in ([values[0], default] if short else values)
            ]
            for panel, (flags, default, values) in panels.items()
        }
        for figure, panels in _SWEEPS.items()
    }
