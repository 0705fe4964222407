"""Which elements are out of bounds (docs/out-of-bounds.md), tracked until a kernel is masked.

A condition is a boolean array of its tile's rank that is true out of bounds. It has size 1 along
the axes that it does not involve, so its shape says which set of axes it belongs to.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

Condition: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class PartlyOutOfBounds:
    """A value with some out-of-bounds elements. Values that have none are plain NumPy values."""

    elements: Any
    conditions: Sequence[Condition]
    """At most one for each set of axes."""


def elements_of(value: Any) -> Any:
    return value.elements if type(value) is PartlyOutOfBounds else value


def conditions_of(*values: Any) -> list[Condition]:
    return [c for value in values if type(value) is PartlyOutOfBounds for c in value.conditions]


def with_out_of_bounds(elements: Any, conditions: Iterable[Condition]) -> Any:
    by_axes: dict[tuple[int, ...], Condition] = {}
    for condition in conditions:
        if condition.any():
            others = by_axes.get(condition.shape)
            by_axes[condition.shape] = condition if others is None else others | condition
    return PartlyOutOfBounds(elements, tuple(by_axes.values())) if by_axes else elements


def union(conditions: Iterable[Condition]) -> Condition:
    return reduce(np.logical_or, conditions, np.False_)


def select(conditions: Sequence[Condition], fill: Any, elements: Any) -> Any:
    """`elements`, with `fill` wherever one of the conditions holds."""
    return np.where(union(conditions), fill, elements)[()] if conditions else elements


def move(value: Any, rearrange: Callable[[Any], Any]) -> Any:
    """Rearrange the elements of a value, and its conditions with them."""
    if type(value) is not PartlyOutOfBounds:
        return rearrange(value)
    return with_out_of_bounds(rearrange(value.elements), map(rearrange, value.conditions))


def involved_axes(condition: Condition) -> set[int]:
    return {axis for axis, size in enumerate(condition.shape) if size != 1}


def split_at_axis(
    conditions: Sequence[Condition], axis: int, size: int
) -> tuple[list[Condition], list[Condition]]:
    """The conditions that combining along an axis of `size` applies, and those it passes on."""
    applied = [c for c in conditions if c.shape[axis] != 1 or size == 1]
    return applied, [c for c in conditions if c.shape[axis] == 1]


def common(first: Sequence[Condition], second: Sequence[Condition]) -> list[Condition]:
    """What is out of bounds in both, judged for each set of axes."""
    return [a & b for a in first for b in second if a.shape == b.shape]


def merge(new: Any, previous: Any) -> Any:
    """`new` where it is data, and `previous` elsewhere."""
    if type(new) is not PartlyOutOfBounds:
        return new
    elements = select(new.conditions, elements_of(previous), new.elements)
    return with_out_of_bounds(elements, common(new.conditions, conditions_of(previous)))


class Carried:
    """The variables of a loop."""

    def __init__(self, initial: Sequence[Any]) -> None:
        self.values = initial
        self._in_every_iteration: list[list[Condition]] | None = None

    def advance(self, yielded: Sequence[Any]) -> None:
        conditions = [conditions_of(value) for value in yielded]
        if self._in_every_iteration is not None:
            conditions = list(map(common, self._in_every_iteration, conditions))
        self._in_every_iteration = conditions
        self.values = list(map(_carry, yielded, self.values))

    def results(self, values: Sequence[Any]) -> Sequence[Any]:
        """The last `values` of the variables, with the conditions that they have after the loop."""
        if self._in_every_iteration is None or len(values) != len(self._in_every_iteration):
            return values
        return list(map(with_out_of_bounds, map(elements_of, values), self._in_every_iteration))


def _carry(new: Any, previous: Any) -> Any:
    merged = merge(new, previous)
    if type(merged) is not PartlyOutOfBounds:
        return merged
    # These elements are unspecified. Were they frozen, a `while` that tests them would never end.
    return PartlyOutOfBounds(
        select(merged.conditions, new.elements, merged.elements), merged.conditions
    )
