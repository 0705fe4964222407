"""The algebra of views: what each step does to a shape, and where an index lands in the source.

A view has levels, outermost first, and each level has a shape. Sizes are numbers or symbolic, and
indices may also be NumPy arrays, so the builder, the verifier, the passes and the interpreter all
share this one definition.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.symbolic import Size, is_at_most, maximum, minimum

Shape: TypeAlias = tuple[Size, ...]
Levels: TypeAlias = tuple[Shape, ...]
Indices: TypeAlias = tuple[tuple[Any, ...], ...]
"""One index for each axis of each level."""

WHOLE = -1


@dataclass(frozen=True)
class Bound:
    """An element reaches memory only where `0 <= index < size`.

    Outside a `padding` bound it is data that reads as the fill value, whatever the bounds after
    it say. Outside any other bound it is out of bounds.
    """

    index: Any
    size: Size
    padding: bool = False
    ends_box: bool = False
    """Whether it only says where `Boxes` reach past an axis, which the sizes alone decide."""
    is_lax: bool = False
    """Whether a load may give any value outside it."""


@dataclass(frozen=True)
class Requirement:
    """`lhs <= rhs`, which a step needs but which only the launch can decide."""

    lhs: Size
    rhs: Size
    message: str


class Step(ABC):
    """One operation on the outermost of some levels. Axes are never negative here."""

    @abstractmethod
    def apply(self, levels: Levels) -> Levels:
        """The levels after this step. Raises `Error` if the step does not fit them."""

    @abstractmethod
    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        """Map valid indices of the result to `levels`, noting where they may leave them."""

    def requirements(self, levels: Levels) -> list[Requirement]:
        return []


@dataclass(frozen=True)
class Tile(Step):
    shape: Shape
    strides: Shape
    dilation: Shape
    floor_mode: bool = False

    def apply(self, levels: Levels) -> Levels:
        for name in ("shape", "strides", "dilation"):
            _expect_rank(f"the tile's {name}", getattr(self, name), levels[0])
        axes = self._axes(levels[0])
        return (tuple(a.count for a in axes), tuple(a.size for a in axes), *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        joined = []
        for axis, outer, inner in zip(self._axes(levels[0]), *indices[:2], strict=True):
            joined.append(outer * axis.stride + inner * axis.dilation)
            if axis.may_overrun:
                bounds.append(Bound(joined[-1], axis.extent))
        return (tuple(joined), *indices[2:])

    def requirements(self, levels: Levels) -> list[Requirement]:
        sizes = [size for size in self.shape if size not in (WHOLE, *levels[0])]
        strides = [stride for stride in self.strides if stride != WHOLE]
        return [
            Requirement(1, value, f"a tile's {name} must be positive, not {value}")
            for name, values in (("size", sizes), ("stride", strides), ("dilation", self.dilation))
            for value in values
        ]

    def _axes(self, shape: Shape) -> list["_TiledAxis"]:
        axes = []
        for extent, size, stride, dilation in zip(
            shape, self.shape, self.strides, self.dilation, strict=True
        ):
            size = extent if size == WHOLE else size
            stride = size if stride == WHOLE else stride
            axes.append(_TiledAxis(extent, size, stride, dilation, self.floor_mode))
        return axes


@dataclass(frozen=True)
class _TiledAxis:
    extent: Size
    size: Size
    stride: Size
    dilation: Size
    floor_mode: bool

    @cached_property
    def slack(self) -> Size:
        """How far the first tile can move before it leaves the axis."""
        return self.extent - self.dilation * (self.size - 1) - 1

    @cached_property
    def count(self) -> Size:
        if self.slack == 0:
            return 1
        divide = symbolic.floor_div if self.floor_mode else symbolic.ceil_div
        count: Size = maximum(divide(self.slack, self.stride) + 1, 0)
        return count

    @property
    def may_overrun(self) -> bool:
        fits = self.stride == 1 or is_at_most((self.count - 1) * self.stride, self.slack)
        # An empty axis has no tile, and one that is asked for all the same holds no element.
        return self.extent == 0 or not (self.floor_mode or fits)


@dataclass(frozen=True)
class Expand(Step):
    shape: Shape

    def apply(self, levels: Levels) -> Levels:
        _expect_rank("the expanded shape", self.shape, levels[0])
        pairs = zip(levels[0], self.shape, strict=True)
        return (tuple(old if new == WHOLE else new for old, new in pairs), *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        grown = self._grown(levels[0])
        return (tuple(0 if a in grown else i for a, i in enumerate(indices[0])), *indices[1:])

    def requirements(self, levels: Levels) -> list[Requirement]:
        return [
            requirement
            for axis in self._grown(levels[0])
            for requirement in (
                *_is_one("expand", axis, levels[0][axis]),
                Requirement(0, self.shape[axis], f"cannot expand to size {self.shape[axis]}"),
            )
        ]

    def _grown(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size not in (WHOLE, shape[axis])]


@dataclass(frozen=True)
class Squeeze(Step):
    axes: tuple[int, ...]

    def apply(self, levels: Levels) -> Levels:
        _expect_axes(self.axes, len(levels[0]))
        return (tuple(n for a, n in enumerate(levels[0]) if a not in self.axes), *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        kept = iter(indices[0])
        restored = tuple(0 if a in self.axes else next(kept) for a in range(len(levels[0])))
        return (restored, *indices[1:])

    def requirements(self, levels: Levels) -> list[Requirement]:
        return [need for a in self.axes for need in _is_one("squeeze", a, levels[0][a])]


@dataclass(frozen=True)
class Unsqueeze(Step):
    axis: int

    def apply(self, levels: Levels) -> Levels:
        _expect_axes((self.axis,), len(levels[0]) + 1)
        return _splice(levels, self.axis, self.axis, (1,))

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        return _splice(indices, self.axis, self.axis + 1, ())


@dataclass(frozen=True)
class Permute(Step):
    order: tuple[int, ...]

    def apply(self, levels: Levels) -> Levels:
        _expect_rank("the order", self.order, levels[0])
        _expect_axes(self.order, len(levels[0]))
        return (tuple(levels[0][axis] for axis in self.order), *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        restored = tuple(indices[0][self.order.index(axis)] for axis in range(len(self.order)))
        return (restored, *indices[1:])


@dataclass(frozen=True)
class Flatten(Step):
    start: int
    stop: int

    def apply(self, levels: Levels) -> Levels:
        if not 0 <= self.start <= self.stop <= len(levels[0]):
            raise Error(f"cannot flatten axes {self.start} to {self.stop} of rank {len(levels[0])}")
        size = symbolic.product(levels[0][self.start : self.stop])
        return _splice(levels, self.start, self.stop, (size,))

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        parts = unravel(indices[0][self.start], levels[0][self.start : self.stop])
        return _splice(indices, self.start, self.start + 1, parts)


@dataclass(frozen=True)
class Boxes(Step):
    """Flatten the axes from `start` on, of sizes `shape`, one `box` after the other."""

    start: int
    shape: Shape
    box: tuple[int, ...]
    is_lax: bool = False

    def apply(self, levels: Levels) -> Levels:
        stop = self.start + len(self.shape)
        _expect_axes(tuple(range(self.start, stop)), len(levels[0]))
        if len(self.box) != len(self.shape) or not all(is_at_most(1, n) for n in self.box):
            raise Error(f"{len(self.shape)} axes cannot be cut into boxes of shape {self.box}")
        return _splice(levels, self.start, stop, (symbolic.product((*self.counts, *self.box)),))

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        number, place = symbolic.divide(indices[0][self.start], symbolic.product(self.box))
        corners, places = unravel(number, self.counts), unravel(place, self.box)
        parts = [at * n + own for at, n, own in zip(corners, self.box, places, strict=True)]
        for at, size, count, edge in zip(parts, self.shape, self.counts, self.box, strict=True):
            if count * edge != size:
                bounds.append(Bound(at, size, ends_box=True, is_lax=self.is_lax))
        return _splice(indices, self.start, self.start + 1, tuple(parts))

    @property
    def counts(self) -> Shape:
        return tuple(map(symbolic.ceil_div, self.shape, self.box))


@dataclass(frozen=True)
class Window(Step):
    """Each source coordinate is its offset, plus the indices times its row of the matrix `steps`.

    Only along the source's `padded` axes may that lie outside.
    """

    shape: Shape
    offsets: Shape
    steps: Shape
    padded: tuple[int, ...]

    def apply(self, levels: Levels) -> Levels:
        _expect_rank("the offsets", self.offsets, levels[0])
        _expect_axes(self.padded, len(levels[0]))
        if len(self.steps) != len(self.offsets) * len(self.shape):
            raise Error("a window needs a step for each of its axes along each of its source's")
        return (self.shape, *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        steps = iter(self.steps)
        moves = ([at * n for at in indices[0] if (n := next(steps)) != 0] for _ in self.offsets)
        coordinates = tuple(map(sum, moves, self.offsets))
        bounds += [Bound(coordinates[axis], levels[0][axis], padding=True) for axis in self.padded]
        return (coordinates, *indices[1:])


@dataclass(frozen=True)
class Ravel(Step):
    def apply(self, levels: Levels) -> Levels:
        return (tuple(size for level in levels for size in level),)

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        joined = iter(indices[0])
        return tuple(tuple(next(joined) for _ in level) for level in levels)


@dataclass(frozen=True)
class Pad(Step):
    before: Shape
    after: Shape

    def apply(self, levels: Levels) -> Levels:
        _expect_rank("the padding", self.before, levels[0])
        _expect_rank("the padding", self.after, levels[0])
        sizes = zip(self.before, levels[0], self.after, strict=True)
        return (tuple(before + size + after for before, size, after in sizes), *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        shifted = tuple(i - before for i, before in zip(indices[0], self.before, strict=True))
        for axis, size in enumerate(levels[0]):
            if (self.before[axis], self.after[axis]) != (0, 0):
                bounds.append(Bound(shifted[axis], size, padding=True))
        return (shifted, *indices[1:])

    def requirements(self, levels: Levels) -> list[Requirement]:
        return [
            Requirement(0, amount, f"padding must not be negative, but is {amount}")
            for amount in (*self.before, *self.after)
        ]


@dataclass(frozen=True)
class Slice(Step):
    """Python's slice: negative bounds count from the end, and bounds are clamped."""

    axis: int
    start: "Size | None"
    stop: "Size | None"
    step: int

    def apply(self, levels: Levels) -> Levels:
        _expect_axes((self.axis,), len(levels[0]))
        if self.step == 0:
            raise Error("a slice's step must not be zero")
        start, stop = self._limits(levels[0][self.axis])
        distance = stop - start if self.step > 0 else start - stop
        size = maximum(symbolic.ceil_div(distance, abs(self.step)), 0)
        return _splice(levels, self.axis, self.axis + 1, (size,))

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        start, _ = self._limits(levels[0][self.axis])
        index = start + indices[0][self.axis] * self.step
        return _splice(indices, self.axis, self.axis + 1, (index,))

    def _limits(self, size: Size) -> tuple[Size, Size]:
        low, high = (0, size) if self.step > 0 else (-1, size - 1)

        def resolve(limit: "Size | None", default: Size) -> Any:
            if limit is None:
                return default
            is_negative = minimum(maximum(-limit, 0), 1)
            return minimum(maximum(limit + size * is_negative, low), high)

        first, last = (low, high) if self.step > 0 else (high, low)
        return resolve(self.start, first), resolve(self.stop, last)


@dataclass(frozen=True)
class Segment(Step):
    """One row of a jagged axis. Its bounds come from memory, so they are clamped to the axis."""

    axis: int
    start: Size
    stop: Size

    def apply(self, levels: Levels) -> Levels:
        _expect_axes((self.axis,), len(levels[0]))
        start, stop = self.limits(levels[0][self.axis])
        return _splice(levels, self.axis, self.axis + 1, (maximum(stop - start, 0),))

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        start, _ = self.limits(levels[0][self.axis])
        return _splice(indices, self.axis, self.axis + 1, (start + indices[0][self.axis],))

    def limits(self, size: Size) -> tuple[Size, Size]:
        return minimum(maximum(self.start, 0), size), minimum(maximum(self.stop, 0), size)


@dataclass(frozen=True)
class Index(Step):
    """Fix each axis that has a position. A level that loses every axis gives way to the next."""

    positions: "tuple[Size | None, ...]"

    def apply(self, levels: Levels) -> Levels:
        _expect_rank("the index", self.positions, levels[0])
        kept = tuple(n for n, at in zip(levels[0], self.positions, strict=True) if at is None)
        return levels[1:] if self._drops_level(levels) else (kept, *levels[1:])

    def undo(self, levels: Levels, indices: Indices, bounds: list[Bound]) -> Indices:
        if self._drops_level(levels):
            indices = ((), *indices)
        for size, position in zip(levels[0], self.positions, strict=True):
            if position is not None:
                bounds.append(Bound(position, size))
        kept = iter(indices[0])
        return (tuple(next(kept) if at is None else at for at in self.positions), *indices[1:])

    def _drops_level(self, levels: Levels) -> bool:
        return len(levels) > 1 and None not in self.positions


@dataclass(frozen=True)
class Layout:
    """A view of an array: its levels, and the steps that led from the array's shape to them."""

    levels: Levels
    history: tuple[tuple[Step, int, Levels], ...] = ()

    @staticmethod
    def of(shape: Sequence[Size]) -> "Layout":
        return Layout((tuple(shape),))

    @property
    def source_shape(self) -> Shape:
        return (self.history[0][2] if self.history else self.levels)[0]

    def then(self, step: Step, level: int = 0) -> "Layout":
        """Apply `step` to one level. Raises `Error` if it is certain not to fit."""
        if not 0 <= level < len(self.levels):
            raise Error(f"the view has no level {level}")
        levels = self.levels[:level] + step.apply(self.levels[level:])
        self.requirements(step, level)
        return Layout(levels, (*self.history, (step, level, self.levels)))

    def requirements(self, step: Step, level: int = 0) -> list[Requirement]:
        """What the launch has to check before `step` is valid."""
        needs = step.requirements(self.levels[level:])
        for need in needs:
            if is_at_most(need.rhs + 1, need.lhs):
                raise Error(need.message)
        return [need for need in needs if not is_at_most(need.lhs, need.rhs)]

    def with_levels(self, levels: Levels) -> "Layout":
        """The same view, with its sizes known better."""
        return replace(self, levels=levels)

    def locate(self, indices: Indices) -> tuple[tuple[Any, ...], list[Bound]]:
        """The source coordinates of valid `indices`, and the bounds met on the way there."""
        bounds: list[Bound] = []
        for step, level, levels in reversed(self.history):
            indices = indices[:level] + step.undo(levels[level:], indices[level:], bounds)
        return indices[0], bounds

    def access(self, indices: Sequence[Any]) -> tuple[tuple[Any, ...], list[Bound]]:
        """As `locate`, for any indices of a view with one level. Their own bounds come first."""
        coordinates, bounds = self.locate((tuple(indices),))
        return coordinates, [*map(Bound, indices, self.levels[0]), *bounds]


def unravel(index: Any, shape: Shape) -> tuple[Any, ...]:
    """The row-major coordinates of a flat index."""
    parts = []
    for size in reversed(shape[1:]):
        index, part = symbolic.divide(index, size)
        parts.append(part)
    return (index, *reversed(parts)) if shape else ()


def _splice(levels: Indices, start: int, stop: int, items: tuple[Any, ...]) -> Indices:
    return ((*levels[0][:start], *items, *levels[0][stop:]), *levels[1:])


def _is_one(verb: str, axis: int, size: Size) -> tuple[Requirement, Requirement]:
    message = f"cannot {verb} axis {axis}: its size is {size}, not 1"
    return Requirement(1, size, message), Requirement(size, 1, message)


def _expect_rank(what: str, items: Sequence[object], shape: Shape) -> None:
    if len(items) != len(shape):
        raise Error(f"{what} has {len(items)} entries, but the view has {len(shape)} axes")


def _expect_axes(axes: tuple[int, ...], rank: int) -> None:
    for axis in axes:
        if not 0 <= axis < rank:
            raise Error(f"axis {axis} is out of range for rank {rank}")
    if len(set(axes)) != len(axes):
        raise Error(f"the axes {axes} name one axis twice")
