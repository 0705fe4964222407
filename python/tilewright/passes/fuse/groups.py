"""A kernel in the making, and what it can take on without repeating work or losing parallelism."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.core.geometry import Shape
from tilewright.core.guards import at_most, estimate
from tilewright.core.indexing import Strided, row_major
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size, product
from tilewright.ir import tile
from tilewright.ir.types import dtype_of
from tilewright.passes.fuse.orders import ALIGNED_ELEMENTS
from tilewright.passes.fuse.origins import Reduction
from tilewright.passes.fuse.positions import (
    Axis,
    Index,
    axes_of,
    counting,
    current,
    factors_of,
    is_one_to_one,
    volume,
)

MAX_WEIGHT = 192
"""Of one kernel. An op weighs 1, and more for each further array that it may bring in."""
ARRAY_WEIGHT = 3
ONE_TILE = 256
"""An axis up to this long is sure to take just one tile of a dot."""
MAX_REPEATED = 1024
"""A dot's operand is computed in its loop only if the other operand is at most this wide."""
SHORT_ROW = 2**14
ENOUGH_ROWS = 128
SMALL_ARRAY = 2**16
ROW_BYTES = 128
"""A row that is not aligned is padded to a multiple of these."""


@dataclass(eq=False)
class Memory:
    """An array of the graph. One that the pass makes has no `array` until a kernel writes it."""

    type: ir.Type
    array: ir.Value = None
    start: Size = 0


class Access(NamedTuple):
    memory: Memory
    address: Size


class Place(NamedTuple):
    """Where the elements of a value lie."""

    memory: Memory
    strided: Strided

    @staticmethod
    def new(value: ir.Value, order: Sequence[int] = (), *, is_aligned: bool = False) -> "Place":
        """With its axes in `order`. If it `is_aligned`, long rows are padded for TMA."""
        shape, dtype = tile.array_shape(value.type), dtype_of(value.type)
        order = order or range(len(shape))
        sizes = [shape[axis] for axis in order]
        if is_aligned and len(sizes) > 1 and isinstance(row := sizes[-1], int) and row > ONE_TILE:
            sizes[-1] += -row % (ROW_BYTES // dtype.itemsize) * bool(row % ALIGNED_ELEMENTS)
        strides = dict(zip(order, row_major(sizes), strict=True))
        memory = Memory(tile.ViewType.of(dtype, [sizes]))
        return Place(memory, Strided(tuple(strides[axis] for axis in range(len(shape)))))

    def access(self, at: Index) -> Access:
        return Access(self.memory, self.strided(at))


class Element(NamedTuple):
    """A value of the graph, at a position that depends on a kernel's axes."""

    value: ir.Value
    at: Index

    @property
    def current(self) -> "Element":
        return Element(self.value, current(self.at))


class Step(NamedTuple):
    """How a kernel gets `result`: from memory, or else by the op that defines it."""

    result: Element
    operands: tuple[Element, ...] = ()
    along: Size = 0
    """What a reduction, a scan or a dot runs along."""
    access: Access | None = None


@dataclass(frozen=True)
class Room:
    """True if the rows of a reduction alone give enough programs. To ask may take guards."""

    rows: Size
    length: Size
    is_along_rows: bool

    def __bool__(self) -> bool:
        if self.is_along_rows and (
            at_most(self.length, SHORT_ROW) or at_most(ENOUGH_ROWS, self.rows)
        ):
            return True
        return at_most(self.rows * self.length, SMALL_ARRAY)


@dataclass(eq=False)
class Group:
    position: int
    """Of its last op, where it runs."""
    at: Index
    """The position in that op's result."""
    steps: list[Step] = field(default_factory=list)
    stores: list[tuple[Element, Access]] = field(default_factory=list)
    check: tuple[Element, tile.AssertOp] | None = None
    weight: int = 0
    dots: list[Step] = field(default_factory=list)
    is_scanned: bool = False
    rows: Index | None = None
    """All its reductions give one value for each of these, from one for each of `along`."""
    along: Size = 0
    room: Room | None = None
    block: Size = 0
    """It also gives partial results of other reductions, along this short stretch."""

    @staticmethod
    def over(shape: Shape, strides: Shape, position: int) -> "Group":
        """The group of an op whose result will lie in memory with `strides`."""
        axes = [Axis(n, (-abs(estimate(strides[a])), a)) for a, n in enumerate(shape)]
        return Group(position, tuple(0 if axis.size == 1 else axis.position for axis in axes))

    @property
    def axes(self) -> frozenset[Axis]:
        return axes_of(*self.at)

    @property
    def space(self) -> frozenset[Axis]:
        """With those that it reduces."""
        return self.axes | self._rows_and_along

    @property
    def is_alias(self) -> bool:
        """Whether all that it does is copy a stretch of memory to a temporary."""
        loads = [step.access for step in self.steps if step.access]
        is_copy = all(
            s.access or (s.operands and isinstance(s.result.value.owner, tile.VIEWS))
            for s in self.steps
        )
        if self.check or not is_copy or len(loads) != 1 or len(self.stores) != 1:
            return False
        (_, read), (target, written) = loads[0], self.stores[0][1]
        return target.array is None and factors_of(read)[0] == factors_of(written)[0]

    @property
    def is_attention(self) -> bool:
        """Whether its dot takes a softmax, which is computed in the same loop."""
        return bool(self.dots) and self.rows is not None

    @property
    def results(self) -> list[Element]:
        return [self.check[0]] if self.check else [element for element, _ in self.stores]

    def in_order(self) -> list[Step]:
        """The steps, depth first. Equal groups agree on it, however the graph had their ops."""
        waiting = {step.result.current: step for step in self.steps}
        ordered: list[Step] = []
        pending: list[Element | Step] = [*reversed(self.results)]
        while pending:
            if isinstance(item := pending.pop(), Step):
                ordered.append(item)
            elif step := waiting.pop(item.current, None):
                pending += [step, *reversed(step.operands)]
        return ordered

    def takes_elementwise(self, at: Index, *, is_cheap: bool, is_light: bool) -> bool:
        axes = axes_of(*at)
        if axes.isdisjoint(axes_of(*(dot.along for dot in self.dots))):
            return True
        if self.is_attention and axes <= self._rows_and_along:
            # What several heads or sequences have in common, each would compute again.
            is_common = not axes_of(*self.dots[0].result.at[:-2]) <= axes
            return is_light or not (is_common and axes - axes_of(self.along))
        return is_cheap and at_most(volume(self.axes - axes), MAX_REPEATED)

    def takes_dot(self, op: tile.DotOp, at: Index) -> bool:
        if not self.is_attention:
            return self._is_elementwise and axes_of(*at) == self.axes
        gives_scores = len(self.dots) == 1 and axes_of(*at) == self._rows_and_along
        return gives_scores and at_most(tile.array_shape(op.lhs.type)[-1], ONE_TILE)

    def takes_scan(self, at: Index) -> bool:
        return self._is_elementwise and axes_of(*at) == self.axes

    def claims_reduction(self, reduction: Reduction, at: Index, *, is_along_rows: bool) -> bool:
        """Whether it takes `reduction`. The first one settles what the others must be like.

        If its result is broadcast, it runs along those same axes, and so is computed only once.
        """
        axes, length = axes_of(*at), product(reduction.sizes)
        if self.rows is not None:
            return axes == axes_of(*self.rows) and length == volume(axes_of(self.along))
        spread, room = self.axes - axes, Room(volume(axes), length, is_along_rows)
        if not self._is_elementwise or (spread and not (volume(spread) == length and room)):
            return False
        fresh = Axis(length, (1,) if is_along_rows else (-(2**63),))
        self.rows, self.room = at, room
        self.along = counting(spread or [fresh] * (length != 1))
        return True

    def takes_store(self, element: Element) -> bool:
        shape = tile.array_shape(element.value.type)
        return self.stores_over(axes_of(*element.at)) and is_one_to_one(element.at, shape)

    def stores_over(self, axes: frozenset[Axis]) -> bool:
        if axes == self.axes or self.rows is None or self.dots:
            return axes == self.axes
        return axes == axes_of(*self.rows) or (axes == self._rows_and_along and bool(self.room))

    @property
    def _is_elementwise(self) -> bool:
        return not self.dots and self.rows is None and not self.is_scanned

    @property
    def _rows_and_along(self) -> frozenset[Axis]:
        return axes_of(*self.rows or (), self.along)
