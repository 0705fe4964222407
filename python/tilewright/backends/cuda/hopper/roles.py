"""What the producer and the consumers share: each is a copy of the program, with its own part."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from tilewright.backends.cuda.hopper.channels import Box
from tilewright.backends.cuda.hopper.plan import Plan
from tilewright.backends.cuda.hopper.rows import Use
from tilewright.core.mlir import ir, scf
from tilewright.ir import building, pipe, rewriting
from tilewright.ir.building import apply, filled
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import integer, shape_of, with_shape

Values: TypeAlias = list[ir.Value]


class Role:
    """Builds a partition at the current insertion point.

    Each partition counts how often each channel has been filled, which gives the slot and the
    phase. The counts are carried through the loops and branches that fill it.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.values: dict[Use, ir.Value] = {}
        self.counts: dict[Hashable, ir.Value] = dict.fromkeys(
            [*plan.channels.all.values(), plan.turns], index(0)
        )

    def block(self, block: ir.Block) -> None:
        raise NotImplementedError

    def axis_of(self, value: ir.Value) -> int | None:
        """For a value that a loop or a branch gives, the axis that runs along the rows."""
        return self.plan.rows.of(value)

    def has(self, value: ir.Value) -> bool:
        """Whether this role needs a result of a loop or a branch."""
        return True

    def get(self, value: ir.Value, axis: int | None = None) -> ir.Value:
        return self.values.get((value, axis), value)

    def counted_in(self, op: ir.OpView) -> list[Hashable]:
        return list(self.plan.channels.inside(op))

    def copy(self, op: ir.OpView, operands: Values) -> ir.OpView:
        """Its regions may use scalars from outside."""
        copy = building.clone(op, dict(enumerate(operands)))
        for inner in rewriting.walk(copy) if len(op.regions) else ():
            for position, operand in enumerate(inner.operands):
                inner.operands[position] = self.values.get((operand, None), operand)
        return copy

    def copy_control(self, op: scf.ForOp | scf.IfOp) -> None:
        kept = [at for at, result in enumerate(op.results) if self.has(result)]

        def run(block: ir.Block) -> Values:
            self.block(block)
            return self.gather([rewriting.terminator(block).operands[at] for at in kept], op, kept)

        def iterate(counter: ir.Value, variables: Values) -> Values:
            self.values[op.induction_variable, None] = counter
            self.bind([op.inner_iter_args[at] for at in kept], variables)
            return run(op.body)

        if isinstance(op, scf.ForOp):
            inits = self.gather([op.operands[3 + at] for at in kept], op, kept)
            results = self.loop(self.bounds(op), inits, self.counted_in(op), iterate)
        else:
            sides = [lambda block=block: run(block) for block in rewriting.blocks_of(op)]
            results = self.branch(self.get(op.condition), self.counted_in(op), *sides)
        self.bind([op.results[at] for at in kept], results)

    def bounds(self, loop: scf.ForOp) -> Values:
        return [self.get(bound) for bound in list(loop.operands)[:3]]

    def gather(self, values: Sequence[ir.Value], op: ir.OpView, positions: Sequence[int]) -> Values:
        """The values that go into these results of a loop or a branch."""
        axes = [self.axis_of(op.results[at]) for at in positions]
        return [self.get(value, axis) for value, axis in zip(values, axes, strict=True)]

    def bind(self, originals: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for original, value in zip(originals, values, strict=True):
            self.values[original, self.axis_of(original)] = value

    def loop(
        self,
        bounds: Values,
        inits: Values,
        counted: Sequence[Hashable],
        body: Callable[[ir.Value, Values], Values],
    ) -> Values:
        loop = scf.ForOp(*bounds, [*inits, *(self.counts[key] for key in counted)])
        with ir.InsertionPoint(loop.body):
            variables = self._take_counts(list(loop.inner_iter_args), counted)
            nexts = body(loop.induction_variable, variables)
            scf.YieldOp([*nexts, *(self.counts[key] for key in counted)])
        return self._take_counts(list(loop.results), counted)

    def branch(
        self,
        condition: ir.Value,
        counted: Sequence[Hashable],
        then: Callable[[], Values],
        otherwise: Callable[[], Values] = list,
    ) -> Values:
        before, draft = dict(self.counts), scf.IfOp(condition, has_else=True)
        for block, side in ((draft.then_block, then), (draft.else_block, otherwise)):
            self.counts = dict(before)
            with ir.InsertionPoint(block):
                end = scf.YieldOp([*side(), *(self.counts[key] for key in counted)])
        # Only now are the types of its results known.
        branch = ir.Operation.create(
            "scf.if", [v.type for v in end.operands], [condition], regions=2
        )
        for old, new in zip(draft.regions, branch.regions, strict=True):
            old.blocks[0].append_to(new)
        draft.erase()
        self.counts = before
        return self._take_counts(list(branch.results), counted)

    def _take_counts(self, values: Values, counted: Sequence[Hashable]) -> Values:
        own = len(values) - len(counted)
        self.counts.update(zip(counted, values[own:], strict=True))
        return values[:own]

    def advance(self, key: Hashable) -> ir.Value:
        """Count one more, and give the count before."""
        count, self.counts[key] = self.counts[key], plus(self.counts[key], 1)
        return count

    def corner(self, op: ir.OpView, box: Box, group: int) -> Values:
        """Of one group's share of what `op` copies."""
        corner = [self.get(value) for value in op.corner]
        return [*map(plus, corner, box.start(group, self.plan.groups))]


def index(number: int) -> ir.Value:
    return constant(integer(32), number)


def plus(value: ir.Value, number: int) -> ir.Value:
    return apply("arith.addi", value, filled(value, number)) if number else value


def slot_of(count: ir.Value, slots: int) -> ir.Value:
    return apply("arith.remui", count, index(slots))


def wait(barriers: ir.Value, count: ir.Value, *, lag: int = 0) -> None:
    """For the phase of a ring's barrier that belongs to `count`, or for `lag` phases earlier."""
    slots = barriers.type.slots
    lap = plus(apply("arith.divui", count, index(slots)), lag)
    create(pipe.WaitOp, [], [barriers, slot_of(count, slots), apply("arith.andi", lap, index(1))])


def arrive(barriers: ir.Value, count: ir.Value) -> None:
    always = constant(integer(1), 1)
    create(pipe.ArriveOp, [], [barriers, slot_of(count, barriers.type.slots), always])


def buffer(ring: ir.Value, count: ir.Value, *, is_transposed: bool = False) -> ir.Value:
    held = ring.type.tile_type
    type = pipe.BufferType.of(
        with_shape(held, shape_of(held)[:: -1 if is_transposed else 1]), is_transposed
    )
    return create(pipe.SlotOp, [type], [ring, slot_of(count, ring.type.slots)]).result
