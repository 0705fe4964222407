"""A gather of a few elements of a computed array picks from its inputs, and computes only those.

So a loss that looks up one log-probability in each row never has them all in memory.
"""

from collections.abc import Sequence

from tilewright.core.guards import estimate
from tilewright.core.indexing import Strided, row_major
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size, product
from tilewright.ir import building, rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.interface import axes
from tilewright.ir.types import dtype_of, shape_of, with_shape
from tilewright.passes.fuse.origins import is_plain_load
from tilewright.passes.fuse.reading import size_value

SPARSE = 16
"""An array must have this many elements for each that is picked."""
MAX_OPS = 24


def sink_gathers(graph: func.FuncOp) -> None:
    for load in rewriting.walk(graph, tile.LoadOp):
        if not load.indices or load.mask or not isinstance(load.array.owner, tile.BufferOp):
            continue
        users = _users(load.array)
        stores = [op for op in users if not isinstance(op, tile.LoadOp)]
        if len(stores) != 1 or not isinstance(store := stores[0], tile.StoreOp):
            continue
        picking = _Picking(load)
        if picking.other_store(store.tile) or picking.computes(_unviewed(store.tile)):
            with rewriting.before(load):
                rewriting.replace(load, [picking.of(store.tile, [*load.indices])])
            rewriting.erase([load] if len(users) > 2 else [load.array.owner, store, load])


class _Picking:
    def __init__(self, load: tile.LoadOp) -> None:
        self._load, self._shape, self._ops = load, shape_of(load.tile.type), 0
        self._found: dict[tuple[ir.Value, ...], ir.Value] = {}

    def computes(self, value: ir.Value) -> bool:
        """A value that has just been rounded takes less memory than what it came from."""
        op = value.owner
        return (
            not isinstance(op, ir.Block)
            and rewriting.is_elementwise(op)
            and any(dtype_of(x.type).bits <= dtype_of(value.type).bits for x in op.operands)
            and SPARSE * _elements(self._load.tile) <= _elements(value)
            and self._ops < MAX_OPS
        )

    def other_store(self, value: ir.Value) -> tile.StoreOp | None:
        """One of `value` to an array that the graph returns."""
        for op in _users(value):
            if isinstance(op, tile.StoreOp) and isinstance(op.array.owner, tile.BufferOp):
                users = [user for user in _users(op.array) if user != op]
                kinds = {type(end) for user in users for end in _past_window(user)}
                if func.ReturnOp in kinds and kinds <= {func.ReturnOp, tile.LoadOp}:
                    return op
        return None

    def of(self, value: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
        if (key := (value, *indices)) not in self._found:
            self._found[key] = self._pick(value, indices)
        return self._found[key]

    def _pick(self, value: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
        op, type = value.owner, with_shape(value.type, self._shape)
        if not indices:
            return building.broadcast(value, self._shape)
        if store := self.other_store(value):
            array = store.array
            for part in (array.owner, store) if self._load.is_before_in_block(store) else ():
                part.move_before(self._load)
        elif isinstance(op, tile.VIEWS):
            return self.of(op.source, self._into_source(op, indices))
        elif self.computes(value):
            self._ops += 1
            operands = (self.of(x, indices if shape_of(x.type) else ()) for x in op.operands)
            copy = building.clone(op, dict(enumerate(operands)))
            copy.result.set_type(type)
            return copy.result
        else:
            array = op.array if is_plain_load(op) else _stored(value)
        segments = ir.DenseI32ArrayAttr.get([1, len(indices), 0, 0])
        return create("tile.load", [type], [array, *indices], operandSegmentSizes=segments).result

    def _into_source(self, op: ir.OpView, indices: Sequence[ir.Value]) -> list[ir.Value]:
        source, shape = (tile.array_shape(x.type) for x in (op.source, op.result))
        if not isinstance(op, tile.REGROUPINGS):
            places = axes(op).places()
            return [
                indices[places[a]] if a in places else self._size(0) for a in range(len(source))
            ]
        is_reshape = isinstance(op, tile.ReshapeOp)
        strides, offset = Strided(row_major(shape)) if is_reshape else tile.strided_of(op)
        flat, found = self._size(offset), []
        for index, stride in zip(indices, strides, strict=True):
            step = building.apply("arith.muli", index, self._size(stride))
            flat = building.apply("arith.addi", flat, step)
        for size in map(self._size, reversed(source[1:])):
            found.append(building.apply("arith.remsi", flat, size))
            flat = building.apply("arith.divsi", flat, size)
        return [flat, *reversed(found)][: len(source)]

    def _size(self, size: Size) -> ir.Value:
        return building.broadcast(size_value(size), self._shape)


def _stored(value: ir.Value) -> ir.Value:
    shape = tile.array_shape(value.type)
    type = tile.ViewType.of(dtype_of(value.type), [shape])
    array = create(tile.BufferOp, [type], strides=row_major(shape)).result
    segments = ir.DenseI32ArrayAttr.get([1, 1, 0, 0])
    create("tile.store", [], [array, value], operandSegmentSizes=segments)
    return array


def _users(value: ir.Value) -> list[ir.OpView]:
    return [use.owner.opview for use in value.uses]


def _past_window(op: ir.OpView) -> list[ir.OpView]:
    return _users(op.view) if isinstance(op, tile.WindowOp) else [op]


def _unviewed(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tile.VIEWS):
        value = value.owner.source
    return value


def _elements(value: ir.Value) -> int:
    return estimate(product(tile.array_shape(value.type)))
