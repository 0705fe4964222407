"""`--verify-diagnostics`: comments in the input say which diagnostics it should give."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.core.errors import Error, Span
from tilewright.ir.parsing import Source
from tilewright.tools.diagnostics import Diagnostic

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<is_regex>-re)? *"
    r"(?:@(?P<place>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass(frozen=True)
class Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    comment: Span

    def is_met_by(self, diagnostic: Diagnostic) -> bool:
        span = diagnostic.span
        place = span and (span.file, span.line)
        return (
            diagnostic.severity == self.severity
            and place == (None if self.line is None else (self.comment.file, self.line))
            and self.pattern.search(diagnostic.message) is not None
        )


def mismatches(source: Source, diagnostics: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
    """An error for each diagnostic that was not expected, and each expected one that is missing."""
    expectations = list(_expectations(source))
    for diagnostic in diagnostics:
        if not any(expected.is_met_by(diagnostic) for expected in expectations):
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            yield Diagnostic("error", message, diagnostic.span)
    produced = [each for diagnostic in diagnostics for each in (diagnostic, *diagnostic.notes)]
    for expected in expectations:
        if not any(map(expected.is_met_by, produced)):
            message = f'expected {expected.severity} "{expected.text}" was not produced'
            yield Diagnostic("error", message, expected.comment)


def _expectations(source: Source) -> Iterator[Expectation]:
    lines = enumerate(source.text.split("\n"), start=source.first_line)
    comments = {number: match for number, line in lines if (match := _COMMENT.search(line))}
    for number, match in comments.items():
        comment = Span(source.name, number, match.start() + 1, match.end() + 1)
        line: int | None
        match match["place"]:
            case "unknown":
                line = None
            case "above" | "below" as place:
                line = number
                while line in comments:
                    line += 1 if place == "below" else -1
            case offset:
                line = number + int(offset or 0)
        pattern = _pattern(match["text"], bool(match["is_regex"]), comment)
        yield Expectation(match["severity"], match["text"], pattern, line, comment)


def _pattern(text: str, is_regex: bool, comment: Span) -> re.Pattern[str]:
    """With `-re`, the parts of `text` in double braces are regular expressions."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    try:
        return re.compile("".join(f"({p})" if i % 2 else re.escape(p) for i, p in enumerate(parts)))
    except re.error as error:
        raise Error(f"invalid regular expression: {error.msg}", spans=[comment]) from None
