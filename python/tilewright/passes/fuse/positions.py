"""Positions in an array, as affine sizes in the axes of a kernel.

A view's index map turns one position into another. Where a reshape cuts through an axis, the axis
is split in two, so no position needs a division, and any access is strided.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TypeAlias

from tilewright.core import guards, symbolic
from tilewright.core.geometry import Shape
from tilewright.core.indexing import Strided, packed_order, reach, row_major
from tilewright.core.symbolic import Size, Variable, exact_quotient, product

Index: TypeAlias = tuple[Size, ...]
"""A position along each axis of an array."""

_serial_numbers = count()


class Axis(Variable):
    """The position along one axis of a kernel."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, size: Size, rank: tuple[int, ...], *, is_locked: bool = False) -> None:
        super().__init__(f"@{next(_serial_numbers)}", 0, max(symbolic.interval(size)[1] - 1, 0))
        self.size = size
        self.rank = rank
        """Its place among the axes of its kernel, outermost first."""
        self.is_locked = is_locked
        """Whether a dot or a scan needs it in one piece."""
        self.position: Size = symbolic.from_atom(self)
        """Itself, or after a split, the number of a point of its two parts."""
        self.is_split = False

    def split(self, outer: Size, inner: Size) -> None:
        parts = Axis(outer, (*self.rank, 0)), Axis(inner, (*self.rank, 1))
        self.position, self.is_split = counting(parts), True


def in_order(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis.rank)


def counting(axes: Iterable[Axis]) -> Size:
    """The number of each point of `axes`, in row-major order."""
    ordered = in_order(axes)
    number: Size = Strided(row_major([a.size for a in ordered]))([a.position for a in ordered])
    return now(number)


def now(position: Size) -> Size:
    """The same position, after the splits since it was made."""
    while stale := {axis.name: axis.position for axis in _axes_in(position) if axis.is_split}:
        position = symbolic.substitute(position, stale)
    return position


def current(index: Index) -> Index:
    return tuple(map(now, index))


def axes_of(*positions: Size) -> frozenset[Axis]:
    return frozenset(axis for position in positions for axis in _axes_in(now(position)))


def factors_of(position: Size) -> tuple[dict[Axis, Size], Size]:
    """The factor of each axis, and the offset."""
    found = symbolic.as_affine(now(position), lambda variable: isinstance(variable, Axis))
    assert found is not None
    return found


def volume(axes: Iterable[Axis]) -> Size:
    return product(axis.size for axis in axes)


@guards.attempt
def unravel(flat: Size, shape: Shape) -> Index | None:
    """The row-major coordinates of `flat`, if splitting axes can keep them affine."""
    if 0 in shape or not shape:
        return (0,) * len(shape)
    coordinates = []
    for size in reversed(shape[1:]):
        if (divided := _divide(flat, size)) is None:
            return None
        flat, remainder = divided
        coordinates.append(remainder)
    return current((flat, *reversed(coordinates)))


def is_one_to_one(index: Index, shape: Shape) -> bool:
    """Whether `index` comes to each element of an array exactly once."""
    factors, _ = factors_of(Strided(row_major(shape))(index))
    is_packed = packed_order(factors, {axis: axis.size for axis in factors}) is not None
    return is_packed and volume(factors) == product(shape) and factors.keys() == axes_of(*index)


def _axes_in(position: Size) -> Iterator[Axis]:
    return (a for atoms, _ in symbolic.terms(position) for a in atoms if isinstance(a, Axis))


def _divide(position: Size, size: Size) -> tuple[Size, Size] | None:
    for axis, factor in factors_of(position)[0].items():
        _, _, rest = _parts(factor, size)
        if not guards.at_most(rest * (axis.size - 1) + 1, size):
            inner = exact_quotient(size, rest)
            outer = None if inner is None else exact_quotient(axis.size, inner)
            if inner is None or outer is None or axis.is_locked:
                return None
            axis.split(outer, inner)
    factors, offset = factors_of(position)
    parts = [_parts(factor, size) for factor in factors.values()]
    times, rests = (tuple(part[0] * part[which] for part in parts) for which in (1, 2))
    least, most = reach([axis.size for axis in factors], Strided(rests, offset))
    whole, _ = guards.divide(least, size)
    if not guards.at_most(most + 1, (whole + 1) * size):
        return None
    at = [axis.position for axis in factors]
    return Strided(times, whole)(at), Strided(rests, offset - whole * size)(at)


def _parts(factor: Size, size: Size) -> tuple[int, Size, Size]:
    """The sign of `factor`, how often `size` goes into its magnitude, and what is left of that."""
    sign = 1 if guards.at_most(0, factor) else -1
    return sign, *guards.divide(sign * factor, size)
