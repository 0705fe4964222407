"""What the indices of an access let the cost model expect, before there are tiles."""

import math

from tilewright.analysis.separation import is_move, is_pointwise, unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Application, Size, Variable
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import sources_of, walk
from tilewright.ir.types import is_tile, shape_of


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


def steady_for(value: ir.Value, axis: int, patience: int = 12) -> int:
    """How many neighbours along a whole axis are equal, as two are in `w[k // 2]`. With 0, all."""
    op, label = value.owner, shape_of(value.type)[axis]
    is_lookup = isinstance(op, tile.LoadOp) and len(op.indices)
    if not (patience and isinstance(label, str) and (is_lookup or is_pointwise(op) or is_move(op))):
        return 1
    along = (v for v in op.operands if is_tile(v.type) and label in shape_of(v.type))
    found = math.gcd(*(steady_for(v, shape_of(v.type).index(label), patience - 1) for v in along))
    return found if is_lookup else found * (_steady_for(value) or 1)


def copies_in(op: tile.AccessOp) -> dict[str, int]:
    """For each whole axis along which an indexed load repeats its elements, how often."""
    if not (isinstance(op, tile.LoadOp) and op.indices):
        return {}
    counts = {a: steady_for(op.tile, axis) for axis, a in enumerate(shape_of(op.tile.type))}
    return {label: count for label, count in counts.items() if count > 1}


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
