"""A grid as one axis of programs."""

from functools import reduce

from tilewright.analysis.ranges import Ranges
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import func, ir, scf
from tilewright.core.targets import MAX_PROGRAMS
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import integer
from tilewright.passes.schedule import balance
from tilewright.passes.schedule.lookups import gathers

DEFAULT_BAND = 8
SECTION_WAVES = 2
"""Twice as many where programs are not persistent, since several share a multiprocessor."""


def linearize(kernel: func.FuncOp, grid: tile.GridOp, config: tile.Config) -> tile.GridOp:
    """Replace `grid`. Its last axis runs fastest, except within a band."""
    ranges = Ranges()
    is_small = tile.SMALL_INDICES in kernel.attributes
    axes = [axis for axis, count in enumerate(grid.operands) if constant_value(count) != 1]
    is_persistent = _is_dot_loop(grid) if config.persistent is None else config.persistent
    # Of several grids, the config is about the one that does the work.
    is_persistent &= len(rewriting.walk(kernel, tile.GridOp)) == 1 or bool(
        rewriting.walk(grid, tile.DotOp)
    )
    uneven = balance.uneven_axis(grid, axes) if config.band is None and is_small else None
    axes.sort(key=lambda axis: axis == uneven)
    positions = [grid.program.arguments[axis] for axis in axes]
    lasts = [max(ranges.of(grid.operands[axis]).high - 1, 0) for axis in axes]
    wants_band = uneven is None and _shares_loads(grid, positions[-2:])
    band = config.band or (DEFAULT_BAND if wants_band else 1)
    growing = _lengthening_axes(grid, positions)
    can_flatten = is_persistent and _has_one_steady_loop(grid)
    with rewriting.before(grid):
        counts = [_op("maxsi", grid.operands[axis], 0) for axis in axes]
        total = reduce(lambda a, b: _op("muli", a, b), counts or [_value(1)])
        if is_small and ranges.of(total).high > SMALL_INDEX:
            total = assume(total, SMALL_INDEX)
        divisors = [_op("maxsi", count, 1) for count in counts]
        stride = None
        if is_persistent:
            stride = create(tile.MultiprocessorsOp, [integer(64)]).result
        elif ranges.of(total).high > MAX_PROGRAMS:
            stride = _value(MAX_PROGRAMS)
        most = ranges.of(total).high
        if uneven is not None:
            processors = create(tile.MultiprocessorsOp, [integer(64)]).result
            least = _op("muli", processors, SECTION_WAVES * (1 if is_persistent else 2))
            sections = balance.Sections(total, divisors[-1], least)
        linear = tile.GridOp.over([total if stride is None else _op("minsi", total, stride)])
        block, number = linear.program, linear.program.arguments[0]
        if stride is not None:
            with ir.InsertionPoint(block):
                walk = _in_order if uneven is None else balance.to_and_fro
                loop, number = walk(number, total, stride)
            block = loop.body
            if can_flatten:
                loop.attributes["tt.flatten"] = to_attribute(None)
        with ir.InsertionPoint(block):
            if uneven is not None:
                number = assume(sections.reorder(assume(number, most)), most)
            zero, found = _value(0), _unravel(number, divisors, band, most)
            for position, value, count, last in zip(positions, found, counts, lasts, strict=True):
                if position in growing:
                    value = balance.mirrored(value, count)
                position.replace_all_uses_with(
                    assume(value, last) if len(axes) > 1 or growing or uneven is not None else value
                )
            for position in grid.program.arguments:
                position.replace_all_uses_with(zero)
            rewriting.move_ops(grid.program.operations, block)
            if stride is not None:
                scf.YieldOp([])
    grid.erase()
    return linear


def _in_order(program: ir.Value, total: ir.Value, programs: ir.Value) -> tuple[scf.ForOp, ir.Value]:
    """A loop over one program's tiles, and the number of each."""
    loop = scf.ForOp(program, total, programs)
    return loop, loop.induction_variable


def _unravel(number: ir.Value, counts: list[ir.Value], band: int, most: int) -> list[ir.Value]:
    position: list[ir.Value] = []
    for count in reversed(counts[1:]):
        position.insert(0, _op("remsi", number, count))
        number = _op("divsi", number, count)
    position = [number, *position] if counts else []
    if band > 1 and len(counts) > 1:
        # Programs that run together then share both their rows and their columns in the cache.
        (row, column), (rows, columns) = position[-2:], counts[-2:]
        within = _op("remsi", row, band)
        first = _op("subi", row, within)
        height = _op("maxsi", _op("minsi", _op("subi", rows, first), band), 1)
        step = assume(_op("addi", _op("muli", within, columns), column), most)
        position[-2:] = _op("addi", first, _op("remsi", step, height)), _op("divsi", step, height)
    return position


def _shares_loads(grid: tile.GridOp, positions: list[ir.Value]) -> bool:
    """Whether one load of a dot's grid follows only the rows, and another only the columns."""
    if len(positions) < 2 or not rewriting.walk(grid, tile.DotOp):
        return False
    loads = rewriting.walk(grid, tile.LoadOp | tile.BulkLoadOp)
    followed = [rewriting.sources_of(load.operands) & set(positions) for load in loads]
    return all({position} in followed for position in positions)


def _lengthening_axes(grid: tile.GridOp, positions: list[ir.Value]) -> list[ir.Value]:
    """The axes along which programs loop for longer. They run backwards: longest first."""
    stops = [loop.upperBound for loop in rewriting.walk(grid, scf.ForOp)]
    starts = [loop.lowerBound for loop in rewriting.walk(grid, scf.ForOp)][:1]
    moving = rewriting.sources_of(stops) - rewriting.sources_of(starts)
    return [position for position in positions if position in moving]


def _is_dot_loop(grid: tile.GridOp) -> bool:
    has_one_dot = len(rewriting.walk(grid, tile.DotOp)) == 1
    return (
        has_one_dot and bool(rewriting.walk(grid, tile.BulkLoadOp)) and _has_one_steady_loop(grid)
    )


def _has_one_steady_loop(grid: tile.GridOp) -> bool:
    """Whether Triton can fuse the program's loop with one around it, and pipeline across tiles."""
    loops = rewriting.walk(grid, scf.ForOp | scf.WhileOp)
    if len(loops) != 1 or not isinstance(loops[0], scf.ForOp) or loops[0].parent.opview != grid:
        return False
    # In the fused loop, it would not issue ahead a load whose addresses are loaded.
    return not gathers(loops[0]) and all(map(rewriting.is_on_host, list(loops[0].operands)[:3]))


def _value(operand: ir.Value | int) -> ir.Value:
    return constant(integer(64), operand) if isinstance(operand, int) else operand


def _op(name: str, lhs: ir.Value, rhs: ir.Value | int) -> ir.Value:
    return rewriting.emit(f"arith.{name}", lhs.type, lhs, _value(rhs))


def assume(value: ir.Value, high: int) -> ir.Value:
    return create(tile.AssumeOp, [value.type], [value], low=0, high=high).result
