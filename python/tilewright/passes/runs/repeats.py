"""A load whose neighbouring elements come from one address reads each address once."""

from tilewright.analysis.accesses import feeds_dot
from tilewright.analysis.masks import conjuncts
from tilewright.analysis.symbols import Varying
from tilewright.core import symbolic
from tilewright.core.mlir import ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.types import shape_of, with_shape
from tilewright.passes.runs.lines import Lines

_FEW, _FRAGMENT = 8, 8


def load_once(op: tile.LoadOp, lines: Lines) -> None:
    """`w[k // 2]` becomes half as many rows, each of which is then repeated."""
    shape, symbols = shape_of(op.tile.type), lines.symbols
    if "volatile" in op.attributes or (op.other is not None and shape_of(op.other.type)):
        return
    indices, counts = [*map(symbols.size, op.indices)], list(shape)
    for axis, size in enumerate(shape):
        # Only on the way into a dot are the copies sure to be wanted in one thread.
        periods = [size >> n for n in range(size.bit_length() - 1)] if size.bit_count() == 1 else []
        periods = periods if feeds_dot(op.tile, is_packed=True) else []
        for period in [size, *periods[1:]] if size > 1 else ():
            if (firsts := _firsts(indices, axis, size, period, lines)) is not None:
                indices, counts[axis] = firsts, size // period
                break
    if not (repeated := {axis for axis, size in enumerate(shape) if counts[axis] < size}):
        return
    # Where few values each span whole fragments, the choice among them costs a thread nothing.
    few = (a for a in repeated if 1 < counts[a] <= min(_FEW, shape[a] // _FRAGMENT))
    chosen, parts = next(few, None), [indices]
    if chosen is not None:
        position = str(symbols.element(chosen, counts[chosen]))
        numbers, counts[chosen] = range(counts[chosen]), 1
        parts = [[symbolic.substitute(at, {position: n}) for at in indices] for n in numbers]
    kept = tuple(axis for axis, count in enumerate(counts) if count > 1)
    small, emit = lines.emitter(op, tuple(counts)), lines.emitter(op, shape)
    tests = [] if op.mask is None else conjuncts(Varying(op.mask, tuple(range(len(shape)))))
    tests = [emit.compact(test.value, test.axes) for test in tests]
    # The view's own bounds keep the load inside the array, so these tests can come after it.
    # Those that move with a loop would come between TMA's copy and its repetition.
    late = [test for test in tests if not repeated.isdisjoint(test.axes)]
    if len(kept) > 1 and isinstance(loop := op.parent.opview, scf.ForOp):
        late += [t for t in tests if t not in late and rewriting.is_defined_in(t.value, loop)]
    early = [test for test in tests if test not in late]
    mask = small.spread(small.all(early), kept) if early else None
    type = with_shape(op.tile.type, [counts[axis] for axis in kept])
    with rewriting.before(op):
        for number, part in enumerate(parts):
            places = [small.spread(small.size(index), kept) for index in part]
            load = tile.LoadOp(type, op.array, places, mask=mask, other=op.other)
            for name, attribute in op.attributes.items():
                if name not in load.attributes:
                    load.attributes[name] = attribute
            own = _repeated(load.tile, counts, shape)
            if chosen is None or not number:
                value = own
            else:
                at, start = (
                    symbols.element(chosen, shape[chosen]),
                    number * shape[chosen] // len(parts),
                )
                is_own = emit.compare("sge", emit.size(at), emit.size(start))
                value = building.select(emit.spread(is_own), own, value)
        if late:
            other = building.filled(value, 0) if op.other is None else op.other
            keep = emit.spread(emit.all(late))
            value = building.select(keep, value, building.broadcast(other, value))
    rewriting.replace(op, [value])


def _firsts(
    indices: list[Size], axis: int, size: int, period: int, lines: Lines
) -> list[Size] | None:
    """The indices of one element in each `period` along an axis, if the others have the same."""
    symbols, count = lines.symbols, size // period
    group, offset = symbols.element(axis, count) if count > 1 else 0, "#offset"
    position = {
        str(symbols.element(axis, size)): group * period + symbolic.variable(offset, 0, period - 1)
    }
    found = [symbolic.substitute(index, position) for index in indices]
    if any(offset in symbolic.variables(index) for index in found):
        return None
    rest = (symbolic.substitute(index, {str(group): 0}) for index in found)
    return None if any(axis in symbols.axes(index) for index in rest) else found


def _repeated(value: ir.Value, counts: list[int], shape: tuple[int, ...]) -> ir.Value:
    sizes: list[int] = []
    own = []
    for count, size in zip(counts, shape, strict=True):
        own += [len(sizes)] * (count > 1)
        sizes += [count, size // count] if 1 < count < size else [size]
    value = building.broadcast(value, sizes, own)
    if len(sizes) == len(shape):
        return value
    return create(tile.ReshapeOp, [with_shape(value.type, shape)], [value]).result
