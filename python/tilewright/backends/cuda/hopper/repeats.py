"""A loaded tile whose rows or columns are repeated, as packed weights are before they are unpacked.

A consumer cannot regroup what it holds. But it can read each element of a buffer several times, so
the load stands for the repeated tile until `pipe.read` takes its place.
"""

from tilewright.analysis.separation import is_move
from tilewright.core.mlir import ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import axes
from tilewright.ir.types import shape_of, with_shape


def repeat_in_loads(grid: tile.GridOp) -> None:
    for op in rewriting.walk(grid, tile.ReshapeOp):
        spread, shape = op.source.owner, shape_of(op.tile.type)
        if not (isinstance(spread, tile.BroadcastOp) and _is_repeat(spread, shape)):
            continue
        value, chain = spread.source, [(spread.source, list(shape))]
        while is_move(move := value.owner) and not isinstance(move, tile.BroadcastOp):
            value, places = move.source, axes(move).places()
            own = enumerate(shape_of(value.type))
            chain.append((value, [1 if n == 1 else chain[-1][1][places[a]] for a, n in own]))
        if isinstance(value.owner, tile.BulkLoadOp) and all(_has_one_use(v) for v, _ in chain):
            for value, sizes in chain:
                value.set_type(with_shape(value.type, sizes))
            rewriting.replace(op, [spread.source])
    rewriting.remove_dead_code(grid)


def is_repeated(load: tile.BulkLoadOp) -> bool:
    return bool(load.tile.type != load.descriptor.type.tile_type)


def _is_repeat(spread: tile.BroadcastOp, shape: tuple[int, ...]) -> bool:
    """Whether merging its new axis into the one before gives the matrix of `shape`."""
    sizes, kept = list(shape_of(spread.tile.type)), tuple(get_attribute(spread, "axes"))
    if len(sizes) != 3 or kept not in ((0, 1), (0, 2)) or not _has_one_use(spread.tile):
        return False
    new = 3 - sum(kept)
    sizes[new - 1] *= sizes[new]
    return shape == (*sizes[:new], *sizes[new + 1 :]) and 1 not in shape_of(spread.source.type)


def _has_one_use(value: ir.Value) -> bool:
    return len(list(value.uses)) == 1
