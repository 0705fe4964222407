"""Source spans as MLIR locations, and back."""

from collections.abc import Sequence

from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir


def to_location(spans: Sequence[Span]) -> ir.Location:
    """The location of a place and the calls that led there, innermost first."""
    places = [
        ir.Location.file(span.file, span.line, span.column)
        if span.end_column is None
        else ir.Location.file(span.file, span.line, span.column, span.line, span.end_column)
        for span in spans
    ]
    if len(places) > 1:
        return ir.Location.callsite(places[0], places[1:])
    return places[0] if places else ir.Location.unknown()


def downcast(location: ir.Location) -> ir.Location:
    """`location` as an instance of its own class, which that of a diagnostic is not."""
    return ir.Location.from_attr(location.attr) if type(location) is ir.Location else location


def to_spans(location: ir.Location) -> tuple[Span, ...]:
    match location := downcast(location):
        case ir.FileLineColLoc():
            has_end = location.end_line == location.start_line
            end = location.end_col if has_end and location.end_col > location.start_col else None
            return (Span(location.filename, location.start_line, location.start_col, end),)
        case ir.CallSiteLoc():
            return (*to_spans(location.callee), *to_spans(location.caller))
        case ir.NameLoc():
            return to_spans(location.child_loc)
        case ir.FusedLoc():
            return next(filter(None, map(to_spans, location.locations)), ())
    return ()


def set_title(op: ir.OpView, title: str) -> None:
    """A name for profilers. As part of a location, it is no part of a kernel's identity."""
    op.location = ir.Location.name(title, op.location, context=op.context)


def title_of(op: ir.OpView) -> str | None:
    return location.name_str if isinstance(location := downcast(op.location), ir.NameLoc) else None


def error_at(op: ir.OpView, message: str, remedy: str | None = None) -> Error:
    return Error(message, remedy=remedy, spans=to_spans(op.location))
