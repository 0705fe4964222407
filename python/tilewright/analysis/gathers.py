"""What the indices of an access let the cost model expect, before there are tiles."""

import math

from tilewright.analysis.separation import unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Application, Size, Variable
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import sources_of, walk
from tilewright.ir.types import shape_of


def run_lengths(op: tile.AccessOp) -> dict[str, int]:
    """For each axis along which the indices jump, how many elements go between two jumps.

    It takes a lookup by `n // 64` to stay the same for 64. `tile-find-runs` has the last word.
    """
    runs: dict[str, int] = {}
    for value in sources_of(op.indices):
        for label in (extent for extent in shape_of(value.type) if isinstance(extent, str)):
            if (length := _steady_for(value)) is not None:
                runs[label] = math.gcd(length, runs.get(label, 0))
    return runs


def _steady_for(value: ir.Value) -> int | None:
    match op := value.owner:
        case arith.FloorDivSIOp() | arith.DivUIOp():
            return int(constant_value(op.rhs) or 1)
        case arith.ShRSIOp() | arith.ShRUIOp():
            return 1 << int(constant_value(op.rhs) or 0)
        case tile.LoadOp() if not (op.indices and run_lengths(op)):
            return 1
    return None


def reach_of(label: str, program: ir.OpView, symbols: Symbols) -> "Size | None":
    """How long an axis can be, if `program` looks up `x[n]` or `x[n // 64]` all along it."""
    for op in (op for op in walk(program, tile.LoadOp) if tile.IN_BOUNDS in op.attributes):
        sizes = symbols.view(op.array)[1].levels[0]
        for index, size in zip(map(unmoved, op.indices), sizes, strict=False):
            # The other side is for an index that counts from the end.
            given = index.owner.false_value if isinstance(index.owner, arith.SelectOp) else index
            match symbolic.terms(symbols.size(given)):
                case (((Variable(name),), 1),) if name == f"#0:{label}":
                    return size
                case (((Application("div", top, int(run)),), 1),) if str(top) == f"#0:{label}":
                    return size * run
    return None
