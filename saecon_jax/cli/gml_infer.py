"""The `gml-infer` command."""

import sys
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import saecon_jax
from gml_jax.settings import Settings
from saecon_jax.cli import arguments as flags
from saecon_jax.cli.arguments import Parser
from saecon_jax.cli.execution import run_table_command
from saecon_jax.errors import ErrorCode, InputError

_USAGE = """gml-infer FILE [--model DIR] --out FILE [options]
       gml-infer --nodes FILE [--edges FILE] [--features FILE] [--embeddings FILE] --out FILE"""
_GRAPH_FILES = ("nodes", "edges", "features", "embeddings")
_GRAPH_OPTIONS = (
    "neighbors",
    "max_distance",
    "class_prior",
    "strengths",
    "structure_correction",
    "encoding",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Labels the text rows or the graph that `argv` names, and returns the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    given_flags = {word.partition("=")[0] for word in argv}
    if any(f"--{name}" in given_flags for name in _GRAPH_FILES):
        parser, label = _build_graph_parser(), _label_graph
    else:
        parser, label = _build_text_parser(), _label_text
    return run_table_command(partial(_write_results, label), parser, parser.parse_args(argv))


def _build_parser(subject: str, other_form: str) -> Parser:
    return Parser(
        prog="gml-infer",
        usage=_USAGE,
        description=f"Labels {subject} by gradual machine learning, most certain first.",
        epilog="Tables are CSV, TSV, JSON Lines, Parquet or xlsx, by extension. For the other "
        f"form, see gml-infer {other_form}--help.",
    )


def _build_text_parser() -> Parser:
    from saecon_jax.config.graph import LabelingConfig

    parser = _build_parser("a table of aspects or comparisons", "--nodes FILE ")
    parser.add_argument("file", metavar="FILE", help="the columns of predict, [review_id, label]")
    flags.add_model_flags(parser)
    parser.add_argument(
        "--config", metavar="FILE", help="another graph, such as gml-lexicon, which needs no model"
    )
    parser.add_argument(
        "--factors",
        metavar="COLUMNS",
        action="extend",
        type=lambda text: text.split(","),
        default=[],
        help="columns that predict the label, such as stars,product",
    )
    parser.add_argument("--ignore-labels", action="store_true", help="infer labeled rows too")
    _add_output_flags(parser, "ROW", "rows, counted from 1")
    flags.add_column_flags(parser)
    flags.add_setting_flags(parser, LabelingConfig)
    _add_engine_flags(parser, has_config=True)
    return parser


def _build_graph_parser() -> Parser:
    parser = _build_parser("the nodes of a graph", "")
    add_file = partial(parser.add_argument_group("inputs").add_argument, metavar="FILE")
    add_file("--nodes", required=True, help="id, [label, p_<class>...]; empty labels are inferred")
    add_file("--edges", help="source, target, [relation, kind]; a blank kind is learned")
    add_file("--features", help="id, feature, [value]")
    add_file("--embeddings", help="a .npy matrix with a row for each row of --nodes")
    _add_output_flags(parser, "ID", "nodes")

    add_option = partial(parser.add_argument_group("graph").add_argument, default=SUPPRESS)
    add_option("--neighbors", type=int, metavar="N", help="edges per embedding (default: 10)")
    add_option(
        "--max-distance", type=float, metavar="X", help="maximum cosine distance (default: 1.0)"
    )
    add_option(
        "--structure-correction",
        action=BooleanOptionalAction,
        help="discount the edges of hubs and of short loops (default: True)",
    )
    add_pairs = partial(add_option, nargs="+", action="extend", type=_parse_named_number)
    add_pairs("--class-prior", metavar="CLASS=X", help="class fractions of the unlabeled nodes")
    add_pairs("--strengths", metavar="RELATION=X", help="a relation's initial weight (default: 2)")
    _add_engine_flags(parser, has_config=False)
    return parser


def _add_output_flags(parser: Parser, metavar: str, subjects: str) -> None:
    add_file = partial(parser.add_argument_group("outputs").add_argument, metavar="FILE")
    add_file("--out", required=True, help="the table with predictions")
    add_file("--weights", help="also write the learned weights")
    add_file("--evidence", help="also write the neighbors and factors behind each inferred label")
    add_file("--explain", nargs="+", metavar=metavar, help=f"limit --evidence to these {subjects}")
    flags.add_overwrite_flag(parser)
    flags.add_file_flags(parser, writes_tables=True)


def _add_engine_flags(parser: Parser, *, has_config: bool) -> None:
    """Adds a flag for each field of `Settings`. A config has its own defaults, so none is shown."""
    group = parser.add_argument_group("engine")
    for field in fields(Settings):
        options: dict[str, Any] = {"type": int, "metavar": "N"}
        if field.type is bool:
            options = {"action": BooleanOptionalAction}
        elif field.type is float:
            options = {"type": float, "metavar": "X"}
        dest, help_text = field.name, field.metadata["help"]
        if has_config:
            dest = f"{flags.SETTING_PREFIX}engine.{field.name}"
        elif field.default is not None:
            help_text += f" (default: {field.default})"
        flag = f"--{field.name.replace('_', '-')}"
        group.add_argument(flag, dest=dest, default=SUPPRESS, help=help_text, **options)


def _parse_named_number(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None


def _write_results(label: Callable[[Namespace], Any], arguments: Namespace) -> None:
    from saecon_jax.io.overwrite import OverwritePolicy, select_paths
    from saecon_jax.io.writers import validate_output_path, write_tables

    if arguments.explain and arguments.evidence is None:
        message = "`explain` selects rows of the evidence table; add `evidence` FILE"
        raise InputError(message, ErrorCode.INVALID_VALUE, "explain")
    input_paths = select_paths(*map(vars(arguments).get, ("file", *_GRAPH_FILES)))
    policy = OverwritePolicy("gml-infer", input_paths, arguments.overwrite)
    outputs = (arguments.out, arguments.weights, arguments.evidence)
    paths = [validate_output_path(path, policy) for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        message = "`out`, `weights` and `evidence` name the same file; give each its own"
        raise InputError(message, ErrorCode.INVALID_OUTPUT, "out")

    result = label(arguments)
    tables = [result.predictions()]
    if arguments.weights is not None:
        tables.append(result.weights())
    if arguments.evidence is not None:
        tables.append(result.evidence(arguments.explain))
    write_tables({path: [table] for path, table in zip(paths, tables, strict=True)}, policy)


def _label_text(arguments: Namespace) -> Any:
    from saecon_jax.schema import SENTIMENT_TASKS

    model, columns = arguments.model, flags.get_columns(arguments)
    if arguments.classes is not None:
        required = [
            *(name for name in ("label", "review_id") if name in columns),
            *arguments.factors,
        ]
        flags.validate_columns(arguments.file, SENTIMENT_TASKS, arguments, required)
        model = saecon_jax.load(flags.get_model_name(arguments), classes=arguments.classes)
    return saecon_jax.label_aspects(
        arguments.file,
        model,
        config=arguments.config,
        settings=flags.get_settings(arguments),
        columns=columns,
        factors=arguments.factors,
        ignore_labels=arguments.ignore_labels,
        encoding=arguments.encoding,
    )


def _label_graph(arguments: Namespace) -> Any:
    from saecon_jax.graph_files import label_graph

    names = (*_GRAPH_FILES, *_GRAPH_OPTIONS, *(field.name for field in fields(Settings)))
    options = {name: value for name, value in vars(arguments).items() if name in names}
    for name in options.keys() & {"class_prior", "strengths"}:
        options[name] = dict(options[name])
    return label_graph(**options)
