"""`tile-narrow-indices`: index arithmetic moves to 32 bits where that is exact."""

from tilewright.analysis.ranges import Range, Ranges
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.building import arithmetic, broadcast
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import element_of, integer, with_element
from tilewright.passes.base import Pass

MODULAR = {
    *(f"arith.{name}" for name in ("addi", "subi", "muli", "andi", "ori", "xori", "select")),
    *(f"tile.{name}" for name in ("iota", "broadcast", "reshape", "transpose")),
}
"""The low bits of their result follow from the low bits of their operands."""
ORDERED = {
    f"arith.{name}" for name in ("divsi", "floordivsi", "remsi", "minsi", "maxsi", "cmpi", "sitofp")
}
"""They need all the bits of their operands."""
UNSIGNED = {"arith.divsi": "arith.divui", "arith.remsi": "arith.remui"}
_SGE = 5
"""The last predicate that is not unsigned."""


class NarrowIndices(Pass, name="tile-narrow-indices"):
    """Compute in 32 bits whatever fits them, and whatever is truncated to them in the end."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        narrower = _Narrower()
        for grid in rewriting.walk(kernel, tile.GridOp):
            for op in rewriting.walk(grid):
                narrower.visit(op)
        narrower.finish()
        rewriting.remove_dead_code(kernel)


class _Narrower:
    """Gives each i64 a twin that holds its low half. Nothing changes until all ranges are known."""

    def __init__(self) -> None:
        self.ranges = Ranges()
        self.twins: dict[ir.Value, ir.Value] = {}
        self.replacements: dict[ir.OpView, ir.Value] = {}
        self.loops: list[tuple[scf.ForOp, list[ir.Value]]] = []
        self.assumptions: list[tile.AssumeOp] = []

    def visit(self, op: ir.OpView) -> None:
        if isinstance(op, scf.ForOp):
            start, stop, step = bounds = list(op.operands)[:3]
            fits = _is_wide(start) and all(map(self._fits, bounds))
            if fits and self.ranges.of(stop).high + self.ranges.of(step).high < 2**31:
                self.loops.append((op, [*map(self._twin, bounds)]))
        elif isinstance(op, tile.AssumeOp):
            self.assumptions.append(op)
            self.twins[op.value] = self._twin(op.source)
        elif isinstance(op, arith.TruncIOp) and _is_wide(op.operands[0]):
            if element_of(op.result.type) == integer(32):
                self.replacements[op] = self._twin(op.operands[0])
        elif isinstance(op, arith.ExtSIOp) and element_of(op.operands[0].type) == integer(32):
            self.twins[op.result] = op.operands[0]
        elif isinstance(op, tile.GatherOp) and _is_wide(op.indices) and self._fits(op.indices):
            op.operands[1] = self._twin(op.indices)
        elif op.name in MODULAR and _is_wide(op.result):
            self.twins[op.result] = self._narrowed(op)
        elif op.name in ORDERED and _is_wide(op.operands[0]) and all(map(self._fits, op.operands)):
            if not _is_wide(op.result):
                self.replacements[op] = self._narrowed(op)
            elif self._fits(op.result):
                twin = self.twins[op.result] = self._narrowed(op)
                with rewriting.before(op):
                    self.replacements[op] = rewriting.emit("arith.extsi", op.result.type, twin)
        elif isinstance(op, arith.CmpIOp) and _is_wide(op.lhs) and op.predicate.value <= _SGE:
            self._compare_with_broadcast(op)

    def _compare_with_broadcast(self, op: arith.CmpIOp) -> None:
        """A tile that stays off the ends of 32 bits compares alike with what is clamped to them."""
        low, high = -(2**31), 2**31 - 1
        for own, other in (op.lhs, op.rhs), (op.rhs, op.lhs):
            spread = other.owner
            if isinstance(spread, tile.BroadcastOp) and self.ranges.of(own).within(
                Range(low + 1, high - 1)
            ):
                with rewriting.before(op):
                    source = arithmetic("minsi", arithmetic("maxsi", spread.source, low), high)
                    source = rewriting.emit("arith.trunci", _narrow_type(source), source)
                    twins = {
                        own: self._twin(own),
                        other: broadcast(source, own, get_attribute(spread, "axes")),
                    }
                    operands, type = (twins[op.lhs], twins[op.rhs]), op.result.type
                    narrow = rewriting.emit(op.name, type, *operands, predicate=op.predicate)
                self.replacements[op] = narrow
                return

    def finish(self) -> None:
        for loop, bounds in self.loops:
            counter = loop.induction_variable
            for position, bound in enumerate(bounds):
                loop.operands[position] = bound
            counter.set_type(integer(32))
            with ir.InsertionPoint.at_block_begin(loop.body), loop.location:
                wide = rewriting.emit("arith.extsi", integer(64), counter)
            counter.replace_all_uses_except(wide, wide.owner.operation)
        for op, value in reversed(self.replacements.items()):
            rewriting.replace(op, [value])
        for op in self.assumptions:
            rewriting.replace(op, [op.source])
        rewriting.erase(self.assumptions)

    def _fits(self, value: ir.Value) -> bool:
        return self.ranges.of(value).within(Range.of_width(32))

    def _narrowed(self, op: ir.OpView) -> ir.Value:
        operands = [self._twin(operand) for operand in op.operands]
        type = _narrow_type(op.result) if _is_wide(op.result) else op.result.type
        attributes = {
            name: value for name, value in op.attributes.items() if name != "overflowFlags"
        }
        name = op.name
        # Its sign may be lost in 32 bits, and Triton sees runs of elements only in an unsigned one.
        if name in UNSIGNED:
            is_natural = all(self.ranges.of(operand).low >= 0 for operand in op.operands)
            name = UNSIGNED[name] if is_natural else name
        with rewriting.before(op):
            return rewriting.emit(name, type, *operands, **attributes)

    def _twin(self, value: ir.Value) -> ir.Value:
        if _is_wide(value) and value not in self.twins:
            owner, number = value.owner, constant_value(value)
            is_argument = isinstance(owner, ir.Block)
            at = ir.InsertionPoint.at_block_begin if is_argument else ir.InsertionPoint.after
            with at(owner), value.location:
                self.twins[value] = (
                    rewriting.emit("arith.trunci", _narrow_type(value), value)
                    if number is None
                    else constant(_narrow_type(value), number)
                )
        return self.twins.get(value, value)


def _is_wide(value: ir.Value) -> bool:
    return bool(element_of(value.type) == integer(64))


def _narrow_type(value: ir.Value) -> ir.Type:
    return with_element(value.type, integer(32))
