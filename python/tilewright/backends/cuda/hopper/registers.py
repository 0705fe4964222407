"""What a consumer's registers have room for, in a loop of dots."""

from collections.abc import Iterable

from tilewright.analysis.separation import unmoved
from tilewright.backends.cuda.hopper.channels import bytes_of, shared
from tilewright.backends.cuda.hopper.overlap import Rotation
from tilewright.backends.cuda.hopper.rows import Rows, Use
from tilewright.core.mlir import scf
from tilewright.core.targets import BASE_REGISTERS, GROUP_WARPS, PARTITION_REGISTERS, WARP_SIZE
from tilewright.ir import rewriting, tile
from tilewright.ir.types import dtype_of, shape_of

_NARROW = 64
"""Two dots with so few columns wait for shared memory, if all their operands are there."""


def spare_registers(loop: scf.ForOp, rows: Rows, groups: int) -> int:
    """Of a thread, with every product and every computed left operand live at once."""
    dots = {dot: rows.of_dot(dot) for dot in rewriting.walk(loop, tile.DotOp)}
    sums = [uses.result for dot, uses in dots.items() if dot.accumulator.owner not in dots]
    operands = [uses.lhs for dot, uses in dots.items() if not _is_loaded(dot)]
    limit, _ = PARTITION_REGISTERS[groups]
    return limit - BASE_REGISTERS - _words([*sums, *operands], groups)


def held_operands(grid: tile.GridOp, rows: Rows, groups: int) -> set[tile.DotOp]:
    """The dots whose left operand is loaded before their loop, and then stays in registers."""
    loops = [op for op in rewriting.walk(grid, scf.ForOp) if Rotation.of(op) and not rows.wide]
    held = {
        dot
        for loop in loops
        for dot in rewriting.walk(loop, tile.DotOp)
        if _is_loaded(dot) and not rewriting.is_defined_in(unmoved(dot.lhs), loop)
        if shape_of(dot.tile.type)[1] <= _NARROW and dtype_of(dot.lhs.type).bits == 16
    }
    operands = {rows.of_dot(dot).lhs for dot in held}
    # With less to spare, `ptxas` schedules the loop worse than the reads cost.
    needed = _words(operands, groups) + BASE_REGISTERS
    has_room = all(spare_registers(loop, rows, groups) >= needed for loop in loops)
    return held if has_room and len(operands) > 1 else set()


def _is_loaded(dot: tile.DotOp) -> bool:
    return isinstance(unmoved(dot.lhs).owner, tile.BulkLoadOp)


def _words(uses: Iterable[Use], groups: int) -> int:
    shares = (shared(value.type, axis, groups) for value, axis in uses)
    return sum(map(bytes_of, shares)) // (4 * GROUP_WARPS * WARP_SIZE)
