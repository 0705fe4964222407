"""The reverse-mode derivative of one op."""

from collections.abc import Sequence

from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import building
from tilewright.ir.interface import rules
from tilewright.ir.locations import error_at
from tilewright.ir.terms import Term, values_of
from tilewright.ir.types import dtype_of, wide_element

CLAMPS = "tile.clamps"
"""Marks a maximum or a minimum whose first operand gets all of the gradient at a tie."""

PLACEHOLDER = "builtin.unrealized_conversion_cast"
"""Tells a value from another that happens to equal it, until the sweep is over."""


def vjp(op: ir.OpView, cotangents: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    """Build the cotangent of each operand from those of the results. `None` stands for zero.

    Cotangents have at least 32 bits, and so have the floats that the op's rule sees.
    """
    if (rule := rules(op).vjp) is None:
        raise no_derivative(op, op.operation.name)
    with op.location:
        results, operands = [*map(_widened, op.results)], [*map(_widened, op.operands)]
        pairs = zip(cotangents, results, strict=True)
        seeds = [y.like(0) if dy is None else Term(dy) for dy, y in pairs]
        given = (seeds[0], results[0]) if len(results) == 1 else (seeds, results)
        if CLAMPS in op.attributes:
            is_kept = operands[0] == results[0]
            return values_of([is_kept.where(seeds[0], 0), is_kept.where(0, seeds[0])])
        found = zip(values_of(rule(op, *given, *operands)), operands, strict=True)
        return [_widened(dx).value if dx is not None and x.is_float else None for dx, x in found]


def no_derivative(op: ir.OpView, what: str) -> Error:
    remedy = "register a gradient with kernel.backward, or cut this one with tl.stop_gradient"
    return error_at(op, f"{what} has no derivative", remedy)


def _widened(value: ir.Value) -> Term:
    is_float = dtype_of(value.type).is_float
    return Term(building.cast(value, wide_element(value.type)) if is_float else value)
