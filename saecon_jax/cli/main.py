"""The `saecon` command, with its subcommands `mine`, `report`, `predict` and `evaluate`."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import saecon_jax
from saecon_jax.cli import arguments as flags
from saecon_jax.cli.arguments import Parser
from saecon_jax.cli.execution import run_table_command
from saecon_jax.cli.post_train import add_post_train_arguments, run_post_train
from saecon_jax.cli.serve import add_serve_arguments, run_serve
from saecon_jax.cli.train import add_train_arguments, run_train

_HEADER_CHUNK_SIZE = 2048
"""JSON Lines has no header, so its columns are those of its first chunk."""
_SUMMARY_PARAMETERS = ("rating_column", "date_column", "date_order", "by")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the subcommand that `argv` names, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = Parser(
        prog="saecon",
        description="Which of two things does a text prefer, and how does it feel about each?",
    )
    commands = {
        "mine": (
            "find the opinions in raw reviews, and write tables of them and a report",
            _add_mine_arguments,
            _run_mine,
        ),
        "report": (
            "rebuild the summaries and the report of a mined directory from its edited tables",
            _add_report_arguments,
            _run_report,
        ),
        "predict": (
            "classify each row of a table of comparisons or aspects independently",
            _add_predict_arguments,
            _run_predict,
        ),
        "evaluate": ("score a model on labeled rows", _add_evaluate_arguments, _run_evaluate),
        "train": (
            "train a model on labeled comparisons or aspects, and save it in a directory",
            lambda subparser: add_train_arguments(subparser, argv),
            run_train,
        ),
        "post-train": (
            "adapt an encoder to raw reviews by masked language modeling, for train --encoder",
            add_post_train_arguments,
            run_post_train,
        ),
        "serve": ("serve predict and mine over HTTP", add_serve_arguments, run_serve),
    }
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments, _) in commands.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # The flags of `train` come from the models, which import Flax.
            add_arguments(subparser)
            if name not in ("report", "serve"):
                flags.add_file_flags(subparser, writes_tables=name == "predict")
    arguments = parser.parse_args(argv)
    *_, run = commands[arguments.command]
    return run_table_command(run, subparsers.choices[arguments.command], arguments)


def _add_mine_arguments(parser: Parser) -> None:
    parser.epilog = "If a run is interrupted, the same command resumes it."
    parser.add_argument(
        "file", metavar="FILE", help="a table, a .txt file with one review per line, or a directory"
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="a directory for the results")
    flags.add_overwrite_flag(parser)
    flags.add_model_flags(parser, classes=False)
    parser.add_argument(
        "--text-column", metavar="NAME", default="text", help="the reviews' column (default: text)"
    )
    parser.add_argument(
        "--product-column",
        metavar="NAME",
        help='the column that "it" and "this camera" refer to (default: product, if there is one)',
    )
    parser.add_argument(
        "--entities", metavar="FILE", help="the things to compare: a name and its aliases per line"
    )
    parser.add_argument("--aspects", metavar="FILE", help="the aspects to find, in the same format")
    parser.add_argument(
        "--themes", metavar="FILE", help="an edited themes.txt: a name and example phrases per line"
    )
    _add_summary_flags(parser)
    flags.add_cluster_flags(parser)


def _run_mine(arguments: Namespace) -> None:
    cluster = flags.get_cluster(arguments)
    saecon_jax.mine_to_folder(
        Path(arguments.file),
        arguments.out,
        flags.get_model_name(arguments),
        text_column=arguments.text_column,
        product_column=arguments.product_column,
        entities=arguments.entities,
        aspects=arguments.aspects,
        themes=arguments.themes,
        **{name: getattr(arguments, name) for name in _SUMMARY_PARAMETERS},
        cluster=cluster,
        encoding=arguments.encoding,
        overwrite=arguments.overwrite,
    )


def _add_summary_flags(parser: Parser) -> None:
    parser.add_argument(
        "--rating-column", metavar="NAME", help="the ratings' column (default: rating or stars)"
    )
    parser.add_argument("--date-column", metavar="NAME", help="the dates' column (default: date)")
    parser.add_argument(
        "--date-order",
        choices=("dmy", "mdy", "ymd"),
        help="how to read a date such as 01/02/24 (default: the only order that fits all dates)",
    )
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        action="append",
        default=[],
        help="break the report down by this column; repeatable (default: the product column)",
    )


def _add_report_arguments(parser: Parser) -> None:
    parser.epilog = "It runs no model. The directory's recorded choices replace these defaults."
    parser.set_defaults(uses_jax=False)
    parser.add_argument("directory", metavar="DIR", help="the output directory of mine")
    flags.add_encoding_flag(parser)
    flags.add_overwrite_flag(parser)
    parser.add_argument("--text-column", metavar="NAME", help="the reviews' column (default: text)")
    parser.add_argument(
        "--product-column", metavar="NAME", help="the products' column (default: product)"
    )
    parser.add_argument(
        "--product-name", metavar="NAME", help="the reviewed product, if no column names it"
    )
    _add_summary_flags(parser)


def _run_report(arguments: Namespace) -> None:
    names = "text_column", "product_column", "product_name", "encoding", "overwrite"
    options = {name: getattr(arguments, name) for name in (*names, *_SUMMARY_PARAMETERS)}
    saecon_jax.report(arguments.directory, **options)


def _add_predict_arguments(parser: Parser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="text with entity_a and entity_b, aspect or category; or a directory of such tables",
    )
    flags.add_model_flags(parser)
    parser.add_argument("--out", metavar="FILE", required=True, help="the table with predictions")
    flags.add_overwrite_flag(parser)
    flags.add_column_flags(parser)
    flags.add_cluster_flags(parser)


def _run_predict(arguments: Namespace) -> None:
    from saecon_jax.io.inputs import iterate_tables
    from saecon_jax.io.overwrite import OverwritePolicy, select_paths
    from saecon_jax.io.readers import list_files
    from saecon_jax.io.writers import validate_output_path
    from saecon_jax.schema import Task

    policy = OverwritePolicy("predict", select_paths(arguments.file), arguments.overwrite)
    output_path = validate_output_path(arguments.out, policy)
    options = {"columns": flags.get_columns(arguments), "encoding": arguments.encoding}
    cluster = flags.get_cluster(arguments)
    # Reports a missing column before the model loads, which can start a download.
    for path in list_files(Path(arguments.file).expanduser()):
        next(iterate_tables(path, tuple(Task), chunk_size=_HEADER_CHUNK_SIZE, **options))
    model = saecon_jax.load(flags.get_model_name(arguments), classes=arguments.classes)
    model.predict_to_file(
        arguments.file, output_path, cluster=cluster, overwrite=arguments.overwrite, **options
    )


def _add_evaluate_arguments(parser: Parser) -> None:
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("file", metavar="FILE", nargs="?", help="comparisons or aspects, with labels")
    data.add_argument("--dataset", metavar="NAME", help="a public corpus's test set")
    flags.add_model_flags(parser)
    parser.add_argument("--graph", action="store_true", help="score gml-infer's predictions")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    flags.add_column_flags(parser)


def _run_evaluate(arguments: Namespace) -> None:
    from saecon_jax.datasets.catalog import load_corpus_table
    from saecon_jax.inference.metrics import format_report
    from saecon_jax.schema import SENTIMENT_TASKS, Task

    source = arguments.file
    if arguments.dataset is not None:
        source = load_corpus_table(arguments.dataset, "test")
    tasks = SENTIMENT_TASKS if arguments.graph else tuple(Task)
    flags.validate_columns(source, tasks, arguments, ["label"])
    model = saecon_jax.load(flags.get_model_name(arguments), classes=arguments.classes)
    options = {"columns": flags.get_columns(arguments), "encoding": arguments.encoding}
    if arguments.graph:
        from saecon_jax.api.labeling import evaluate_graph

        report = evaluate_graph(source, model, **options)
    else:
        report = model.evaluate(source, **options)
    print(json.dumps(report, indent=2) if arguments.json else format_report(report))
