"""The settings and the table of the comparison with the GML paper's baselines."""

import json

import pytest

import saecon_jax
from benchmarks.sentiment.comparison import SYSTEMS, build_parser, build_settings, format_comparison
from saecon_jax.models.registry import resolve_config


@pytest.mark.parametrize("name", SYSTEMS)
def test_small_encoder_gives_every_system_one_recipe(name, monkeypatch):
    monkeypatch.setattr(saecon_jax, "post_train", lambda **arguments: "small")
    options = build_parser().parse_args(["--small-encoder", "small", "--binary"])
    config = resolve_config(name, None, build_settings(name, 0, options))
    expected = resolve_config("sgml-small", None, {"encoder.name": "small"})
    assert config.training == expected.training
    assert config.encoder == expected.encoder


def test_table_averages_seeds_and_shows_published_scores_for_three_classes_only(tmp_path):
    for index, (class_count, accuracy) in enumerate([(3, 0.7), (3, 0.8), (2, 0.9)]):
        scores = {"accuracy": accuracy, "macro_f1": 0.5}
        result = {"system": "aen", "dataset": "laptops14", "classes": class_count, "epochs": 4}
        result |= {"encoder": "a/b", "post_training": None, "graph": None}
        result |= {"dev": scores, "classifier": scores}
        (tmp_path / f"{index}.json").write_text(json.dumps(result))
    assert format_comparison(tmp_path).splitlines()[2:] == [
        "| laptops14 | 2 | `aen` | b | 4 | 1 | 90.0 | 90.0 / 50.0 |  |",
        "| laptops14 | 3 | `aen` | b | 4 | 2 | 75.0 | 75.0 / 50.0 | 79.9 |",
    ]
