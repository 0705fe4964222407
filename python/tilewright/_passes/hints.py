"""`tile-cache-hints`: what no program reads again should be the first to leave the cache."""

from tilewright._core.mlir import func, ir, scf
from tilewright._dialects import tile
from tilewright._dialects.attributes import to_attribute
from tilewright._dialects.constants import constant_value
from tilewright._dialects.types import shape_of
from tilewright._passes import rewriting
from tilewright._passes.analysis import accesses
from tilewright._passes.analysis.symbols import Symbols
from tilewright._passes.base import Pass


class CacheHints(Pass, name="tile-cache-hints"):
    """Mark the last read of each element as `evict_first`, where the author gave no hint.

    A stream of input then pushes out itself, and not what a second pass or a later kernel needs.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if tile.Config.of(kernel).bulk_copies:
            return
        symbols = Symbols(kernel)
        last = {accesses.array_of(op): op for op in rewriting.walk(kernel, tile.AccessOp)}
        for op in last.values():
            is_free = isinstance(op, tile.LoadOp) and not accesses.has_hint(op)
            if is_free and shape_of(op.tile.type) and _reads_once(op, symbols):
                op.attributes["eviction_policy"] = to_attribute("evict_first")


def _reads_once(op: tile.LoadOp, symbols: Symbols) -> bool:
    """Whether each program, and each turn of its loops, loads elements of its own."""
    if op.indices or accesses.feeds_dot(op.tile):
        return False
    access = symbols.access(op)
    strides = tile.ArrayFacts.of(access.array).strides
    moving = [at for at, stride in zip(access.coordinates, strides, strict=True) if stride != 0]
    followed = rewriting.sources_of(value for at in moving for value in symbols.values_in(at))
    return accesses.has_disjoint_tiles(access.layout) and followed >= _positions(op)


def _positions(op: ir.OpView) -> set[ir.Value]:
    found: set[ir.Value] = set()
    for parent in rewriting.ancestors(op):
        if isinstance(parent, tile.GridOp):
            pairs = zip(parent.program.arguments, parent.operands, strict=True)
            found.update(position for position, count in pairs if constant_value(count) != 1)
        elif isinstance(parent, scf.ForOp):
            found.add(parent.induction_variable)
    return found
