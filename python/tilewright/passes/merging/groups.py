"""Which axes of a kernel's tiles are the same, and which of them should become one."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import TypeAlias

from tilewright.analysis.separation import is_move
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Axes, Kind, axes, rules
from tilewright.ir.types import Extent, shape_of

Dim: TypeAlias = Hashable
"""An axis: its label, a name for the static axes that ops tie together, or `None` if it is 1."""

_WITH_KNOWN_AXES = tile.ShapeOp | tile.ReduceOp | tile.ScanOp | tile.CustomCombinerOp


@dataclass(frozen=True)
class Group:
    """Axes that become one."""

    parts: tuple[Dim, ...]
    products: frozenset[Dim]
    """The axes that a reshape has made of them."""

    def __contains__(self, dim: Dim) -> bool:
        return dim in self.parts or dim in self.products


class Dims:
    def __init__(self, kernel: func.FuncOp) -> None:
        self._parents: dict[Dim, Dim] = {}
        self.extents: dict[Dim, Extent] = {}
        self.ops = rewriting.walk(kernel)
        for op in self.ops:
            if isinstance(op, scf.ForOp | scf.IfOp):
                for tied in map(rewriting.ties, op.results):
                    for dims in zip(*map(self.of, tied), strict=True):
                        self._unite(dims)
            elif not rules(op).is_control_flow:
                for _, followers in self.loops(op):
                    self._unite(followers)

    def of(self, value: ir.Value) -> list[Dim]:
        found: list[Dim] = []
        for axis, extent in enumerate(shape_of(value.type)):
            dim = extent if isinstance(extent, str) else None if extent == 1 else (value, axis)
            self.extents[dim] = extent
            found.append(self._root(dim))
        return found

    def loops(self, op: ir.OpView) -> Iterator[tuple[Kind, list[Dim]]]:
        """Each loop of `op`, with the axes that follow it."""
        values = [*op.operands, *op.results]
        if any(shape_of(value.type) for value in values):
            kinds, operands, results = axes(op)
            own = zip(operands + results, map(self.of, values), strict=True)
            pairs = [pair for loops, dims in own for pair in zip(loops, dims, strict=True)]
            for loop, kind in enumerate(kinds):
                yield kind, [dim for at, dim in pairs if at == loop and dim is not None]

    def regrouped(self) -> list[Group] | None:
        """What the reshapes of whole axes merge or split, unless they contradict each other."""
        pairs = []
        for op in filter(regroups_whole_axes, self.ops):
            _, *places = op.axis_map
            sides = zip((op.source, op.tile), places, strict=True)
            if not (runs := self._runs(*([self.of(v)[a] for a in own] for v, own in sides))):
                return None
            pairs += runs
        firsts: dict[Dim, Sequence[Dim]] = {}
        for product, parts in pairs:
            first = firsts.setdefault(self._root(product), parts)
            if [self.extents[dim] for dim in first] != [self.extents[dim] for dim in parts]:
                return None
            for same in zip(first, parts, strict=True):
                self._unite(same)
        products: dict[tuple[Dim, ...], set[Dim]] = {}
        for product, parts in pairs:
            if parts[1:]:
                products.setdefault(tuple(map(self._root, parts)), set()).add(self._root(product))
        return [Group(parts, frozenset(own)) for parts, own in products.items()]

    def stacked(self, merged: Sequence[Group]) -> Group | None:
        """The rows of a kernel's dots, and the batch axes along which their right sides repeat."""
        found = set()
        for dot in (op for op in self.ops if isinstance(op, tile.DotOp)):
            *batch, row, _ = self.of(dot.tile)
            own = self.of(unrepeated(dot.rhs))
            found.add(tuple(dim for dim in (*batch, row) if dim is not None and dim not in own))
        parts, *others = found or [()]
        iotas = (self.of(op.tile)[0] for op in self.ops if isinstance(op, tile.IotaOp))
        # Masks and indices along the axes stay simpler, and can skip tiles, if those stay apart.
        is_free = not any(dim in parts for dim in iotas)
        is_free &= not any(dim in group for group in merged for dim in parts)
        is_whole = any(isinstance(dim, str) for dim in parts)
        return (
            Group(parts, frozenset()) if parts[1:] and is_whole and is_free and not others else None
        )

    def _runs(self, old: list[Dim], new: list[Dim]) -> list[tuple[Dim, Sequence[Dim]]] | None:
        """Each axis of either side, with the run of the other side that it is the product of."""
        runs: list[tuple[Dim, Sequence[Dim]]] = []
        while old and new:
            for one, many in ((old, new), (new, old)):
                products = [*accumulate(map(self._size, many), mul)]
                if self._size(one[0]) in products:
                    count = products.index(self._size(one[0])) + 1
                    runs.append((one.pop(0), many[:count]))
                    del many[:count]
                    break
            else:
                return None
        for dim, parts in runs:
            self._unite([dim, *parts] if len(parts) == 1 else [])
        return None if old or new else runs

    def _size(self, dim: Dim) -> Size:
        try:
            return symbolic.parse(str(self.extents[dim]), symbolic.variable)
        except Error:
            return symbolic.variable(str(dim))

    def _root(self, dim: Dim) -> Dim:
        while dim in self._parents:
            dim = self._parents[dim]
        return dim

    def _unite(self, dims: Sequence[Dim]) -> None:
        first, *others = [*dict.fromkeys(map(self._root, dims))] or [None]
        self._parents.update((dim, first) for dim in others if isinstance(dim, tuple))


def regroups_whole_axes(op: ir.OpView) -> bool:
    if not isinstance(op, tile.ReshapeOp):
        return False
    return any(isinstance(shape_of(op.source.type)[axis], str) for axis in op.axis_map[1])


def unrepeated(value: ir.Value) -> ir.Value:
    while is_move(value.owner) and not isinstance(value.owner, tile.TransposeOp):
        value = value.owner.source
    return value


def can_merge(dims: Dims, op: ir.OpView, groups: Sequence[Group]) -> bool:
    """Whether `op`, which has axes of the groups, treats each part as it would treat them all."""
    for value in (*op.operands, *op.results):
        own = [dim for dim in dims.of(value) if dim is not None]
        if len(set(own)) < len(own):
            return False
        for group in groups:
            count, is_whole = sum(dim in group for dim in own), not group.products.isdisjoint(own)
            is_written = isinstance(op, tile.StoreOp | tile.AtomicOp)
            if count > 1 if is_whole else is_written and 0 < count < len(group.parts):
                return False
            if is_whole and isinstance(op, tile.IotaOp | tile.AccessOp):
                return False
    if rules(op).is_control_flow:
        return not isinstance(op, scf.WhileOp | scf.ConditionOp)
    if isinstance(op, tile.DotOp):
        rhs = dims.of(unrepeated(op.rhs))
        rows, columns = dims.of(op.tile)[-2:]
        if any(rows in g and any(dim in g for dim in rhs) for g in groups) or any(
            columns in g and any(dim in g for dim in dims.of(op.lhs)) for g in groups
        ):
            return False
    elif isinstance(op, arith.ConstantOp) or not (
        rules(op).indexing == Axes.aligned or isinstance(op, _WITH_KNOWN_AXES)
    ):
        return False
    if isinstance(op, tile.GatherOp) and any(dims.of(op.tile)[op.axis.value] in g for g in groups):
        return False
    parts = {dim for group in groups for dim in group.parts}
    return regroups_whole_axes(op) or all(
        kind is Kind.PARALLEL or (parts.isdisjoint(own) and not isinstance(op, tile.ReshapeOp))
        for kind, own in dims.loops(op)
    )
