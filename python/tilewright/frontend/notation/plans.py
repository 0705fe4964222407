"""A plan holds all that a trace depends on. Calls with equal plans share one."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.core.dtypes import DType
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.sources import Argument
from tilewright.core.symbolic import MAX_SIZE
from tilewright.frontend.notation.operands import Operand, Piece
from tilewright.frontend.notation.syntax import Axis

MAX_STATIC_NUMERAL = 64
"""A larger one is a size like any other, so that the compiler can cut its axis up."""

MAX_STATIC_ELEMENTS = 2**13
"""So are the largest of several, once their product passes this."""

MAX_RUNS = 4
"""Axes that a tile gets in front of those that the body sees."""

MIN_DOT_ROWS = 128

VECTOR_ELEMENTS = 16
"""The most elements in one access."""


class Source(NamedTuple):
    """Where the kernel gets a size that no input has as an axis of its own."""

    static: int | None = None
    multiple: int = 0
    """Otherwise it is a scalar argument: a positive multiple of this, or with 0, anything."""
    limit: int = SMALL_INDEX


class Keyword(NamedTuple):
    """A parameter of the body. With no field set, it gets the size of the axis of its name."""

    dtype: DType | None = None
    """Of a run-time number."""
    constant: Hashable = None
    """The `constant_key` of any other value."""
    axes: tuple[str, ...] | None = None
    """It gets a tuple of their sizes."""
    is_array: bool = False
    """Whether the number comes in an array of rank 0, as it does from a trace of JAX."""


@dataclass(frozen=True)
class Round:
    """One grid. It runs the body, and stores those pieces of the outputs that have its axes."""

    stores: tuple[tuple[int, int], ...]
    """The positions of an output and of one of its pieces."""
    runs: tuple[tuple[str, ...], ...]
    """The hidden axes. Those of one run follow each other in memory, so they act as one."""
    rows: str | None
    """One that is long enough to be the rows of a dot."""
    multiple: int = 1
    """A power of two that divides the size of the last run, but not that of its last axis."""


@dataclass(frozen=True)
class Plan:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    sources: tuple[tuple[str, Source], ...]
    keywords: tuple[tuple[str, Keyword], ...]
    rounds: tuple[Round, ...]
    sizes: Mapping[str, int] = field(compare=False)
    """In this call. A trace must not read them."""
    arguments: Mapping[str, Argument] = field(compare=False)
    """What this call has for each operand and each keyword, by name."""


def size_sources(
    inputs: Sequence[Operand],
    axes: Collection[Axis],
    sizes: Mapping[str, int],
    constants: Collection[str],
) -> dict[str, Source]:
    read = {getattr(n, "name", None) for o in inputs if o.kind == "array" for n in o.term}
    sources, elements = {}, 1
    for axis in sorted(axes, key=lambda axis: axis.value or 0):
        size, elements = sizes[axis.name], elements * (axis.value or 1)
        is_small_numeral = (
            0 < (axis.value or 0) <= MAX_STATIC_NUMERAL and elements <= MAX_STATIC_ELEMENTS
        )
        if size and (is_small_numeral or axis.name in constants):
            sources[axis.name] = Source(static=size)
        elif axis.name not in read:
            limit = SMALL_INDEX if size <= SMALL_INDEX else MAX_SIZE
            sources[axis.name] = Source(None, size and math.gcd(size, VECTOR_ELEMENTS), limit)
    return sources


def coalesce(
    names: Sequence[str], layouts: Sequence[tuple[Piece, Sequence[int]]], sizes: Mapping[str, Any]
) -> tuple[tuple[str, ...], ...]:
    """Group hidden axes into runs, given the strides of the leaves of each piece."""
    tables = []
    for piece, strides in layouts:
        table: dict[str, list[int]] = {}
        for position, name in piece.hidden.items():
            table.setdefault(name, []).append(strides[position])
        tables.append(table)

    def follows(run: Sequence[str], name: str, table: Mapping[str, list[int]]) -> bool:
        last = next((other for other in reversed(run) if sizes[other] != 1), run[-1])
        outer, inner = table.get(last, []), table.get(name, [])
        if len(outer) != len(inner) or len(inner) > 1:
            return False
        return not inner or 1 in (sizes[last], sizes[name]) or outer[0] == inner[0] * sizes[name]

    runs: list[tuple[str, ...]] = []
    for name in names:
        if runs and all(follows(runs[-1], name, table) for table in tables):
            runs[-1] += (name,)
        else:
            runs.append((name,))
    return tuple(runs)


def hidden_multiple(
    runs: Sequence[Sequence[str]],
    layouts: Sequence[tuple[Piece, Sequence[int]]],
    sizes: Mapping[str, int],
) -> int:
    """See `Round.multiple`. Rows of 3 have no wide access, but 16 of them together do."""
    if len(runs) != 1 or any(piece.seen for piece, _ in layouts):
        return 1
    own = [sizes[name] for name in runs[0]]
    multiple = math.gcd(math.prod(own), VECTOR_ELEMENTS)
    return multiple if all(own) and multiple >= 4 and own[-1] % min(multiple, 8) else 1
