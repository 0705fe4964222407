"""Which elements of each value are data.

Each condition of docs/out-of-bounds.md is a mask that is true for data. Masks are emitted as soon
as they are known, and those that nothing comes to use are removed at the end. The elements that
padding adds follow from a value's declared shape, so they are not tracked.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from tilewright.analysis.symbols import Symbols, Varying
from tilewright.core.geometry import Bound
from tilewright.core.mlir import arith, func, ir
from tilewright.core.targets import GROUP_ROWS, GROUP_WARPS
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.locations import error_at
from tilewright.ir.types import element_of, integer, shape_of, tile_type, with_shape
from tilewright.passes.emitter import Emitter, Memo

Conditions: TypeAlias = tuple[Varying, ...]


def distinct(conditions: Iterable[Varying]) -> Conditions:
    return tuple(dict.fromkeys(conditions))


def by_axes(conditions: Conditions) -> dict[tuple[int, ...], Conditions]:
    groups: dict[tuple[int, ...], Conditions] = {}
    for condition in conditions:
        groups[condition.axes] = (*groups.get(condition.axes, ()), condition)
    return groups


def moved(emit: Emitter, condition: Varying, places: Mapping[int, int] | Sequence[int]) -> Varying:
    """`condition` in the tile of `emit`, where its axis `a` has become `places[a]`."""
    axes = [places[axis] for axis in condition.axes]
    if axes == sorted(axes):
        return Varying(condition.value, tuple(axes))
    order = tuple(map(axes.index, sorted(axes)))
    type = tile_type([emit.shape[axis] for axis in sorted(axes)], integer(1))
    return Varying(
        emit.op(tile.TransposeOp, type, condition.value, order=order), tuple(sorted(axes))
    )


class Masks:
    """Making one pads every tile of the kernel in place."""

    def __init__(self, kernel: func.FuncOp) -> None:
        self.obsolete: list[ir.OpView] = []
        self.axis_maps = {op.tile: op.axis_map for op in rewriting.walk(kernel, tile.ReshapeOp)}
        self.zeros: dict[ir.Value, Conditions] = {}
        """The conditions, padding too, outside which a value is known to be zero."""
        self._conditions: dict[ir.Value, Conditions] = {}
        self._declared: dict[ir.Value, tuple[int, ...]] = {}
        self._memo: Memo = {}
        self._bypassed: list[ir.OpView] = []
        config = tile.Config.of(kernel)
        groups = (config.warps or 0) // GROUP_WARPS if config.warp_specialize else 0
        self._shared_rows = groups * GROUP_ROWS
        for value in list(rewriting.values_in(kernel)):
            self._pad(value)
        self.symbols = Symbols(kernel)

    def of(self, *values: ir.Value | None) -> Conditions:
        return distinct(c for v in values if v is not None for c in self._conditions.get(v, ()))

    def set(self, value: ir.Value, conditions: Iterable[Varying]) -> None:
        kept = distinct(c for c in conditions if constant_value(c.value) in (None, 0))
        if kept:
            self._conditions[value] = kept

    def padded(self, shape: Sequence[int], op: ir.OpView) -> tuple[int, ...]:
        """192 rows stay as they are if three groups of warps will each take 64 of them."""
        around = rewriting.ancestors(op) if self._shared_rows in shape else ()
        rows = 0 if any("warps" in outer.attributes for outer in around) else self._shared_rows
        return tuple(n if n == rows else 1 << (n - 1).bit_length() for n in shape)

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        """The shape that `value` had before it was padded."""
        return self._declared.get(value) or shape_of(value.type)

    def padding(self, value: ir.Value, user: ir.OpView) -> Conditions:
        emit = self.emitter(user, value)
        sizes = enumerate(zip(emit.shape, self.shape(value), strict=True))
        bounds = (Bound(self.symbols.element(a, elements), size) for a, (elements, size) in sizes)
        return tuple(c for bound in bounds for c in emit.inside(bound))

    def emitter(self, user: ir.OpView, like: ir.Value | Sequence[int]) -> Emitter:
        shape = shape_of(like.type) if isinstance(like, ir.Value) else like
        return Emitter(self.symbols, self._memo, user, shape)

    def select(
        self, user: ir.OpView, conditions: Conditions, value: ir.Value, other: ir.Value | float
    ) -> ir.Value:
        """`value` where it is data under `conditions`, and `other` elsewhere."""
        if not conditions:
            return value
        emit = self.emitter(user, value)
        if not isinstance(other, ir.Value):
            other = emit.spread(emit.constant(element_of(value.type), other))
        keep = emit.spread(emit.all(conditions))
        with rewriting.before(user):
            selected = rewriting.emit("arith.select", value.type, keep, value, other)
        self._declared[selected] = self.shape(value)
        return selected

    def replace(self, op: ir.OpView, values: Iterable[ir.Value]) -> None:
        """Let `values` stand for the results of `op`, which goes."""
        values = list(values)
        for result, value in zip(op.results, values, strict=True):
            self._declared[value] = self.shape(result)
        rewriting.replace(op, values)
        self.obsolete.append(op)

    def bypass(self, op: ir.OpView) -> None:
        """Let the source of `op` stand for its result in the end. Their conditions differ."""
        self._bypassed.append(op)

    def finish(self) -> None:
        for op in self._bypassed:
            rewriting.replace(op, [op.source])
        rewriting.erase(self._bypassed + self.obsolete)

    def _pad(self, value: ir.Value) -> None:
        shape, owner = shape_of(value.type), value.owner
        op = owner.owner if isinstance(owner, ir.Block) else owner
        if any(isinstance(extent, str) for extent in shape):
            raise error_at(op, "tile-mask-padding needs static tiles", "run tile-tiling first")
        if (padded := self.padded(shape, op)) == shape:
            return
        type = with_shape(value.type, padded)
        if isinstance(op, arith.ConstantOp):
            if (number := constant_value(value)) is None:
                raise error_at(op, "a constant tile must have the same value in every element")
            with rewriting.before(op):
                self.replace(op, [constant(type, number)])
        else:
            self._declared[value] = shape
            value.set_type(type)
