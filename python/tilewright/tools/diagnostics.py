"""MLIR's diagnostics and our exceptions, in one form, printed as mlir-opt prints them."""

import linecache
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir
from tilewright.ir.locations import to_spans


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    span: Span | None = None
    notes: tuple["Diagnostic", ...] = ()
    remedy: str | None = None

    @staticmethod
    def at(
        spans: tuple[Span, ...],
        severity: str,
        message: str,
        notes: tuple["Diagnostic", ...] = (),
        remedy: str | None = None,
    ) -> "Diagnostic":
        """A diagnostic at the first of `spans`, with a note for each call that led there."""
        calls = tuple(Diagnostic("note", "called from here", span) for span in spans[1:])
        return Diagnostic(severity, message, spans[0] if spans else None, calls + notes, remedy)

    def __str__(self) -> str:
        lines = [f"{self.span or 'tile-opt'}: {self.severity}: {self.message}"]
        # The IR may name any file, such as a device that never ends.
        if self.span and (self.span.file in linecache.cache or Path(self.span.file).is_file()):
            lines += self.span.excerpt()
        lines += map(str, self.notes)
        if self.remedy:
            lines.append(f"help: {self.remedy}")
        return "\n".join(lines)


def from_mlir(
    diagnostic: ir.Diagnostic | ir.DiagnosticInfo,
    relocate: Callable[[ir.Location], ir.Location] = lambda location: location,
) -> Diagnostic:
    notes = tuple(from_mlir(note, relocate) for note in diagnostic.notes)
    spans = to_spans(relocate(diagnostic.location))
    return Diagnostic.at(spans, diagnostic.severity.name.lower(), diagnostic.message, notes)


def from_exception(error: BaseException, plugins: tuple[str, ...] = ()) -> Diagnostic:
    """An exception as an error. One that is not an `Error` is a bug, in a plug-in or in us."""
    if isinstance(error, Error):
        return Diagnostic.at(error.spans, "error", error.message, remedy=error.remedy)
    if isinstance(error, SyntaxError) and error.filename:
        span = Span(error.filename, error.lineno or 1, error.offset or 1)
        return Diagnostic("error", error.msg, span)
    message, remedy = f"{type(error).__name__}: {error}", "--print-traceback shows where"
    frames = reversed(traceback.extract_tb(error.__traceback__))
    spans = tuple(
        Span(frame.filename, frame.lineno or 1, (frame.colno or 0) + 1)
        for frame in frames
        if frame.filename in plugins
    )
    if not spans:
        message = f"internal error: {message}"
    return Diagnostic.at(spans[:1], "error", message, remedy=remedy)


@contextmanager
def handling_diagnostics(
    context: ir.Context, report: Callable[[Diagnostic], None]
) -> Iterator[None]:
    """Report the diagnostics that do not become exceptions: warnings and remarks."""

    def handle(diagnostic: ir.Diagnostic) -> bool:
        report(from_mlir(diagnostic))
        return True

    with context.attach_diagnostic_handler(handle):
        yield
