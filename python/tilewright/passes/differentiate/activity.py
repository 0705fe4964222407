"""Which values depend on the arrays whose gradients are wanted."""

from collections.abc import Collection, Iterable

from tilewright.core import dtypes
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import has_output, is_constant, rules
from tilewright.ir.types import dtype_of, is_tile
from tilewright.passes.differentiate.joint import root_of


class Activity:
    """An array is active once an active value is stored to it.

    So are the bits of an active float, which may become a float again, and lose their gradient.
    """

    def __init__(self, arrays: Iterable[ir.Value], stopped: Collection[ir.Value] = ()) -> None:
        self.values, self._stopped = set(arrays), stopped

    def __contains__(self, value: ir.Value) -> bool:
        return value in self.values

    def follow(self, ops: Iterable[ir.OpView]) -> None:
        for op in ops:
            if rules(op).is_control_flow or isinstance(op, tile.GridOp):
                self._follow_regions(op)
            elif isinstance(op, tile.AccessOp):
                if has_output(op) and op.tile in self:
                    self.values.add(root_of(op.array))
                if root_of(op.array) in self or any(x in self for x in _fillers(op)):
                    self.values.update(op.results)
            elif not isinstance(op, tile.StopGradientOp):
                given = [x for x in rewriting.inputs_of(op) if x in self and is_tile(x.type)]
                self.values.update(
                    y for y in op.results if y not in self._stopped and _flows(op, given, y)
                )

    def _follow_regions(self, op: ir.OpView) -> None:
        count = -1
        while count != len(self.values):
            count = len(self.values)
            for block in rewriting.blocks_of(op):
                self.follow(block.operations)
            for tied in _tied(op):
                if not self.values.isdisjoint(tied):
                    self.values.update(x for x in tied if _is_variable(x, op))


def _tied(op: ir.OpView) -> list[list[ir.Value]]:
    if not isinstance(op, scf.WhileOp):
        return [*map(rewriting.ties, op.results)]
    blocks = rewriting.blocks_of(op)
    lists = [op.operands, op.results, *(block.arguments for block in blocks)]
    lists += [rewriting.terminator(block).operands for block in blocks]
    count = len(op.results)
    return [*map(list, zip(*(list(own)[len(own) - count :] for own in lists), strict=True))]


def _is_variable(value: ir.Value, op: ir.OpView) -> bool:
    owner = value.owner
    return bool((owner.owner if isinstance(owner, ir.Block) else owner) == op)


def _fillers(op: tile.AccessOp) -> list[ir.Value]:
    return [op.other] if isinstance(op, tile.LoadOp) and op.other is not None else []


def _flows(op: ir.OpView, given: Collection[ir.Value], result: ir.Value) -> bool:
    if not given or not is_tile(result.type) or (dtype := dtype_of(result.type)) == dtypes.bool_:
        return False
    if isinstance(op, arith.BitcastOp | tile.InlineAsmOp):
        return True
    is_flat = dtype.is_float and rules(op).vjp is is_constant
    return not is_flat and any(dtype_of(x.type).is_float == dtype.is_float for x in given)
