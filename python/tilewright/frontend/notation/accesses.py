"""A body indexes and updates the tiles of its arguments. Here those become accesses to arrays."""

from collections.abc import Sequence
from typing import TypeAlias

from tilewright.analysis.symbols import Varying
from tilewright.core.errors import Error, placed
from tilewright.core.mlir import ir
from tilewright.frontend.notation.batching import walk
from tilewright.frontend.notation.tidying import spans_of
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.declare import create
from tilewright.ir.interface import axes
from tilewright.ir.types import dtype_of, element_of, integer, shape_of, tile_type, with_element

Coordinate: TypeAlias = int | Varying | None
"""For the elements of a tile: their position along that axis of it, an index, or else 0."""


class Origin:
    """The load that a tile is picked from, and the coordinates of its elements in that view."""

    def __init__(self, value: ir.Value) -> None:
        self.shape = shape_of(value.type)
        self.gathers: list[tile.GatherOp] = []
        self.load: tile.LoadOp | None = None
        self.coordinates: list[Coordinate] = []
        value, at = _unmoved(value, range(len(self.shape)))
        while isinstance(op := value.owner, tile.GatherOp):
            if (index := _index(op.indices, at)) is None:
                return
            self.gathers.append(op)
            at[op.axis.value] = index
            value, at = _unmoved(op.source, at)
        if isinstance(op, tile.LoadOp):
            indices = [_index(index, at) for index in op.indices]
            if None not in indices:
                self.load, self.coordinates = op, [*indices] or at

    def indices(self) -> list[ir.Value]:
        return [*map(self._emit, self.coordinates)]

    def _emit(self, at: Coordinate) -> ir.Value:
        i64 = integer(64)
        if at is None:
            return building.filled(tile_type(self.shape, i64), 0)
        if isinstance(at, int):
            at = Varying(create(tile.IotaOp, [tile_type([self.shape[at]], i64)]).result, (at,))
        index, shape = at.value, [self.shape[axis] for axis in at.axes]
        if list(shape_of(index.type)) != shape:
            index = create(tile.ReshapeOp, [tile_type(shape, element_of(index.type))], [index]).tile
        if element_of(index.type) != i64:
            index = rewriting.emit("arith.extsi", with_element(index.type, i64), index)
        order = sorted(range(len(shape)), key=at.axes.__getitem__)
        return building.broadcast(building.transpose(index, order), self.shape, sorted(at.axes))


def _unmoved(value: ir.Value, at: Sequence[Coordinate]) -> tuple[ir.Value, list[Coordinate]]:
    """What `value` repeats, transposes or gives axes of size 1, and its coordinates there."""
    while isinstance(op := value.owner, tile.BroadcastOp | tile.TransposeOp) or _is_squeeze(op):
        value, places = op.source, axes(op).places()
        sizes = enumerate(shape_of(value.type))
        at = [None if size == 1 else at[places[axis]] for axis, size in sizes]
    return value, list(at)


def _is_squeeze(op: ir.OpView | ir.Block) -> bool:
    return isinstance(op, tile.ReshapeOp) and not op.axis_map[1]


def _index(indices: ir.Value, at: Sequence[Coordinate]) -> Varying | None:
    """`None` if these indices would themselves have to be gathered."""
    indices, at = _unmoved(indices, at)
    long = [place for place, size in zip(at, shape_of(indices.type), strict=True) if size != 1]
    places = tuple(place for place in long if isinstance(place, int))
    return Varying(indices, places) if len(places) == len(long) else None


def write_to_memory(block: ir.Block) -> list[tile.AccessOp]:
    """Give each store and atomic that has a tile for its array the elements that the tile read."""
    accesses = (op for op in walk(block.operations) if isinstance(op, tile.AccessOp))
    writes = []
    for op in [op for op in accesses if not isinstance(op.array.type, tile.ViewType)]:
        origin = Origin(op.array)
        if origin.load is None:
            remedy = "index the argument itself, once, as in `total[label]`"
            error = Error("only the elements of an argument can be written", remedy=remedy)
            raise placed(error, spans_of(op))
        whole = origin.shape == shape_of(origin.load.tile.type) and not origin.load.indices
        with rewriting.before(op):
            is_plain = whole and not origin.gathers and _is_in_order(origin)
            indices = [] if is_plain else origin.indices()
            view = _with_an_axis(origin.load.array, indices, origin.shape)
        writes.append(rewriting.rebuild_access(op, array=view, indices=indices))
        if isinstance(op, tile.AtomicOp) and get_attribute(op, "ordering") is None:
            # A body does not see the programs, so it has none to order its accesses with.
            writes[-1].attributes["ordering"] = to_attribute("relaxed")
        op.erase()
    return writes


def _is_in_order(origin: Origin) -> bool:
    return all(at in (axis, None) for axis, at in enumerate(origin.coordinates))


def _with_an_axis(view: ir.Value, indices: list[ir.Value], shape: Sequence[int | str]) -> ir.Value:
    """Many elements reach the one of an array with no axes only through an index."""
    if indices or not shape or view.type.levels[0]:
        return view
    indices.append(building.filled(tile_type(shape, integer(64)), 0))
    type = tile.ViewType.of(view.type.dtype, [[1]])
    return create(tile.UnsqueezeViewOp, [type], [view], axis=0).view


def read_from_memory(block: ir.Block, writes: Sequence[tile.AccessOp]) -> None:
    """Read what is picked from an argument straight from its array, which may be any length."""
    written = {_array(op) for op in writes}
    for op in reversed(list(walk(block.operations))):
        if rewriting.is_removable(op) and not any(map(rewriting.is_used, op.results)):
            op.erase()
        elif isinstance(op, tile.GatherOp) or _is_squeeze(op):
            origin = Origin(op.tile)
            if origin.load and _is_better_read(op, origin.gathers, _array(origin.load) in written):
                with rewriting.before(op):
                    load = tile.LoadOp(op.tile.type, origin.load.array, origin.indices())
                load.attributes[tile.IN_BOUNDS] = to_attribute(None)
                rewriting.replace(op, load.results)
                op.erase()
        elif isinstance(op, tile.LoadOp) and _array(op) in written:
            _read_at_each_use(op)


def pick_by_sums(block: ir.Block) -> None:
    """One element of a computed tile, as in `cumsum(x)[-1]`, is a masked sum, which can stream."""
    ops = list(walk(block.operations))
    loaded = {n for op in ops if isinstance(op, tile.LoadOp) for n in shape_of(op.tile.type)}
    for op in (op for op in ops if isinstance(op, tile.GatherOp)):
        shape, axis, dtype = shape_of(op.source.type), op.axis.value, dtype_of(op.source.type)
        is_long = isinstance(shape[axis], str) and shape[axis] in loaded
        has_sum = not dtype.is_float or dtype.bits > 8
        if is_long and has_sum and shape_of(op.tile.type)[axis] == 1 and not Origin(op.tile).load:
            with rewriting.before(op):
                rewriting.replace(op, [_masked_sum(op)])
            op.erase()


def _masked_sum(op: tile.GatherOp) -> ir.Value:
    shape, axis = shape_of(op.source.type), op.axis.value
    places = create(tile.IotaOp, [tile_type([shape[axis]], integer(64))]).result
    wanted = op.indices
    if element_of(wanted.type) != integer(64):
        wanted = rewriting.emit("arith.extsi", with_element(wanted.type, integer(64)), wanted)
    wanted = building.broadcast(wanted, shape, range(len(shape)))
    is_wanted = building.compare("eq", building.broadcast(places, shape, [axis]), wanted)
    terms = building.select(is_wanted, op.source, building.filled(op.source, 0))
    total = building.reduce("addf" if dtype_of(terms.type).is_float else "ori", terms, axis)
    return building.reshape(total, shape_of(op.tile.type))


def _is_better_read(op: ir.OpView, gathers: Sequence[tile.GatherOp], is_written: bool) -> bool:
    """Than gathered in registers. What an earlier statement has picked keeps its old values."""
    if is_written:
        return bool(gathers) and all(gather.location == op.location for gather in gathers)
    return any(isinstance(shape_of(g.source.type)[g.axis.value], str) for g in gathers)


def _read_at_each_use(load: tile.LoadOp) -> None:
    """An argument stands for its array, and so shows what has been written to it."""
    for user, position in [(use.owner, use.operand_number) for use in load.tile.uses]:
        with rewriting.before(user):
            user.operands[position] = building.clone(load, {}).result


def _array(op: tile.AccessOp) -> ir.Value:
    view = op.array
    while isinstance(view.owner, tile.ViewOp):
        view = view.owner.source
    return view
