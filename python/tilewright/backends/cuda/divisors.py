"""`tile-invert-divisors`: the host divides once, and the device multiplies."""

from functools import cache, partial

from tilewright.analysis.ranges import Ranges
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import arithmetic
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import integer
from tilewright.passes.base import Pass

_DIGIT = 32


class InvertDivisors(Pass, name="tile-invert-divisors"):
    """In a loop, multiply by a reciprocal where 32-bit scalars are divided by one of the host.

    A GPU has no instruction that divides, and a persistent program finds each tile by a chain of
    divisions. Outside loops other programs hide that, and the products would cost registers.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        return bool(_divisions(module))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        for grid in rewriting.walk(kernel, tile.GridOp):
            reciprocal, divisions = cache(partial(_reciprocal, grid)), _divisions(grid)
            for op in divisions:
                with rewriting.before(op):
                    result = _quotient(op.lhs, *reciprocal(op.rhs))
                    if isinstance(op, arith.RemUIOp):
                        result = arithmetic("subi", op.lhs, arithmetic("muli", result, op.rhs))
                rewriting.replace(op, [result])
            rewriting.erase(divisions)


def _divisions(root: ir.Operation) -> list[ir.OpView]:
    ranges = Ranges()
    return [
        op
        for op in rewriting.walk(root, arith.DivUIOp | arith.RemUIOp)
        if op.result.type == integer(_DIGIT) and not rewriting.is_on_host(op.result)
        if any(isinstance(outer, scf.ForOp) for outer in rewriting.ancestors(op))
        if rewriting.is_on_host(op.rhs) and constant_value(op.rhs) is None
        if ranges.of(op.rhs).low >= 1
    ]


def _reciprocal(grid: tile.GridOp, divisor: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The high and the low digit of `(2**64 - 1) // divisor`."""
    with rewriting.before(grid):
        whole = arithmetic("divui", constant(integer(64), -1), _wide(divisor))
        return _narrow(arithmetic("shrui", whole, _DIGIT)), _narrow(whole)


def _quotient(dividend: ir.Value, high: ir.Value, low: ir.Value) -> ir.Value:
    """`(dividend + 1) * reciprocal >> 64`. The one makes up for rounding the reciprocal down."""

    def times(digit: ir.Value) -> ir.Value:
        return arithmetic("addi", arithmetic("muli", _wide(dividend), digit), digit)

    carry = arithmetic("shrui", times(_wide(low)), _DIGIT)
    return _narrow(arithmetic("shrui", arithmetic("addi", times(_wide(high)), carry), _DIGIT))


def _wide(value: ir.Value) -> ir.Value:
    return rewriting.emit("arith.extui", integer(64), value)


def _narrow(value: ir.Value) -> ir.Value:
    return rewriting.emit("arith.trunci", integer(_DIGIT), value)
