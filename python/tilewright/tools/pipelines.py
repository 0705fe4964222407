"""Pass names, options and pipelines, in MLIR's textual form.

MLIR's own parser does not know Python passes. So a pipeline is flattened here, into our passes and
single upstream ones, each of those inside the anchors that it was written in.
"""

import dataclasses
import difflib
import re
import shlex
import typing
from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, Literal

from tilewright.core.errors import Error
from tilewright.passes.base import REGISTRY, Pass
from tilewright.passes.manager import upstream_manager

DEFAULT_PIPELINE = "tile-pipeline"
"""As a step, it stands for the stages that a module has yet to go through."""

BOOLS = {"": True, "true": True, "1": True, "false": False, "0": False}

_MODULE_ANCHORS = ("builtin.module", "any")
_TOKEN = re.compile(r"""[(){},]|"[^"]*"|'[^']*'|[^(){},"']+|.""")
_CLOSERS = {"(": ")", "{": "}"}
_ELEMENT = re.compile(r"\s*([\w.-]+)\s*(?:\{(.*)\}|\((.*)\))?\s*", re.DOTALL)


def parse_pipeline(text: str) -> list[Pass | str]:
    """The steps of a `--pass-pipeline`. The outer `builtin.module(...)` may be left out."""
    match = _ELEMENT.fullmatch(text) if len(_split(text)) == 1 else None
    if match and match[1] in _MODULE_ANCHORS and match[3] is not None:
        text = match[3]
    return list(_parse_elements(text, ()))


def parse_flag(name: str, options: str) -> list[Pass | str]:
    """The steps of `--name=options`. As in mlir-opt, a pass on functions nests by itself."""
    try:
        return _resolve(name, options, ())
    except Error as error:
        if "restricted to 'func.func'" not in error.message:
            raise
    return _resolve(name, options, ("func.func",))


def options_of(pass_class: Any) -> Mapping[str, tuple[dataclasses.Field[Any], Any]]:
    """The field and the type behind each option of a pass."""
    types = typing.get_type_hints(pass_class)
    fields = dataclasses.fields(pass_class)
    return {f.name.replace("_", "-"): (f, types[f.name]) for f in fields if f.init}


def describe_type(type: Any) -> str:
    arguments = [argument for argument in typing.get_args(type) if argument is not NoneType]
    if not arguments:
        return str(getattr(type, "__name__", type))
    if typing.get_origin(type) in (Literal, UnionType, typing.Union):
        return "|".join(map(describe_type, arguments))
    return f"{describe_type(arguments[0])},..."


def _split(text: str) -> list[str]:
    """The parts of `text` between the commas that no bracket or quote encloses."""
    parts, pending = [""], []
    for token in _TOKEN.findall(text):
        if token in _CLOSERS:
            pending.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not pending or pending.pop() != token):
            raise Error(f"unbalanced '{token}' in the pipeline '{text}'")
        if token == "," and not pending:
            parts.append("")
        else:
            parts[-1] += token
    if pending:
        raise Error(f"missing '{pending[-1]}' in the pipeline '{text}'")
    return parts if text.strip() else []


def _parse_elements(text: str, anchors: tuple[str, ...]) -> Iterator[Pass | str]:
    for element in _split(text):
        match = _ELEMENT.fullmatch(element)
        if match is None:
            raise Error(
                f"malformed pipeline element '{element}'",
                remedy="write 'pass', 'pass{option=value}' or 'op.name(passes)', with commas",
            )
        name, options, nested = match.groups()
        if nested is None:
            yield from _resolve(name, options or "", anchors)
        elif "." in name or name == "any":
            yield from _parse_elements(nested, (*anchors, name))
        else:
            raise Error(f"'{name}' is not an op", remedy="a pass takes its options in braces")


def _resolve(name: str, options: str, anchors: tuple[str, ...]) -> list[Pass | str]:
    if name == DEFAULT_PIPELINE:
        if options or anchors:
            raise Error(f"{name} takes no options and cannot be nested")
        return [DEFAULT_PIPELINE]
    if name not in REGISTRY:
        return [_upstream(name, options, anchors)]
    pass_class = REGISTRY[name]
    is_per_kernel = pass_class.run_on_kernel is not Pass.run_on_kernel
    if anchors and not (is_per_kernel and anchors in (("func.func",), ("any",))):
        raise Error(
            f"{name} cannot be nested in {anchors[-1]}", remedy="put it in the outermost module"
        )
    return [_configure(pass_class, options)]


def _upstream(name: str, options: str, anchors: tuple[str, ...]) -> str:
    pipeline = f"{name}{{{options}}}" if options else name
    for anchor in reversed(anchors):
        pipeline = f"{anchor}({pipeline})"
    try:
        upstream_manager(pipeline)
    except Error as error:
        if "does not refer to a registered pass" not in error.message:
            raise
        close = difflib.get_close_matches(name, [*REGISTRY, DEFAULT_PIPELINE], n=1)
        remedy = f"did you mean {close[0]}?" if close else "--help lists the options and passes"
        raise Error(f"unknown pass or option '{name}'", remedy=remedy) from None
    return pipeline


def _configure(pass_class: type[Pass], text: str) -> Pass:
    name, options = pass_class.name, options_of(pass_class)
    try:
        entries = [entry.partition("=") for entry in shlex.split(text)]
    except ValueError:
        raise Error(f"unclosed quote in the options of {name}: {text}") from None
    values = {}
    for key, _, value in entries:
        if key not in options:
            remedy = f"use {', '.join(options)}" if options else None
            raise Error(f"{name} has no option '{key}'", remedy=remedy)
        field, type = options[key]
        try:
            values[field.name] = _convert(value, type)
        except (KeyError, ValueError):
            raise Error(f"{key} of {name} takes {describe_type(type)}, not '{value}'") from None
    for key, (field, _) in options.items():
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if is_required and field.name not in values:
            raise Error(f"{name} needs the option '{key}'")
    return pass_class(**values)


def _convert(text: str, type: Any) -> Any:
    origin, arguments = typing.get_origin(type), typing.get_args(type)
    if origin is None:
        return BOOLS[text.lower()] if type is bool else type(text)
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[text]
    if origin in (UnionType, typing.Union):
        return _convert(text, next(option for option in arguments if option is not NoneType))
    items = [_convert(item, arguments[0]) for item in text.strip("{}").split(",") if item]
    return items if origin is list else tuple(items)
