"""Taking a scale out of logits, so that it can be folded into their exponential."""

import math

from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.building import apply, clone, compare, filled
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, element_of, integer, shape_of

LEAST, GREATEST = 1e-30, 1e30
_HOST_OPS = {
    *(f"arith.{name}" for name in ("constant", "addf", "subf", "mulf", "divf", "negf")),
    *(f"arith.{name}" for name in ("extf", "truncf", "sitofp")),
    *(f"math.{name}" for name in ("sqrt", "rsqrt", "powf")),
}


def unscaled(logits: ir.Value, name: str) -> tuple[ir.Value, ir.Value] | None:
    """Logits that come from a dot as `raw * scale`, with a positive scalar that guards `name`."""
    op = logits.owner
    if dtype_of(logits.type).bits != 32:
        return None
    if isinstance(op, tile.DotOp):
        return logits, filled(element_of(logits.type), 1)
    if isinstance(op, arith.SelectOp):
        for kept, dropped in ((1, 2), (2, 1)):
            if constant_value(op.operands[dropped]) == -math.inf:
                found = unscaled(op.operands[kept], name)
                return found and (clone(op, {kept: found[0]}).result, found[1])
    if not isinstance(op, arith.MulFOp | arith.DivFOp):
        return None
    is_divided = isinstance(op, arith.DivFOp)
    for raw, factor in ((op.lhs, op.rhs.owner), (op.rhs, op.lhs.owner))[: 1 if is_divided else 2]:
        is_scalar = isinstance(factor, tile.BroadcastOp) and not shape_of(factor.source.type)
        if isinstance(raw.owner, tile.DotOp) and is_scalar:
            scale = factor.source
            if sign := _sign(scale, op, name):
                if sign < 0:  # The GPU negates an operand for free.
                    raw, scale = apply("arith.negf", raw), apply("arith.negf", scale)
                return raw, apply("arith.divf", filled(scale, 1), scale) if is_divided else scale
    return None


def _sign(scale: ir.Value, user: ir.OpView, name: str) -> int | None:
    """The sign of a scale that is neither tiny nor huge, if need be by a guard on the host."""
    if (number := constant_value(scale)) is not None:
        return int(math.copysign(1, number)) if LEAST < abs(number) < GREATEST else None
    *_, grid, kernel = rewriting.ancestors(user)
    needed = {value for value in rewriting.sources_of([scale]) if not rewriting.is_on_host(value)}
    is_known = all(isinstance(v.owner, ir.OpView) and v.owner.name in _HOST_OPS for v in needed)
    claims = {f"{name} is positive": 1, f"{name} is negative": -1}
    claim = next((c for c in claims if c not in get_attribute(kernel, tile.REFUTED, ())), None)
    if claim is None or not is_known or tile.SMALL_INDICES not in kernel.attributes:
        return None
    copies: dict[ir.Value, ir.Value] = {}
    with rewriting.before(grid):
        for op in (op for op in rewriting.walk(grid) if not needed.isdisjoint(op.results)):
            operands = {at: copies.get(value, value) for at, value in enumerate(op.operands)}
            copies[op.result] = clone(op, operands).result
        scale = apply("arith.mulf", copies.get(scale, scale), filled(scale, claims[claim]))
        above = compare("ogt", scale, filled(scale, LEAST))
        between = apply("arith.andi", above, compare("olt", scale, filled(scale, GREATEST)))
        flag = rewriting.emit("arith.extui", integer(32), between)
        create(tile.AssumeOp, [flag.type], [flag], low=1, high=1, claim=claim)
    return claims[claim]
