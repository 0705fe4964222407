"""Dots of 8-bit tiles that were multiplied by scales, as in fp8 with a scale for each block."""

import math
from typing import NamedTuple

from tilewright.analysis.gathers import steady_for
from tilewright.analysis.masks import NOWHERE, unmoved
from tilewright.analysis.symbols import Varying
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.types import dtype_of, shape_of

MIN_BLOCK = 32
"""The least depth of a dot of 8 bits."""
_MAX_FACTORS = 8


class Scaled(NamedTuple):
    """An operand of a dot, as the product of a tile of 8 bits and some others."""

    narrow: Varying
    scales: list[Varying]
    depth: int
    """The operand's axis that the dot sums."""

    @property
    def block(self) -> int:
        """How many elements along a whole axis have the same scales. With 0, all have."""
        along = (s for s in self.scales if self.depth in s.axes)
        return math.gcd(*(steady_for(s.value, s.axes.index(self.depth)) for s in along))


def scaled_operands(dot: tile.DotOp) -> tuple[Scaled, Scaled] | None:
    """If both have a factor of one 8-bit type, whose sums of products cannot overflow."""
    rank, dtype = len(shape_of(dot.lhs.type)), dtype_of(dot.lhs.type)
    if not (dtype.is_float and dtype.bits in (16, 32)):
        return None
    lhs, rhs = _as_scaled(dot.lhs, rank - 1), _as_scaled(dot.rhs, rank - 2)
    if lhs is None or rhs is None or not (lhs.scales or rhs.scales):
        return None
    is_alike = dtype_of(lhs.narrow.value.type) == dtype_of(rhs.narrow.value.type)
    return (lhs, rhs) if is_alike else None


def unscaled_dtype(dot: tile.DotOp, operand: Scaled) -> DType:
    """What the tensor cores multiply. They sum fp8 in fewer bits than a dot of f32 asks for."""
    narrow = dtype_of(operand.narrow.value.type)
    is_precise = dtype_of(dot.lhs.type).bits == 32 and get_attribute(dot, "precision") != "tf32"
    return dtypes.float16 if is_precise and narrow.is_float else narrow


def _as_scaled(operand: ir.Value, depth: int) -> Scaled | None:
    every = tuple(range(len(shape_of(operand.type))))
    narrow, scales, pending = [], list[Varying](), [Varying(operand, every)]
    while pending and len(pending) + len(scales) < _MAX_FACTORS:
        factor = unmoved(pending.pop(), transposed=True)
        op, is_full = factor.value.owner, {depth, *every[-2:]} <= set(factor.axes)
        if NOWHERE in factor.axes:
            return None
        if is_full and _widens_a_byte(op):
            narrow.append(Varying(op.operands[0], factor.axes))
        elif isinstance(op, arith.MulFOp) or _is_float_cast(op):
            pending += [Varying(value, factor.axes) for value in op.operands]
        else:
            scales.append(factor)
    return Scaled(narrow[0], scales, depth) if len(narrow) == 1 and not pending else None


def _widens_a_byte(op: ir.OpView | ir.Block) -> bool:
    return isinstance(op, arith.ExtFOp | arith.SIToFPOp) and dtype_of(op.operands[0].type).bits == 8


def _is_float_cast(op: ir.OpView | ir.Block) -> bool:
    """Among the types of 16 and 32 bits."""
    if not isinstance(op, arith.ExtFOp | arith.TruncFOp):
        return False
    return all(dtype_of(value.type).bits in (16, 32) for value in (op.operands[0], op.result))
