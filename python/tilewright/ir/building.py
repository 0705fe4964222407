"""Building elementwise ops at the current insertion point, on scalars and tiles of any shape."""

from collections.abc import Callable, Mapping, Sequence

from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.regions import inline as inline
from tilewright.ir.rewriting import emit
from tilewright.ir.types import (
    Extent,
    dtype_of,
    element_of,
    integer,
    shape_of,
    with_element,
    with_shape,
)


def apply(name: str, *operands: ir.Value) -> ir.Value:
    """An op whose result has the type of its first operand."""
    return emit(name, operands[0].type, *operands)


def arithmetic(name: str, lhs: ir.Value, rhs: ir.Value | int) -> ir.Value:
    """A binary op of `arith`. `rhs` is broadcast to the shape of `lhs`."""
    other = filled(lhs, rhs) if isinstance(rhs, int) else broadcast(rhs, lhs)
    return apply(f"arith.{name}", lhs, other)


def ceil_div(lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    return arithmetic("divsi", arithmetic("subi", arithmetic("addi", lhs, rhs), 1), rhs)


def select(condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
    return emit("arith.select", if_true.type, condition, if_true, if_false)


def compare(predicate: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    is_integer = isinstance(element_of(lhs.type), ir.IntegerType)
    number = (
        arith.CmpIPredicate[predicate] if is_integer else arith.CmpFPredicate[predicate.upper()]
    )
    name, type = "arith.cmpi" if is_integer else "arith.cmpf", with_element(lhs.type, integer(1))
    return emit(name, type, lhs, rhs, predicate=to_attribute(int(number)))


def broadcast(
    value: ir.Value, like: ir.Value | Sequence[Extent], axes: Sequence[int] = ()
) -> ir.Value:
    type = with_shape(value.type, shape_of(like.type) if isinstance(like, ir.Value) else like)
    if type == value.type:
        return value
    return create(tile.BroadcastOp, [type], [value], axes=tuple(axes)).result


def filled(like: ir.Value | ir.Type, number: float) -> ir.Value:
    type = like.type if isinstance(like, ir.Value) else like
    return broadcast(constant(element_of(type), number), shape_of(type))


def reduce(combiner: str, value: ir.Value, axis: int) -> ir.Value:
    shape = shape_of(value.type)
    type = with_shape(value.type, shape[:axis] + shape[axis + 1 :])
    return create(tile.ReduceOp, [type], [value], combiner=combiner, axis=axis).result


def combine(
    combiner: "str | ir.Region", left: Sequence[ir.Value], right: Sequence[ir.Value]
) -> list[ir.Value]:
    """A `Stream`'s combiner, on tiles of one shape."""
    if isinstance(combiner, str):
        return [apply(f"arith.{combiner}", *left, *right)]
    *body, end = combiner.blocks[0].operations
    tiles, like = dict(zip(combiner.blocks[0].arguments, [*left, *right], strict=True)), left[0]

    def as_tile(value: ir.Value) -> ir.Value:
        return tiles[value] if value in tiles else broadcast(value, like)

    for step in body:
        copy = clone(step, dict(enumerate(map(as_tile, step.operands))))
        for old, new in zip(step.results, copy.results, strict=True):
            if len(step.operands):
                new.set_type(with_element(like.type, old.type))
            tiles[old] = new if len(step.operands) else broadcast(new, like)
    return [*map(as_tile, end.operands)]


def clone(op: ir.OpView, operands: Mapping[int, ir.Value]) -> ir.OpView:
    """A copy of `op` in which the operands at some positions differ."""
    copy = op.operation.clone(ir.InsertionPoint.current).opview
    for position, operand in operands.items():
        copy.operands[position] = operand
    return copy


def fold(
    label: str,
    inits: Sequence[ir.Value],
    inputs: Sequence[ir.Value],
    step: Callable[[list[ir.Value], list[ir.Value]], Sequence[ir.Value]],
    merge: Callable[[list[ir.Value]], Sequence[ir.Value]],
    **attributes: object,
) -> tile.FoldOp:
    """`step` gets the states and the inputs. `merge` gets the states, with `label` in front."""
    states, operands = [init.type for init in inits], [*inits, *inputs]
    op: tile.FoldOp = create(tile.FoldOp, states, operands, label=label, **attributes)
    with ir.InsertionPoint(block := op.step.blocks.append(*(value.type for value in operands))):
        taken = list(block.arguments)
        create(tile.YieldOp, [], step(taken[: len(inits)], taken[len(inits) :]))
    stacked = [with_shape(type, (label, *shape_of(type))) for type in states]
    with ir.InsertionPoint(block := op.merge.blocks.append(*stacked)):
        create(tile.YieldOp, [], merge(list(block.arguments)))
    return op


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    if list(order) == sorted(order):
        return value
    type = with_shape(value.type, [shape_of(value.type)[axis] for axis in order])
    return create(tile.TransposeOp, [type], [value], order=tuple(order)).result


def reshape(value: ir.Value, shape: Sequence[Extent]) -> ir.Value:
    type = with_shape(value.type, shape)
    return value if type == value.type else create(tile.ReshapeOp, [type], [value]).result


def cast(value: ir.Value, like: ir.Value | ir.Type) -> ir.Value:
    """A float `value` with the element type of `like`."""
    model = like.type if isinstance(like, ir.Value) else like
    own, wanted = dtype_of(value.type), dtype_of(model)
    if own == wanted:
        return value
    if own.bits == wanted.bits:
        return cast(cast(value, ir.F32Type.get()), model)
    type = with_shape(model, shape_of(value.type))
    return emit("arith.truncf" if own.bits > wanted.bits else "arith.extf", type, value)


def sink_tiles(grid: tile.GridOp) -> None:
    """Give `grid` its own copies of the tiles that it uses from outside."""
    needed, copies = rewriting.sources_of(rewriting.inputs_of(grid)), dict[ir.Value, ir.Value]()
    with ir.InsertionPoint.at_block_begin(grid.program):
        for op in grid.operation.block.operations:
            if any(value in needed and shape_of(value.type) for value in op.results):
                copies.update(zip(op.results, clone(op, {}).results, strict=True))
    rewriting.substitute(grid, copies)
