"""`tile-merge-axes`: whole axes that a kernel treats as one become one, from loads to stores."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from tilewright.analysis.axes import is_launch_invariant
from tilewright.analysis.separation import is_move
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import create
from tilewright.ir.interface import Kind, rules
from tilewright.ir.types import shape_of, with_shape
from tilewright.passes.base import Pass
from tilewright.passes.emitter import Emitter, Memo
from tilewright.passes.merging.groups import (
    Dim,
    Dims,
    Group,
    can_merge,
    regroups_whole_axes,
    unrepeated,
)


class MergeAxes(Pass, name="tile-merge-axes"):
    """Merge the whole axes that a reshape flattens, and those that can be the rows of one dot.

    The views of loads and stores do the flattening. Where no result depends on the order, they go
    box by box, so that TMA can copy a tile. The config's tiles for the axes are the box's edges.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        dots = ir.get_ops_of_type(module, tile.DotOp)
        is_batched = any(len(shape_of(dot.tile.type)) > 2 for dot in dots)
        reshapes = ir.get_ops_of_type(module, tile.ReshapeOp)
        return is_batched or any(map(regroups_whole_axes, reshapes))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        dims = Dims(kernel)
        if (groups := dims.regrouped()) is None:
            return
        for wanted in ([*groups, rows] if (rows := dims.stacked(groups)) else [], groups):
            if wanted and (merger := _Merger(kernel, dims, wanted)).is_possible():
                merger.rewrite()
                break


class _Merger:
    def __init__(self, kernel: func.FuncOp, dims: Dims, groups: Sequence[Group]) -> None:
        self._kernel, self._dims, self._groups = kernel, dims, groups
        self._group_of = {dim: g for g in groups for dim in (*g.parts, *g.products)}
        self._old = {value: dims.of(value) for value in rewriting.values_in(kernel)}
        self._ops = [
            op for op in dims.ops if any(map(self._groups_in, (*op.operands, *op.results)))
        ]
        self._declared = {op.label.value: op for op in rewriting.walk(kernel, tile.AxisOp)}
        self._anchor = [self._ops[0], *rewriting.ancestors(self._ops[0])][-2]
        self._symbols = Symbols(kernel)
        self._memo: Memo = {}
        self._steps: dict[Group, geometry.Boxes] = {}

    def is_possible(self) -> bool:
        members = [dim for group in self._groups for dim in (*group.parts, *group.products)]
        whole = [self._declared[dim] for dim in members if isinstance(dim, str)]
        names = {op.label.value for op in rewriting.walk(self._kernel, tile.BlockSizeOp)}
        return (
            len(set(members)) == len(members)
            and all(can_merge(self._dims, op, self._groups) for op in self._ops)
            and all(is_launch_invariant(op.size, self._kernel) for op in whole)
            and not any(names & symbolic.variables(self._symbols.size(op.size)) for op in whole)
            and all(
                op.parent == self._anchor.parent and op.is_before_in_block(self._anchor)
                for op in whole
                if self._declared[op.label.value] == op and op.label.value not in self._products()
            )
        )

    def rewrite(self) -> None:
        for group in self._groups:
            self._declare(group)
        moves = [op for op in self._ops if is_move(op) or regroups_whole_axes(op)]
        lefts = {op.tile: unrepeated(op.rhs) for op in self._ops if isinstance(op, tile.DotOp)}
        for value in filter(self._groups_in, self._old):
            value.set_type(with_shape(value.type, self._shape(self._new(value))))
        obsolete = []
        for op in self._ops:
            with rewriting.before(op):
                if isinstance(op, tile.IotaOp):
                    obsolete.append(self._count(op))
                elif isinstance(op, tile.AccessOp) and not op.indices:
                    op.operands[0] = self._merged_view(op)
                elif isinstance(op, tile.DotOp):
                    *batch, _, columns = self._new(op.tile)
                    wanted = [*batch, self._new(op.lhs)[-1], columns]
                    op.operands[1] = self._moved(lefts[op.tile], wanted)
                elif "axis" in op.attributes:
                    dim = self._old[op.operands[0]][op.axis.value]
                    axis = self._new(op.operands[0]).index(self._group_of.get(dim, dim))
                    op.attributes["axis"] = to_attribute(axis)
        for op in moves:
            with rewriting.before(op):
                self._replace(op, self._moved(op.source, self._new(op.tile)))
        for op in (*moves, *obsolete, *(self._declared[label] for label in self._products())):
            op.erase()
        rewriting.remove_dead_code(self._kernel)

    def _products(self) -> set[str]:
        return {dim for group in self._groups for dim in group.products if isinstance(dim, str)}

    def _groups_in(self, value: ir.Value) -> list[Group]:
        return [g for g in self._groups if any(dim in g for dim in self._old.get(value, ()))]

    def _new(self, value: ir.Value) -> list[Dim]:
        """Each group takes the place of the last of its axes."""
        dims = [self._group_of.get(dim, dim) for dim in self._old[value]]
        return [dim for at, dim in enumerate(dims, 1) if dim is None or dim not in dims[at:]]

    def _shape(self, dims: Sequence[Dim]) -> list[int | str]:
        return [self._dims.extents.get(dim, 1) for dim in dims]

    def _replace(self, op: ir.OpView, value: ir.Value) -> ir.OpView:
        self._old[value] = self._old[op.result]
        rewriting.replace(op, [value])
        return op

    def _declare(self, group: Group) -> None:
        config, emit = tile.Config.of(self._kernel), self._emitter(self._anchor)
        labels, sizes = zip(*map(self._part, group.parts), strict=True)
        is_boxed, is_lax = self._freedom(group)
        box = tuple(config.tiles.get(label, 1) if is_boxed else 1 for label in labels)
        shape = tuple(
            symbolic.floor_div(size, edge) * edge if label in config.even else size
            for label, size, edge in zip(labels, sizes, box, strict=True)
        )
        step = self._steps[group] = geometry.Boxes(0, shape, box, is_lax)
        label = self._dims.extents[group] = f"({' '.join(labels)})"
        edges = {"parts": labels, "box": box} if is_boxed else {}
        with rewriting.before(self._anchor):
            size = emit.scalar(step.apply((shape,))[0][0])
            create(tile.AxisOp, [], [size], label=label, **edges)

    def _part(self, dim: Dim) -> tuple[str, Size]:
        """Its label and its size, as an argument has it. A static axis gets a label."""
        emit = self._emitter(self._anchor)
        if isinstance(extent := self._dims.extents[dim], int):
            label = next(
                n for i in count() if (n := f"{extent}{chr(39) * i}") not in self._declared
            )
            with rewriting.before(self._anchor):
                self._declared[label] = create(tile.AxisOp, [], [emit.scalar(extent)], label=label)
            return label, extent
        for array in self._kernel.arguments:
            if isinstance(array.type, tile.ViewType) and extent in (own := array.type.levels[0]):
                return extent, self._symbols.view(array)[1].levels[0][own.index(extent)]
        return extent, self._symbols.size(self._declared[extent].size)

    def _freedom(self, group: Group) -> tuple[bool, bool]:
        """Whether boxes may reach past its axes, and whether a load may give anything there."""
        ops = [op for op in self._ops if group in map(self._group_of.get, self._dims_of(op))]
        loaded = {op.tile for op in ops if isinstance(op, tile.LoadOp) and not op.indices}
        combining = [
            op
            for op in ops
            if not (is_move(op) or regroups_whole_axes(op) or rules(op).is_control_flow)
            for kind, dims in self._dims.loops(op)
            if kind is not Kind.PARALLEL and any(dim in group for dim in dims)
        ]
        is_boxed = (
            any(isinstance(op, tile.DotOp) for op in ops)
            and not any(isinstance(op, tile.AssertOp | tile.OutOfBoundsOp) for op in ops)
            and not any(isinstance(op, tile.AtomicOp) or getattr(op, "indices", ()) for op in ops)
            and all(
                isinstance(op, tile.DotOp) and loaded & rewriting.sources_of([op.lhs, op.rhs])
                for op in combining
            )
        )
        return is_boxed, not combining

    def _dims_of(self, op: ir.OpView) -> list[Dim]:
        return [dim for value in (*op.operands, *op.results) for dim in self._old[value]]

    def _emitter(self, user: ir.OpView, like: Sequence[Dim] = ()) -> Emitter:
        return Emitter(self._symbols, self._memo, user, self._shape(like))  # type: ignore[arg-type]

    def _count(self, op: tile.IotaOp) -> ir.OpView:
        (dim,), (group,) = self._old[op.tile], self._groups_in(op.tile)
        step, emit = self._steps[group], self._emitter(op, [group])
        element = self._symbols.element(0, self._dims.extents[group])
        (parts,) = step.undo((step.shape,), ((element,),), [])
        value = emit.spread(emit.size(parts[group.parts.index(dim)]))
        if value.type != op.tile.type:
            value = rewriting.emit("arith.trunci", op.tile.type, value)
        return self._replace(op, value)

    def _merged_view(self, op: tile.AccessOp) -> ir.Value:
        """With every part of its groups, in their order, and then with each group flattened."""
        old, new = list(self._old[op.tile]), self._new(op.tile)
        steps: list[geometry.Step] = []
        for group in self._groups_in(op.tile):
            for part, size in zip(group.parts, self._steps[group].shape, strict=True):
                if part not in old:
                    steps += geometry.Unsqueeze(0), geometry.Expand((size, *[-1] * len(old)))
                    old.insert(0, part)
        units = (axis for axis, dim in enumerate(old) if dim is None)
        spelled = (part for dim in new for part in (dim.parts if dim in self._steps else [dim]))
        order = tuple(next(units) if dim is None else old.index(dim) for dim in spelled)
        steps += [geometry.Permute(order)] * (order != tuple(sorted(order)))
        steps += [replace(self._steps[g], start=a) for a, g in enumerate(new) if g in self._steps]
        return tile.apply_steps(op.array, steps, self._emitter(op).scalar)

    def _moved(self, value: ir.Value, wanted: Sequence[Dim]) -> ir.Value:
        """`value`, transposed and repeated to have these axes."""
        own = [dim for dim in self._new(value) if dim is not None]
        if (type := with_shape(value.type, self._shape(own))) != value.type:
            value = create(tile.ReshapeOp, [type], [value]).result
        places = [*map(wanted.index, own)]
        value = building.transpose(value, [*map(places.index, sorted(places))])
        return building.broadcast(value, self._shape(wanted), sorted(places))
