"""Fewer arrays: a result takes the memory of an input that dies, and an update needs no copy."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from tilewright.core.guards import estimate
from tilewright.core.indexing import Strided, packed_order, row_major
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import product
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.declare import create
from tilewright.passes.fuse.groups import Group, Place
from tilewright.passes.fuse.origins import is_plain_load
from tilewright.passes.fuse.positions import volume
from tilewright.passes.fuse.reading import BORROWED, Functions, find_places
from tilewright.passes.fuse.updates import is_updated

LARGE_ARRAY = 2**20

Places = Mapping[ir.Value, Place]


def borrow_arguments(graph: func.FuncOp, functions: Functions) -> None:
    """Where a buffer starts as a copy of an argument and is copied back, use the argument.

    That is how a cache gets a few new rows. Nothing else may need the old contents.
    """
    arguments = [*filter(is_updated, graph.arguments)]
    places = find_places(graph, functions) if arguments else {}
    for argument in arguments:
        (back,) = (op for op in _users(argument) if isinstance(op, tile.StoreOp))
        if not is_plain_load(load := _unviewed(back.tile).owner):
            continue
        buffer, place = _array_of(load.array), places[argument]
        if not isinstance(buffer.owner, tile.BufferOp) or buffer.type != argument.type:
            continue
        if not _is_at(back.tile, buffer, place.strided, places) or _is_returned(buffer):
            continue
        if not _are_alike(tile.array_shape(buffer.type), places[buffer].strided, place.strided):
            continue
        copies = [op for op in _ends(argument) if op != back]
        if all(
            isinstance(op, tile.StoreOp)
            and places[op.array].memory.array == buffer
            and _is_at(op.tile, argument, places[op.array].strided, places)
            for op in copies
        ):
            for op in (*dict.fromkeys(copies), back):
                op.erase()
            _erase_unused(argument)
            rewriting.replace(buffer.owner, [argument])
            buffer.owner.erase()
            _mark_borrowed(graph, argument)


def _is_at(value: ir.Value, array: ir.Value, strided: Strided, places: Places) -> bool:
    """Whether `value` is just the elements of `array` that lie at `strided`."""
    shape = tile.array_shape(value.type)
    own = Strided(row_major(shape))
    while isinstance(op := value.owner, tile.REGROUPINGS):
        if isinstance(op, tile.RestrideOp):
            if own != Strided(row_major(tile.array_shape(value.type))):
                return False
            own = tile.strided_of(op)
        value = op.source
    if not is_plain_load(op) or _array_of(op.array) != array:
        return False
    whole, found = tile.array_shape(op.array.type), places[op.array].strided
    if _are_alike(whole, found, Strided(row_major(whole))):
        return len(own.strides) == len(shape) and _are_alike(shape, own, strided)
    is_all = shape == whole and _are_alike(shape, own, Strided(row_major(whole)))
    return is_all and _are_alike(shape, found, strided)


def _are_alike(shape: tuple[object, ...], first: Strided, second: Strided) -> bool:
    axes = zip(shape, first.strides, second.strides, strict=True)
    return first.offset == second.offset and all(n == 1 or a == b for n, a, b in axes)


def _ends(value: ir.Value) -> Iterator[ir.OpView]:
    """The ops that use `value`, past loads and views of it."""
    for op in _users(value):
        if is_plain_load(op) or isinstance(op, (*tile.REGROUPINGS, tile.WindowOp)):
            yield from _ends(op.result)
        else:
            yield op


def _erase_unused(value: ir.Value) -> None:
    """All the loads and views of `value`, which nothing else uses."""
    for op in _users(value):
        _erase_unused(op.result)
        op.erase()


def _mark_borrowed(graph: func.FuncOp, argument: ir.Value) -> None:
    every = list(graph.attributes["arg_attrs"])
    own = {entry.name: entry.attr for entry in ir.DictAttr(every[argument.arg_number])}
    own[BORROWED] = own.pop(tile.UPDATED)
    every[argument.arg_number] = to_attribute(own)
    graph.attributes["arg_attrs"] = ir.ArrayAttr.get(every)


def may_overwrite(group: Group) -> bool:
    """Each way of passing one array twice is compiled anew, which only a large one repays."""
    is_elementwise = not (group.dots or group.is_scanned) and group.along == group.block == 0
    return is_elementwise and estimate(volume(group.axes)) >= LARGE_ARRAY


def overwrite_inputs(
    graph: func.FuncOp, functions: Functions, elementwise: Collection[ir.OpView]
) -> None:
    """`elementwise` has the calls that read each element before they write that of any array."""
    uses, private = _uses(graph, functions)
    for op in [op for op in graph.entry_block.operations if op in elementwise]:
        windows = defaultdict(list)
        for operand in op.operands:
            if isinstance(operand.owner, tile.WindowOp):
                windows[operand.owner.array].append(operand.owner)
        whole = {array: _place(own[0]) for array, own in windows.items() if _are_whole(own)}
        dying = [a for a in whole if a in private and uses[a][0] != op == uses[a][-1]]
        for new in [a for a in whole if isinstance(a.owner, tile.BufferOp) and uses[a][0] == op]:
            if (old := next((a for a in dying if whole[a] == whole[new]), None)) is not None:
                dying.remove(old)
                uses[old] += uses.pop(new)
                private.discard(new if new in private else old)
                _take_over(new, old)


def _uses(
    graph: func.FuncOp, functions: Functions
) -> tuple[dict[ir.Value, list[ir.OpView]], set[ir.Value]]:
    """The calls that touch each array, and the arrays that nothing outside can see."""
    uses: dict[ir.Value, list[ir.OpView]] = defaultdict(list)
    made, shown = set(), set()
    for op in graph.entry_block.operations:
        if isinstance(op, tile.BufferOp):
            made.add(op.array)
        elif isinstance(op, func.CallOp | func.ReturnOp):
            arrays = [*map(_array_of, op.operands), *op.results]
            for array in arrays:
                uses[array].append(op)
            made.update(op.results)
            # What a call gives may be a view of what it takes.
            may_alias = len(op.results) and tile.FRESH not in functions[op.callee.value].attributes
            if may_alias or isinstance(op, func.ReturnOp):
                shown.update(arrays)
    return uses, made - shown


def _take_over(new: ir.Value, old: ir.Value) -> None:
    buffer = new.owner
    for use in list(new.uses):
        if isinstance(user := use.owner.opview, tile.WindowOp):
            user.operands[0] = old
            continue
        with rewriting.before(user):
            layout = {"shape": tile.array_shape(new.type), "strides": buffer.strides, "offset": 0}
            window = create(tile.WindowOp, [new.type], [old], **layout)
        user.operands[use.operand_number] = window.result
    buffer.erase()


def _are_whole(windows: list[tile.WindowOp]) -> bool:
    """Whether it is one window, which has each element of its array once."""
    shape, strides = (tile.as_sizes(get_attribute(windows[0], n)) for n in ("shape", "strides"))
    is_dense = packed_order(dict(enumerate(strides)), shape) is not None
    is_all = product(shape) == product(tile.array_shape(windows[0].array.type))
    return len(windows) == 1 and is_dense and is_all and tile.strided_of(windows[0]).offset == 0


def _place(window: tile.WindowOp) -> tuple[object, ...]:
    return window.view.type, window.shape, window.strides


def _array_of(value: ir.Value) -> ir.Value:
    return value.owner.array if isinstance(value.owner, tile.WindowOp) else value


def _is_returned(array: ir.Value) -> bool:
    windows = [op.view for op in _users(array) if isinstance(op, tile.WindowOp)]
    return any(isinstance(op, func.ReturnOp) for own in (array, *windows) for op in _users(own))


def _unviewed(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tile.REGROUPINGS):
        value = value.owner.source
    return value


def _users(value: ir.Value) -> list[ir.OpView]:
    return [use.owner.opview for use in value.uses]
