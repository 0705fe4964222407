"""Overhang as docs/overhang.md defines it, tracked lane by lane until a kernel is masked.

A condition is a boolean array of its tile's rank that is true in overhang. It has size 1 along the
axes that it does not involve, so its shape says which set of axes it belongs to.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

Condition: TypeAlias = Any


@dataclass(frozen=True, slots=True)
class Overhanging:
    """A value with some overhang. Values that have none are plain NumPy values."""

    lanes: Any
    conditions: Sequence[Condition]
    """At most one for each set of axes."""


def lanes_of(value: Any) -> Any:
    return value.lanes if type(value) is Overhanging else value


def conditions_of(*values: Any) -> list[Condition]:
    return [c for value in values if type(value) is Overhanging for c in value.conditions]


def with_overhang(lanes: Any, conditions: Iterable[Condition]) -> Any:
    by_axes: dict[tuple[int, ...], Condition] = {}
    for condition in conditions:
        if condition.any():
            others = by_axes.get(condition.shape)
            by_axes[condition.shape] = condition if others is None else others | condition
    return Overhanging(lanes, tuple(by_axes.values())) if by_axes else lanes


def union(conditions: Iterable[Condition]) -> Condition:
    return reduce(np.logical_or, conditions, np.False_)


def select(conditions: Sequence[Condition], fill: Any, lanes: Any) -> Any:
    """`lanes`, with `fill` wherever one of the conditions holds."""
    return np.where(union(conditions), fill, lanes)[()] if conditions else lanes


def move(value: Any, rearrange: Callable[[Any], Any]) -> Any:
    """Rearrange the lanes of a value, and its conditions with them."""
    if type(value) is not Overhanging:
        return rearrange(value)
    return with_overhang(rearrange(value.lanes), map(rearrange, value.conditions))


def involved_axes(condition: Condition) -> set[int]:
    return {axis for axis, size in enumerate(condition.shape) if size != 1}


def split_at_axis(
    conditions: Sequence[Condition], axis: int, size: int
) -> tuple[list[Condition], list[Condition]]:
    """The conditions that combining along an axis of `size` applies, and those it passes on."""
    applied = [c for c in conditions if c.shape[axis] != 1 or size == 1]
    return applied, [c for c in conditions if c.shape[axis] == 1]


def common(first: Sequence[Condition], second: Sequence[Condition]) -> list[Condition]:
    """What is overhang in both, judged for each set of axes."""
    return [a & b for a in first for b in second if a.shape == b.shape]


def merge(new: Any, previous: Any) -> Any:
    """`new` where it is data, and `previous` elsewhere."""
    if type(new) is not Overhanging:
        return new
    lanes = select(new.conditions, lanes_of(previous), new.lanes)
    return with_overhang(lanes, common(new.conditions, conditions_of(previous)))


class Carried:
    """The variables of a loop."""

    def __init__(self, initial: Sequence[Any]) -> None:
        self.values = initial
        self._in_every_turn: list[list[Condition]] | None = None

    def advance(self, yielded: Sequence[Any]) -> None:
        conditions = [conditions_of(value) for value in yielded]
        if self._in_every_turn is not None:
            conditions = list(map(common, self._in_every_turn, conditions))
        self._in_every_turn = conditions
        self.values = list(map(_carry, yielded, self.values))

    def results(self, values: Sequence[Any]) -> Sequence[Any]:
        """The last `values` of the variables, with the overhang that they have after the loop."""
        if self._in_every_turn is None or len(values) != len(self._in_every_turn):
            return values
        return list(map(with_overhang, map(lanes_of, values), self._in_every_turn))


def _carry(new: Any, previous: Any) -> Any:
    merged = merge(new, previous)
    if type(merged) is not Overhanging:
        return merged
    # These lanes are unspecified. Were they frozen, a `while` that tests them would never end.
    return Overhanging(select(merged.conditions, new.lanes, merged.lanes), merged.conditions)
