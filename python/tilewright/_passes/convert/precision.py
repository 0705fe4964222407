"""Where the GPU's fast exponential and division may stand in for the accurate ones."""

from functools import cached_property

from tilewright._core import dtypes
from tilewright._core.mlir import ir, scf
from tilewright._dialects import tile
from tilewright._dialects.attributes import get_attribute
from tilewright._dialects.types import dtype_of
from tilewright._passes.rewriting import walk

_EXPONENTIALS = ("math.exp", "math.exp2")

_CONTINUOUS = frozenset(
    [f"arith.{name}f" for name in ("add", "mul", "div", "neg", "maximum", "minimum")]
    + [f"math.{name}" for name in ("absf", "sqrt", "rsqrt", "tanh", "log1p")]
    + [f"tile.{name}" for name in ("broadcast", "reshape", "transpose", "reduce", "dot")]
    + ["arith.select"]
)
"""Ops that keep a small error small. A comparison, a floor or a cast to an integer does not."""


class Precision:
    """The fast forms are wrong by a few of the last bits of an f32."""

    def __init__(self, grid: tile.GridOp) -> None:
        self._grid = grid

    def allows_fast(self, op: ir.OpView) -> bool:
        """Whether `op` is part of a softmax, or its result is only ever rounded to 16 bits."""
        is_single = dtype_of(op.result.type) == dtypes.float32
        return self.is_in_softmax(op) or (is_single and _is_rounded_away(op.result))

    def is_in_softmax(self, op: ir.OpView) -> bool:
        """Whether `op` is an f32 exponential, or divides one, in a program that takes a maximum."""
        weights = op.operands[0].owner if op.name == "arith.divf" else op
        is_exponential = isinstance(weights, ir.OpView) and weights.name in _EXPONENTIALS
        return is_exponential and dtype_of(op.result.type) == dtypes.float32 and self._takes_maximum

    @cached_property
    def _takes_maximum(self) -> bool:
        reductions = walk(self._grid, tile.ReduceOp)
        return any(get_attribute(op, "combiner") == "maximumf" for op in reductions)


def _is_rounded_away(value: ir.Value) -> bool:
    seen, pending = {value}, [value]
    while pending:
        for use in pending.pop().uses:
            affected = _affected(use.owner, use.operand_number)
            if affected is None:
                return False
            pending += set(affected) - seen
            seen.update(affected)
    return True


def _affected(user: ir.OpView, position: int) -> list[ir.Value] | None:
    """The values that inherit a small error of one operand, or `None` if it could show."""
    if user.name == "arith.truncf":
        return []
    if user.name in _CONTINUOUS:
        return list(user.results)
    if isinstance(user, scf.YieldOp) and isinstance(loop := user.parent.opview, scf.ForOp):
        return [loop.results[position], loop.inner_iter_args[position]]
    return None
