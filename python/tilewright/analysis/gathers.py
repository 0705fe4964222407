"""What the indices of an access let the cost model expect, before there are tiles."""

import math

from tilewright.analysis.axes import labels_of
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import sources_of


def run_lengths(op: tile.AccessOp) -> dict[str, int]:
    """For each axis along which the indices jump, how many elements go between two jumps.

    It takes a lookup by `n // 64` to stay the same for 64. `tile-find-runs` has the last word.
    """
    runs: dict[str, int] = {}
    for value in sources_of(op.indices):
        for label in labels_of([value]):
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
