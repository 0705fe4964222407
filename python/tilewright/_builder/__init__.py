"""Typed values and views. Promotion, broadcasting and shape checks live here and nowhere else.

Every function builds ops for the current `Tracer`. Errors are raised with no place, and whoever
drives the tracer adds the user's. Operators make the modules need each other, so a module reaches
the later ones through this package, at the time of the call.
"""

from tilewright._builder.arguments import array, scalar
from tilewright._builder.arranging import Arrangeable
from tilewright._builder.assembly import inline_assembly
from tilewright._builder.casts import bitcast, cast
from tilewright._builder.checks import equate, print_values, require, truth
from tilewright._builder.combining import combine_with, dot, reduce, scan
from tilewright._builder.control import Range, Unrolled, branch, for_loop, grid, unroll, while_loop
from tilewright._builder.joining import UNSET
from tilewright._builder.memory import atomic, barrier, load, store
from tilewright._builder.operators import absolute, binary, compare, invert, negate, where
from tilewright._builder.promotion import check_fits
from tilewright._builder.shapes import subscript, transpose
from tilewright._builder.sizes import (
    SizeMismatch,
    as_size,
    declare_axis,
    emit_size,
    extent_of,
    from_size,
)
from tilewright._builder.tracing import Pace, TooLongError, Tracer, current, helper
from tilewright._builder.values import Operand, Value, as_value, is_runtime
from tilewright._builder.views import Place, Selection, View

__all__ = [
    "UNSET",
    "Arrangeable",
    "Operand",
    "Pace",
    "Place",
    "Range",
    "Selection",
    "SizeMismatch",
    "TooLongError",
    "Tracer",
    "Unrolled",
    "Value",
    "View",
    "absolute",
    "array",
    "as_size",
    "as_value",
    "atomic",
    "barrier",
    "binary",
    "bitcast",
    "branch",
    "cast",
    "check_fits",
    "combine_with",
    "compare",
    "current",
    "declare_axis",
    "dot",
    "emit_size",
    "equate",
    "extent_of",
    "for_loop",
    "from_size",
    "grid",
    "helper",
    "inline_assembly",
    "invert",
    "is_runtime",
    "load",
    "negate",
    "print_values",
    "reduce",
    "require",
    "scalar",
    "scan",
    "store",
    "subscript",
    "transpose",
    "truth",
    "unroll",
    "where",
    "while_loop",
]
