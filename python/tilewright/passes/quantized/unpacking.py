"""`tile-unpack`: the small integers of a dot's operand become floats cheaply, and stay narrow.

A GPU converts an integer at an eighth of the rate at which it adds, and adds two 16-bit floats in
the time of one. Every rewrite here gives the same bits as the ops that it replaces.
"""

from typing import NamedTuple

from tilewright.analysis.accesses import feeds_dot
from tilewright.analysis.ranges import Ranges
from tilewright.analysis.separation import is_move
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import building, rewriting, tt
from tilewright.ir.attributes import to_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.types import dtype_of, element_of, integer, scalar_type, with_element
from tilewright.passes.base import Pass, expect_masked

_FORMATS = {dtypes.bfloat16: (7, 127), dtypes.float16: (10, 15), dtypes.float32: (23, 127)}
"""The bits of the fraction, and the exponent's bias."""
_CONVERSIONS = arith.SIToFPOp | arith.UIToFPOp
_ARITHMETIC = arith.AddFOp | arith.SubFOp | arith.MulFOp
_LARGEST = 256
"""Each of the formats holds every integer up to this."""


class _Whole(NamedTuple):
    """Floats that are integers from `low` to `high`."""

    low: int
    high: int
    conversion: ir.OpView | None = None
    """If they are its result, plus `offset`."""
    offset: int = 0


class Unpack(Pass, name="tile-unpack"):
    """Put a small integer into the fraction of a float, and scale it in 16 bits if that is exact.

    So `((q.to(f32) - 8) * s).to(bf16)` takes a bitwise op, and a difference and a product of bf16.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        kinds = arith.SIToFPOp, arith.UIToFPOp, arith.BitcastOp
        return any(feeds_dot(op.operands[0]) for k in kinds for op in ir.get_ops_of_type(module, k))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-unpack would lose track of out-of-bounds elements")
        floats = _Floats(kernel)
        # Users first, so that each takes in all that it can of the ops before it.
        for op in reversed(rewriting.walk(kernel)):
            if not (len(op.results) == 1 and rewriting.is_used(op.result)):
                continue
            with rewriting.before(op):
                if op.result in floats.wholes and dtype_of(op.result.type) in _FORMATS:
                    rewriting.replace(op, [floats.made(op.result, dtype_of(op.result.type))])
                elif isinstance(op, arith.TruncFOp) and (narrow := floats.rounded(op)):
                    rewriting.replace(op, [narrow])
        rewriting.remove_dead_code(kernel)
        ranges = Ranges()
        for op in rewriting.walk(kernel, arith.AndIOp | arith.OrIOp | arith.MulIOp):
            if _keeps_to_its_half(op, ranges) and feeds_dot(op.result):
                op.attributes[tt.PACKED] = to_attribute(None)


def _keeps_to_its_half(op: ir.OpView, ranges: Ranges) -> bool:
    """Whether the same op on 32 bits does two of its elements."""
    if element_of(op.result.type) != integer(16) or (number := constant_value(op.rhs)) is None:
        return False
    if not isinstance(op, arith.MulIOp):
        return True
    known = ranges.of(op.lhs)
    return bool(min(known.low, number) >= 0 and known.high * number < 2**16)


class _Floats:
    def __init__(self, kernel: func.FuncOp) -> None:
        self._ranges, self.wholes = Ranges(), dict[ir.Value, _Whole]()
        for op in rewriting.walk(kernel):
            found = self._whole(op)
            is_small = found and max(-found.low, found.high) <= _LARGEST
            if found and is_small and dtype_of(op.result.type) in _FORMATS:
                self.wholes[op.result] = found

    def _whole(self, op: ir.OpView) -> _Whole | None:
        if isinstance(op, _CONVERSIONS) and feeds_dot(source := op.operands[0]):
            known, bits = self._ranges.of(source), element_of(source.type).width
            wraps = isinstance(op, arith.UIToFPOp) and known.low < 0
            found = _Whole(0, 2**bits - 1, op) if wraps else _Whole(known.low, known.high, op)
            return found if bits > 1 else None
        if isinstance(op, arith.ExtFOp | arith.TruncFOp):
            return self.wholes.get(op.operands[0])
        if is_move(op) and (moved := self.wholes.get(op.source)):
            return _Whole(moved.low, moved.high)
        if isinstance(op, arith.AddFOp | arith.SubFOp) and (lhs := self.wholes.get(op.lhs)):
            sign, number = 1 if isinstance(op, arith.AddFOp) else -1, constant_value(op.rhs)
            if number is not None and float(number).is_integer() and abs(number) <= _LARGEST:
                step = sign * int(number)
                return _Whole(lhs.low + step, lhs.high + step, lhs.conversion, lhs.offset + step)
            if rhs := self.wholes.get(op.rhs):
                low, high = sorted((sign * rhs.low, sign * rhs.high))
                return _Whole(lhs.low + low, lhs.high + high)
        return None

    def rounded(self, cast: arith.TruncFOp) -> ir.Value | None:
        """f32 has over twice their bits, so it rounds one op on 16-bit floats as they would."""
        op, dtype = cast.operands[0].owner, dtype_of(cast.result.type)
        if not (
            isinstance(op, _ARITHMETIC) and dtype_of(op.result.type).bits == 2 * dtype.bits == 32
        ):
            return None
        if self.wholes.keys().isdisjoint(op.operands):
            return None
        is_exact = all(self._fits(value, dtype) for value in op.operands)
        return self._like(op, dtype) if is_exact else None

    def _fits(self, value: ir.Value, dtype: DType) -> bool:
        op = value.owner
        if value in self.wholes or constant_value(value) == 0:
            return True
        if is_move(op):
            return self._fits(op.source, dtype)
        return isinstance(op, arith.ExtFOp) and dtype_of(op.operands[0].type) == dtype

    def made(self, value: ir.Value, dtype: DType) -> ir.Value:
        """Again, in a type that holds it exactly."""
        op, type = value.owner, with_element(value.type, scalar_type(dtype))
        if (number := constant_value(value)) is not None:
            return building.filled(type, number)
        if (whole := self.wholes.get(value)) and whole.conversion:
            return _from_bits(whole, dtype)
        if isinstance(op, arith.ExtFOp | arith.TruncFOp):
            return self.made(op.operands[0], dtype) if whole else op.operands[0]
        return self._like(op, dtype)

    def _like(self, op: ir.OpView, dtype: DType) -> ir.Value:
        operands = {at: self.made(value, dtype) for at, value in enumerate(op.operands)}
        result = building.clone(op, operands).result
        result.set_type(with_element(result.type, scalar_type(dtype)))
        return result


def _from_bits(whole: _Whole, dtype: DType) -> ir.Value:
    """Between 2^p and 2^(p+1), a float with p bits of fraction counts in ones."""
    assert whole.conversion is not None
    fraction, bias = _FORMATS[dtype]
    if max(whole.high - whole.low + 1, abs(whole.low)) > 2**fraction:
        return building.cast(_from_bits(whole, dtypes.float32), scalar_type(dtype))
    source, mask = whole.conversion.operands[0], None
    if isinstance(field := source.owner, arith.AndIOp) and (constant_value(field.rhs) or 0) > 0:
        source, mask = field.lhs, constant_value(field.rhs) % 2 ** (dtype.bits - 1)
    if (width := element_of(source.type).width) != dtype.bits:
        extension = "extsi" if isinstance(whole.conversion, arith.SIToFPOp) else "extui"
        name = f"arith.{extension if width < dtype.bits else 'trunci'}"
        source = rewriting.emit(name, with_element(source.type, integer(dtype.bits)), source)
    start = ((bias + fraction) << fraction) + whole.offset - whole.low
    source = source if mask is None else building.arithmetic("andi", source, mask)
    bits = building.arithmetic("ori" if whole.offset == whole.low else "addi", source, start)
    raised = rewriting.emit("arith.bitcast", with_element(bits.type, scalar_type(dtype)), bits)
    return building.arithmetic("subf", raised, 2**fraction - whole.low)
