"""What the schedule can take, and the form of dots that it wants."""

from tilewright.compiler.backend import NotApplicable
from tilewright.core import dtypes
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.targets import GROUP_ROWS
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Effect, Kind, effects, extents
from tilewright.ir.locations import to_spans
from tilewright.ir.types import dtype_of, shape_of
from tilewright.passes.remarks import name_of

_FP8_PARTIAL_SUM = 128
_FACTORS = dtypes.float16, dtypes.bfloat16, dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.int8


def refusal(op: ir.OpView, reason: str) -> NotApplicable:
    return NotApplicable(
        NotApplicable.PREFIX + reason,
        remedy="leave `warp_specialize` unset",
        spans=to_spans(op.location),
    )


def check(grid: tile.GridOp, groups: int) -> None:
    """`groups` share the rows of each dot."""
    dots = rewriting.walk(grid, tile.DotOp)
    for dot in dots:
        _check_dot(dot, groups)
    if len({dtype_of(dot.lhs.type).bits for dot in dots}) > 1:
        raise refusal(dots[-1], "its dots multiply types of different widths")
    for op in rewriting.walk(grid):
        if isinstance(op, tile.BarrierOp) or "volatile" in op.attributes:
            raise refusal(op, "the order of its accesses to one array matters")
        if (
            Effect.WRITE in effects(op)
            and not len(op.regions)
            and any(map(rewriting.is_used, op.results))
        ):
            raise refusal(op, f"the result of this {name_of(op)} is used")
        if extents(op, Kind.SCANNED, Kind.INDIVISIBLE) and not _is_tma(op):
            raise refusal(op, f"this {name_of(op)} moves elements between threads")
        if isinstance(op, scf.WhileOp):
            has_tiles = any(shape_of(value.type) for value in (*op.operands, *op.results))
            if has_tiles or any(map(_is_tma, rewriting.walk(op))) or rewriting.walk(op, tile.DotOp):
                raise refusal(op, "a `while` loop carries, copies or multiplies tiles")
            if Effect.WRITE in effects(op):
                raise refusal(op, "every group of warps would repeat what this `while` loop writes")


def is_persistent(loop: scf.ForOp) -> bool:
    """Only the loop that scheduling makes of a grid is known to have independent iterations."""
    steps = rewriting.sources_of([loop.step])
    return any(isinstance(step.owner, tile.MultiprocessorsOp) for step in steps)


def check_share(op: ir.OpView, type: ir.Type) -> None:
    if odd := next((size for size in shape_of(type) if size.bit_count() != 1), None):
        raise refusal(op, f"only the rows of its dots can have a tile of {odd}")


def _is_tma(op: ir.OpView) -> bool:
    return isinstance(op, tile.BulkLoadOp | tile.BulkStoreOp)


def _check_dot(dot: tile.DotOp, groups: int) -> None:
    dtype, (*batch, rows, depth) = dtype_of(dot.lhs.type), shape_of(dot.lhs.type)
    if dtype not in _FACTORS:
        raise refusal(dot, f"this dot multiplies {dtype}, and not a type of 8 or 16 bits")
    if batch:
        raise refusal(dot, "a tile of this dot has a batch axis")
    if rows % (GROUP_ROWS * groups):
        raise refusal(
            dot, f"{4 * groups} warps need {GROUP_ROWS * groups} rows in a tile, not {rows}"
        )
    if depth * dtype.itemsize < 32 or shape_of(dot.tile.type)[1] < 8:
        raise refusal(dot, "the tiles of this dot are too small for the tensor cores")
    if _is_fp8(dot) and depth > _FP8_PARTIAL_SUM:
        raise refusal(dot, f"fp8 products are summed {_FP8_PARTIAL_SUM} at a time, not {depth}")


def _is_fp8(dot: tile.DotOp) -> bool:
    return dtype_of(dot.lhs.type).is_float and dtype_of(dot.lhs.type).bits == 8


def place_accumulators(grid: tile.GridOp) -> None:
    """A dot takes over the addition after it. One of fp8 adds in too few bits, and gives it up."""
    for dot in rewriting.walk(grid, tile.DotOp):
        users, is_plain = list(dot.tile.uses), constant_value(dot.accumulator) == 0
        if _is_fp8(dot) and not is_plain:
            with rewriting.before(dot):
                product = building.clone(dot, {2: building.filled(dot.tile, 0)}).result
                rewriting.replace(dot, [building.apply("arith.addf", dot.accumulator, product)])
            dot.erase()
        elif is_plain and not _is_fp8(dot) and len(users) == 1:
            add, position = users[0].owner, users[0].operand_number
            is_near = add.operation.block == dot.operation.block
            if (
                isinstance(add, arith.AddFOp | arith.AddIOp)
                and is_near
                and _is_total(add.operands[1 - position])
            ):
                dot.move_before(add)
                dot.operands[2] = add.operands[1 - position]
                rewriting.replace(add, [dot.tile])
                add.erase()


def _is_total(value: ir.Value) -> bool:
    """Anything else, such as a bias, would keep the dot waiting."""
    return isinstance(value.owner, ir.Block | tile.DotOp)
