"""What a pass tells the user about what it did, and why."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import to_spans

TIMES = "{times}"

_REDUCTIONS = {"add": "sum", "mul": "product", "max": "maximum", "min": "minimum"}
_OPS = {
    "addf": "addition",
    "subf": "subtraction",
    "mulf": "multiplication",
    "divf": "division",
    "select": "where",
    "reduce_with": "reduction",
}


@dataclass(frozen=True)
class Remark:
    origin: str
    """The name of the pass."""
    message: str
    spans: tuple[Span, ...]
    """The user's line, and then the calls that led there."""
    repeats: Sequence[Mapping[str, int]] = ()
    """For work that is done again: each place that does it, as the axes for each tile of which it
    does, with their tile sizes. The message has `TIMES` for the total, which a call decides."""

    def __str__(self) -> str:
        return str(Error(self.message, spans=self.spans))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        spans = tuple(Span(**span) for span in fields["spans"])
        return cls(fields["origin"], fields["message"], spans, tuple(fields["repeats"]))

    def for_lengths(self, lengths: Mapping[str, int]) -> Self | None:
        """The remark for whole axes of these lengths, unless nothing is repeated then."""
        if not self.repeats:
            return self
        times = sum(
            math.prod(math.ceil(lengths.get(axis, 1) / size) for axis, size in place.items())
            for place in self.repeats
        )
        message = self.message.replace(TIMES, str(times), 1)
        return replace(self, message=message, repeats=()) if times > 1 else None


_collector: ContextVar[tuple[str, list[Remark]] | None] = ContextVar("remarks", default=None)


def remark(
    place: ir.OpView | ir.Location, message: str, repeats: Sequence[Mapping[str, int]] = ()
) -> None:
    """Note something for the compilation that runs this pass."""
    if collector := _collector.get():
        origin, remarks = collector
        location = place if isinstance(place, ir.Location) else place.location
        remarks.append(Remark(origin, message, to_spans(location), repeats))


def name_of(op: ir.OpView) -> str:
    """What a kernel's author would call `op`."""
    name: str = get_attribute(op, "function") or op.name.rpartition(".")[2]
    if isinstance(op, tile.AccessOp):
        view = op.array
        while isinstance(view.owner, tile.ViewOp):
            view = view.owner.operands[0]
        is_argument = isinstance(view.owner, ir.Block)
        attributes = tile.argument_attributes(view) if is_argument else {}
        return f"{name} of '{attributes['tile.name']}'" if "tile.name" in attributes else name
    if name == "reduce":
        return _REDUCTIONS.get(get_attribute(op, "combiner")[:3], "reduction")
    return _OPS.get(name, name)


@contextmanager
def collecting(origin: str, remarks: list[Remark]) -> Iterator[None]:
    """Append to `remarks` those that the pass `origin` makes in this block."""
    token = _collector.set((origin, remarks))
    try:
        yield
    finally:
        _collector.reset(token)
