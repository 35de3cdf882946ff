"""The `bin/build-model` command."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from saecon_jax.cli import arguments as flags
from saecon_jax.cli.execution import run_command
from saecon_jax.config.base import list_presets
from saecon_jax.training.building import BuildConfig, build_model, load_build_config


def main(argv: Sequence[str] | None = None) -> int:
    """Builds the model that `argv` names, and returns the exit status."""
    parser = flags.Parser(
        prog="build-model", description="Rebuilds a built-in model from the public corpora."
    )
    parser.add_argument(
        "name", metavar="NAME", help=f"{', '.join(list_presets('build'))} or a TOML file"
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory for the model")
    parser.add_argument("--resume", action="store_true", help="continue the run that is in --out")
    flags.add_setting_flags(
        parser, BuildConfig, ("seed", "start", "teacher", "network.", "training.")
    )
    arguments = parser.parse_args(argv)
    return run_command(partial(_run_build, arguments), parser)


def _run_build(arguments: Namespace) -> None:
    config = load_build_config(arguments.name, flags.get_settings(arguments))
    build_model(config, Path(arguments.out).expanduser(), resume=arguments.resume)
