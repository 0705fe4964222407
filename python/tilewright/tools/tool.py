"""One run of `tile-opt`: read, parse, run passes, write."""

import argparse
import importlib.metadata
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.context import mlir_context
from tilewright.ir.parsing import SPLIT_MARKER, Source
from tilewright.passes.base import Pass
from tilewright.tools.compilation import Compilation
from tilewright.tools.diagnostics import (
    Diagnostic,
    from_exception,
    from_mlir,
    handling_diagnostics,
)
from tilewright.tools.expectations import mismatches
from tilewright.tools.options import help_text, parse_options, steps_of
from tilewright.tools.plugins import load_own_passes, load_plugin


def run(arguments: Sequence[str]) -> int:
    """Act on a command line, and give the exit status."""
    try:
        options = parse_options(arguments)
    except Error as error:
        print(from_exception(error), file=sys.stderr)
        return 1
    tool = Tool(options)
    try:
        with mlir_context() as context:
            context.allow_unregistered_dialects = options.allow_unregistered_dialect
            tool.run()
    except Exception as error:
        tool.report(tool.diagnose(error))
    return int(tool.has_failed)


@dataclass
class Tool:
    options: argparse.Namespace
    has_failed: bool = False

    def run(self) -> None:
        options = self.options
        load_own_passes()
        for path in options.load_pass_plugin:
            load_plugin(path)
        if options.help:
            print(help_text(), end="")
        elif options.version:
            print("tile-opt", importlib.metadata.version("tilewright"))
        else:
            steps, source = steps_of(options), Source.read(options.input)
            parts = source.split() if options.split_input_file else [source]
            self._write(f"{SPLIT_MARKER}\n".join(self._process(part, steps) for part in parts))

    def report(self, diagnostic: Diagnostic) -> None:
        self.has_failed |= diagnostic.severity == "error"
        print(diagnostic, file=sys.stderr)

    def diagnose(self, error: Exception) -> Diagnostic:
        if self.options.print_traceback:
            traceback.print_exception(error)
        return from_exception(error, tuple(self.options.load_pass_plugin))

    def _process(self, source: Source, steps: Sequence[Pass | str]) -> str:
        """The output for one part of the input, which is empty after an error."""
        output, diagnostics = "", list[Diagnostic]()
        try:
            with handling_diagnostics(ir.Context.current, diagnostics.append):
                output = Compilation(self.options).run(source, steps)
        except Exception as error:
            cause = error.__cause__ if isinstance(error.__cause__, ir.MLIRError) else error
            found = getattr(cause, "error_diagnostics", ())
            diagnostics += [from_mlir(d, source.relocate) for d in found] or [self.diagnose(error)]
        if self.options.verify_diagnostics:
            diagnostics = list(mismatches(source, diagnostics))
        for diagnostic in diagnostics:
            self.report(diagnostic)
        return output

    def _write(self, text: str) -> None:
        """As with mlir-opt, a run that fails leaves no output file."""
        path = self.options.output
        try:
            if path == "-":
                sys.stdout.buffer.write(text.encode())
                sys.stdout.flush()
            elif not self.has_failed:
                Path(path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise Error(f"cannot write '{path}': {error.strerror}") from None
