"""Flags set the keys that they set in version 0.1.0, and messages name flags."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from unittest import mock

import pytest
from pydantic import create_model

import saecon_jax
from gml_jax import Settings
from saecon_jax import graph_files
from saecon_jax.cli import build, gml_infer
from saecon_jax.cli.arguments import Parser, add_setting_flags, get_settings
from saecon_jax.cli.execution import run_command
from saecon_jax.cli.main import main
from saecon_jax.config.base import Section, list_presets
from saecon_jax.config.training import ModelConfig
from saecon_jax.errors import ErrorCode, InputError

RELEASED_FLAGS = {
    name: [line.split() for line in lines.strip().splitlines()]
    for names, lines in re.findall(
        r"\[(.+)\]([^[]+)", Path(__file__).with_name("released_flags.txt").read_text()
    )
    for name in names.split()
}
ENGINE_FLAGS = {
    "--labels-per-round=1": ("labels_per_round", 1),
    "--top-m=2": ("top_m", 2),
    "--top-k=3": ("top_k", 3),
    "--relearn-every=0.4": ("relearn_every", 0.4),
    "--warmup=5": ("warmup", 5),
    "--guess-weight=0.6": ("guess_weight", 0.6),
    "--hard-guesses": ("hard_guesses", True),
    "--no-chance-correction": ("chance_correction", False),
    "--relation-penalty=0.7": ("relation_penalty", 0.7),
    "--feature-penalty=0.8": ("feature_penalty", 0.8),
    "--score-penalty=0.9": ("score_penalty", 0.9),
    "--edge-doubt=0.1": ("edge_doubt", 0.1),
    "--feature-doubt=0.2": ("feature_doubt", 0.2),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capture_call(module, function_name, entry_point, arguments):
    """Runs a command until it calls the library function, and returns that call."""
    stop = InputError("stop", ErrorCode.INVALID_VALUE)
    with mock.patch.object(module, function_name, side_effect=stop) as function:
        entry_point(arguments)
    return function.call_args


def parse_settings(name, flags):
    if name == "build-model":
        arguments = ["fast", "--out=out", *flags]
        return capture_call(build, "load_build_config", build.main, arguments).args[1]
    if name == "gml-infer":
        arguments = ["rows.csv", "--out=out.csv", *flags]
        call = capture_call(saecon_jax, "label_aspects", gml_infer.main, arguments)
    else:
        arguments = ["train", "--model", name, "--train=rows.csv", "--out=out", *flags]
        call = capture_call(saecon_jax, "train", main, arguments)
    return call.kwargs["settings"]


@pytest.mark.parametrize("name", RELEASED_FLAGS)
@pytest.mark.parametrize("form", ["long", "short"])
def test_released_flags_set_the_same_keys(name, form):
    flags, boolean_keys = {}, []
    for key, *words in RELEASED_FLAGS[name]:
        short_flags = [word for word in words if word != "bool" and form == "short"]
        flags[key] = short_flags[0] if short_flags else f"--{key.replace('_', '-')}"
        boolean_keys += [key] * ("bool" in words)
    arguments = [word for key, flag in flags.items() for word in (flag, key)]
    assert parse_settings(name, arguments) == {key: key for key in flags}
    bare_flags = [flags[key] for key in boolean_keys]
    assert parse_settings(name, bare_flags) == dict.fromkeys(boolean_keys, True)
    negations = [flag.replace("--", "--no-") for flag in bare_flags]
    assert parse_settings(name, negations) == dict.fromkeys(boolean_keys, False)


def test_flag_may_be_spelled_with_underscores():
    settings = parse_settings("saecon", ["--sgcn.hidden_width", "a_b", "--batch_size=c_d"])
    assert settings == {"sgcn.hidden_width": "a_b", "training.batch_size": "c_d"}


@pytest.mark.parametrize("name", list_presets())
def test_train_accepts_every_preset(name):
    assert parse_settings(name, ["--seed=1"]) == {"seed": "1"}


def test_new_setting_removes_no_short_flag():
    section = create_model("Extra", __base__=Section, max_tokens=(int, 1))
    schema = create_model("Config", __base__=ModelConfig, extra=(section, section()))
    add_setting_flags(parser := Parser(), schema)
    assert get_settings(parser.parse_args(["--max-tokens=8"])) == {"encoder.max_tokens": "8"}


def test_engine_flags_set_the_engine_section():
    expected = {f"engine.{name}": value for name, value in ENGINE_FLAGS.values()}
    assert parse_settings("gml-infer", ENGINE_FLAGS) == expected


def test_graph_flags_are_arguments_of_label_graph():
    files = {name: f"{name}.csv" for name in ("nodes", "edges", "features", "embeddings")}
    arguments = [f"--{name}={path}" for name, path in files.items()]
    arguments += ["--neighbors=2", "--max-distance=0.5", "--class-prior", "a=1", "b=2"]
    arguments += ["--strengths=near=3", "--out=out.csv", *ENGINE_FLAGS]
    options = {"neighbors": 2, "max_distance": 0.5, "class_prior": {"a": 1, "b": 2}}
    options |= {"strengths": {"near": 3}, "encoding": None}
    call = capture_call(graph_files, "label_graph", gml_infer.main, arguments)
    assert call.kwargs == files | options | dict(ENGINE_FLAGS.values())


def test_help_shows_the_default_of_each_engine_setting(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        gml_infer.main(["--nodes", "nodes.csv", "--help"])
    help_text = capsys.readouterr().out
    for field in fields(Settings):
        suffix = "" if field.default is None else f" (default: {field.default})"
        assert f"{field.metadata['help']}{suffix}\n" in help_text


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ("resume", "--resume"),
        ("text_column", "--text-column"),
        ("columns.entity_a", "--entity-a-column"),
        ("training.dev_share", "--training.dev-share"),
        ("engine.top_m", "--top-m"),
        ("address", "--ray"),
        ("no_such_flag", "`no_such_flag`"),
    ],
)
def test_error_prints_a_parameter_as_its_flag(parameter, expected, capsys):
    parser = Parser()
    if expected.startswith("--"):
        parser.add_argument(expected)
    error = InputError(f"see\n`{parameter}`", ErrorCode.INVALID_VALUE, location="`resume`.csv")
    assert run_command(mock.Mock(side_effect=error), parser) == 1
    assert capsys.readouterr().err == f"error: `resume`.csv: see {expected}\n"


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("main", ["--help"]),
        ("main", ["predict", "--help"]),
        ("main", ["serve", "--help"]),
        ("gml_infer", ["--help"]),
    ],
)
def test_help_imports_no_heavy_library(module, arguments):
    script = (
        f"import atexit, sys; from saecon_jax.cli.{module} import main;"
        "atexit.register(lambda: print({'fastapi', 'jax', 'polars', 'spacy'} & set(sys.modules)));"
        f"main({arguments})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_train_parses_its_flags_before_the_backend_is_initialized():
    """`jax.distributed.initialize` fails after that."""
    script = (
        "import atexit; from jax._src import xla_bridge; from saecon_jax.cli.main import main;"
        "atexit.register(lambda: print(xla_bridge.backends_are_initialized()));"
        "main(['train', '--help'])"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "--sgcn.layers" in stdout
    assert stdout.endswith("False\n")
