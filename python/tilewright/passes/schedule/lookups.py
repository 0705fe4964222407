"""Loops whose loads go through indices that they load."""

from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.types import integer, shape_of


def gathers(loop: scf.ForOp) -> bool:
    """Whether one of its loads follows a tile that is loaded, or what an iteration looks up."""
    return any(shape_of(op.tile.type) or op.parent.opview == loop for op in _lookups(loop))


def deepen_pipelines(grid: tile.GridOp, stages: int) -> None:
    """Triton shares a loop's stages between a lookup and its load. Give the load all of them."""
    for loop in rewriting.walk(grid, scf.ForOp):
        has_dot = any(isinstance(op, tile.DotOp) for op in loop.body.operations)
        is_open = has_dot and "tt.num_stages" not in loop.attributes
        if is_open and any(op.parent.opview == loop for op in _lookups(loop)):
            loop.attributes["tt.num_stages"] = ir.IntegerAttr.get(integer(32), 2 * stages - 1)


def _lookups(loop: scf.ForOp) -> list[tile.LoadOp]:
    loads = [op for op in loop.body.operations if isinstance(op, tile.LoadOp | tile.BulkLoadOp)]
    places = (op.indices if isinstance(op, tile.LoadOp) else op.corner for op in loads)
    sources = rewriting.sources_of(value for place in places for value in place)
    return [value.owner for value in sources if isinstance(value.owner, tile.LoadOp)]
