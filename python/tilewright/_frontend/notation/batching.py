"""Giving a body's ops the axes that it does not see.

The body is traced on tiles that lack those axes. Afterwards, each op that depends on such a tile
gets them in front of its own, so one program can work on many rows at once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilewright import _builder as build
from tilewright._builder import Value, shapes
from tilewright._builder.values import Sizes
from tilewright._core.mlir import ir, scf
from tilewright._dialects import tile
from tilewright._dialects.attributes import from_attribute, to_attribute
from tilewright._dialects.declare import create
from tilewright._dialects.types import Extent, shape_of, with_shape

_LANE_WISE = (tile.LibdeviceOp, tile.InlineAsmOp, tile.MaskOp, tile.FillOp, tile.MergeOp)
_ALONG_AN_AXIS = (tile.CombinerOp, tile.CustomCombinerOp, tile.GatherOp)
_CONTROL = (scf.ForOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp)
_MOVES = (tile.BroadcastOp, tile.TransposeOp, tile.ReshapeOp)


class Unbatchable(BaseException):
    """The body needs a program for each position along the hidden axes."""

    def __init__(self, *, but_one: bool = False) -> None:
        self.but_one = but_one
        """Whether one of those axes can still be the rows of its dots."""


class Batch:
    """The ops that the current block gets from now on, and the tiles that have `hidden` axes."""

    def __init__(self, hidden: Sizes, *, suits_dots: bool = True) -> None:
        self.hidden, self._can_be_rows = hidden, suits_dots and len(hidden) == 1
        self._extents: tuple[Extent, ...] = tuple(map(build.declare_axis, hidden))
        self._start = build.current().emit("tile.barrier")
        self.block = self._start.operation.block
        self._batched: set[ir.Value] = set()
        self._given: set[ir.Value] = set()

    def hide(self, value: Value) -> Value:
        """`value`, which was made earlier and has the hidden axes in front, without them."""
        if not self.hidden:
            return value
        self._batched.add(value.handle)
        self._given.add(value.handle)
        ragged = value.ragged - set(self.hidden)
        return replace(value, sizes=value.sizes[len(self.hidden) :], ragged=ragged)

    def ops(self) -> list[ir.OpView]:
        ops = list(self.block.operations)
        return list(walk(ops[ops.index(self._start) + 1 :]))

    def finish(self, results: Sequence[Value]) -> list[Value]:
        """Rewrite the ops. Gives `results` with the hidden axes in front."""
        handles, ops = [result.handle for result in results], self.ops()
        self._start.erase()
        while self._spread(ops):
            pass
        ops = [op for op in ops if not self._batched.isdisjoint(_values_of(op))]
        for op in ops:
            self._check(op)
        for value in self._batched - self._given:
            value.set_type(with_shape(value.type, (*self._extents, *shape_of(value.type))))
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                self._rewrite(op)
        return [self._reveal(*pair) for pair in zip(results, handles, strict=True)]

    def _reveal(self, value: Value, handle: ir.Value) -> Value:
        sizes = (*self.hidden, *value.sizes)
        if handle in self._batched:
            return replace(value, sizes=sizes)
        return shapes.spread(value, range(len(self.hidden), len(sizes)), sizes)

    def _spread(self, ops: Sequence[ir.OpView]) -> bool:
        """Whether more values turn out to need the hidden axes."""
        batched, known = self._batched, len(self._batched)
        for op in ops:
            if isinstance(op, _CONTROL):
                for value, joined in _joins(op):
                    if not batched.isdisjoint((value, *joined)):
                        batched.update(joined)
            elif not batched.isdisjoint(op.operands):
                batched.update(op.results)
        return len(batched) > known

    def _check(self, op: ir.OpView) -> None:
        batched = self._batched
        if isinstance(op, tile.DotOp):
            if op.rhs in batched or shape_of(op.tile.type)[:-1] != (1,):
                raise Unbatchable
            if not self._can_be_rows:
                raise Unbatchable(but_one=True)
        elif isinstance(op, _CONTROL):
            decisive = len(op.operands) - len(_joins(op))
            if not batched.isdisjoint(list(op.operands)[:decisive]):
                raise Unbatchable
        elif isinstance(op.parent.opview, tile.CustomCombinerOp) or not (
            op.name.startswith(("arith.", "math."))
            or isinstance(op, (*_LANE_WISE, *_ALONG_AN_AXIS, *_MOVES, tile.AssertOp))
        ):
            raise Unbatchable

    def _rewrite(self, op: ir.OpView) -> None:
        count = len(self.hidden)
        wanted: Sequence[int] = range(len(op.operands))
        if isinstance(op, _CONTROL):
            joins = enumerate(_joins(op), len(op.operands) - len(_joins(op)))
            wanted = [at for at, (_, joined) in joins if joined[0] in self._batched]
        elif isinstance(op, tile.DotOp):
            wanted = 0, 2
        for position in wanted:
            op.operands[position] = self._lifted(op.operands[position])
        if isinstance(op, _ALONG_AN_AXIS):
            op.attributes["axis"] = to_attribute(op.axis.value + count)
        elif isinstance(op, tile.BroadcastOp | tile.TransposeOp):
            name = "axes" if isinstance(op, tile.BroadcastOp) else "order"
            moved = (axis + count for axis in from_attribute(op.attributes[name]))
            op.attributes[name] = to_attribute([*range(count), *moved])
        elif isinstance(op, tile.DotOp):
            self._batched.add(_stack_rows(op))

    def _lifted(self, value: ir.Value) -> ir.Value:
        if value in self._batched:
            return value
        shape = (*self._extents, *shape_of(value.type))
        axes = list(range(len(self.hidden), len(shape)))
        return create(tile.BroadcastOp, [with_shape(value.type, shape)], [value], axes=axes).result


def batched(
    hidden: Sizes, function: Callable[..., Sequence[Any]], values: Sequence[Value]
) -> list[Value]:
    """`function(*values)` at each position along the leading axes. It may raise `Unbatchable`."""
    batch = Batch(hidden)
    results = function(*map(batch.hide, values))
    return batch.finish([shapes.strong(build.as_value(result)) for result in results])


def walk(ops: Iterable[ir.OpView]) -> Iterator[ir.OpView]:
    """Each op, and then those inside it."""
    for op in ops:
        yield op
        for region in op.regions:
            for block in region.blocks:
                yield from walk(block.operations)


def _values_of(op: ir.OpView) -> list[ir.Value]:
    joined = [values[0] for _, values in _joins(op)] if isinstance(op, _CONTROL) else []
    return [*op.operands, *joined]


def _joins(op: ir.OpView) -> list[tuple[ir.Value, list[ir.Value]]]:
    """Each value that a control op passes on, and the values of the variable that it goes to."""
    owner = op if isinstance(op, scf.ForOp | scf.WhileOp) else op.parent.opview
    count = len(owner.results)
    blocks = [] if isinstance(owner, scf.IfOp) else [r.blocks[0] for r in owner.regions]
    lists = [op.operands, owner.results, *(block.arguments for block in blocks)]
    columns = zip(*(list(values)[len(values) - count :] for values in lists), strict=True)
    return [(passed, joined) for passed, *joined in columns]


def _stack_rows(dot: tile.DotOp) -> ir.Value:
    """Many dots of one row each, by one matrix, are a single dot."""

    def reshaped(value: ir.Value, shape: Sequence[Extent]) -> ir.Value:
        return create(tile.ReshapeOp, [with_shape(value.type, shape)], [value]).result

    lhs, start = (reshaped(v, shape_of(v.type)[::2]) for v in (dot.lhs, dot.accumulator))
    attributes = {name: dot.attributes[name] for name in dot.attributes}
    product = create(tile.DotOp, [start.type], [lhs, dot.rhs, start], **attributes).result
    dot.tile.replace_all_uses_with(result := reshaped(product, shape_of(dot.tile.type)))
    dot.erase()
    return result
