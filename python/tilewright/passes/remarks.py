"""What a pass tells the user about what it did, and why."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from tilewright.core.errors import Span
from tilewright.core.mlir import ir
from tilewright.ir.locations import to_spans


@dataclass(frozen=True)
class Remark:
    origin: str
    """The name of the pass."""
    message: str
    spans: tuple[Span, ...]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "spans": tuple(Span(**span) for span in fields["spans"])})


_collector: ContextVar[tuple[str, list[Remark]] | None] = ContextVar("remarks", default=None)


def remark(op: ir.OpView, message: str) -> None:
    """Note something at the place of `op`, for the compilation that runs this pass."""
    if collector := _collector.get():
        origin, remarks = collector
        remarks.append(Remark(origin, message, to_spans(op.location)))


@contextmanager
def collecting(origin: str, remarks: list[Remark]) -> Iterator[None]:
    """Append to `remarks` those that the pass `origin` makes in this block."""
    token = _collector.set((origin, remarks))
    try:
        yield
    finally:
        _collector.reset(token)
