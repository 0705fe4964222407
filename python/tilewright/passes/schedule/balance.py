"""An order for tiles whose loops differ in length, as under a causal mask.

Longest first would balance them, but leave each head's keys to be read from memory by every tile.
So the heads come in sections of a few waves. Lengths fall through the last section, rise through
the one before, and so on, and persistent programs take the tiles to and fro.
"""

from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import arithmetic, ceil_div, compare, filled, select


def uneven_axis(grid: tile.GridOp, axes: list[int]) -> int | None:
    """The one on which the length of a loop of dots depends, other than through data."""
    loops = [loop for loop in rewriting.walk(grid, scf.ForOp) if rewriting.walk(loop, tile.DotOp)]
    start = rewriting.sources_of((loop.lowerBound for loop in loops[:1]), until=_is_probed)
    stop = rewriting.sources_of((loop.upperBound for loop in loops[-1:]), until=_is_probed)
    found = [axis for axis in axes if grid.program.arguments[axis] in start ^ stop]
    has_data = any(isinstance(v.owner, tile.LoadOp) and not _is_probed(v) for v in start | stop)
    return found[0] if len(found) == 1 and not has_data else None


def _is_probed(value: ir.Value) -> bool:
    """Whether an earlier grid has found it. That can only shorten a loop."""
    op = value.owner
    arrays = rewriting.sources_of([op.array]) if isinstance(op, tile.LoadOp) else set()
    return any(isinstance(array.owner, tile.AllocOp) for array in arrays)


def to_and_fro(
    program: ir.Value, total: ir.Value, programs: ir.Value
) -> tuple[scf.ForOp, ir.Value]:
    """A loop over one program's tiles, and the number of each."""

    def tile_from(first: ir.Value) -> ir.Value:
        is_back = _is_odd(arithmetic("divsi", first, programs))
        return arithmetic("addi", first, select(is_back, mirrored(program, programs), program))

    last = arithmetic("maxsi", arithmetic("subi", total, arithmetic("remsi", total, programs)), 0)
    stop = select(compare("slt", tile_from(last), total), total, last)
    loop = scf.ForOp(filled(total, 0), stop, programs)
    with ir.InsertionPoint(loop.body):
        return loop, tile_from(loop.induction_variable)


class Sections:
    """It is built on the host. Each of the `total` tiles has one of `count` lengths."""

    def __init__(self, total: ir.Value, count: ir.Value, least: ir.Value) -> None:
        self._count, self._heads = count, arithmetic("divsi", total, count)
        wanted = arithmetic("maxsi", arithmetic("divsi", total, least), 1)
        self._height = arithmetic("maxsi", ceil_div(self._heads, wanted), 1)
        size = arithmetic("minsi", arithmetic("muli", self._height, count), total)
        self._size = arithmetic("maxsi", size, 1)
        self._sections = ceil_div(self._heads, self._height)

    def reorder(self, number: ir.Value) -> ir.Value:
        """Into a numbering head by head, in which each head's longest tile comes first."""
        section, within = (arithmetic(name, number, self._size) for name in ("divsi", "remsi"))
        first = arithmetic("muli", section, self._height)
        height = arithmetic("minsi", arithmetic("subi", self._heads, first), self._height)
        height = arithmetic("maxsi", height, 1)
        rank, head = (arithmetic(name, within, height) for name in ("divsi", "remsi"))
        rises = _is_odd(mirrored(section, self._sections))
        start = arithmetic("muli", arithmetic("addi", first, head), self._count)
        return arithmetic("addi", start, select(rises, mirrored(rank, self._count), rank))


def mirrored(position: ir.Value, count: ir.Value) -> ir.Value:
    return arithmetic("subi", arithmetic("subi", count, 1), position)


def _is_odd(number: ir.Value) -> ir.Value:
    return compare("ne", arithmetic("andi", number, 1), filled(number, 0))
