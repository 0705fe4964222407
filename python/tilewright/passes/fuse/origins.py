"""What lies upstream of each value of a graph. Groups grow from the end, so this is their sight."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tilewright.core.geometry import Shape
from tilewright.core.guards import estimate
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Size, product
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import SLOW, rules
from tilewright.ir.types import dtype_of
from tilewright.passes.fuse.orders import Steps, carried, order_of

WIDENINGS = (arith.ExtFOp, arith.ExtSIOp, arith.ExtUIOp)
MAX_FREE_OPS = 24
MAX_CHEAP_OPS = 6
MAX_REPEATED_WORK = 48
"""In instructions for each element. Memory is slow enough to hide as many."""
SLACK = 1.25
"""Allows for the small arrays beside a large one."""


@dataclass(frozen=True)
class Origin:
    ops: float = 0
    """How many it takes to compute the value from memory. Anything slow makes this infinite."""
    traffic: float = 0
    """The bytes that those read."""
    anchor: ir.OpView | None = None
    """The dot or reduction that nothing needs but through this value."""
    max_length: "Size | None" = None
    """The length of the last maximum on the way here, if no dot came after it."""
    recipe: "Recipe | None" = None
    """If it can be computed again."""
    steps: Steps = ()

    @property
    def is_free(self) -> bool:
        """Whether it follows from coordinates and constants, in a few steps."""
        return not self.traffic and self.ops <= MAX_FREE_OPS

    def is_cheap(self, value: ir.Value) -> bool:
        """Whether computing `value` costs little more than reading it would."""
        return self.ops <= MAX_CHEAP_OPS and self.traffic <= SLACK * bytes_of(value)

    def rereads(self, value: ir.Value) -> float:
        """What a kernel reads to compute `value` again, in units of the value's own bytes."""
        if self.recipe is None or self.recipe.work > MAX_REPEATED_WORK:
            return math.inf
        return sum(self.recipe.sources.values()) / max(bytes_of(value), 1)


class Recipe(NamedTuple):
    sources: Mapping[ir.Value, int]
    """The nearest values on the way that are likely to be in memory, with their bytes."""
    work: float = 0
    """The instructions from those, for each element."""
    is_slow: bool = False
    """Whether one of them is."""


@dataclass(frozen=True)
class Reduction:
    """Reductions of one kind that follow each other at once, as one over several axes."""

    source: ir.Value
    axes: tuple[int, ...]

    @staticmethod
    def ending_in(op: tile.ReduceOp) -> "Reduction":
        source, axes = op.source, [op.axis.value]
        while isinstance(inner := source.owner, tile.ReduceOp) and _has_one_user(source):
            if inner.combiner != op.combiner:
                break
            source, dropped = inner.source, inner.axis.value
            axes = sorted([dropped, *(axis + (axis >= dropped) for axis in axes)])
        return Reduction(source, tuple(axes))

    @property
    def sizes(self) -> Shape:
        return tuple(tile.array_shape(self.source.type)[axis] for axis in self.axes)

    def is_along_rows(self, origins: Mapping[ir.Value, Origin]) -> bool:
        """Whether it takes in the axis along which its source's elements are neighbours."""
        shape = tile.array_shape(self.source.type)
        moving = [a for a in order_of(origins[self.source].steps, shape) if shape[a] != 1]
        return not moving or moving[-1] in self.axes


def is_plain_load(op: ir.OpView) -> bool:
    return isinstance(op, tile.LoadOp) and len(op.operands) == 1


def keeps_order(op: ir.OpView | ir.Block) -> bool:
    """Whether `op` gives the elements of its source in the same row-major order."""
    return isinstance(op, (*tile.REGROUPINGS, tile.BroadcastOp)) and tile.index_map(op).keeps_order


def tile_operands(op: ir.OpView) -> list[ir.Value]:
    return list(op.operands)[isinstance(op, tile.LoadOp) :]


def find_origins(
    arguments: Iterable[ir.Value],
    ops: Iterable[ir.OpView],
    arrays: Mapping[ir.Value, Steps],
    updated: Collection[ir.Value],
) -> dict[ir.Value, Origin]:
    """`ops` are in order, and each gives one value. The `updated` arrays are among `arrays`."""
    origins = dict.fromkeys(arguments, Origin(recipe=Recipe({})))
    for op in ops:
        operands = {value: origins[value] for value in tile_operands(op)}
        origin = _origin(op, operands)
        if is_plain_load(op):
            # To read an updated array again might be to read it too late.
            recipe = None if op.array in updated else Recipe({op.result: bytes_of(op.result)})
            steps = arrays[op.array]
        else:
            recipe = None if origin.anchor or isinstance(op, tile.LoadOp) else _recipe(op, operands)
            steps = carried(op, {value: before.steps for value, before in operands.items()})
        origins[op.result] = replace(origin, recipe=recipe, steps=steps)
    return origins


def _recipe(op: ir.OpView, operands: dict[ir.Value, Origin]) -> Recipe | None:
    sources, work = dict[ir.Value, int](), 0.0 if isinstance(op, tile.VIEWS) else rules(op).cost
    is_slow = work >= SLOW
    for value, origin in operands.items():
        if origin.recipe is None and _is_viewed_load(value):
            return None
        is_shared = not _has_one_user(value) and origin.rereads(value) > SLACK
        if origin.recipe is None or is_shared or _is_stored(value):
            sources[value] = bytes_of(value)
        else:
            sources |= origin.recipe.sources
            work += origin.recipe.work * min(_share(value, op.result), 1)
            is_slow |= origin.recipe.is_slow
    if isinstance(op, tile.RestrideOp) and (share := _share(op.result, op.source)) < 1:
        sources = {op.result: int(share * sum(sources.values()))}
    return Recipe(sources, work, is_slow)


def _origin(op: ir.OpView, operands: dict[ir.Value, Origin]) -> Origin:
    max_length = next(
        (origin.max_length for origin in operands.values() if origin.max_length), None
    )
    match op:
        case tile.LoadOp():
            return Origin(0 if is_plain_load(op) else math.inf, bytes_of(op.result))
        case tile.ReduceOp() if op.combiner.value == "maximumf":
            max_length = product(Reduction.ending_in(op).sizes)
        case tile.DotOp() | tile.ScanOp():
            max_length = None
    if isinstance(op, tile.DotOp | tile.CombinerOp):
        return Origin(math.inf, math.inf, op, max_length)
    is_slow = rules(op).cost >= SLOW and _elements(op.result) not in (0, 1)
    own = math.inf if is_slow else bool(operands) and not isinstance(op, tile.VIEWS)
    origin = Origin(
        own + sum(origin.ops for origin in operands.values()),
        sum(origin.traffic for origin in operands.values()),
        max_length=max_length,
    )
    # If a kernel has to end after its dot, it had better do so before the values widen again.
    for value, before in () if isinstance(op, WIDENINGS) else operands.items():
        if (
            before.anchor is not None
            and _elements(value) == _elements(op.result)
            and _has_one_user(value)
        ):
            origin = replace(origin, anchor=before.anchor)
    return origin


def _has_one_user(value: ir.Value) -> bool:
    first, *others = (use.owner for use in islice(value.uses, 4))
    return all(other == first for other in others) and (
        not others or rewriting.is_elementwise(first)
    )


def _elements(value: ir.Value) -> Size:
    return product(tile.array_shape(value.type))


def _share(part: ir.Value, whole: ir.Value) -> float:
    return estimate(_elements(part)) / max(estimate(_elements(whole)), 1)


def _is_viewed_load(value: ir.Value) -> bool:
    while isinstance(value.owner, (*tile.VIEWS, *WIDENINGS)):
        value = value.owner.operands[0]
    return is_plain_load(value.owner)


def _is_stored(value: ir.Value) -> bool:
    return any(isinstance(use.owner.opview, tile.StoreOp) for use in islice(value.uses, 8))


def bytes_of(value: ir.Value) -> int:
    return estimate(_elements(value)) * dtype_of(value.type).itemsize
