"""The operations of a view as users write them, turned into the steps of `geometry`."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

from tilewright.builder.values import Operand, Value
from tilewright.core import geometry
from tilewright.core.errors import Error
from tilewright.core.geometry import WHOLE, Shape, Step
from tilewright.core.symbolic import Size


class Arrangeable(ABC):
    """Something with levels. Each operation works on one level, and gives a new view."""

    @property
    @abstractmethod
    def _sizes(self) -> Shape:
        """The shape of this level."""

    @abstractmethod
    def _size(self, value: object) -> Size: ...

    @abstractmethod
    def _then(self, *steps: Step) -> Self: ...

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    def tile(
        self,
        tile_shape: Sequence[Any],
        strides: Sequence[Any] | None = None,
        dilation: Sequence[Any] | None = None,
        floor_mode: bool = False,
    ) -> Self:
        """Split this level in two: which tile, then where in the tile.

        The source index is `outer * stride + inner * dilation`. A size of -1 is the whole axis,
        and a stride of -1 the tile's size. `floor_mode` drops a last tile that does not fit.
        """
        shape = self._shape(tile_shape, "a tile's shape")
        rank = len(shape)
        steps = (WHOLE,) * rank if strides is None else self._shape(strides, "a tile's strides")
        gaps = (1,) * rank if dilation is None else self._shape(dilation, "a tile's dilation")
        return self._then(geometry.Tile(shape, steps, gaps, bool(floor_mode)))

    def expand(self, shape: Sequence[Any]) -> Self:
        """Repeat axes of size 1 to the sizes in `shape`, where -1 keeps an axis."""
        return self._then(geometry.Expand(self._shape(shape, "the expanded shape")))

    def squeeze(self, dim: int | Sequence[int]) -> Self:
        """Drop one or several axes of size 1."""
        return self._then(geometry.Squeeze(as_axes(dim, self.ndim)))

    def unsqueeze(self, dim: int) -> Self:
        """Insert an axis of size 1."""
        return self._then(geometry.Unsqueeze(as_axis(dim, self.ndim + 1)))

    def permute(self, dims: int | Sequence[int], *more: int) -> Self:
        """Reorder the axes: axis `i` of the result is axis `dims[i]`."""
        order = dims if isinstance(dims, tuple | list) and not more else (dims, *more)
        return self._then(geometry.Permute(as_order(order, self.ndim)))

    def flatten(self, start_dim: int | None = None, end_dim: int | None = None) -> Self:
        """Merge the axes from `start_dim` up to, but without, `end_dim`, in row-major order."""
        start, stop = (
            default if dim is None else as_integer(dim, "an axis")
            for dim, default in ((start_dim, 0), (end_dim, self.ndim))
        )
        return self._then(geometry.Flatten(*(a + self.ndim * (a < 0) for a in (start, stop))))

    def ravel(self) -> Self:
        """Join this level and all those below it into one."""
        return self._then(geometry.Ravel())

    def pad(self, pad: Sequence[Sequence[Any]]) -> Self:
        """Lengthen each axis by its `(before, after)` pair. The new elements read as `other`."""
        pairs = [self._shape(pair, "the padding of an axis") for pair in _items(pad, "padding")]
        if any(len(pair) != 2 for pair in pairs):
            raise Error("padding needs one (before, after) pair for each axis")
        return self._then(geometry.Pad(tuple(p[0] for p in pairs), tuple(p[1] for p in pairs)))

    def _subscript(self, key: object) -> Self:
        return self._then(*plan_subscript(key, self._sizes, self._size))

    def _shape(self, sizes: object, what: str) -> Shape:
        return tuple(map(self._size, _items(sizes, what)))


def as_integer(value: object, what: str) -> int:
    if isinstance(value, Value) and value.number is not None:
        value = value.number
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        shown = "a run-time value" if isinstance(value, Operand) else repr(value)
        raise Error(f"{what} must be a constant integer, not {shown}")
    return int(value)


def as_axis(axis: object, rank: int) -> int:
    """An axis as a position from the front."""
    position = as_integer(axis, "an axis")
    if not -rank <= position < rank:
        raise Error(f"axis {position} is out of range for rank {rank}")
    return position % rank


def as_axes(axes: object, rank: int) -> tuple[int, ...]:
    """One axis or several."""
    found = tuple(as_axis(a, rank) for a in (axes if isinstance(axes, tuple | list) else (axes,)))
    if len(set(found)) != len(found):
        raise Error(f"the axes {axes} name one axis twice")
    return found


def as_order(order: Sequence[object], rank: int) -> tuple[int, ...]:
    if len(order) != rank:
        raise Error(f"the order {tuple(order)} must name each of {rank} axes once")
    return as_axes(order, rank)


def expand_key(key: object, rank: int) -> list[Any]:
    """The entries of a subscript, with a full slice for each axis that it leaves out."""
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, entry in enumerate(entries) if entry is ...]
    used = sum(entry is not None for entry in entries) - len(ellipses)
    if len(ellipses) > 1:
        raise Error("a subscript can have only one `...`")
    if used > rank:
        raise Error(f"too many indices: {used} for rank {rank}")
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * (rank - used), *entries[place + 1 :]]


def plan_subscript(key: object, shape: Shape, as_size: Callable[[Any], Size]) -> list[Step]:
    """The steps of `[key]`. A constant that is negative counts from the end."""
    steps: list[Step] = []
    positions: list[Size | None] = []
    sizes = iter(shape)
    for axis, entry in enumerate(expand_key(key, len(shape))):
        if entry is None:
            steps.append(geometry.Unsqueeze(axis))
            positions.append(None)
            continue
        size = next(sizes)
        if not isinstance(entry, slice):
            positions.append(_position(as_size(entry), size))
            continue
        positions.append(None)
        start, stop = (None if end is None else as_size(end) for end in (entry.start, entry.stop))
        stride = 1 if entry.step is None else as_integer(entry.step, "a slice's step")
        if (start, stop, stride) != (None, None, 1):
            steps.append(geometry.Slice(axis, start, stop, stride))
    # With no axes, `[()]` still steps into the next level.
    is_indexed = any(position is not None for position in positions) or not positions
    return [*steps, geometry.Index(tuple(positions))] if is_indexed else steps


def _position(index: Size, size: Size) -> Size:
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise Error(f"index {index} is out of range for an axis of size {size}")
    return size + index if isinstance(index, int) and index < 0 else index


def _items(value: object, what: str) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        raise Error(f"{what} must be a tuple, not {value!r}")
    return value
