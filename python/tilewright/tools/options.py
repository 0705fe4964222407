"""The command line, and the passes that it can name."""

import argparse
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from tilewright.core.errors import Error
from tilewright.core.targets import TARGETS
from tilewright.ir.parsing import SPLIT_MARKER
from tilewright.passes.base import REGISTRY, Pass
from tilewright.tools import pipelines


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _pass_names(help: str) -> dict[str, Any]:
    names = {"action": "extend", "type": lambda text: text.split(","), "default": []}
    return names | {"metavar": "PASS,...", "help": help}


_OPTIONS: dict[str, dict[str, Any]] = {
    "--help": _switch("show this text"),
    "--version": _switch("show the version"),
    "--output": {"default": "-", "metavar": "FILE", "help": "where to write; by default, stdout"},
    "--pass-pipeline": {
        "metavar": "TEXT",
        "help": "the passes to run, as in 'builtin.module(tile-inline,func.func(cse))'",
    },
    "--load-pass-plugin": {
        "action": "append",
        "default": [],
        "metavar": "FILE",
        "help": "run a Python file that defines passes",
    },
    "--emit": {
        "choices": ("mlir", "ttir", "ttgir", "llir", "ptx"),
        "default": "mlir",
        "help": "what to write; Triton's stages run --tile-pipeline first if a kernel needs it",
    },
    "--target": {"choices": TARGETS, "help": "the GPU; by default each kernel's own, or sm_90"},
    "--split-input-file": _switch(f"treat the parts between '{SPLIT_MARKER}' lines separately"),
    "--verify-diagnostics": _switch("check diagnostics against 'expected-error' comments"),
    "--allow-unregistered-dialect": _switch("accept ops of unknown dialects"),
    "--mlir-print-ir-before-all": _switch("print the IR to stderr before each pass"),
    "--mlir-print-ir-after-all": _switch("print the IR to stderr after each pass"),
    "--mlir-print-ir-before": _pass_names("print the IR to stderr before these passes"),
    "--mlir-print-ir-after": _pass_names("print the IR to stderr after these passes"),
    "--mlir-print-debuginfo": _switch("print locations"),
    "--mlir-print-local-scope": _switch("print locations and attributes in place, not as aliases"),
    "--mlir-print-op-generic": _switch("print every op in the generic form"),
    "--mlir-timing": _switch("print the time of each stage and pass to stderr"),
    "--mlir-disable-threading": _switch("do nothing, as passes always run on one thread"),
    "--print-traceback": _switch("print the Python traceback of each error"),
}
_SHORT_FORMS = {"--help": ["-h"], "--output": ["-o"]}


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(
            prog="tile-opt",
            usage="tile-opt [options] [passes] [input]",
            description="Run passes on MLIR that uses the tile and tt dialects.",
            add_help=False,
            allow_abbrev=False,
        )
        self.add_argument("input", nargs="?", default="-", help="a file; by default, stdin")
        for flag, settings in _OPTIONS.items():
            self.add_argument(*_SHORT_FORMS.get(flag, ()), flag, **settings)

    def error(self, message: str) -> NoReturn:
        raise Error(message, remedy="--help lists the options and passes")


def parse_options(arguments: Sequence[str]) -> argparse.Namespace:
    """The options, and as `pass_flags` all other flags in order. As in LLVM, one dash will do."""
    ours, pass_flags = [], []
    for argument in arguments:
        name, equals, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-") or len(name) <= 1:
            ours.append(argument)
        elif _is_switch(f"--{name}") and value.lower() in pipelines.BOOLS:
            ours += [f"--{name}"] * pipelines.BOOLS[value.lower()]
        elif f"--{name}" in _OPTIONS:
            ours.append(f"--{name}{equals}{value}")
        else:
            pass_flags.append((name, value))
    return _Parser().parse_args(ours, argparse.Namespace(pass_flags=pass_flags))


def _is_switch(flag: str) -> bool:
    return _OPTIONS.get(flag, {}).get("action") == "store_true"


def steps_of(options: argparse.Namespace) -> list[Pass | str]:
    for name in (*options.mlir_print_ir_before, *options.mlir_print_ir_after):
        if name not in REGISTRY:
            pipelines.parse_flag(name, "")  # Refuses a name that upstream does not know either.
    flags = options.pass_flags
    steps = [step for name, value in flags for step in pipelines.parse_flag(name, value)]
    if options.pass_pipeline is None:
        return steps
    if steps:
        raise Error("--pass-pipeline cannot be combined with flags for single passes")
    return pipelines.parse_pipeline(options.pass_pipeline)


def help_text() -> str:
    return "\n".join([_Parser().format_help(), "passes:", *_describe_passes(), ""])


def _describe_passes() -> Iterator[str]:
    yield _entry(f"--{pipelines.DEFAULT_PIPELINE}", "The passes that compile a kernel, in order.")
    for name, pass_class in sorted(REGISTRY.items()):
        yield _entry(f"--{name}", inspect.cleandoc(pass_class.__doc__ or "").partition("\n\n")[0])
        for key, (field, type) in pipelines.options_of(pass_class).items():
            has_default = field.default not in (dataclasses.MISSING, None, ())
            default = f" (default {field.default})" if has_default else ""
            yield f"      {key}=<{pipelines.describe_type(type)}>{default}"
    yield ""
    yield "Give a pass its options as --name='a=1 b=2'. Upstream's passes work in the same way:"
    yield "--canonicalize, --cse, --loop-invariant-code-motion, --symbol-dce and the rest."


def _entry(flag: str, summary: str) -> str:
    head = f"  {flag:<26} "
    return textwrap.fill(summary, 100, initial_indent=head, subsequent_indent=" " * 29) or head
