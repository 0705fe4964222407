"""The error that users see, and how it shows their source."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A place in a source file. Lines and columns count from 1; `end_column` is exclusive."""

    file: str
    line: int
    column: int = 1
    end_column: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> list[str]:
        """The source line over a row of carets, or nothing if the source is gone."""
        source = linecache.getline(self.file, self.line).rstrip()
        text = source.lstrip()
        if not text:
            return []
        start = min(max(self.column - 1 - (len(source) - len(text)), 0), len(text) - 1)
        width = len(text) if self.end_column is None else self.end_column - self.column
        carets = "^" * max(min(width, len(text) - start), 1)
        return [f"    {text}", f"    {' ' * start}{carets}"]


class Error(Exception):
    """The base of every error that a user can cause.

    `spans` holds the place at fault and then the calls that led there, innermost first.
    """

    def __init__(
        self, message: str, *, remedy: str | None = None, spans: Sequence[Span] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.spans = tuple(spans)

    def __str__(self) -> str:
        lines = [self.message]
        if self.spans:
            fault, *callers = self.spans
            lines = [f"{fault}: {self.message}", *fault.excerpt()]
            for caller in callers:
                lines += [f"{caller}: called from here", *caller.excerpt()]
        if self.remedy:
            lines.append(f"help: {self.remedy}")
        return "\n".join(lines)


def placed(error: Error, spans: Sequence[Span]) -> Error:
    """`error`, at `spans` unless it has a place already."""
    error.spans = error.spans or tuple(spans)
    return error
