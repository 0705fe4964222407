"""What the schedule can take, as far as single ops tell."""

from tilewright.backends.cuda.hopper.accumulators import is_fp8
from tilewright.compiler.backend import NotApplicable
from tilewright.core import dtypes
from tilewright.core.mlir import ir, scf
from tilewright.core.targets import GROUP_COLUMNS, GROUP_ROWS
from tilewright.ir import rewriting, tile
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
    dots = rewriting.walk(grid, tile.DotOp)
    for dot in dots:
        _check_dot(dot, 1 if wide_dots(grid, groups) else groups)
    if len({dtype_of(dot.lhs.type).bits for dot in dots}) > 1:
        raise refusal(dots[-1], "its dots multiply types of different widths")
    for op in rewriting.walk(grid):
        if "volatile" in op.attributes:
            raise refusal(op, "the order of its accesses to one array matters")
        if is_sink(op) and any(map(rewriting.is_used, op.results)):
            raise refusal(op, f"the result of this {name_of(op)} is used")
        if extents(op, Kind.SCANNED, Kind.INDIVISIBLE) and not _is_tma(op):
            raise refusal(op, f"this {name_of(op)} moves elements between threads")
        if isinstance(op, scf.WhileOp):
            has_tiles = any(shape_of(value.type) for value in (*op.operands, *op.results))
            if has_tiles or any(map(_is_tma, rewriting.walk(op))) or rewriting.walk(op, tile.DotOp):
                raise refusal(op, "a `while` loop carries, copies or multiplies tiles")
            if Effect.WRITE in effects(op):
                raise refusal(op, "every group of warps would repeat what this `while` loop writes")


def wide_dots(grid: tile.GridOp, groups: int) -> list[tile.DotOp]:
    """Those whose columns two groups share, if the rows are too few for that."""
    shapes = {dot: shape_of(dot.tile.type) for dot in rewriting.walk(grid, tile.DotOp)}
    is_low = groups == 2 and all(shape[0] == GROUP_ROWS for shape in shapes.values())
    return [dot for dot, shape in shapes.items() if is_low and shape[-1] == 2 * GROUP_COLUMNS]


def is_persistent(loop: scf.ForOp) -> bool:
    """Only the loop that scheduling makes of a grid is known to have independent iterations."""
    steps = rewriting.sources_of([loop.step])
    return any(isinstance(step.owner, tile.MultiprocessorsOp) for step in steps)


def is_sink(op: ir.OpView) -> bool:
    """Whether it writes, and does not merely hold ops that do."""
    return Effect.WRITE in effects(op) and not len(op.regions)


def check_share(op: ir.OpView, type: ir.Type) -> None:
    if odd := next((size for size in shape_of(type) if size.bit_count() != 1), None):
        raise refusal(op, f"only the rows of its dots can have a tile of {odd}")


def _is_tma(op: ir.OpView) -> bool:
    return isinstance(op, tile.BulkLoadOp | tile.BulkStoreOp)


def _check_dot(dot: tile.DotOp, groups: int) -> None:
    """`groups` share its rows."""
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
    if is_fp8(dot) and depth > _FP8_PARTIAL_SUM:
        raise refusal(dot, f"fp8 products are summed {_FP8_PARTIAL_SUM} at a time, not {depth}")
