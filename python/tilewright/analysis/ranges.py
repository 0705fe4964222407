"""The range of every integer value, and a power of two that divides it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.core import symbolic
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import ir, scf
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.types import element_of, shape_of

MAX_MULTIPLE = 2**30
MAX_MULTIPROCESSORS = 2**12


@dataclass(frozen=True)
class Range:
    """Holds for every element. Integers read as signed, except that an i1 is 0 or 1."""

    low: int
    high: int
    multiple: int = 1

    @staticmethod
    def exactly(value: int) -> "Range":
        return Range(value, value, min(value & -value or MAX_MULTIPLE, MAX_MULTIPLE))

    @staticmethod
    def of_width(bits: int) -> "Range":
        return Range(0, 1) if bits == 1 else Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high


class Ranges:
    """Answers on demand and remembers, so no op may be erased while it is in use."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Range] = {}

    def of(self, value: ir.Value) -> Range:
        pending = [value]
        while value not in self._known:
            rule, inputs = _rule_for(pending[-1])
            if missing := [operand for operand in inputs if operand not in self._known]:
                pending += missing
            else:
                found = rule(*(self._known[operand] for operand in inputs))
                self._known[pending[-1]] = _fit(found, element_of(pending[-1].type).width)
                pending.pop()
        return self._known[value]


def size_range(array: ir.BlockArgument, axis: int) -> Range:
    """What is known of one size of a kernel's argument."""
    facts, declared = tile.ArrayFacts.of(array), array.type.levels[0][axis]
    exact = declared if isinstance(declared, int) else facts.sizes[axis] if facts.sizes else None
    if exact is not None:
        return Range.exactly(exact)
    multiple = Range.exactly(facts.size_multiples[axis]).multiple
    is_small = tile.SMALL_INDICES in array.owner.owner.attributes
    low = max(2, multiple) if facts.sizes else 0
    return Range(low, SMALL_INDEX if is_small else symbolic.MAX_SIZE, multiple)


def _fit(found: Range | None, bits: int) -> Range:
    full = Range.of_width(bits)
    if found is None:
        return full
    if not found.within(full):
        # Wrapping keeps the low bits.
        return Range(full.low, full.high, min(found.multiple, 2 ** (bits - 1)))
    return Range.exactly(found.low) if found.low >= found.high else found


def _rule_for(value: ir.Value) -> tuple[Callable[..., Range | None], list[ir.Value]]:
    op = value.owner
    if isinstance(op, ir.Block):
        parent = op.owner
        if isinstance(parent, tile.GridOp):
            return lambda count: Range(0, count.high - 1), [parent.operands[value.arg_number]]
        if isinstance(parent, scf.ForOp) and value.arg_number == 0:
            return _counter, list(parent.operands)[:3]
    elif op.name in _BY_OPERANDS and element_of(value.type).width > 1:
        return _BY_OPERANDS[op.name], list(op.operands)
    elif op.name in _BY_OP:
        inputs = [operand for operand in op.operands if not isinstance(operand.type, tile.ViewType)]
        return partial(_BY_OP[op.name], op), inputs
    return lambda: None, []


def _counter(start: Range, stop: Range, step: Range) -> Range:
    return Range(start.low, stop.high - 1, min(start.multiple, step.multiple))


def _add(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, min(a.multiple, b.multiple))


def _multiply(a: Range, b: Range) -> Range:
    low, high = symbolic.multiply_intervals((a.low, a.high), (b.low, b.high))
    return Range(low, high, min(a.multiple * b.multiple, MAX_MULTIPLE))


def _floor_divide(a: Range, b: Range) -> Range | None:
    if b.low < 1:
        return None
    corners = [top // bottom for top in (a.low, a.high) for bottom in (b.low, b.high)]
    is_exact = b.low == b.high and a.multiple % b.low == 0
    return Range(min(corners), max(corners), a.multiple // b.low if is_exact else 1)


def _remainder(a: Range, b: Range) -> Range | None:
    if a.low < 0 or b.low < 1:
        return None
    if b.low == b.high and a.multiple % b.low == 0:
        return Range.exactly(0)
    return Range(0, min(a.high, b.high - 1), min(a.multiple, b.multiple))


def _either(low: Callable[..., int], high: Callable[..., int]) -> Callable[..., Range]:
    return lambda a, b: Range(low(a.low, b.low), high(a.high, b.high), min(a.multiple, b.multiple))


def _and(a: Range, b: Range) -> Range | None:
    highs = [operand.high for operand in (a, b) if operand.low >= 0]
    return Range(0, min(highs), max(a.multiple, b.multiple)) if highs else None


def _or(a: Range, b: Range) -> Range | None:
    return Range(0, 2 ** max(a.high, b.high).bit_length() - 1) if min(a.low, b.low) >= 0 else None


_BY_OPERANDS: dict[str, Callable[..., Range | None]] = {
    "arith.addi": _add,
    "arith.subi": lambda a, b: _add(a, Range(-b.high, -b.low, b.multiple)),
    "arith.muli": _multiply,
    "arith.floordivsi": _floor_divide,
    "arith.divsi": lambda a, b: _floor_divide(a, b) if a.low >= 0 else None,
    "arith.remsi": _remainder,
    "arith.divui": lambda a, b: _floor_divide(a, b) if min(a.low, b.low) >= 0 else None,
    "arith.remui": lambda a, b: _remainder(a, b) if min(a.low, b.low) >= 0 else None,
    "arith.minsi": _either(min, min),
    "arith.maxsi": _either(max, max),
    "arith.andi": _and,
    "arith.ori": _or,
    "arith.xori": _or,
    "arith.select": lambda _, a, b: _either(min, max)(a, b),
    "arith.trunci": lambda a: a,
    "tile.broadcast": lambda a: a,
    "tile.reshape": lambda a: a,
    "tile.transpose": lambda a: a,
}


def _size(op: tile.SizeOp) -> Range:
    if isinstance(op.view, ir.BlockArgument):
        return size_range(op.view, op.axis.value)
    return Range(0, symbolic.INT64[1])


def _stride(op: tile.StrideOp) -> Range:
    facts = tile.ArrayFacts.of(op.array)
    exact, multiple = facts.strides[op.axis.value], facts.stride_multiples[op.axis.value]
    if isinstance(exact, int):
        return Range.exactly(exact)
    return Range(-symbolic.MAX_SIZE, symbolic.MAX_SIZE, Range.exactly(multiple).multiple)


def _constant(op: ir.OpView) -> Range | None:
    value = constant_value(op.result)
    return None if value is None else Range.exactly(int(value))


def _iota(op: tile.IotaOp) -> Range:
    (extent,) = shape_of(op.tile.type)
    return Range(0, extent - 1 if isinstance(extent, int) else symbolic.MAX_SIZE)


def _zero_extend(op: ir.OpView, a: Range) -> Range:
    return a if a.low >= 0 else Range(0, 2 ** element_of(op.operands[0].type).width - 1, a.multiple)


def _shift_right(op: ir.OpView, a: Range, b: Range) -> Range | None:
    if not 0 <= b.low <= b.high < element_of(op.result.type).width:
        return None
    a = _zero_extend(op, a) if op.name == "arith.shrui" else a
    return _floor_divide(a, Range(1 << b.low, 1 << b.high))


def _assume(op: tile.AssumeOp, a: Range) -> Range:
    return Range(max(a.low, op.low.value), min(a.high, op.high.value), a.multiple)


_BY_OP: dict[str, Callable[..., Range | None]] = {
    "arith.constant": _constant,
    "arith.extsi": lambda op, a: a if element_of(op.operands[0].type).width > 1 else Range(-1, 0),
    "arith.extui": _zero_extend,
    "arith.shrsi": _shift_right,
    "arith.shrui": _shift_right,
    "tile.assume": _assume,
    "tile.iota": _iota,
    "tile.size": _size,
    "tile.stride": _stride,
    "tile.block_size": lambda op: Range(op.low.value, op.high.value),
    "tile.multiprocessors": lambda op: Range(1, MAX_MULTIPROCESSORS),
}
