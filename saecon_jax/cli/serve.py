"""The `saecon serve` command. It imports the service lazily, since every command imports it."""

import os
from argparse import Namespace

from saecon_jax.cli import arguments as flags


def add_serve_arguments(parser: flags.Parser) -> None:
    """Adds the model's flags, and a flag for each setting of the service."""
    from saecon_jax.service.config import API_KEY_VARIABLE, ServiceConfig

    parser.epilog = f"If {API_KEY_VARIABLE} is set, clients must send it as a bearer token."
    flags.add_model_flags(parser)
    for name, field in ServiceConfig.model_fields.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            metavar="N" if field.annotation is int else "ADDRESS",
            default=field.default,
            help=f"{field.description} (default: %(default)s)",
        )


def run_serve(arguments: Namespace) -> None:
    """Serves `--model` until SIGTERM or SIGINT."""
    from saecon_jax.config.base import parse_config
    from saecon_jax.service.config import API_KEY_VARIABLE, ServiceConfig
    from saecon_jax.service.server import serve_model

    settings = {name: getattr(arguments, name) for name in ServiceConfig.model_fields}
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    config = parse_config(ServiceConfig, settings)
    serve_model(flags.get_model_name(arguments), arguments.classes, config, api_key)
