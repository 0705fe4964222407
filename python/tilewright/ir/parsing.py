"""Reading, splitting and parsing IR that a user gives us."""

import io
import linecache
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir
from tilewright.ir.locations import downcast

SPLIT_MARKER = "// -----"

FORMAT_VERSION = 1
"""The newest `tile.version` of a module that this release reads. A module with none has 1."""

MAX_NESTING = 200
"""Brackets within brackets. MLIR's parser and our passes recurse, on a stack that ends."""

_TOKEN = re.compile(
    r"""
      (?<![\w.])(?P<quote>"?)tile\.version(?P=quote)\s*=\s*(?P<version>[^\s,:}]*)
    | //.* | "(?:[^"\\\n]|\\.)*"? | -> | >= | <=
    | (?P<opens>[(\[{<]) | (?P<closes>[)\]}>])
    """,
    re.VERBOSE,
)
_UNQUOTED_OP = re.compile(r"\s*(?:%[^=]*=\s*)?((?:tile|tt)\.\w+)")


@dataclass(frozen=True)
class Source:
    """A file, or the part of one that starts at `first_line`."""

    name: str
    text: str
    first_line: int = 1

    @staticmethod
    def read(path: str) -> "Source":
        name = "<stdin>" if path == "-" else path
        try:
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
            text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        except OSError as error:
            raise Error(f"cannot read '{name}': {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise Error(
                "the input is not UTF-8 text", remedy="save it as UTF-8", spans=[Span(name, line)]
            ) from None
        return Source.named(name, text)

    @staticmethod
    def named(name: str, text: str) -> "Source":
        # Messages quote their line from here, which also serves for a pipe.
        linecache.cache[name] = (len(text), None, text.split("\n"), name)
        return Source(name, text)

    def split(self) -> Iterator["Source"]:
        line = self.first_line
        for text in re.split(rf"(?m)^[ \t]*{SPLIT_MARKER}[ \t]*$", self.text):
            yield Source(self.name, text, line)
            line += text.count("\n")

    def parse(self) -> ir.Module:
        """The verified module. The locations in an `MLIRError` are yet to be `relocate`d."""
        self._scan()
        try:
            module = ir.Module.parse("\n" * (self.first_line - 1) + self.text)
        except ir.MLIRError as error:
            if error.error_diagnostics:
                raise
            raise self._unquoted_op() from None
        module.operation.walk(self._relocate_op)
        return module

    def relocate(self, location: ir.Location) -> ir.Location:
        """`location` with this file's name, since the bindings call every parsed text "-"."""
        location = downcast(location)
        if isinstance(location, ir.FileLineColLoc) and location.filename == "-":
            return ir.Location.file(self.name, location.start_line, location.start_col)
        return location

    def _relocate_op(self, op: ir.Operation) -> ir.WalkResult:
        op.location = self.relocate(op.location)
        for region in op.regions:
            for block in region.blocks:
                for argument in block.arguments:
                    argument.set_location(self.relocate(argument.location))
        return ir.WalkResult.ADVANCE

    def _unquoted_op(self) -> Error:
        """The parser fails without a word on an op that has only the generic form."""
        places = (
            Span(self.name, number, match.start(1) + 1, match.end(1) + 1)
            for number, line in enumerate(self.text.split("\n"), start=self.first_line)
            if (match := _UNQUOTED_OP.match(line))
        )
        remedy = 'write it as "tile.name"(operands) {attributes} : (types) -> types'
        return Error("this op has only the generic form", remedy=remedy, spans=[*places][:1])

    def _scan(self) -> None:
        """Refuse what the parser would crash on, or misreport as a fault of some op."""
        depth = 0
        for match in _TOKEN.finditer(self.text):
            depth += bool(match["opens"]) - bool(match["closes"])
            if depth > MAX_NESTING:
                message = f"brackets nest more than {MAX_NESTING} deep"
                raise Error(message, spans=[self._span(match)])
            if match["version"]:
                _check_version(match["version"], self._span(match))

    def _span(self, match: re.Match[str]) -> Span:
        line = self.first_line + self.text.count("\n", 0, match.start())
        column = match.start() - self.text.rfind("\n", 0, match.start())
        return Span(self.name, line, column, column + len(match[0].partition("\n")[0]))


def _check_version(version: str, span: Span) -> None:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", version):
        raise Error(f"tile.version must be a positive integer, not {version}", spans=[span])
    if int(version) > FORMAT_VERSION:
        raise Error(
            f"this IR has format version {version}, but this release reads up to {FORMAT_VERSION}",
            remedy="upgrade Tilewright",
            spans=[span],
        )
