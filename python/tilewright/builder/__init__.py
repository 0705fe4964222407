"""Typed values and views. Promotion, broadcasting and shape checks live here and nowhere else.

Every function builds ops for the current `Tracer`. Errors are raised with no place, and whoever
drives the tracer adds the user's. Operators make the modules need each other, so a module reaches
the later ones through this package, at the time of the call.
"""

from tilewright.builder.arguments import array, scalar
from tilewright.builder.arranging import Arrangeable
from tilewright.builder.assembly import inline_assembly
from tilewright.builder.casts import bitcast, cast
from tilewright.builder.checks import equate, print_values, require, truth
from tilewright.builder.combining import combine_with, dot, reduce, scan
from tilewright.builder.control import Range, Unrolled, branch, for_loop, grid, unroll, while_loop
from tilewright.builder.joining import UNSET
from tilewright.builder.memory import atomic, barrier, load, store
from tilewright.builder.operators import absolute, binary, compare, invert, negate, where
from tilewright.builder.pointers import Pointer
from tilewright.builder.promotion import check_fits
from tilewright.builder.shapes import subscript, transpose
from tilewright.builder.sizes import (
    SizeMismatch,
    as_size,
    declare_axis,
    emit_size,
    extent_of,
    from_size,
)
from tilewright.builder.tracing import Pace, TooLongError, Tracer, current, helper
from tilewright.builder.values import Operand, Value, as_value, is_runtime, is_tile
from tilewright.builder.views import Place, Selection, View

__all__ = [
    "UNSET",
    "Arrangeable",
    "Operand",
    "Pace",
    "Place",
    "Pointer",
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
    "is_tile",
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
