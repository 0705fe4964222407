"""Positions in an array, as linear forms over the axes of a kernel.

Views become arithmetic on these forms. Where a reshape cuts through an axis, the axis is split in
two, so a form never needs a division, and any access is an offset and a stride for each axis.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.ir import tile


@dataclass(eq=False)
class Axis:
    size: int
    rank: tuple[int, ...]
    """Its place among the axes of its kernel, outermost first."""
    is_locked: bool = False
    """Whether a dot or a scan needs it in one piece."""
    parts: "tuple[Axis, Axis] | None" = None

    def split(self, inner: int) -> None:
        self.parts = Axis(self.size // inner, (*self.rank, 0)), Axis(inner, (*self.rank, 1))


@dataclass(frozen=True)
class Linear:
    terms: tuple[tuple[Axis, int], ...] = ()
    """Axes in order, with their factors."""
    offset: int = 0

    @staticmethod
    def of(terms: Iterable[tuple[Axis, int]], offset: int = 0) -> "Linear":
        """In terms of the axes that are not split."""
        factors: dict[Axis, int] = defaultdict(int)
        pending = list(terms)
        while pending:
            axis, factor = pending.pop()
            if axis.parts is None:
                factors[axis] += factor
            else:
                outer, inner = axis.parts
                pending += [(outer, factor * inner.size), (inner, factor)]
        return Linear(tuple((a, factors[a]) for a in in_order(factors) if factors[a]), offset)

    @staticmethod
    def counting(axes: Iterable[Axis]) -> "Linear":
        """The number of each point of `axes`, in row-major order."""
        ordered = in_order(axes)
        return Linear.of(zip(ordered, tile.row_major([a.size for a in ordered]), strict=True))

    @property
    def current(self) -> "Linear":
        """The same form, after the splits since it was made."""
        is_stale = any(axis.parts for axis, _ in self.terms)
        return Linear.of(self.terms, self.offset) if is_stale else self


Index: TypeAlias = tuple[Linear, ...]
"""A position along each axis of an array."""


def in_order(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis.rank)


def current(index: Index) -> Index:
    return tuple(form.current for form in index)


def axes_of(*forms: Linear) -> frozenset[Axis]:
    return frozenset(axis for form in forms for axis, _ in form.current.terms)


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def combine(index: Index, strides: Sequence[int], offset: int = 0) -> Linear:
    pairs = list(zip(index, strides, strict=True))
    terms = ((axis, factor * stride) for form, stride in pairs for axis, factor in form.terms)
    return Linear.of(terms, offset + sum(form.offset * stride for form, stride in pairs))


def unravel(flat: Linear, shape: Sequence[int]) -> Index | None:
    """The row-major coordinates of `flat`, if splitting axes can keep them linear."""
    if 0 in shape or not shape:
        return (Linear(),) * len(shape)
    coordinates = []
    for size in reversed(shape[1:]):
        if (divided := _divide(flat, size)) is None:
            return None
        flat, remainder = divided
        coordinates.append(remainder)
    return current((flat, *reversed(coordinates)))


def is_one_to_one(index: Index, shape: Sequence[int]) -> bool:
    """Whether `index` comes to each element of an array exactly once."""
    step, forms = 1, current(index)
    flat = combine(forms, tile.row_major(shape))
    for axis, factor in sorted(flat.terms, key=lambda term: term[1]):
        if factor != step:
            return False
        step *= axis.size
    return step == math.prod(shape) and axes_of(flat) == axes_of(*forms)


def _divide(form: Linear, size: int) -> tuple[Linear, Linear] | None:
    for axis, _, rest in _parts(form, size):
        if abs(rest) * (axis.size - 1) >= size:
            inner, left = divmod(size, abs(rest))
            if left or axis.size % inner or axis.is_locked:
                return None
            axis.split(inner)
    parts = list(_parts(form, size))
    reaches = [rest * (axis.size - 1) for axis, _, rest in parts]
    whole = (form.offset + sum(min(reach, 0) for reach in reaches)) // size
    offset = form.offset - whole * size
    if offset + sum(max(reach, 0) for reach in reaches) >= size:
        return None
    quotient = Linear.of(((axis, times) for axis, times, _ in parts), whole)
    return quotient, Linear.of(((axis, rest) for axis, _, rest in parts), offset)


def _parts(form: Linear, size: int) -> Iterator[tuple[Axis, int, int]]:
    """Each axis, how often `size` goes into its factor, and what is left of that."""
    for axis, factor in form.current.terms:
        times = factor // size if factor > 0 else -(-factor // size)
        yield axis, times, factor - times * size
