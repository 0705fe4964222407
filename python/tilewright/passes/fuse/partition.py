"""Putting each op of a graph into a group, in one walk from the end.

When the walk comes to an op, every group that needs its result has said at which position. A view
joins them all, and so does an op that takes less traffic to repeat than to store. Any other joins
the first of them to run, if that takes it, or else starts a group. The remaining ones read the
result from memory.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tilewright.core.geometry import Shape
from tilewright.core.guards import at_most
from tilewright.core.indexing import row_major
from tilewright.core.mlir import ir
from tilewright.core.symbolic import product
from tilewright.ir import tile
from tilewright.ir.types import dtype_of
from tilewright.passes.fuse.groups import (
    ARRAY_WEIGHT,
    MAX_WEIGHT,
    ONE_TILE,
    SMALL_ARRAY,
    Access,
    Element,
    Group,
    Place,
    Step,
)
from tilewright.passes.fuse.orders import has_aligned_rows, order_of
from tilewright.passes.fuse.origins import (
    SLACK,
    WIDENINGS,
    Origin,
    Reduction,
    bytes_of,
    is_plain_load,
    keeps_order,
    tile_operands,
)
from tilewright.passes.fuse.positions import (
    Axis,
    Index,
    axes_of,
    current,
    in_order,
    is_one_to_one,
    unravel,
    volume,
)
from tilewright.passes.fuse.updates import is_updated


class Demand(NamedTuple):
    group: Group
    at: Index


class Partition:
    def __init__(
        self,
        origins: Mapping[ir.Value, Origin],
        places: Mapping[ir.Value, Place],
        apart: Collection[ir.Value],
        bare: Collection[ir.Value],
        *,
        merges: bool,
    ) -> None:
        """`places` has the graph's views.

        The dots in `apart` do not take in a softmax, and the `bare` ones end where they widen.
        """
        self.origins, self.places, self.merges = origins, places, merges
        self.apart, self.bare = apart, bare
        self.groups: list[Group] = []
        """Last first."""
        self._demands: dict[ir.Value, list[Demand]] = defaultdict(list)
        self._homes: dict[ir.Value, list[Place]] = defaultdict(list)
        self._deadlines: dict[ir.Value, int] = {}
        self._has_updates = any(map(is_updated, places))
        self._latest: dict[Shape, Group] = {}
        """For each shape, the group that was last started to store a value of it."""

    def visit(self, op: ir.OpView, position: int) -> None:
        if isinstance(op, tile.StoreOp):
            self._give_home(op.tile, self.places[op.array], position)
        elif not isinstance(op, tile.AssertOp):
            self._assign(op, op.result, position)
        elif 0 not in (shape := tile.array_shape(op.condition.type)):
            group = self._start(shape, row_major(shape), position)
            group.check = Element(op.condition, group.at), op
            self._demands[op.condition].append(Demand(group, group.at))

    def visit_scalar(self, argument: ir.Value, position: int) -> None:
        self._assign(None, argument, position)

    def _give_home(self, value: ir.Value, place: Place, deadline: int) -> None:
        self._homes[value] += [place] * (place not in self._homes[value])
        self._deadlines[value] = min(deadline, self._deadlines.get(value, deadline))

    def _start(self, shape: Shape, strides: Shape, position: int) -> Group:
        self.groups.append(Group.over(shape, strides, position))
        return self.groups[-1]

    def _assign(self, op: ir.OpView | None, value: ir.Value, position: int) -> None:
        asked = (Demand(group, current(at)) for group, at in self._demands.pop(value, ()))
        demands, homes = list(dict.fromkeys(asked)), self._homes.pop(value, [])
        shape, host = tile.array_shape(value.type), None
        if 0 in shape:
            for group, at in demands:
                group.steps.append(Step(Element(value, at)))
            return
        if not homes and (self._is_repeatable(op, value) or self._pays_to_repeat(value, demands)):
            for demand in demands:
                self._join(op, value, *demand)
            return
        if demands and self.merges:
            first = min(demands, key=lambda demand: demand.group.position)
            if self._can_host(value, first, demands, homes) and self._join(op, value, *first):
                host, demands = first, [demand for demand in demands if demand is not first]
        if not (demands or homes):
            return
        if self._has_updates and self.merges and not (host or demands) and shape in self._latest:
            # The updates of one step have their inputs in common, and need not wait for each other.
            sibling = Demand(self._latest[shape], self._latest[shape].at)
            if self._can_host(value, sibling, [sibling], homes) and self._join(op, value, *sibling):
                host = sibling
                host.group.weight += ARRAY_WEIGHT
        homes = homes or [self._new_home(value, demands)]
        if host is None:
            group = self._latest[shape] = self._start(shape, homes[0].strided.strides, position)
            host = Demand(group, group.at)
            has_joined = self._join(op, value, *host)
            assert has_joined, "a new group takes any op"
        host.group.stores += [(Element(value, host.at), home.access(host.at)) for home in homes]
        for group, at in demands:
            group.steps.append(Step(Element(value, at), access=homes[0].access(at)))

    def _is_repeatable(self, op: ir.OpView | None, value: ir.Value) -> bool:
        is_view = op is None or isinstance(op, tile.VIEWS) or is_plain_load(op)
        return is_view or (
            self.merges and (isinstance(op, WIDENINGS) or self.origins[value].is_free)
        )

    def _pays_to_repeat(self, value: ir.Value, demands: Sequence[Demand]) -> bool:
        origin, users = self.origins[value], len(demands)
        rereads = origin.rereads(value)
        if not self.merges or users < 2 or rereads * (users - 1) > (users + 1) * SLACK:
            return False
        if not all(g.weight < MAX_WEIGHT and self._takes(value, g, at) for g, at in demands):
            return False
        is_spread = any(axes_of(*at) != group.space for group, at in demands)
        if is_spread and origin.recipe and origin.recipe.is_slow and bytes_of(value) > SMALL_ARRAY:
            return False  # Each tile of the other axes would repeat it too.
        # If its first user can store it on the way, it takes no launch and one read less.
        group, at = min(demands, key=lambda demand: demand.group.position)
        is_alone = sum(demand.group is group for demand in demands) == 1
        return rereads <= SLACK or not (is_alone and group.takes_store(Element(value, at)))

    def _new_home(self, value: ir.Value, demands: Sequence[Demand]) -> Place:
        shape = tile.array_shape(value.type)
        own = order_of(self.origins[value].steps, shape)
        if not (dots := [demand for demand in demands if demand.group.dots]):
            return Place.new(value, own)
        group, at = dots[0]
        batch, keys = axes_of(*group.dots[0].result.at[:-2]), axes_of(group.along)
        if group.is_attention and keys <= axes_of(*at):
            # A bias of the scores is read a tile at a time, for one head.
            ranks = [(axes_of(form) == keys, not axes_of(form) <= batch) for form in at]
            if axes_of(*at) <= axes_of(*group.rows or (), group.along):
                return Place.new(value, sorted(range(len(shape)), key=ranks.__getitem__))
        # A dot of 16 bits takes either of its axes as the dense one, so channels-last can stay so.
        is_turned = bool(own) and own[-1] != len(shape) - 1 and has_aligned_rows(own, shape)
        is_kept = is_turned and batch.isdisjoint(axes_of(at[own[-1]]))
        order = own if is_kept and dtype_of(value.type).bits == 16 else ()
        return Place.new(value, order, is_aligned=True)

    def _can_host(
        self, value: ir.Value, demand: Demand, demands: Sequence[Demand], homes: Sequence[Place]
    ) -> bool:
        group, at = demand
        is_late = bool(homes) and group.position >= self._deadlines[value]
        if is_late or group.weight >= MAX_WEIGHT or sum(d.group is group for d in demands) > 1:
            return False
        is_stored = bool(homes) or len(demands) > 1
        takes = self._takes(value, group, at)
        return takes and (not is_stored or group.takes_store(Element(value, at)))

    def _takes(self, value: ir.Value, group: Group, at: Index) -> bool:
        # Rather than part a dot or a reduction from what follows it, start their group here.
        match anchor := (origin := self.origins[value]).anchor:
            case tile.DotOp():
                return anchor.result not in self.bare and group.takes_dot(anchor, at)
            case tile.ReduceOp():
                return self._claims(Reduction.ending_in(anchor), at, group)
            case tile.ScanOp():
                return group.takes_scan(at)
        is_light = math.isfinite(origin.rereads(value))
        return group.takes_elementwise(at, is_cheap=origin.is_cheap(value), is_light=is_light)

    def _claims(self, reduction: Reduction, at: Index, group: Group) -> bool:
        is_along_rows = reduction.is_along_rows(self.origins)
        return group.claims_reduction(reduction, at, is_along_rows=is_along_rows)

    def _join(self, op: ir.OpView | None, value: ir.Value, group: Group, at: Index) -> bool:
        step = self._step(op, Element(value, current(at)), group)
        if step is None:
            return False
        group.steps.append(step)
        for operand in step.operands:
            self._demands[operand.value].append(Demand(group, operand.at))
        if step.operands and not isinstance(op, tile.VIEWS):
            arrays = {v for v, _ in step.operands if not self.origins[v].is_free}
            group.weight += 1 + ARRAY_WEIGHT * max(len(arrays) - 1, 0)
        return True

    def _step(self, op: ir.OpView | None, result: Element, group: Group) -> Step | None:
        at = result.at
        match op:
            case None:
                return Step(result)
            case tile.LoadOp() if is_plain_load(op):
                return Step(result, access=self.places[op.array].access(at))
            case _ if isinstance(op, tile.REGROUPINGS):
                return self._regrouped(op, result, group)
            case _ if isinstance(op, tile.VIEWS):
                return Step(result, (Element(op.source, tile.index_map(op)(at)),))
            case tile.ReduceOp():
                return self._reduction(op, result, group)
            case tile.ScanOp():
                return _scan(op, result, group)
            case tile.DotOp():
                return self._dot(op, result, group)
            case _:
                operands = (
                    Element(v, at if tile.array_shape(v.type) else ()) for v in tile_operands(op)
                )
                return Step(result, tuple(operands))

    def _regrouped(self, op: ir.OpView, result: Element, group: Group) -> Step:
        (flat,), source = tile.index_map(op)(result.at), op.source
        while keeps_order(source.owner):
            source = source.owner.source
        shape = tile.array_shape(source.type)
        if (at := unravel(flat, shape)) is not None:
            return Step(result, (Element(source, at),))
        # No split makes the coordinates affine, but the address in row-major memory is.
        packed = [home for home in self._homes[source] if home.strided.strides == row_major(shape)]
        home, address = packed[0] if packed else Place.new(source), flat
        aligned = Place.new(source, is_aligned=bool(group.dots) and not packed)
        if aligned.strided.strides != home.strided.strides and (
            at := unravel(flat, (product(shape[:-1]), shape[-1]))
        ):
            home = next((h for h in self._homes[source] if h.strided == aligned.strided), aligned)
            address = at[0] * home.strided.strides[-2] + at[1]
        self._give_home(source, home, group.position)
        return Step(result, access=Access(home.memory, address + home.strided.offset))

    def _dot(self, op: tile.DotOp, result: Element, group: Group) -> Step | None:
        *batch, rows, columns = result.at
        sides = [axes_of(rows), axes_of(columns)]
        if sum(map(len, (axes_of(*batch), *sides))) != len(axes_of(*result.at)):
            return None
        if group.dots and axes_of(group.along) not in sides:
            return None
        # The depth goes between the two sides, so that no operand has to be transposed.
        last = [in_order(side)[-1].rank if side else (-(2**63),) for side in sides]
        rank = (*(min(last) if sides[1] else last[0]), 2**32 - len(group.dots))
        depth = Axis(tile.array_shape(op.lhs.type)[-1], rank, is_locked=True).position
        lhs, rhs = Element(op.lhs, (*batch, rows, depth)), Element(op.rhs, (*batch, depth, columns))
        step = Step(result, (lhs, rhs, Element(op.accumulator, result.at)), depth)
        for operand, own, others in ((rhs, columns, sides[0]), (lhs, rows, sides[1])):
            is_softmax = self.origins[operand.value].max_length == volume(axes_of(depth))
            is_softmax = is_softmax and op.result not in self.apart
            if is_softmax and not group.dots and at_most(volume(others), ONE_TILE):
                group.rows, group.along = (*batch, own), depth
        group.dots.append(step)
        return step

    def _reduction(self, op: tile.ReduceOp, result: Element, group: Group) -> Step | None:
        reduction = Reduction.ending_in(op)
        if not self._claims(reduction, result.at, group):
            return None
        if (inner := unravel(group.along, reduction.sizes)) is None:
            return None
        at = list(result.at)
        for axis, form in zip(reduction.axes, inner, strict=True):
            at.insert(axis, form)
        return Step(result, (Element(reduction.source, tuple(at)),), group.along)


def _scan(op: tile.ScanOp, result: Element, group: Group) -> Step | None:
    axis, at = op.axis.value, result.at
    along, others = at[axis], axes_of(*at[:axis], *at[axis + 1 :])
    is_whole = is_one_to_one((along,), tile.array_shape(op.tile.type)[axis : axis + 1])
    if not is_whole or len(axes_of(along)) > 1 or others & axes_of(along):
        return None
    for scanned in axes_of(along):
        scanned.is_locked = True
    group.is_scanned = True
    return Step(result, (Element(op.source, at),), along)
