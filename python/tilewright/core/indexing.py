"""Index maps: which element of a source each element of a result is.

A view, a reshape, a restride and a sliding window are all such maps. Their coordinates are
symbolic sizes, so composing two maps is substitution, and shapes may be symbolic too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from tilewright.core import guards, symbolic
from tilewright.core.geometry import Bound, Layout, Shape, unravel
from tilewright.core.symbolic import Size, Variable, product


class Counter(Variable):
    """The position along one axis of a map's result."""

    @property
    def axis(self) -> int:
        return int(self.name[1:])


class Strided(NamedTuple):
    """An affine map into flat memory."""

    strides: Shape
    offset: Size = 0

    def __call__(self, at: Sequence[Any]) -> Any:
        pairs = zip(at, self.strides, strict=True)
        return sum((index * stride for index, stride in pairs), self.offset)


@dataclass(frozen=True)
class IndexMap:
    shape: Shape
    source: Shape
    coordinates: tuple[Size, ...]
    """For each axis of the source, in terms of `counters(shape)`."""
    bounds: tuple[Bound, ...] = ()
    """Where it may leave its source, in the same terms."""

    @staticmethod
    def of(layout: Layout, shape: Shape | None = None, at: Sequence[Size] = ()) -> "IndexMap":
        """A view of one level: all of it, or its elements `at` some counters of `shape`."""
        if shape is None:
            shape, at = layout.levels[0], counters(layout.levels[0])
        coordinates, bounds = layout.access(at)
        return IndexMap(shape, layout.source_shape, coordinates, tuple(bounds))

    @staticmethod
    def following(shape: Shape, source: Shape, axes: Sequence[int | None]) -> "IndexMap":
        """Each axis of the source follows one of the result, or stays at 0."""
        at = counters(shape)
        return IndexMap(shape, source, tuple(0 if axis is None else at[axis] for axis in axes))

    @staticmethod
    def restriding(shape: Shape, elements: Size, strided: Strided | None = None) -> "IndexMap":
        """Into a source of so many elements in row-major order. By default, a reshape."""
        position = (strided or Strided(row_major(shape)))(counters(shape))
        return IndexMap(shape, (elements,), (position,))

    def __call__(self, at: Sequence[Any]) -> tuple[Any, ...]:
        """The coordinates of the element `at`. Indices are numbers, sizes or NumPy arrays."""
        return tuple(map(_substitution(at), self.coordinates))

    def then(self, inner: "IndexMap") -> "IndexMap":
        """Through this map, and on through `inner`."""
        is_same = self.source == inner.shape
        at = self.coordinates if is_same else unravel(self.position, inner.shape)
        move = _substitution(at)
        bounds = (replace(bound, index=move(bound.index)) for bound in inner.bounds)
        return IndexMap(self.shape, inner.source, inner(at), (*self.bounds, *bounds))

    @cached_property
    def position(self) -> Size:
        """Among the elements of the source, in row-major order."""
        return symbolic.recombine(Strided(row_major(self.source))(self.coordinates))

    @cached_property
    def strided(self) -> Strided | None:
        """`position`, if it is affine."""
        return self._affine(self.position)

    @property
    def keeps_order(self) -> bool:
        """Whether it gives all of its source, in the same row-major order."""
        packed = IndexMap.restriding(self.shape, product(self.source))
        return product(self.shape) == product(self.source) and self.position == packed.position

    @property
    def order(self) -> list[int] | None:
        """If it only regroups and reorders axes: its own as the source has them, outer first."""
        if self.strided is None or product(self.shape) != product(self.source):
            return None
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        order = packed_order({axis: self.strided.strides[axis] for axis in axes}, self.shape)
        units = [axis for axis, size in enumerate(self.shape) if size == 1]
        return None if order is None else [*order, *units]

    def is_inside(self) -> bool:
        """Whether every element is sure to lie within all bounds. That may take guards."""
        return 0 in self.shape or all(map(self._keeps, self.bounds))

    def _keeps(self, bound: Bound) -> bool:
        if (affine := self._affine(bound.index)) is None:
            low, high = symbolic.interval(bound.index)
            return low >= 0 and symbolic.is_at_most(high + 1, bound.size)
        least, most = reach(self.shape, affine)
        return guards.at_most(0, least) and guards.at_most(most + 1, bound.size)

    def _affine(self, index: Size) -> Strided | None:
        found = symbolic.as_affine(guards.resolved(index), lambda v: not guards.is_named(v))
        if found is None or not all(isinstance(variable, Counter) for variable in found[0]):
            return None
        strides = {counter.axis: stride for counter, stride in found[0].items()}
        return Strided(tuple(strides.get(axis, 0) for axis in range(len(self.shape))), found[1])


def counter(axis: int, size: Size) -> Size:
    last = symbolic.interval(size)[1] - 1
    return symbolic.from_atom(Counter(f"@{axis}", 0, last)) if last > 0 else 0


def counters(shape: Shape) -> tuple[Size, ...]:
    return tuple(counter(axis, size) for axis, size in enumerate(shape))


def row_major(shape: Sequence[Size]) -> tuple[Any, ...]:
    strides: list[Size] = [1]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * (size or 1))
    return tuple(reversed(strides)) if shape else ()


def reach(shape: Sequence[Size], strided: Strided) -> tuple[Size, Size]:
    """The least and the greatest position of a shape that is not empty."""
    least = most = strided.offset
    for size, stride in zip(shape, strided.strides, strict=True):
        if guards.at_most(0, stride):
            most += (size - 1) * stride
        else:
            least += (size - 1) * stride
    return least, most


def packed_order(strides: Mapping[Any, Size], sizes: Any) -> list[Any] | None:
    """The axes that are keys of both, outermost first, if they leave no gap and do not overlap."""
    by_stride = {stride: axis for axis, stride in strides.items()}
    order: list[Any] = []
    step: Size = 1
    while step in by_stride:
        order.append(by_stride.pop(step))
        step *= sizes[order[-1]]
    return order[::-1] if len(order) == len(strides) else None


def _substitution(at: Sequence[Any]) -> Callable[[Size], Any]:
    def value_of(variable: Variable) -> Any:
        return at[variable.axis] if isinstance(variable, Counter) else symbolic.from_atom(variable)

    return lambda size: symbolic.evaluate(size, value_of)
