"""Giving a body's ops the axes that it does not see.

The body is traced on tiles that lack those axes. Afterwards, each op that depends on such a tile
gets them in front of its own, so one program can work on many rows at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilewright import builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.values import Sizes
from tilewright.core.errors import Span
from tilewright.core.indexing import row_major
from tilewright.core.mlir import ir, scf
from tilewright.ir import tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import create
from tilewright.ir.interface import Effect, batched, effects
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import blocks_of, emit, is_elementwise, terminator
from tilewright.ir.types import Extent, shape_of, with_shape

_CONTROL = (scf.ForOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp)


class Unbatchable(BaseException):
    """The body needs a program for each position along the hidden axes."""

    def __init__(self, *, but_one: bool = False) -> None:
        self.spans: tuple[Span, ...] = ()
        """The place of the op that is in the way, if that is known."""
        self.but_one = but_one
        """Whether one of those axes can still be the rows of its dots."""


class Batch:
    """The ops that the current block gets from now on, and the hidden axes of each value."""

    def __init__(self, hidden: Sizes, *, suits_dots: bool = True) -> None:
        self.hidden, self._can_be_rows = hidden, suits_dots and len(hidden) == 1
        self._extents: tuple[Extent, ...] = tuple(map(build.declare_axis, hidden))
        self._start = build.current().emit("tile.barrier")
        self.block = self._start.operation.block
        self._axes: dict[ir.Value, frozenset[int]] = {}
        self._given: set[ir.Value] = set()

    def hide(self, value: Any, axes: Sequence[int]) -> Any:
        """`value`, which was made earlier and has these hidden axes in front, without them."""
        if not axes:
            return value
        self._axes[value.handle] = frozenset(axes)
        self._given.add(value.handle)
        sizes = value.sizes[len(axes) :]
        return replace(value, sizes=sizes, partial_sizes=value.partial_sizes & {1, *sizes})

    def ops(self) -> list[ir.OpView]:
        ops = list(self.block.operations)
        return list(walk(ops[ops.index(self._start) + 1 :]))

    def finish(self, results: Sequence[Value]) -> list[Value]:
        """Rewrite the ops. Gives `results` with all the hidden axes in front."""
        for branch in reversed([op for op in self.ops() if _only_picks_scalars(op)]):
            results = _select_instead(branch, results)
        handles, ops = [result.handle for result in results], self.ops()
        self._start.erase()
        while self._spread(ops):
            pass
        ops = [op for op in ops if self._axes_of(_values_of(op)) or self._own_axes(op)]
        for op in ops:
            try:
                self._check(op)
            except Unbatchable as refusal:
                refusal.spans = to_spans(op.location)
                raise
        for value in self._axes.keys() - self._given:
            value.set_type(self._type(value, self._axes[value], shape_of(value.type)))
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                self._rewrite(op)
        return [self._reveal(*pair) for pair in zip(results, handles, strict=True)]

    def _axes_of(self, values: Iterable[ir.Value]) -> frozenset[int]:
        return frozenset(axis for value in values for axis in self._axes.get(value, ()))

    def _own_axes(self, op: ir.OpView) -> frozenset[int]:
        """Each position along the hidden axes writes, even what does not depend on it."""
        return frozenset(range(len(self.hidden)) if isinstance(op, tile.AccessOp) else ())

    def _type(self, value: ir.Value, axes: frozenset[int], seen: Sequence[Extent]) -> ir.Type:
        return with_shape(value.type, (*(self._extents[axis] for axis in sorted(axes)), *seen))

    def _reveal(self, value: Value, handle: ir.Value) -> Value:
        own, sizes = sorted(self._axes_of([handle])), (*self.hidden, *value.sizes)
        value = replace(value, sizes=(*(self.hidden[axis] for axis in own), *value.sizes))
        return shapes.spread(value, [*own, *range(len(self.hidden), len(sizes))], sizes)

    def _spread(self, ops: Sequence[ir.OpView]) -> bool:
        """Whether a value turns out to need more of the hidden axes."""
        has_grown = False
        for op in ops:
            flows = [([v], to) for v, to in _joins(op)] or [(list(op.operands), _made_by(op))]
            for sources, targets in flows:
                axes = self._axes_of([*sources, *targets]) | self._own_axes(op)
                for target in (target for target in targets if self._axes_of([target]) != axes):
                    self._axes[target], has_grown = axes, True
        return has_grown

    def _check(self, op: ir.OpView) -> None:
        if isinstance(op, tile.DotOp):
            if op.rhs in self._axes or shape_of(op.tile.type)[:-1] != (1,):
                raise Unbatchable
            if not self._can_be_rows:
                raise Unbatchable(but_one=True)
        elif _passes_values_on(op):
            if self._axes_of(list(op.operands)[: len(op.operands) - len(_joins(op))]):
                raise Unbatchable  # The iterations of a loop differ from one position to the next.
        elif isinstance(op.parent.opview, tile.CustomCombinerOp) or (
            batched(op, 1) is None and not isinstance(op, tile.RestrideOp | tile.AccessOp)
        ):
            raise Unbatchable

    def _rewrite(self, op: ir.OpView) -> None:
        axes = self._axes_of(op.operands) | self._own_axes(op)
        wanted = dict.fromkeys(range(len(op.operands)), axes)
        if _passes_values_on(op):
            joins = enumerate(_joins(op), len(op.operands) - len(_joins(op)))
            wanted = {position: self._axes_of(joined) for position, (_, joined) in joins}
        elif isinstance(op, tile.DotOp):
            del wanted[1]
        for position, own in wanted.items():
            op.operands[position] = self._lifted(op.operands[position], own)
        for name, value in (batched(op, len(axes)) or {}).items():
            op.attributes[name] = to_attribute(value)
        if isinstance(op, tile.RestrideOp):  # Its strides depend on the sizes of the new axes.
            outer = row_major(tile.array_shape(op.source.type))[: len(axes)]
            op.attributes["strides"] = to_attribute([*outer, *op.strides])
        elif isinstance(op, tile.DotOp):
            self._axes[_stack_rows(op)] = axes

    def _lifted(self, value: ir.Value, axes: frozenset[int]) -> ir.Value:
        if (own := self._axes_of([value])) == axes:
            return value
        seen = shape_of(value.type)[len(own) :]
        places = [*map(sorted(axes).index, sorted(own)), *range(len(axes), len(axes) + len(seen))]
        return create(
            tile.BroadcastOp, [self._type(value, axes, seen)], [value], axes=places
        ).result


def walk(ops: Iterable[ir.OpView]) -> Iterator[ir.OpView]:
    """Each op, and then those inside it."""
    for op in ops:
        yield op
        for region in op.regions:
            for block in region.blocks:
                yield from walk(block.operations)


def _only_picks_scalars(op: ir.OpView) -> bool:
    """Whether it is a branch such as `and` makes, whose sides can both run at little cost."""

    def is_trivial(part: ir.OpView) -> bool:
        is_plain = isinstance(part, scf.IfOp | scf.YieldOp) or is_elementwise(part)
        return (
            is_plain and effects(part) == Effect.NONE and not any(map(shape_of, part.results.types))
        )

    return isinstance(op, scf.IfOp) and len(op.results) > 0 and all(map(is_trivial, walk([op])))


def _select_instead(branch: scf.IfOp, values: Sequence[Value]) -> list[Value]:
    """Rows that take different sides can then share a tile. Gives what `values` have become."""
    ends = [terminator(block) for block in blocks_of(branch)]
    for op in [op for block in blocks_of(branch) for op in block.operations if op not in ends]:
        op.move_before(branch)
    for result, *sides in zip(branch.results, *(end.operands for end in ends), strict=True):
        with ir.InsertionPoint(branch), branch.location:
            chosen = emit("arith.select", result.type, branch.condition, *sides)
        result.replace_all_uses_with(chosen)
        values = [
            replace(v, definition=(chosen, own[1]))
            if (own := v.definition) and own[0] == result
            else v
            for v in values
        ]
    branch.erase()
    return list(values)


def _has_regions_of_tiles(op: ir.OpView) -> bool:
    """Whether its regions see the axes of its operands. A combiner's see one element."""
    is_ours = isinstance(op, tile.TileOp) and not isinstance(op, tile.CustomCombinerOp)
    return is_ours and len(op.regions) > 0


def _made_by(op: ir.OpView) -> list[ir.Value]:
    blocks = blocks_of(op) if _has_regions_of_tiles(op) else []
    return [*op.results, *(argument for block in blocks for argument in block.arguments)]


def _passes_values_on(op: ir.OpView) -> bool:
    if isinstance(op, tile.YieldOp):
        return _has_regions_of_tiles(op.parent.opview)
    return isinstance(op, _CONTROL)


def _values_of(op: ir.OpView) -> list[ir.Value]:
    return [*op.operands, *(values[0] for _, values in _joins(op))]


def _joins(op: ir.OpView) -> list[tuple[ir.Value, list[ir.Value]]]:
    """Each value that a control op passes on, and the values of the variable that it goes to."""
    if not _passes_values_on(op):
        return []
    if isinstance(op, tile.YieldOp):
        return [(passed, [op.parent.results[0]]) for passed in op.operands]
    owner = op if isinstance(op, scf.ForOp | scf.WhileOp) else op.parent.opview
    count = len(owner.results)
    blocks = [] if isinstance(owner, scf.IfOp) else [r.blocks[0] for r in owner.regions]
    lists = [op.operands, owner.results, *(block.arguments for block in blocks)]
    columns = zip(*(list(values)[len(values) - count :] for values in lists), strict=True)
    return [(passed, joined) for passed, *joined in columns]


def _stack_rows(dot: tile.DotOp) -> ir.Value:
    """Many dots of one row each, by one matrix, are a single dot."""

    def reshaped(value: ir.Value, shape: Sequence[Extent]) -> ir.Value:
        source = value  # The passes must see that an operand is a load, or a constant.
        while isinstance(source.owner, tile.BroadcastOp) and shape_of(source.type) != shape:
            source = source.owner.source
        if shape_of(source.type) == shape:
            return source
        if not shape_of(source.type):
            return create(
                tile.BroadcastOp, [with_shape(value.type, shape)], [source], axes=[]
            ).result
        return create(tile.ReshapeOp, [with_shape(value.type, shape)], [value]).result

    lhs, start = (reshaped(v, shape_of(v.type)[::2]) for v in (dot.lhs, dot.accumulator))
    attributes = {name: dot.attributes[name] for name in dot.attributes}
    product = create(tile.DotOp, [start.type], [lhs, dot.rhs, start], **attributes).result
    dot.tile.replace_all_uses_with(result := reshaped(product, shape_of(dot.tile.type)))
    dot.erase()
    return result
