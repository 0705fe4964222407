"""Which arrays a kernel reads and writes, and at which elements."""

from collections.abc import Collection, Sequence
from itertools import combinations, starmap

from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import has_output
from tilewright.ir.rewriting import is_on_host, is_removable, is_used, sources_of, walk
from tilewright.ir.types import dtype_of, shape_of

_ON_THE_WAY = ("tile.transpose", "tile.reshape", "arith.extf", "arith.sitofp")
_UNPACKING = {
    *(
        f"arith.{name}"
        for name in ("shrui", "shrsi", "shli", "andi", "ori", "xori", "addi", "subi", "muli")
    ),
    *(f"arith.{name}" for name in ("extui", "extsi", "trunci", "bitcast", "uitofp", "truncf")),
    *(f"arith.{name}" for name in ("addf", "subf", "mulf", "select")),
    "tile.broadcast",
}


def array_of(op: tile.AccessOp) -> int:
    """The number of the array that an access goes to."""
    view = op.array
    while not tile.is_array(view):
        view = view.owner.operands[0]
    return tile.array_number(view)


def has_aligned_rows(array: ir.Value) -> bool:
    """Whether an array has a contiguous axis, along which each row starts on 16 bytes."""
    facts, itemsize = tile.ArrayFacts.of(array), array.type.dtype.itemsize
    pairs = zip(facts.strides, facts.stride_multiples, strict=True)
    is_even = all(stride == 1 or multiple * itemsize % 16 == 0 for stride, multiple in pairs)
    return is_even and 1 in facts.strides and facts.alignment % 16 == 0


def has_hint(op: tile.AccessOp) -> bool:
    return any(name in op.attributes for name in ("cache_modifier", "eviction_policy", "volatile"))


def is_write(op: tile.AccessOp) -> bool:
    return has_output(op)


def commute(ops: Sequence[tile.AccessOp]) -> bool:
    """Whether they are atomics whose order makes no difference."""
    kinds = {get_attribute(op, "kind") for op in ops}
    is_one_kind = len(kinds) == 1 and kinds.isdisjoint((None, "xchg", "cas"))
    return is_one_kind and not any(is_used(op.previous) for op in ops)


def holds_packed(value: ir.Value) -> bool:
    """Whether it is a matrix of integers or of fp8."""
    dtype, is_matrix = dtype_of(value.type), len(shape_of(value.type)) > 1
    return is_matrix and (dtype.is_integer or dtype.bits == 8)


def feeds_dot(value: ir.Value, *, is_packed: bool | None = None, depth: int = 16) -> bool:
    """Whether `value` is a factor of a dot, perhaps after a cast or a move of its axes.

    What is packed may be unpacked and scaled too.
    """
    is_packed = holds_packed(value) if is_packed is None else is_packed

    def leads_there(use: ir.OpOperand) -> bool:
        if isinstance(user := use.owner, tile.DotOp):
            return bool(use.operand_number < 2)
        passes = depth > 0 and (user.name in _ON_THE_WAY or (bool(is_packed) and _unpacks(use)))
        return passes and feeds_dot(user.result, is_packed=is_packed, depth=depth - 1)

    return any(map(leads_there, value.uses))


def is_unpacked(operand: ir.Value) -> bool:
    """Whether it is an operand of 16 bits that is computed from a packed load, and from no dot."""
    if dtype_of(operand.type).bits != 16:
        return False
    ops = [value.owner for value in sources_of([operand])]
    loads = (op.tile for op in ops if isinstance(op, tile.LoadOp))
    has_dot = any(isinstance(op, tile.DotOp) for op in ops)
    return not has_dot and any(holds_packed(load) and feeds_dot(load) for load in loads)


def _unpacks(use: ir.OpOperand) -> bool:
    """What is combined with the result of another dot is a bias."""
    if use.owner.name not in _UNPACKING or dtype_of(use.owner.result.type).bits == 1:
        return False
    sources = sources_of(use.owner.operands, lambda value: not shape_of(value.type)[1:])
    return not any(isinstance(value.owner, tile.DotOp) for value in sources)


def written_arguments(root: ir.OpView) -> set[int]:
    return {array_of(op) for op in walk(root, tile.AccessOp) if is_write(op)}


def can_move(op: ir.OpView, written: Collection[int]) -> bool:
    """Whether `op` gives the same anywhere in a kernel that writes the arrays `written`."""
    return is_removable(op) and not (isinstance(op, tile.LoadOp) and array_of(op) in written)


def read_arguments(root: ir.OpView) -> set[int]:
    return {array_of(op) for op in walk(root, tile.LoadOp | tile.AtomicOp)}


def touch_same_elements(symbols: Symbols, ops: Sequence[tile.AccessOp]) -> bool:
    """Whether all accesses put each position of a tile at one address, if their arrays are one."""
    shape = symbols.view(ops[0].array)[1].source_shape
    patterns = set()
    for op in ops:
        access = symbols.access(op)
        pairs = zip(access.layout.source_shape, shape, strict=True)
        same_sizes = {str(own): shared for own, shared in pairs if not isinstance(own, int)}
        coordinates = tuple(symbolic.substitute(at, same_sizes) for at in access.coordinates)
        patterns.add((coordinates, shape_of(op.tile.type)))
    return len(patterns) == 1


def write_apart(symbols: Symbols, ops: Sequence[tile.AccessOp]) -> bool:
    """Whether all are writes that cannot meet, as those of `kv[0, slot]` and `kv[1, slot]`."""

    def are_apart(one: tile.AccessOp, other: tile.AccessOp) -> bool:
        ranges = (map(symbols.ranges.of, op.indices) for op in (one, other))
        pairs = zip(*ranges, strict=False)
        return one.array == other.array and any(a.high < b.low or b.high < a.low for a, b in pairs)

    return all(map(is_write, ops)) and all(starmap(are_apart, combinations(ops, 2)))


def keeps_positions(symbols: Symbols, op: tile.AccessOp) -> bool:
    """Whether an element that `op` reaches in two iterations has one position in both tiles."""
    _, layout = symbols.view(op.array)
    steps = [step for step, _, _ in layout.history if not isinstance(step, geometry.Index)]
    fields = [f if isinstance(f, tuple) else (f,) for step in steps for f in vars(step).values()]
    sizes = [size for field in fields for size in field if size is not None]
    return (
        not op.indices
        and has_disjoint_tiles(layout)
        and not any(isinstance(step, geometry.Expand | geometry.Window) for step in steps)
        and all(is_on_host(value) for size in sizes for value in symbols.values_in(size))
    )


def has_disjoint_tiles(layout: geometry.Layout) -> bool:
    return all(
        dilation == 1 and stride in (geometry.WHOLE, size)
        for step, _, _ in layout.history
        if isinstance(step, geometry.Tile)
        for size, stride, dilation in zip(step.shape, step.strides, step.dilation, strict=True)
    )
