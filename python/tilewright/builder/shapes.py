"""Broadcasting, and the operations that move a tile's elements."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import tilewright.builder as build
from tilewright.builder.arranging import as_axis, as_order, expand_key, plan_subscript
from tilewright.builder.casts import cast
from tilewright.builder.checks import require
from tilewright.builder.promotion import promote
from tilewright.builder.sizes import are_of_a_graph, as_size, extent_of, from_size, mismatch
from tilewright.builder.tracing import array_rules
from tilewright.builder.values import Sizes, Value, apply, as_value
from tilewright.core import dtypes, geometry, guards, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.lengths import plain
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.symbolic import Size


def broadcast_sizes(*shapes: Sizes) -> Sizes:
    """As in NumPy, except that only a static 1 stretches."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                shown = " and ".join(dict.fromkeys(str(list(shape)) for shape in shapes if shape))
                raise mismatch(f"cannot broadcast the shapes {shown}", result[axis], size)
    return tuple(result)


def broadcast(*values: Value) -> list[Value]:
    sizes = broadcast_sizes(*(value.sizes for value in values))
    return [broadcast_to(value, sizes) for value in values]


def broadcast_to(value: Value, sizes: Sizes) -> Value:
    """`value` with the shape `sizes`. It may lose leading axes of size 1."""
    if value.sizes == (sizes := tuple(map(plain, sizes))):
        return value
    message = f"cannot broadcast a tile of shape {list(value.sizes)} to {list(sizes)}"
    if (extra := value.ndim - len(sizes)) > 0:
        if any(size != 1 for size in value.sizes[:extra]):
            raise Error(message)
        return broadcast_to(reshape(value, value.sizes[extra:]), sizes)
    for size, wanted in zip(value.sizes, sizes[-extra:], strict=True):
        if size not in (1, wanted):
            raise Error(message) if wanted == 1 else mismatch(message, size, wanted)
    return spread(value, range(-extra, len(sizes)), sizes)


def spread(value: Value, axes: Sequence[int], sizes: Sizes) -> Value:
    """Repeat `value`, whose axes become `axes` of the result."""
    if value.sizes == sizes:
        return value
    return apply("tile.broadcast", [strong(value)], sizes=sizes, axes=list(axes))


def strong(value: Value) -> Value:
    """`value`, with the type that it would have in a tile."""
    return cast(value, promote([value], is_tile=True)[0])


def iota(size: Size, dtype: DType = dtypes.int64) -> Value:
    return apply("tile.iota", [], dtype, (size,))


def positions(sizes: Sizes, axis: int, dtype: DType = dtypes.int64) -> Value:
    """Each element's position along `axis`, in a shape that broadcasts to `sizes`."""
    return spread(iota(sizes[axis], dtype), [0], (sizes[axis], *[1] * (len(sizes) - axis - 1)))


def index_dtype(size: Size) -> DType:
    """The narrowest type for the positions along an axis."""
    at_most = guards.at_most if are_of_a_graph(size) else symbolic.is_at_most
    return dtypes.int32 if at_most(size, SMALL_INDEX) else dtypes.int64


def transpose(operand: object, order: Sequence[object] | None = None) -> Value:
    """Reorder the axes. By default, swap the last two."""
    value = as_value(operand)
    if order is None:
        if value.ndim < 2:
            raise Error(f"cannot transpose a tile of shape {list(value.sizes)}: it needs two axes")
        order = (*range(value.ndim - 2), -1, -2)
    axes = as_order(order, value.ndim)
    if axes == tuple(range(value.ndim)):
        return value
    return apply("tile.transpose", [value], sizes=tuple(value.sizes[a] for a in axes), order=axes)


def reshape(value: Value, sizes: Sizes) -> Value:
    """The same elements in row-major order. One size may be -1."""
    sizes = tuple(map(plain, sizes))
    message = f"cannot reshape a tile of shape {list(value.sizes)} to {list(sizes)}"
    elements = symbolic.product(value.sizes)
    if sizes.count(-1) == 1:
        missing = _quotient(elements, -symbolic.product(sizes))
        sizes = tuple(missing if size == -1 else size for size in sizes)
    sizes = tuple(map(extent_of, sizes))
    if sizes == value.sizes:
        return value
    if (wanted := symbolic.product(sizes)) != elements:
        if isinstance(wanted - elements, int):
            raise Error(message)
        require(from_size(elements) == from_size(wanted), message)
    old, new = ([n for n in shape if n != 1] for shape in (value.sizes, sizes))
    if (
        old == new
        and value.ndim < len(sizes)
        and (axes := _embedding(value.sizes, sizes)) is not None
    ):
        return spread(value, axes, sizes)
    result = apply("tile.reshape", [strong(value)], sizes=sizes)
    is_regrouped = old != new and value.partial_sizes - {1}
    return replace(result, partial_sizes=frozenset((1, *result.sizes))) if is_regrouped else result


def _quotient(elements: Size, known: Size) -> Size:
    """`elements / known`. Unlike `symbolic.divide`, it cancels a size that may be zero."""
    match symbolic.terms(elements), symbolic.terms(known):
        case ((atoms, factor),), ((known_atoms, known_factor),) if known_atoms:
            if Counter(known_atoms) <= Counter(atoms):
                rest = tuple((Counter(atoms) - Counter(known_atoms)).elements())
                return symbolic.floor_div(symbolic.from_terms([(rest, factor)]), known_factor)
    return symbolic.floor_div(elements, known)


def _embedding(old: Sizes, new: Sizes) -> list[int] | None:
    """Where the axes of `old` go in `new`, if that only adds axes."""
    candidates = iter(enumerate(new))
    axes = [next((axis for axis, n in candidates if n == size), -1) for size in old]
    return None if -1 in axes else axes


def gather(value: Value, indices: Value, axis: int) -> Value:
    """Pick elements along `axis` by indices in range. On the other axes, the two broadcast."""
    if not indices.dtype.is_integer:
        raise Error(f"indices must be integers, not {indices.dtype}")
    indices = cast(indices, dtypes.int32 if indices.dtype == dtypes.int32 else dtypes.int64)
    indices = broadcast_to(indices, (*[1] * (value.ndim - indices.ndim), *indices.sizes))
    if indices.ndim != value.ndim:
        raise Error(f"the indices have {indices.ndim} axes, but the tile has {value.ndim}")
    others = broadcast_sizes(*(_with(x.sizes, axis, 1) for x in (value, indices)))
    value, indices = (broadcast_to(x, _with(others, axis, x.sizes[axis])) for x in (value, indices))
    if rules := array_rules():
        return as_value(rules.gather(value, indices, axis))
    result = apply("tile.gather", [value, indices], sizes=indices.sizes, axis=axis)
    if value.sizes[axis] not in value.partial_sizes:
        return result
    return replace(result, partial_sizes=frozenset((1, *result.sizes)))


def take_along(value: Value, indices: Value, axis: int) -> Value:
    """`gather`, by indices that are a user's."""
    if array_rules() or not indices.dtype.is_integer:
        return gather(value, indices, axis)
    return gather(value, _checked(indices, value.sizes[axis]), axis)


def _with(sizes: Sizes, axis: int, size: Size) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def subscript(value: Value, key: object) -> Value:
    """`value[key]` as in NumPy, for integers, slices, `None`, `...` and tiles of integers."""
    if rules := array_rules():
        return as_value(rules.subscript(value, key))
    entries = expand_key(key, value.ndim)
    if any(getattr(entry, "ndim", 0) for entry in entries):
        return _take(value, entries, are_apart=are_apart(key))
    for step in plan_subscript(key, value.sizes, as_size):
        match step:
            case geometry.Slice(axis, _, _, stride):
                layout = geometry.Layout.of(value.sizes).then(step)
                (origin, _), sizes = layout.locate(((0,) * value.ndim,)), layout.levels[0]
                if stride != 1 or sizes != value.sizes:
                    elements = positions(sizes, axis, index_dtype(value.sizes[axis]))
                    picked = elements * stride + from_size(origin[axis])
                    value = gather(value, picked, axis)
            case geometry.Index(at):
                for axis, position in enumerate(at):
                    if position is not None and (position, value.sizes[axis]) != (0, 1):
                        value = _pick(value, as_value(entries[axis]), axis)
                kept = (n for n, position in zip(value.sizes, at, strict=True) if position is None)
                value = reshape(value, tuple(kept))
            case geometry.Unsqueeze(axis):
                value = unsqueeze(value, axis)
    return value


def _pick(value: Value, index: Value, axis: int) -> Value:
    size = value.sizes[axis]
    if index.number is not None and isinstance(size, int):
        return gather(value, cast(index.number % size, dtypes.int32), axis)
    return gather(value, cast(_checked(index, size), dtypes.int64), axis)


def are_apart(key: object) -> bool:
    """Whether anything stands between the indices of a subscript, even a `...` for no axis."""
    written = key if isinstance(key, tuple) else (key,)
    places = [n for n, entry in enumerate(written) if not (entry is ... or is_range(entry))]
    return places[-1] - places[0] >= len(places)


def is_range(entry: object) -> bool:
    return entry is None or isinstance(entry, slice)


def _take(value: Value, entries: Sequence[object], *, are_apart: bool) -> Value:
    """The indices broadcast. Their axes take the place of the first, or come first if apart."""
    picks = {n: as_value(entry) for n, entry in enumerate(entries) if not is_range(entry)}
    for index in (index for index in picks.values() if not index.dtype.is_integer):
        remedy = (
            "cast them with `.to(tl.int64)`" if index.dtype.is_float else "choose with tl.where"
        )
        raise Error(f"indices must be integers, not {index.dtype}", remedy=remedy)
    picked, first = broadcast_sizes(*(index.sizes for index in picks.values())), min(picks)
    ranges = [slice(None) if n in picks else entry for n, entry in enumerate(entries)]
    value = subscript(value, (*ranges[:first], *[None] * (len(picked) - 1), *ranges[first:]))
    own, axes = range(first, first + len(picked)), [n + len(picked) - 1 for n in picks]
    for axis, index in zip(axes, picks.values(), strict=True):
        index = broadcast_to(strong(_checked(index, value.sizes[axis])), picked)
        sizes = (*[1] * first, *picked, *[1] * (value.ndim - own.stop))
        value = gather(value, spread(index, own, sizes), axis)
    value = reshape(value, tuple(n for a, n in enumerate(value.sizes) if a not in axes[1:]))
    others = [axis for axis in range(value.ndim) if axis not in own]
    return transpose(value, [*own, *others]) if are_apart else value


def _checked(index: Value, size: Size) -> Value:
    """As in Python, a negative index counts from the end, and one out of range is an error."""
    length = as_value(from_size(size))
    require((index >= -length) & (index < length), "an index is out of range", implicit=True)
    if index.dtype.kind == "uint" or (is_negative := index < 0).number is False:
        return index
    return build.where(is_negative, cast(index, dtypes.int64) + length, index)


def unsqueeze(value: Value, axis: object) -> Value:
    new = as_axis(axis, value.ndim + 1)
    axes = [old + (old >= new) for old in range(value.ndim)]
    return spread(value, axes, (*value.sizes[:new], 1, *value.sizes[new:]))
