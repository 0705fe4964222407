"""`tile-lower-views`: views become pointers, offsets and masks, or TMA loads and stores."""

from tilewright.analysis.symbols import Access, Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.types import integer, shape_of, with_element
from tilewright.passes.base import Pass, expect_masked
from tilewright.passes.emitter import Emitter, Memo
from tilewright.passes.remarks import name_of, remark
from tilewright.passes.views import tma


class LowerViews(Pass, name="tile-lower-views"):
    """Turn accesses to views into TMA loads and stores where legal, and pointers elsewhere.

    Bounds that follow from the grid, the loops and `tile.facts` are not checked again.
    """

    bulk_copies: bool | None = None
    """Use TMA wherever it is legal, or nowhere. By default, around dots."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-lower-views would lose track of out-of-bounds elements")
        symbols, obsolete = Symbols(kernel), []
        memo: Memo = {}
        wanted = (
            tile.Config.of(kernel).bulk_copies if self.bulk_copies is None else self.bulk_copies
        )
        ops = rewriting.walk(kernel, tile.AccessOp | tile.SizeOp)
        ops = [op for op in ops if isinstance(op.operands[0].type, tile.ViewType)]
        obstacles = tma.obstacles(kernel, Symbols(kernel), wanted)
        # An op's hash changes with its operands, which lowering an earlier one may replace.
        wishes = [(op in obstacles, obstacles.get(op)) for op in ops]
        if not obstacles:
            remark(kernel, "no TMA: no load goes straight into a dot")
        for op, (is_wanted, obstacle) in zip(ops, wishes, strict=True):
            if isinstance(op, tile.AccessOp):
                emit = Emitter(symbols, memo, op, shape_of(op.tile.type))
                access = symbols.access(op)
                if not (is_wanted and _lower_to_tma(op, access, emit, obstacle)):
                    _lower_to_pointer(op, access, emit)
                obsolete.append(op)
            elif not isinstance(op.view.owner, ir.Block):
                rewriting.replace(op, [Emitter(symbols, memo, op).scalar(symbols.size(op.size))])
        rewriting.erase(obsolete)
        rewriting.remove_dead_code(kernel)


def _lower_to_tma(op: tile.AccessOp, access: Access, emit: Emitter, obstacle: str | None) -> bool:
    what = f"this {name_of(op)}"
    try:
        if obstacle:
            raise tma.Unfit(obstacle)
        tma.lower(op, access, emit)
    except tma.Unfit as reason:
        remark(op, f"{what} does not use TMA: {reason}")
        return False
    remark(op, f"{what} uses TMA")
    return True


def _lower_to_pointer(op: tile.AccessOp, access: Access, emit: Emitter) -> None:
    array, symbols = access.array, emit.symbols
    checks = [check for bound in access.bounds for check in emit.inside(bound)]
    if op.mask is not None:
        checks.append(emit.compact(op.mask))
    steps = (at * symbols.stride(array, axis) for axis, at in enumerate(access.coordinates))
    offset = emit.spread(emit.size(symbolic.recombine(sum(steps))))
    if tile.ArrayFacts.of(array).offset_bits == 32:
        # The elements that wrap are all masked.
        offset = emit.op("arith.trunci", with_element(offset.type, integer(32)), offset)
    pointer = emit.op(tile.AddressOp, tile.PointerType.get(array.type.element), array)
    mask = emit.spread(emit.all(checks)) if checks else None
    rewriting.rebuild_access(op, array=pointer, indices=[offset], mask=mask)
