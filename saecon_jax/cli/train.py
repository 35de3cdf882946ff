"""`saecon train`."""

import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import saecon_jax
from saecon_jax.cli import arguments as flags
from saecon_jax.cli.arguments import Parser
from saecon_jax.errors import ErrorCode, InputError

if TYPE_CHECKING:
    from saecon_jax.config.base import Section


def add_train_arguments(parser: Parser, argv: Sequence[str]) -> None:
    """Adds the flags of `train`, with the settings of the model that `argv` names."""
    from saecon_jax.config.base import list_presets

    presets = list(list_presets())
    parser.usage = "%(prog)s --model NAME (--dataset NAME | --train FILE) --out DIR [options]"
    parser.epilog = "Each model has its own settings: try --model sgml --help."
    parser.add_argument(
        "--model",
        metavar="NAME",
        choices=presets,
        help="fast or accurate to adjust a built-in model, saecon for comparisons, sgml for "
        f"aspects; the presets are {', '.join(presets)}",
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file, or a preset")
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("--dataset", metavar="NAME", help="a public corpus, such as laptops14")
    data.add_argument("--train", metavar="FILE", help="a table with a label column")
    parser.add_argument("--dev", metavar="FILE", help="rows on which the best epoch is selected")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new directory for the model")
    parser.add_argument("--resume", action="store_true", help="continue the run that is in --out")
    add_flag = parser.add_argument_group("several hosts, which share --out").add_argument
    add_flag("--coordinator", metavar="ADDRESS:PORT", help="host 0's address and a free port on it")
    add_flag("--hosts", metavar="N", type=int, help="the number of hosts that run this command")
    add_flag("--host", metavar="N", type=int, help="this host's index, from 0")
    flags.add_column_flags(parser)
    flags.add_setting_flags(parser, _find_config_class(argv))


def run_train(arguments: Namespace) -> None:
    """Trains and saves the model."""
    _initialize_hosts(arguments.coordinator, arguments.hosts, arguments.host)
    saecon_jax.train(
        out=arguments.out,
        model=arguments.model,
        train=arguments.train,
        dev=arguments.dev,
        dataset=arguments.dataset,
        config=arguments.config,
        settings=flags.get_settings(arguments),
        columns=flags.get_columns(arguments),
        encoding=arguments.encoding,
        resume=arguments.resume,
    )


def _find_config_class(argv: Sequence[str]) -> "type[Section]":
    """Returns the settings of the model that `argv` names. `train` reports an invalid name."""
    from saecon_jax.runtime.process import prepare_process

    prepare_process()  # Its garbage collector threshold shortens the next import.
    from saecon_jax.models.registry import get_model_class, read_config_values

    parser = Parser(prog="saecon train", add_help=False)
    parser.add_argument("--model", nargs="?")
    parser.add_argument("--config", nargs="?")
    arguments, _ = parser.parse_known_args(argv)
    for config in (arguments.config, None):
        with suppress(InputError):
            values, _ = read_config_values(arguments.model, config)
            return get_model_class(values["model"]).config_class
    return get_model_class(read_config_values(None, None)[0]["model"]).config_class


def _initialize_hosts(coordinator: str | None, host_count: int | None, host: int | None) -> None:
    import jax

    if (coordinator, host_count, host) == (None, None, None):
        return
    if not re.fullmatch(r".+:\d+", coordinator or "") or host not in range(host_count or 0):
        message = "give `coordinator` ADDRESS:PORT, `hosts` N, and `host` 0 to N - 1"
        raise InputError(message, ErrorCode.INVALID_VALUE, "coordinator")
    # By default, JAX listens on every interface and queries the clouds' metadata services.
    jax.distributed.initialize(
        coordinator,
        host_count,
        host,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
