"""Markdown from signatures and Google-style docstrings.

Signatures are read from the source, so that type aliases keep their names.
"""

import ast
import dataclasses
import inspect
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from saecon_jax.config.base import Section, iterate_settings

Definition = ast.FunctionDef | ast.ClassDef
Parameter = tuple[str, str, str]
"""The source of a parameter's name, type and default."""


def format_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table."""
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', r'\|') for x in line)} |" for line in lines)


def format_settings(section: type[Section]) -> str:
    """Returns a table of each setting's key, default and description."""
    rows = (
        [
            f"`{key}`",
            "" if field.default is None else _format_code(json.dumps(field.default)),
            field.description,
        ]
        for key, field in iterate_settings(section)
        if key != "model"
    )
    return format_table(["Setting", "Default", "Description"], rows)


def format_object(target: Any) -> str:
    """Documents a function, or a class with its public methods."""
    module = sys.modules[target.__module__]
    node = _list_definitions(ast.parse(inspect.getsource(module)))[target.__name__]
    for arguments in (child for child in ast.walk(node) if isinstance(child, ast.arguments)):
        for defaults in (arguments.defaults, arguments.kw_defaults):
            defaults[:] = [_resolve_constant(default, module) for default in defaults]
    if isinstance(node, ast.FunctionDef):
        return _format_function(node, "### ", "")
    methods = _list_definitions(node)
    if "__init__" in methods:
        parameters = list(_iterate_parameters(methods["__init__"]))
    else:
        parameters = list(_iterate_fields(node, target))
    parts = [f"### `{node.name}`", *_format_docstring(node, parameters)]
    parts += [
        _format_function(method, "#### ", f"{node.name}.")
        for name, method in methods.items()
        if not name.startswith("_") and ast.get_docstring(method)
    ]
    return "\n\n".join(parts)


def _resolve_constant(default: ast.expr | None, module: ModuleType) -> ast.expr | None:
    """Replaces a constant's name with its value, or with the call that builds an equal object."""
    if not isinstance(default, ast.Name):
        return default
    value = getattr(module, default.id)
    if dataclasses.is_dataclass(value) and value == type(value)():
        return ast.Call(ast.Name(type(value).__name__))
    return ast.Constant(value)


def _list_definitions(parent: ast.Module | ast.ClassDef) -> dict[str, Definition]:
    """An implementation follows its overloads, and so replaces them."""
    return {node.name: node for node in parent.body if isinstance(node, Definition)}


def _format_function(node: ast.FunctionDef, heading: str, prefix: str) -> str:
    parameters = list(_iterate_parameters(node))
    names = [name for name, _, _ in parameters]
    if node.args.kwonlyargs:
        names.insert(-len(node.args.kwonlyargs), "*")
    is_property = any(_unparse(x).endswith("property") for x in node.decorator_list)
    signature = ": " if is_property else f"({', '.join(names)}) -> "
    parts = [f"{heading}`{prefix}{node.name}`", f"`{node.name}{signature}{_unparse(node.returns)}`"]
    return "\n\n".join([*parts, *_format_docstring(node, parameters)])


def _iterate_parameters(node: ast.FunctionDef) -> Iterator[Parameter]:
    args = node.args
    defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults + args.kw_defaults
    for argument, default in zip(args.args + args.kwonlyargs, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            yield argument.arg, _unparse(argument.annotation), _unparse(default)


def _iterate_fields(node: ast.ClassDef, target: type) -> Iterator[Parameter]:
    defaults = getattr(target, "_field_defaults", {})
    if dataclasses.is_dataclass(target):
        defaults = {field.name: field.default for field in dataclasses.fields(target)}
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and (name := statement.target.id)[0] != "_":
            default = defaults.get(name, dataclasses.MISSING)
            source = "" if default is dataclasses.MISSING else repr(default)
            yield name, _unparse(statement.annotation), source


def _format_docstring(node: Definition, parameters: Sequence[Parameter]) -> Iterator[str]:
    """Yields the summary, a table of the `parameters` that have a description, and the rest."""
    pattern = r"\n\n(Args|Attributes|Returns|Raises|Examples?):\n"
    summary, *parts = re.split(pattern, ast.get_docstring(node) or "")
    sections = dict(zip(parts[::2], map(textwrap.dedent, parts[1::2]), strict=True))
    entries = "\n".join(sections.get(title, "") for title in ("Args", "Attributes"))
    descriptions = dict(re.findall(r"^(\w+): (.*)", re.sub(r"\n +", " ", entries), re.MULTILINE))
    yield summary
    if isinstance(node, ast.ClassDef):
        parameters = [parameter for parameter in parameters if parameter[0] in descriptions]
    if parameters:
        rows = (
            [*map(_format_code, parameter), descriptions.get(parameter[0], "")]
            for parameter in parameters
        )
        yield format_table(["Name", "Type", "Default", "Description"], rows)
    for title in ("Returns", "Raises"):
        if title in sections:
            yield f"**{title}:** {' '.join(sections[title].split())}"


def _format_code(source: str) -> str:
    return source and f"`{source}`"


def _unparse(node: ast.expr | None) -> str:
    return "" if node is None else ast.unparse(node)
