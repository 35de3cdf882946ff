"""Compares supervised GML, in the paper's configuration, with the paper's trained baselines.

    SAECON_DATA=directory python -m benchmarks.sentiment.comparison --out out/baselines

Each run stores its scores in `results/`, so a second call skips it, and resumes an interrupted
one. The docs show the results that are copied to `benchmarks/sentiment/recorded/`.
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import saecon_jax
from benchmarks.comparison.runs import describe_hardware, get_commit
from benchmarks.sentiment.experiments import BINARY_CLASSES, CATEGORIES, TERMS
from docs.reference import format_table
from saecon_jax.api.labeling import evaluate_graph
from saecon_jax.cli.execution import run_command
from saecon_jax.datasets.catalog import load_corpus_table
from saecon_jax.models.registry import resolve_config
from saecon_jax.models.storage import load_metadata
from saecon_jax.optimization.loop import METRICS_FILE
from saecon_jax.runtime.cache import atomic_write


class System(NamedTuple):
    """A preset's datasets, the setting that takes its post-trained encoder, and its graph."""

    datasets: tuple[str, ...]
    post_trained_key: str | None = None
    has_graph: bool = False


SYSTEMS = {
    "bert-spc": System(TERMS + CATEGORIES),
    "aen": System(TERMS + CATEGORIES),
    "lcf": System(TERMS + CATEGORIES),
    "bert-pt": System(TERMS + CATEGORIES, "encoder.name"),
    "bat": System(TERMS + CATEGORIES, "encoder.name"),
    "ph-sum": System(TERMS + CATEGORIES, "encoder.name"),
    "rgat": System(TERMS),
    "roberta-mlp": System(TERMS),
    "bert-pair-qa": System(CATEGORIES),
    "bert-pair-nli": System(CATEGORIES),
    "qacg": System(CATEGORIES),
    "gml-hybrid": System(TERMS, has_graph=True),
    "sgml-paper": System(TERMS, "siamese.encoder", has_graph=True),
    "sgml-paper-categories": System(CATEGORIES, "encoder.name", has_graph=True),
}
PUBLISHED_ACCURACY = {
    "aen": {"restaurants14": 83.1, "laptops14": 79.9},
    "bert-pt": {"restaurants14": 85.0, "laptops14": 78.1},
    "bat": {"restaurants14": 86.0, "laptops14": 79.4},
    "ph-sum": {"restaurants14": 86.4, "laptops14": 79.6},
    "rgat": {"restaurants14": 86.7, "laptops14": 82.3},
    "roberta-mlp": {"restaurants14": 87.4, "laptops14": 83.8},
}
"""With three classes and a base-size encoder, as each model's authors report it."""

_SMALL_POST_TRAINING = {"step_tokens": 512, "learning_rate": 1e-4}
_SMALL_PERTURBATION = 1.0
"""With BAT's norm of 5, MiniLM's training loss stays at the class prior's for an epoch."""
_COLUMNS = (
    "Dataset",
    "Classes",
    "System",
    "Encoder",
    "Epochs",
    "Seeds",
    "Dev",
    "Test",
    "Published",
)


def build_settings(name: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    """Returns the overrides of the preset `name`, and first post-trains its encoder if needed."""
    settings: dict[str, Any] = {"seed": seed}
    if options.small_encoder:  # The presets' learning rates are too low for it.
        small = resolve_config("sgml-small", None).model_dump()
        settings |= {f"{s}.{k}": v for s in ("training", "encoder") for k, v in small[s].items()}
        settings["encoder.name"] = options.small_encoder
        if resolve_config(name, None).model_dump().get("classifier", {}).get("perturbation"):
            settings["classifier.perturbation"] = _SMALL_PERTURBATION
    if options.epochs:
        settings["training.epochs"] = options.epochs
    if options.binary:
        settings["data.classes"] = BINARY_CLASSES
    if key := SYSTEMS[name].post_trained_key:
        encoder = resolve_config(name, None, settings).encoder.name
        directory = saecon_jax.post_train(
            out=options.out / "encoders" / Path(encoder).name,
            encoder=encoder,
            dataset=options.corpus,
            settings={"max_steps": options.post_training_steps}
            | (_SMALL_POST_TRAINING if options.small_encoder else {}),
            resume=True,
        )
        settings[key] = str(directory)
    return settings


def measure_run(name: str, dataset: str, seed: int, options: argparse.Namespace) -> None:
    """Trains one system, or resumes, and stores its scores with everything that determines them."""
    run_name = f"{dataset}-{name}-{seed}"
    if (path := options.out / "results" / f"{run_name}.json").exists():
        return
    settings, system = build_settings(name, seed, options), SYSTEMS[name]
    directory = options.out / "models" / run_name
    predictor = saecon_jax.train(
        model=name, dataset=dataset, settings=settings, out=directory, resume=True
    )
    model, test = predictor.model, load_corpus_table(dataset, "test")
    metrics, post_training = (directory / model.run_name / METRICS_FILE).read_text(), None
    if system.post_trained_key:
        metadata = load_metadata(Path(settings.pop(system.post_trained_key)))
        post_training = {"corpus": options.corpus, "config": metadata.config, **metadata.selected}
    result = {
        "system": name,
        "dataset": dataset,
        "classes": len(predictor.pipeline.sentiment_classes),
        "encoder": options.small_encoder or resolve_config(name, None).encoder.name,
        "epochs": json.loads(metrics.splitlines()[-1])["epoch"],
        "settings": settings,
        "post_training": post_training,
        "hardware": describe_hardware(),
        "commit": get_commit(),
        "dev": model.metadata.selected.get(model.run_name, model.metadata.selected)["dev"],
        "classifier": predictor.evaluate(test),
        "graph": evaluate_graph(test, predictor) if system.has_graph else None,
    }
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(result) + "\n")


def format_comparison(results_directory: Path) -> str:
    """Formats the stored results in percent, as means over the seeds."""
    groups: dict[tuple, list[dict[str, Any]]] = {}
    for path in results_directory.glob("*.json"):
        result = json.loads(path.read_text())
        key = result["dataset"], result["classes"], list(SYSTEMS).index(result["system"])
        groups.setdefault((*key, result["encoder"], result["epochs"]), []).append(result)
    return format_table(
        _COLUMNS, [row for key in sorted(groups) for row in _format_rows(groups[key])]
    )


def _format_rows(results: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Yields the classifier's row, and then the graph's if there is one."""

    def format_mean(part: str, metric: str) -> str:
        return f"{100 * np.mean([result[part][metric] for result in results]):.1f}"

    first = results[0]
    name, encoder = first["system"], Path(first["encoder"]).name
    if first["post_training"]:
        scope = "Siamese " * (SYSTEMS[name].post_trained_key == "siamese.encoder")
        encoder += f", {scope}post-trained"
    published = PUBLISHED_ACCURACY.get(name, {}) if first["classes"] == 3 else {}
    for part in ("classifier", "graph") if first["graph"] else ("classifier",):
        yield [
            first["dataset"],
            str(first["classes"]),
            f"`{name}`, {part}" if first["graph"] else f"`{name}`",
            encoder,
            str(first["epochs"]),
            str(len(results)),
            format_mean("dev", "accuracy") if part == "classifier" else "",
            f"{format_mean(part, 'accuracy')} / {format_mean(part, 'macro_f1')}",
            str(published.get(first["dataset"], "")),
        ]


def main(options: argparse.Namespace) -> None:
    for seed, dataset, name in product(options.seeds, options.datasets, options.systems):
        if dataset in SYSTEMS[name].datasets:
            measure_run(name, dataset, seed, options)
    print(format_comparison(options.out / "results"))


def build_parser() -> argparse.ArgumentParser:
    datasets = TERMS + CATEGORIES
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_flag = parser.add_argument
    add_flag("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    add_flag("--datasets", nargs="+", choices=datasets, default=datasets)
    add_flag("--seeds", nargs="+", type=int, default=[0])
    add_flag("--binary", action="store_true", help="leave out neutral rows, as the GML paper does")
    add_flag("--small-encoder", help="replaces every encoder, and every recipe by sgml-small's")
    add_flag("--epochs", type=int, help="replaces every recipe's")
    add_flag("--corpus", default="all", help="the reviews for post-training")
    add_flag("--post-training-steps", type=int, help="default: three epochs")
    add_flag("--out", type=Path, default=Path("out/baselines"), help="new for each set of flags")
    return parser


if __name__ == "__main__":
    raise SystemExit(run_command(partial(main, build_parser().parse_args())))
