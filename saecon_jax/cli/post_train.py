"""`saecon post-train`."""

from argparse import Namespace
from pathlib import Path

import saecon_jax
from saecon_jax.cli import arguments as flags
from saecon_jax.cli.arguments import Parser


def add_post_train_arguments(parser: Parser) -> None:
    """Adds the flags of `post-train`."""
    from saecon_jax.config.post_training import PostTrainingConfig

    parser.usage = "%(prog)s (FILE | --dataset NAME) --encoder NAME --out DIR [options]"
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        help="a table, a .txt file with one review per line, or a directory",
    )
    data.add_argument(
        "--dataset", metavar="NAME", help="public unlabeled reviews: all, amazon-electronics, ..."
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="a new directory for the encoder"
    )
    parser.add_argument("--resume", action="store_true", help="continue the run that is in --out")
    parser.add_argument(
        "--text-column", metavar="NAME", default="text", help="the reviews' column (default: text)"
    )
    flags.add_setting_flags(parser, PostTrainingConfig)


def run_post_train(arguments: Namespace) -> None:
    """Post-trains and saves the encoder."""
    saecon_jax.post_train(
        None if arguments.file is None else Path(arguments.file),
        out=arguments.out,
        dataset=arguments.dataset,
        settings=flags.get_settings(arguments),
        text_column=arguments.text_column,
        encoding=arguments.encoding,
        resume=arguments.resume,
    )
