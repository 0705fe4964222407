"""Where the GPU's fast arithmetic may stand in for the accurate one: where no result shows it."""

from collections.abc import Collection, Iterable
from functools import cached_property

from tilewright.analysis.separation import unmoved
from tilewright.core import dtypes
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import fastmath, pipe, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import walk
from tilewright.ir.types import dtype_of

_MOVES = {"tile.broadcast", "tile.reshape", "tile.transpose"}
_PICKS = {*_MOVES, "arith.select"}
_SCALINGS = {*_PICKS, *(f"arith.{name}f" for name in ("mul", "div", "neg", "ext", "trunc"))}
_SHIFTS = {*_SCALINGS, *(f"arith.{name}f" for name in ("add", "sub", "maximum", "minimum"))}

_TAME = {
    *_PICKS,
    *(f"arith.{name}f" for name in ("add", "mul", "div", "neg", "maximum", "minimum")),
    *("math.absf", "math.tanh", "tile.reduce", "tile.scan", "tile.dot"),
}
"""Ops that keep a small error small. A comparison, a floor or a cast to an integer does not."""
_PARTIAL = {"math.sqrt", "math.rsqrt", "math.log1p"}
"""So do these, except at the edge of their domains, where the least error makes a NaN."""
_SHIFT = "a difference with a constant"
"""Such as `1 - x`. It stands among the names of ops."""


def may_approximate(op: ir.OpView) -> bool:
    """Whether the last bits of an f32 result are free, as when it is only ever rounded to 16."""
    if dtype_of(op.result.type) != dtypes.float32:
        return False
    if fastmath.allows(op, "afn"):
        return True
    if op.name == "math.sqrt":  # That of a square is exact, unless it only divides.
        users = _consumers(op.result, _MOVES)
        return all(isinstance(user, arith.DivFOp) and may_approximate(user) for user in users)
    return all(isinstance(user, arith.TruncFOp) for user in _consumers(op.result, _harmless(op)))


def _harmless(op: ir.OpView) -> set[str]:
    """The ops through which the error of `op` stays as small as that of a rounding."""
    if op.name in ("math.erf", "math.tanh"):  # They never pass 1.
        return {*_TAME, *_PARTIAL, _SHIFT}
    if not isinstance(op, arith.DivFOp):
        return _TAME | _PARTIAL
    if constant_value(dividend := unmoved(op.lhs)) == 1:  # Nor does a sigmoid.
        return {*_TAME, _SHIFT}
    # A mean is rounded anyway, but `x / x` has to be 1.
    return _TAME | _PARTIAL if isinstance(dividend.owner, tile.ReduceOp) else _TAME


def may_flush(exponential: ir.OpView) -> bool:
    """Whether 0 may replace a subnormal result."""
    if fastmath.allows(exponential, "afn"):
        return True
    if all(map(_absorbs_subnormals, _consumers(exponential.result, _PICKS))):
        return True
    # The weights of a softmax whose shift was saved, on their way to the tensor cores.
    power = exponential.operands[0].owner
    return isinstance(power, arith.SubFOp) and all(
        isinstance(user, tile.DotOp | pipe.PackOp) and dtype_of(user.operands[0].type).bits <= 16
        for user in _consumers(exponential.result, _SCALINGS - {"arith.divf"})
    )


def _absorbs_subnormals(op: ir.OpView) -> bool:
    if isinstance(op, arith.TruncFOp):
        return dtype_of(op.result.type) != dtypes.bfloat16
    return isinstance(op, arith.AddFOp) and any(
        abs(constant_value(term) or 0) > 2**-100 for term in op.operands
    )


class Contraction:
    """Which products a fused multiply-add must not take.

    With `m = max(x * s)`, a fused `x * s - m` leaves the product's rounding error in place of 0.
    Where the product is large, the exponential of that is 0 or infinite.
    """

    def __init__(self, grid: tile.GridOp) -> None:
        self._grid = grid

    def must_round(self, product: ir.OpView) -> bool:
        users = _consumers(product.result, {*_MOVES, "arith.negf"})
        sums = (user for user in users if isinstance(user, arith.AddFOp | arith.SubFOp))
        return any(not self._extrema.isdisjoint(op.operands) or _is_power(op) for op in sums)

    @cached_property
    def _extrema(self) -> set[ir.Value]:
        """The maxima and minima along an axis, and the shifts that are made of them."""
        reductions = walk(self._grid, tile.ReduceOp)
        picking = (r for r in reductions if get_attribute(r, "combiner")[:3] in ("max", "min"))
        return _follow([op.result for op in picking], _SHIFTS)[0]


def _is_power(op: ir.OpView) -> bool:
    # In `x * s + bias - max(...)`, the maximum sees the same sum whether it is fused or not.
    through = _SCALINGS | {"arith.subf"} if isinstance(op, arith.SubFOp) else _SCALINGS
    return any(user.name.startswith("math.exp") for user in _consumers(op.result, through))


def _consumers(value: ir.Value, through: Collection[str]) -> list[ir.OpView]:
    return _follow([value], through)[1]


def _is_shift(op: ir.OpView) -> bool:
    return isinstance(op, arith.SubFOp) and any(constant_value(v) is not None for v in op.operands)


def _combined_with(user: ir.OpView, position: int) -> set[ir.Value]:
    """Where an operand of a custom reduction or scan goes next, or one that its body yields."""
    op = user.parent.opview if isinstance(user, tile.YieldOp) else user
    if not isinstance(op, tile.CustomCombinerOp):
        return set()
    return {op.results[position], *list(op.body.blocks[0].arguments)[position :: len(op.results)]}


def _follow(
    values: Iterable[ir.Value], through: Collection[str]
) -> tuple[set[ir.Value], list[ir.OpView]]:
    """What `values` become in loops and in the ops named `through`, and what else they reach."""
    seen, ends = set(values), []
    pending = list(seen)
    while pending:
        for use in pending.pop().uses:
            user, position = use.owner, use.operand_number
            if user.name in through or (_SHIFT in through and _is_shift(user)):
                reached = set(user.results)
            elif isinstance(user, scf.YieldOp) and isinstance(
                loop := user.parent.opview, scf.ForOp
            ):
                reached = {loop.results[position], loop.inner_iter_args[position]}
            elif "tile.scan" in through and (slot := _combined_with(user, position)):
                reached = slot
            else:
                ends.append(user)
                continue
            pending += reached - seen
            seen |= reached
    return seen, ends
