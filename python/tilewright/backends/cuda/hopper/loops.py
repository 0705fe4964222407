"""A consumer whose loops keep the tensor cores busy.

Dots that only accumulate start before the last iteration's are waited for. With work between the
dots, an iteration's last ones start with the next one's first, if the registers hold all results.
"""

from collections.abc import Callable, Hashable

from tilewright.analysis.ranges import Ranges
from tilewright.backends.cuda.hopper.consumer import Consumer, Lease, awaited
from tilewright.backends.cuda.hopper.overlap import Rotation, is_chain
from tilewright.backends.cuda.hopper.producer import SlotCounter
from tilewright.backends.cuda.hopper.registers import spare_registers
from tilewright.backends.cuda.hopper.roles import Values, arrive, index, plus, wait
from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import apply, compare


class PipelinedConsumer(Consumer):
    def counted_in(self, op: ir.OpView) -> list[Hashable]:
        return [*super().counted_in(op), self.plan.turns]

    def control(self, op: scf.ForOp | scf.IfOp) -> None:
        views = {value for value, _ in self.plan.channels.views.keys() - self.plan.channels.read}
        tiles = [self.plan.alternated] if self.plan.alternated else []
        is_loop = isinstance(op, scf.ForOp)
        has_turn = op.parent.opview in tiles and bool(self.plan.channels.inside(op))
        if has_turn:
            self._await_turn()
        if op in tiles:
            self._alternate(op)
        elif is_loop and is_chain(op, views.__contains__):
            self._chain(op, passes_turn=has_turn)  # As soon as its last dot has started.
        else:
            if is_loop and (rotation := self._rotation(op)):
                self._rotate(op, rotation)
            else:
                self.copy_control(op)
            if has_turn:
                self._pass_turn()
        if (stream_k := self.plan.stream_k) and is_loop and op.body == stream_k.body:
            results = list(op.results)[: len(stream_k.sums)]
            sums = self.gather(results, op, range(len(results)))
            self.bind(results, stream_k.exchange(sums, self.get, self.group))

    def _rotation(self, loop: scf.ForOp) -> Rotation | None:
        if "tt.num_stages" in loop.attributes:  # Peeling marks a loop that runs once or twice.
            return None
        if (rotation := Rotation.of(loop)) is None:
            return None
        late = set(rotation.deferred.values())
        # A tile that early and late dots both read takes two slots, and loading ahead a third.
        batches = self.plan.channels.batches[loop.body]
        is_tight = any(b.channel.slots < 3 and b.users & late and b.users - late for b in batches)
        # A computed operand has one buffer, so its dot cannot run an iteration late.
        is_possible = not is_tight and late.isdisjoint(self.plan.computed)
        has_room = spare_registers(loop, self.plan.rows, self.plan.groups) >= 0
        return rotation if is_possible and has_room else None

    def _await_turn(self) -> None:
        """The consumers' barriers are a ring, and the first starts as if it had been passed to."""
        place = apply("arith.muli", self.advance(self.plan.turns), index(self.plan.consumers))
        wait(self.plan.turns.barriers, plus(place, self.number), lag=int(self.number == 0))

    def _pass_turn(self) -> None:
        arrive(self.plan.turns.barriers, index(self.number + 1))

    def _alternate(self, loop: scf.ForOp) -> None:
        """Do every other tile. For the rest, only count the slots that they take."""

        def own() -> Values:
            self.block(loop.body)
            return []

        def skipped() -> Values:
            counter = SlotCounter(self.plan)
            counter.values, counter.counts = dict(self.values), self.counts
            counter.block(loop.body)
            self.counts = counter.counts
            return []

        def iterate(tile: ir.Value, variables: Values) -> Values:
            self.values[loop.induction_variable, None] = tile
            is_own = compare("eq", variables[0], index(self.number))
            self.branch(is_own, self.counted_in(loop), own, skipped)
            return [apply("arith.xori", variables[0], index(1))]

        self.loop(self.bounds(loop), [index(0)], self.counted_in(loop), iterate)

    def _chain(self, loop: scf.ForOp, *, passes_turn: bool) -> None:
        """Each iteration starts its dots, and only then waits for those of the one before."""
        every, end = range(len(loop.results)), rewriting.terminator(loop.body)
        totals = [at for at in every if isinstance(end.operands[at].owner, tile.DotOp)]
        dots = {op for op in loop.body.operations if isinstance(op, tile.DotOp)}
        started = sum(len(self.shares_of(dot)) for dot in dots)
        start, stop, step = self.bounds(loop)
        inits = self.gather(list(loop.operands)[3:], loop, every)

        def finish(values: Values, pending: int, lag: int) -> Values:
            """Wait for the dots of the iteration `lag` behind the counts, and free its slots."""
            finished = awaited([values[at] for at in totals], pending)
            for at, total in zip(totals, finished, strict=True):
                values[at] = total
            for batch in self.plan.channels.batches[loop.body]:
                if batch.users <= dots:
                    arrive(batch.channel.free, plus(self.counts[batch.channel], -lag))
            return values

        def iterate(counter: ir.Value, variables: Values, *, is_first: bool = False) -> Values:
            self.values[loop.induction_variable, None] = counter
            self.bind(loop.inner_iter_args, variables)
            with self.leasing(loop.body):
                self.run(list(loop.body.operations)[:-1])
            self.flights.clear()
            nexts = self.gather(end.operands, loop, every)
            return nexts if is_first else finish(nexts, pending=started, lag=2)

        def run() -> Values:
            # On its own, the first iteration need not clear the accumulators, and then add to them.
            first = iterate(start, inits, is_first=True)
            rest = [apply("arith.addi", start, step), stop, step]
            last = self.loop(rest, first, self.counted_in(loop), iterate)
            return finish(passing(last), pending=0, lag=1)

        def passing(values: Values) -> Values:
            if passes_turn:
                self._pass_turn()
            return values

        self._unless_empty(loop, run, lambda: passing(inits))

    def _unless_empty(
        self, loop: scf.ForOp, run: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> None:
        ranges, (start, stop, _) = Ranges(), self.bounds(loop)
        if ranges.of(loop.lowerBound).high < ranges.of(loop.upperBound).low:
            self.bind(loop.results, run())
        else:
            runs = compare("slt", start, stop)
            self.bind(loop.results, self.branch(runs, self.counted_in(loop), run, otherwise))

    def _rotate(self, loop: scf.ForOp, rotation: Rotation) -> None:
        """A deferred dot's variable holds its accumulator, and its left operand is carried too."""
        count, counted = len(loop.results), self.counted_in(loop)
        start, stop, step = self.bounds(loop)
        inits = self.gather(list(loop.operands)[3:], loop, range(count))

        def run() -> Values:
            first = self._iterate(loop, rotation, start, inits, is_first=True)
            rest = [apply("arith.addi", start, step), stop, step]
            last = self.loop(
                rest, first, counted, lambda *state: self._iterate(loop, rotation, *state)
            )
            self.bind(loop.inner_iter_args, last[:count])
            self._start_deferred(loop, rotation, last[count:], lag=1)
            self.settle()
            return self.gather(loop.inner_iter_args, loop, range(count))

        self._unless_empty(loop, run, lambda: inits)

    def _iterate(
        self,
        loop: scf.ForOp,
        rotation: Rotation,
        counter: ir.Value,
        state: Values,
        *,
        is_first: bool = False,
    ) -> Values:
        count, end = len(loop.results), rewriting.terminator(loop.body)
        self.values[loop.induction_variable, None] = counter
        self.bind(loop.inner_iter_args, state[:count])
        # Two groups fall out of step by themselves. More do better when they are made to.
        takes_turns = not is_first and self.plan.groups > 2
        with self.leasing(loop.body):
            if takes_turns:
                self._await_turn()
            self.run(rotation.head)
            if not is_first:
                self._start_deferred(loop, rotation, state[count:], lag=2)
            if takes_turns:
                self._pass_turn()
            self.run(rotation.body)
            self.settle()
            self.run(rotation.tail)
        deferred = rotation.deferred
        nexts = [
            deferred[at].accumulator if at in deferred else v for at, v in enumerate(end.operands)
        ]
        fragments = [self.left_of(dot) for dot in deferred.values()]
        return [*self.gather(nexts, loop, range(count)), *(f for f in fragments if f is not None)]

    def _start_deferred(
        self, loop: scf.ForOp, rotation: Rotation, fragments: Values, lag: int
    ) -> None:
        """On the slots that lie `lag` behind the counts."""
        own, waiting, dots = dict(self.leases), iter(fragments), set(rotation.deferred.values())
        for batch in self.plan.channels.batches[loop.body]:
            count = plus(self.counts[batch.channel], -lag)
            self.leases[batch] = Lease(batch, count, dots & batch.users, not batch.users <= dots)
        for at, dot in rotation.deferred.items():
            uses = self.plan.dots[dot]
            variable = loop.inner_iter_args[at], uses.result[1]
            fragment = None if self.plan.reads_left(dot) else next(waiting)
            with dot.location:
                self.start(dot, variable, fragment, self.get(*variable))
        self.leases = own
