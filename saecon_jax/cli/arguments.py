"""The argument parser, the flags that several commands share, and a flag for each setting."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from saecon_jax.config.base import Section
    from saecon_jax.io.inputs import Source
    from saecon_jax.runtime.cluster import Cluster
    from saecon_jax.schema import Task

SETTING_PREFIX = "setting:"
"""Starts the `dest` of each flag that overrides a config, and is followed by the dotted key."""

_COLUMNS = ("text", "entity_a", "entity_b", "aspect", "category", "target", "review_id", "label")
_FORMATS = ("csv", "tsv", "jsonl", "parquet", "xlsx", "txt")

# The settings that have a short flag, by section: `--epochs` for `training.epochs`. The short flag
# of `enabled` and `name` is the section. If a config has two candidates, the first gets it.
_ALIASED_SETTINGS = {
    "training": "epochs auto_steps batch_size packed step_tokens learning_rate head_learning_rate "
    "layer_decay l2 schedule decay_epochs decay_rate warmup averaging precision dev_share "
    "checkpoint_steps learner rounds",
    "encoder": "name word_vectors parser max_tokens fine_tune layer_decay frozen_share precision",
    "network": "encoder parser adapter_rank frozen_share width module_width max_tokens",
    "bilstm": "enabled",
    "sgcn": "enabled layers hidden_width directed gated",
    "analyzer": "enabled heads focus threshold pretrain_epochs",
    "pooling": "enabled",
    "lessons": "votes none_limit names wording aspect_pairs",
    "head": "entity_layer dropout",
    "sentiment": "datasets batch_ratio contrast_weight",
    "domain": "enabled alpha backoff",
    "imbalance": "weighted_loss class_weights flip upsample",
    "gat": "layers width heads dropout",
    "data": "classes unmentioned",
    "classifier": "dropout",
    "siamese": "enabled width class_weight",
    "graph": "stored_rows scores discourse tied_discourse opinion_words reviews neighbors "
    "max_distance labelled_neighbors labelled_distance partners adapt lexicon clusters folds "
    "fallback",
}


class Parser(ArgumentParser):
    """Reports a usage error in one line, and accepts `_` for `-` in a flag, as in a TOML key."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words else len(words)
        words[:end] = [re.sub(r"^--[^=\s]+(?==|$)", _hyphenate, word) for word in words[:end]]
        return super().parse_known_args(words, namespace)

    def has_flag(self, flag: str) -> bool:
        """Returns whether the command accepts `flag`."""
        return flag in self._option_string_actions

    def format_flags(self, message: str) -> str:
        """Replaces each backticked parameter in `message` with its flag, if it has one."""

        def format_flag(match: re.Match[str]) -> str:
            name = re.sub(r"^columns\.(.+)", r"\1_column", match[1].removeprefix("engine."))
            flag = "--ray" if name == "address" else f"--{name.replace('_', '-')}"
            return flag if self.has_flag(flag) else match[0]

        return re.sub(r"`([\w.]+)`", format_flag, message)


def _hyphenate(match: re.Match[str]) -> str:
    return match[0].replace("_", "-")


def add_model_flags(parser: Parser, *, classes: bool = True) -> None:
    """Adds `--model`, and `--classes` unless `classes` is false."""
    parser.add_argument(
        "--model", metavar="DIR", help="fast (the default), accurate, or a directory from train"
    )
    if classes:
        parser.add_argument(
            "--classes", metavar="A,B", type=_parse_classes, help="predict only these classes"
        )


def _parse_classes(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",") if name.strip()]


def get_model_name(arguments: Namespace) -> str:
    """Returns `--model`, or the default model."""
    from saecon_jax.schema import DEFAULT_MODEL

    return DEFAULT_MODEL if arguments.model is None else arguments.model


def add_encoding_flag(parser: Parser) -> None:
    """Adds `--encoding`."""
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="the encoding of the input text files, such as cp1252 or mac-roman (default: detect)",
    )


def add_file_flags(parser: Parser, *, writes_tables: bool) -> None:
    """Adds `--encoding` and `--format`. `writes_tables` allows `-` as an output."""
    parser.set_defaults(writes_tables=writes_tables)
    add_encoding_flag(parser)
    streams = "standard input or output" if writes_tables else "standard input"
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="csv",
        help=f"the format of a table given as -, for {streams} (default: csv)",
    )


def add_overwrite_flag(parser: Parser) -> None:
    """Adds `--overwrite`."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that are not this command's unedited results, but never an input",
    )


def add_cluster_flags(parser: Parser) -> None:
    """Adds `--ray` and `--workers`."""
    group = parser.add_argument_group("Ray cluster")
    group.add_argument("--ray", metavar="ADDRESS", help="auto, or the head node's address and port")
    group.add_argument(
        "--workers", metavar="N", type=int, help="default: one per GPU, or else one per CPU"
    )


def get_cluster(arguments: Namespace) -> "Cluster | None":
    """Returns the cluster that the flags request, if any."""
    import jax

    from saecon_jax.runtime.cluster import Cluster

    if arguments.ray is None and arguments.workers is None:
        return None
    jax.config.update("jax_platforms", "cpu")  # This node's GPUs are for its workers.
    return Cluster(arguments.ray or "auto", arguments.workers)


def add_column_flags(parser: Parser) -> None:
    """Adds a flag such as `--text-column` for each input column."""
    group = parser.add_argument_group("columns that have other names in your file")
    for column in _COLUMNS:
        group.add_argument(f"--{column.replace('_', '-')}-column", metavar="NAME")


def get_columns(arguments: Namespace) -> dict[str, str]:
    """Returns the column flags as the library's `columns` argument."""
    names = {column: getattr(arguments, f"{column}_column") for column in _COLUMNS}
    return {column: name for column, name in names.items() if name is not None}


def validate_columns(
    source: "Source", tasks: "Sequence[Task]", arguments: Namespace, required: Sequence[str]
) -> None:
    """Reports a missing column before a model loads, which can start a download."""
    from saecon_jax.io.inputs import open_table, require_column

    table, _ = open_table(
        source, tasks, columns=get_columns(arguments), encoding=arguments.encoding
    )
    for name in required:
        require_column(table, name)


def add_setting_flags(
    parser: Parser, schema: "type[Section]", prefixes: tuple[str, ...] = ("",)
) -> None:
    """Adds a flag such as `--sgcn.layers` for each setting whose key starts with a prefix."""
    from saecon_jax.config.base import iterate_settings

    settings = {
        key: field
        for key, field in iterate_settings(schema)
        if key not in ("model", "engine") and key.startswith(prefixes)
    }
    aliases = _select_aliases(list(settings))
    group = parser.add_argument_group("settings, which override the config's")
    for key, field in settings.items():
        names = [name.replace("_", "-") for name in (key, aliases.get(key)) if name]
        options: dict[str, Any] = {"dest": SETTING_PREFIX + key, "default": SUPPRESS}
        value_options: dict[str, Any] = {"metavar": "X"}
        if field.annotation is bool:
            negations = [f"--no-{name}" for name in names]
            group.add_argument(*negations, action="store_false", help=SUPPRESS, **options)
            value_options = {"metavar": "true|false", "nargs": "?", "const": True}
        help_text = (field.description or "").replace("%", "%%")
        group.add_argument(*(f"--{n}" for n in names), help=help_text, **value_options, **options)


def _select_aliases(keys: Sequence[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for section, names in _ALIASED_SETTINGS.items():
        for name in names.split():
            alias = section if name in ("enabled", "name") else name
            if f"{section}.{name}" in keys and alias not in (*keys, *aliases.values()):
                aliases[f"{section}.{name}"] = alias
    return aliases


def get_settings(arguments: Namespace) -> dict[str, Any]:
    """Returns the settings that were given as flags, by dotted key."""
    return {
        name.removeprefix(SETTING_PREFIX): value
        for name, value in vars(arguments).items()
        if name.startswith(SETTING_PREFIX)
    }
