"""Going back through a loop over a range.

An iteration needs the variables that it started with, and their cotangents at its end. Where the
host knows how many iterations there are, both go through tapes, and then each gradient is a loop of
its own, which can spread over other axes than the forward does. Slicing drops what is not needed:
a loop that only adds up reads no tape.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import arithmetic, filled
from tilewright.ir.constants import constant_value
from tilewright.ir.terms import Term
from tilewright.ir.types import dtype_of, integer, is_tile
from tilewright.passes.differentiate.joint import Joint, Slot, can_hold, is_known_to_host
from tilewright.passes.differentiate.products import Product
from tilewright.passes.differentiate.reverse import Sweep

Values: TypeAlias = list[ir.Value]


def through_loop(joint: Joint, outer: Sweep, loop: scf.ForOp) -> None:
    ends = [*map(outer.take, loop.results)]
    writes = rewriting.walk(loop, tile.StoreOp | tile.AtomicOp)
    if any(ends) or any(write.tile in outer.active for write in writes):
        _Reversal(joint, outer, loop).run(ends)


class _Reversal:
    def __init__(self, joint: Joint, outer: Sweep, loop: scf.ForOp) -> None:
        self.joint, self.outer, self.loop = joint, outer, loop
        self.start, stop, self.step, *self.inits = loop.operands
        span = arithmetic("maxsi", arithmetic("subi", stop, self.start), 0)
        self.count = span if constant_value(self.step) == 1 else building.ceil_div(span, self.step)
        size = symbolic.maximum(joint.size(stop) - joint.size(self.start), 0)
        self.length = symbolic.ceil_div(size, joint.size(self.step))
        self.is_taped = (
            isinstance(loop.parent.opview, tile.GridOp)
            and is_known_to_host(self.length)
            and all(can_hold(joint, result) for result in loop.results)
        )
        self.tapes = [self._tape(variable) for variable in loop.inner_iter_args if self.is_taped]
        self.carried = [at for at, result in enumerate(loop.results) if self._is_active(result)]
        used = dict.fromkeys(x for op in rewriting.walk(loop) for x in op.operands)
        self.captured = [
            x for x in used if self._is_active(x) and not rewriting.is_defined_in(x, loop)
        ]

    def run(self, ends: Sequence[Product | None]) -> None:
        outer, results = self.outer, self.loop.results
        if all(map(self._only_adds, self.carried)):
            for at in self.carried:
                outer.add(self.inits[at], ends[at])
            self._accumulate(lambda _: [ends[at] for at in self.carried])
            return
        lasts = [outer.built(ends[at], results[at]) for at in self.carried]
        tapes = [Slot(self.joint, "tape", x, self.length) for x in lasts if self.is_taped]
        totals = [] if self.is_taped else self._zeros()

        def iterate(number: ir.Value, variables: Values) -> Values:
            cotangents, so_far = variables[: len(lasts)], variables[len(lasts) :]
            for tape, cotangent in zip(tapes, cotangents, strict=False):
                self.joint.tapes.append(tape.store(cotangent, number))
            sweep, states = self._pull(number, [*map(Product.of, cotangents)], writes=not tapes)
            earlier = [sweep.built(sweep.take(states[at]), states[at]) for at in self.carried]
            return [*earlier, *self._added(sweep, so_far)]

        finals = self._backwards([*lasts, *totals], iterate)
        targets = [*(self.inits[at] for at in self.carried), *self.captured]
        for value, cotangent in zip(targets, finals, strict=False):
            outer.add(value, Product.of(cotangent))
        if tapes:
            self._accumulate(lambda number: [Product.of(tape.load(number)) for tape in tapes])

    def _accumulate(self, cotangents: Callable[[ir.Value], Sequence[Product | None]]) -> None:
        """The gradients of what the body takes from outside, and of the arrays that it reads."""

        def iterate(number: ir.Value, so_far: Values) -> Values:
            return self._added(self._pull(number, cotangents(number), writes=True)[0], so_far)

        for value, total in zip(
            self.captured, self._backwards(self._zeros(), iterate), strict=True
        ):
            self.outer.add(value, Product.of(total))

    def _zeros(self) -> Values:
        return [self.outer.built(None, value) for value in self.captured]

    def _added(self, sweep: Sweep, totals: Values) -> Values:
        pairs = zip(self.captured, totals, strict=False)
        return [(Term(total) + Term(sweep.built(sweep.take(x), x))).value for x, total in pairs]

    def _pull(
        self, number: ir.Value, cotangents: Sequence[Product | None], *, writes: bool
    ) -> tuple[Sweep, Values]:
        """Run one iteration again, and go back through it. Give also its first variables."""
        states = [tape.load(number) for tape in self.tapes] or self._replay(number)
        sweep = self.outer.nested(writes=writes)
        sweep.active.values.update(states[at] for at in self.carried)
        ops, nexts = self._iteration(number, states)
        sweep.active.follow(ops)
        for at, cotangent in zip(self.carried, cotangents, strict=True):
            sweep.add(nexts[at], cotangent)
        sweep.run(ops)
        return sweep, states

    def _replay(self, count: ir.Value) -> Values:
        """The variables after so many iterations."""
        return _loop(count, self.inits, lambda *given: self._iteration(*given)[1])

    def _iteration(self, number: ir.Value, states: Values) -> tuple[list[ir.OpView], Values]:
        counter = arithmetic("addi", arithmetic("muli", number, self.step), self.start)
        return building.inline(self.loop.regions[0], [counter, *states])

    def _backwards(self, inits: Values, iterate: Callable[[ir.Value, Values], Values]) -> Values:
        last = arithmetic("subi", self.count, 1)
        return _loop(self.count, inits, lambda at, xs: iterate(arithmetic("subi", last, at), xs))

    def _tape(self, variable: ir.Value) -> Slot:
        """It is filled by a loop of its own, since the forward's must stay as it is."""
        tape, at = Slot(self.joint, "tape", variable, self.length), variable.arg_number - 1

        def iterate(number: ir.Value, states: Values) -> Values:
            self.joint.tapes.append(tape.store(states[at], number))
            return self._iteration(number, states)[1]

        _loop(self.count, self.inits, iterate)
        return tape

    def _is_active(self, value: ir.Value) -> bool:
        return value in self.outer.active and is_tile(value.type) and dtype_of(value.type).is_float

    def _only_adds(self, at: int) -> bool:
        """Whether a variable goes to the end of the body through additions, and nowhere else."""
        value = self.loop.inner_iter_args[at]
        while len(uses := list(value.uses)) == 1:
            user, position = uses[0].owner, uses[0].operand_number
            if user == rewriting.terminator(self.loop.body):
                return bool(position == at)
            places = {arith.AddFOp: (0, 1), arith.SubFOp: (0,), tile.DotOp: (2,)}.get(
                type(user), ()
            )
            if position not in places or user.operation.block != self.loop.body:
                return False
            value = user.result
        return False


def _loop(count: ir.Value, inits: Values, iterate: Callable[[ir.Value, Values], Values]) -> Values:
    loop = scf.ForOp(filled(integer(64), 0), count, filled(integer(64), 1), inits)
    with ir.InsertionPoint(loop.body):
        scf.YieldOp(iterate(loop.induction_variable, list(loop.inner_iter_args)))
    return list(loop.results)
