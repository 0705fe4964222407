"""Ops that combine elements: reductions, scans and dots."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.backends.cuda.triton.convert.casts import convert_float, has_fp8, widen
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import (
    apply,
    bitcast,
    bits_of,
    broadcast,
    build,
    cast,
    compare,
    iota,
    reshape,
    resize,
    select,
    width_of,
)
from tilewright.backends.cuda.triton.convert.shapes import gather
from tilewright.core import dtypes
from tilewright.core.mlir import ir, scf
from tilewright.ir import tile, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import create
from tilewright.ir.rewriting import sources_of
from tilewright.ir.types import dtype_of, element_of, shape_of, with_shape

Body: TypeAlias = Callable[..., Sequence[ir.Value]]
"""Takes the left scalars and then the right ones, and combines them."""

_INSTRUCTION = 16, 8
"""Rows and columns. Triton gets a batch of smaller dots wrong, and fails on even one of f64."""

_FP8_PARTIAL_SUM = 128
"""Hopper adds fp8 products in fewer than 32 bits. This many go to the f32 accumulator at once."""


def reduce(sources: Sequence[ir.Value], axis: int, body: Body) -> list[ir.Value]:
    return _combine(sources, axis, body, reverse=None)


def _combine(
    sources: Sequence[ir.Value], axis: int, body: Body, reverse: bool | None
) -> list[ir.Value]:
    """A scan in the given direction, or with `None` a reduction. Bools travel as i32."""

    def pack(values: Sequence[ir.Value]) -> list[ir.Value]:
        return [resize(v, 32, signed=False) if width_of(v) == 1 else v for v in values]

    def unpack(values: Sequence[ir.Value], likes: Sequence[ir.Value]) -> list[ir.Value]:
        pairs = zip(values, likes, strict=True)
        return [cast("arith.trunci", value, element_of(like.type)) for value, like in pairs]

    shape = list(shape_of(sources[0].type))
    squeezed = [size for a, size in enumerate(shape) if size != 1 or a == axis]
    if reverse is not None and squeezed != shape:
        # Triton's scan reads the wrong threads if a layout spreads some along an axis of size 1.
        sources, axis = [reshape(v, squeezed) for v in sources], axis - shape[:axis].count(1)
        return [reshape(value, shape) for value in _combine(sources, axis, body, reverse)]
    packed = pack(sources)
    attributes: dict[str, object] = {"axis": tt.i32_attribute(axis)}
    if reverse is None:
        packed = [*map(_hidden, packed)]
        del shape[axis]
    else:
        attributes["reverse"] = reverse
    kind, end = (
        (tt.ReduceOp, tt.ReduceReturnOp) if reverse is None else (tt.ScanOp, tt.ScanReturnOp)
    )
    op = create(kind, [with_shape(value.type, shape) for value in packed], packed, **attributes)
    block = op.regions[0].blocks.append(*[element_of(value.type) for value in packed] * 2)
    with ir.InsertionPoint(block):
        create(end, operands=pack(body(*unpack(block.arguments, [*sources, *sources]))))
    return unpack(op.results, sources)


def _hidden(source: ir.Value) -> ir.Value:
    """Behind an op that LLVM folds away, so that Triton leaves its reduction alone.

    It would turn a sum of broadcast products into a dot of tf32. And it would move the reduction
    of a load out of a loop, even if the loop reads the running total or subtracts from it.
    """
    rank, dtype = len(shape_of(source.type)), dtype_of(source.type)
    is_in_loop = isinstance(ir.InsertionPoint.current.block.owner, scf.ForOp)
    is_at_risk = (rank == 3 and dtype == dtypes.float32) or (
        rank > 1 and is_in_loop and _may_become_load(source)
    )
    return apply("math.fma", source, 1.0, -0.0) if is_at_risk and dtype.is_float else source


def _may_become_load(value: ir.Value) -> bool:
    """Once Triton has folded the selects and the changes of shape."""
    if isinstance(op := value.owner, ir.Block | tt.LoadOp | tt.DotOp):
        return isinstance(op, tt.LoadOp)
    may_fold = op.name.startswith(("tt.", "arith.select"))
    return may_fold and any(map(_may_become_load, op.operands))


def _direction(op: ir.OpView) -> bool | None:
    is_scan = isinstance(op, tile.ScanOp | tile.ScanWithOp)
    return get_attribute(op, "reverse", False) if is_scan else None


@rule("tile.reduce", "tile.scan")
def _builtin(lowering: Lowering, op: tile.CombinerOp, source: ir.Value) -> ir.Value:
    combiner, axis = get_attribute(op, "combiner"), get_attribute(op, "axis")
    rounds = combiner in ("addf", "mulf")
    (result,) = _combine(
        [widen(source, lowering.target) if rounds else source],
        axis,
        lambda lhs, rhs: [apply(f"arith.{combiner}", lhs, rhs)],
        _direction(op),
    )
    return convert_float(result, dtype_of(source.type), lowering.target) if rounds else result


@rule("tile.reduce_with", "tile.scan_with")
def _custom(lowering: Lowering, op: tile.CustomCombinerOp, *sources: ir.Value) -> list[ir.Value]:
    block = op.body.blocks[0]
    *steps, last = block.operations

    def body(*scalars: ir.Value) -> list[ir.Value]:
        lowering.define(block.arguments, scalars)
        lowering.lower(steps)
        return [lowering[value] for value in last.operands]

    return _combine(sources, get_attribute(op, "axis"), body, _direction(op))


@rule("tile.dot")
def _dot(
    lowering: Lowering, op: tile.DotOp, lhs: ir.Value, rhs: ir.Value, accumulator: ir.Value
) -> ir.Value:
    if len(batch := shape_of(lhs.type)[:-2]) < 2:
        return _product(lowering, op, lhs, rhs, accumulator)
    joined = (
        reshape(x, [math.prod(batch), *shape_of(x.type)[-2:]]) for x in (lhs, rhs, accumulator)
    )
    return reshape(_product(lowering, op, *joined), shape_of(accumulator.type))


def _product(
    lowering: Lowering, op: tile.DotOp, lhs: ir.Value, rhs: ir.Value, accumulator: ir.Value
) -> ir.Value:
    """Triton's has at most one batch axis."""
    dtype, rank = dtype_of(lhs.type), len(shape_of(lhs.type))
    if dtype.is_float and dtype.bits == 8 and not has_fp8(lowering.target):
        lhs, rhs = (convert_float(x, dtypes.float16, lowering.target) for x in (lhs, rhs))
    elif dtype == dtypes.int16 or (dtype == dtypes.int8 and not lowering.target.has_tensor_cores):
        lhs, rhs = resize(lhs, 32), resize(rhs, 32)
    elif dtype == dtypes.float64:
        # Triton lays a factor out for the narrowest load that it can see, and then fails for f64.
        lhs, rhs = (
            _first_elements(lowering, value, rank - 1, shape_of(value.type)[-1])
            if _is_widened(old)
            else value
            for old, value in ((op.lhs, lhs), (op.rhs, rhs))
        )
    depth = max(shape_of(lhs.type)[-1], tt.shortest_dot(dtype_of(lhs.type)))
    precision = get_attribute(op, "precision", "ieee") if dtype == dtypes.float32 else "tf32"
    shape = shape_of(accumulator.type)
    uses_tensor_cores = precision == "tf32" if dtype.is_float else dtype.bits == 8
    needs_room = dtype == dtypes.float64 or (uses_tensor_cores and rank > 2)
    rows, columns = map(max, shape[-2:], _INSTRUCTION if needs_room else (1, 1))
    accumulator = _pad(_pad(accumulator, rank - 2, rows), rank - 1, columns)
    product = build(
        tt.DotOp,
        accumulator.type,
        _pad(_pad(lhs, rank - 1, depth), rank - 2, rows),
        _pad(_pad(rhs, rank - 2, depth), rank - 1, columns),
        accumulator,
        inputPrecision=tt.i32_attribute(tt.DOT_PRECISIONS[precision]),
        maxNumImpreciseAcc=tt.i32_attribute(min(depth, _FP8_PARTIAL_SUM) * (dtype.bits == 8)),
    )
    for axis in (rank - 2, rank - 1):
        if shape_of(product.type)[axis] != shape[axis]:
            product = _first_elements(lowering, product, axis, shape[axis])
    return product


def _is_widened(value: ir.Value) -> bool:
    loads = (v for v in sources_of([value]) if isinstance(v.owner, tile.LoadOp | tile.BulkLoadOp))
    return any(dtype_of(load.type).bits < dtype_of(value.type).bits for load in loads)


def _first_elements(lowering: Lowering, value: ir.Value, axis: int, size: int) -> ir.Value:
    shape = shape_of(value.type)
    shorter = [*shape[:axis], size, *shape[axis + 1 :]]
    return gather(lowering, value, broadcast(iota(size), shorter, [axis]), axis)


def _pad(value: ir.Value, axis: int, size: int) -> ir.Value:
    """Lengthen an axis to `size`, with zeros."""
    shape = shape_of(value.type)
    if shape[axis] == size:
        return value
    before, elements, after = shape[:axis], shape[axis], shape[axis + 1 :]
    kept = [n for n in range(len(shape) + 1) if n != axis]
    copies = broadcast(bits_of(value), [*before, size // elements, elements, *after], kept)
    longer = [*before, size, *after]
    is_first = broadcast(compare("slt", iota(size), elements), longer, [axis])
    return bitcast(select(is_first, reshape(copies, longer), 0), element_of(value.type))
