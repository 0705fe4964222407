"""Operations that combine elements: reductions, scans and dots."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.builder.casts import cast, coerce
from tilewright.builder.promotion import promote_dtypes, widened
from tilewright.builder.shapes import (
    broadcast,
    broadcast_sizes,
    broadcast_to,
    positions,
    reshape,
    unsqueeze,
)
from tilewright.builder.sizes import are_of_a_graph, mismatch
from tilewright.builder.tracing import Scope, current
from tilewright.builder.values import (
    Sizes,
    Value,
    apply,
    as_value,
    define,
    partial_sizes_of,
    type_of,
)
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.types import scalar_type

_COMBINERS = {  # For signed integers, unsigned ones and floats.
    "+": ("addi", "addi", "addf"),
    "*": ("muli", "muli", "mulf"),
    "max": ("maxsi", "maxui", "maximumf"),
    "min": ("minsi", "minui", "minimumf"),
    "&": ("andi", "andi", None),
    "|": ("ori", "ori", None),
    "^": ("xori", "xori", None),
}


def reduce(symbol: str, value: Value, axes: Sequence[int]) -> Value:
    """Combine the data elements along `axes`, in the type of `value`."""
    combiner, result = _combiner(symbol, value.dtype), _combinable(value)
    for axis in sorted(axes, reverse=True):
        sizes = _without(result.sizes, axis)
        result = apply("tile.reduce", [result], sizes=sizes, combiner=combiner, axis=axis)
    return cast(result, value.dtype)


def scan(symbol: str, value: Value, axis: int, *, reverse: bool = False) -> Value:
    combiner, source = _combiner(symbol, value.dtype), _combinable(value)
    result = apply(
        "tile.scan", [source], combiner=combiner, axis=axis, reverse=bool(reverse) or None
    )
    return cast(result, value.dtype)


def _combiner(symbol: str, dtype: DType) -> str:
    if (symbol, dtype) == ("+", dtypes.bool_):
        symbol = "|"
    combiner = _COMBINERS[symbol][{"int": 0, "float": 2}.get(dtype.kind, 1)]
    if combiner is None:
        raise Error(f"`{symbol}` needs integers or bools, not {dtype}")
    return combiner


def _combinable(value: Value) -> Value:
    """Elements move between threads in 32 bits, so nothing is gained by less."""
    return cast(value, widened(value.dtype)) if value.dtype.is_float else value


def _without(sizes: Sizes, axis: int) -> Sizes:
    return sizes[:axis] + sizes[axis + 1 :]


def combine_with(
    combiner: Callable[..., Any],
    operands: Sequence[Value],
    axis: int,
    *,
    is_scan: bool,
    reverse: bool = False,
) -> list[Value]:
    """A reduction or a scan of several tiles. `combiner` takes the left scalars, then the right."""
    if not callable(combiner):
        raise Error(f"a combiner must be a function, not {combiner!r}")
    tracer, values = current(), broadcast(*operands)
    kinds = [value.dtype for value in values]
    sizes = values[0].sizes if is_scan else _without(values[0].sizes, axis)
    op = tracer.emit(
        tile.ScanWithOp if is_scan else tile.ReduceWithOp,
        [type_of(dtype, sizes) for dtype in kinds],
        [value.handle for value in values],
        axis=axis,
        reverse=bool(reverse) or None,
    )
    types = [*map(scalar_type, kinds)] * 2
    block = op.regions[0].blocks.append(*types, arg_locs=[op.location] * len(types))
    with tracer.inside(block, Scope("combiner")):
        results = tracer.invoke(combiner, *map(define, block.arguments, kinds * 2))
        results = results if isinstance(results, tuple | list) else (results,)
        if len(results) != len(kinds):
            raise Error(f"the combiner gives {len(results)} values for {len(kinds)} tiles")
        scalars = [broadcast_to(coerce(*pair), ()) for pair in zip(results, kinds, strict=True)]
        tracer.emit(tile.YieldOp, [], [scalar.handle for scalar in scalars])
    partial_sizes = partial_sizes_of(values)
    if not is_scan and (partial_sizes or not symbolic.is_at_most(1, values[0].sizes[axis])):
        partial_sizes |= {1}  # A result with nothing to combine is out of bounds.
    return [define(*pair, sizes, partial_sizes) for pair in zip(op.results, kinds, strict=True)]


def topk(value: Value, count: Size) -> list[Value]:
    """The greatest elements of the last axis, and their positions.

    Where there are too few, the rest have the highest position that an int32 can hold.
    """
    sizes, index = (*value.sizes[:-1], count), dtypes.int32
    kinds = value.dtype, index
    vacancy = (
        tile.COMBINERS[c].identity(d) for c, d in zip(("maxsi", "minsi"), kinds, strict=True)
    )
    best = [broadcast_to(cast(n, d), sizes) for n, d in zip(vacancy, kinds, strict=True)]
    places = broadcast_to(positions(value.sizes, value.ndim - 1, index), value.sizes)
    handles = [operand.handle for operand in (*best, value, places)]
    op = current().emit(tile.TopKOp, [handle.type for handle in handles[:2]], handles)
    return [
        define(*pair, sizes, value.partial_sizes) for pair in zip(op.results, kinds, strict=True)
    ]


def dot(
    left: object, right: object, accumulator: object = None, precision: str | None = None
) -> Value:
    """`left @ right + accumulator`, with the shapes of NumPy's `matmul`, in at least 32 bits."""
    lhs, rhs = as_value(left), as_value(right)
    message = f"cannot multiply a tile of shape {list(lhs.sizes)} by one of {list(rhs.sizes)}"
    if not lhs.ndim or not rhs.ndim:
        raise Error(message, remedy="use `*` for a scalar")
    if precision not in (None, *tile.DOT_PRECISIONS):
        choices = ", ".join(tile.DOT_PRECISIONS)
        raise Error(f"input_precision cannot be {precision!r}", remedy=f"use one of {choices}")
    rows = lhs if lhs.ndim > 1 else unsqueeze(lhs, 0)
    columns = rhs if rhs.ndim > 1 else unsqueeze(rhs, 1)
    if rows.sizes[-1] != columns.sizes[-2]:
        raise mismatch(message, rows.sizes[-1], columns.sizes[-2])

    dtype = _operand_dtype(lhs.dtype, rhs.dtype)
    total = widened(dtype)
    if dtype.kind != "int" and not dtype.is_float:  # The op reads integers as signed.
        dtype = dtypes.int8 if dtype == dtypes.bool_ else total
    batch = broadcast_sizes(rows.sizes[:-2], columns.sizes[:-2])
    sizes = (*batch, *lhs.sizes[-2:-1], *rhs.sizes[1:][-1:])
    joined = _batch_axes(batch)
    factors = [
        reshape(broadcast_to(cast(x, dtype), (*batch, *x.sizes[-2:])), (*joined, *x.sizes[-2:]))
        for x in (rows, columns)
    ]
    start = as_value(0 if accumulator is None else accumulator)
    is_fused = start.dtype == total or start.number == 0
    shape = (*joined, rows.sizes[-2], columns.sizes[-1])
    initial = broadcast_to(cast(start, total), sizes) if is_fused else cast(0, total)
    initial = reshape(initial, shape) if is_fused else broadcast_to(initial, shape)
    is_approximate = dtype == dtypes.float32 and precision != "ieee"
    result = apply(
        "tile.dot",
        [*factors, initial],
        total,
        shape,
        precision=precision if is_approximate else None,
    )
    result = reshape(result, sizes)
    return result if is_fused else result + start


def _batch_axes(batch: Sizes) -> Sizes:
    """They become one, unless they are whole axes, each of which needs a tile of its own."""
    sizes = tuple(size for size in batch if size != 1)
    free = (symbolic.variables(size) - current().block_sizes.keys() for size in sizes)
    is_whole = any(free) and not any(map(are_of_a_graph, sizes))
    return sizes if is_whole or not sizes else (symbolic.product(sizes),)


def _operand_dtype(lhs: DType, rhs: DType) -> DType:
    if lhs != rhs and (lhs.is_float or rhs.is_float):
        narrow, wide = sorted((lhs, rhs), key=lambda dtype: (not dtype.is_float, dtype.bits))
        raise Error(
            f"a dot needs operands of one type, not {lhs} and {rhs}",
            remedy=f"cast the {wide} operand with `.to(tl.{narrow})`, or the other to {wide}",
        )
    return promote_dtypes(lhs, rhs)
