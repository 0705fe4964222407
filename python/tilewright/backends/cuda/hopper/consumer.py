"""A group of four warps, which does all of a program but its TMA loads, on its share of rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.backends.cuda.hopper.channels import Batch, View, shared
from tilewright.backends.cuda.hopper.legality import check_share, is_sink, refusal
from tilewright.backends.cuda.hopper.plan import Plan
from tilewright.backends.cuda.hopper.roles import Role, Values, arrive, buffer, index, plus, wait
from tilewright.backends.cuda.hopper.rows import Use, has_tiles, uses_of
from tilewright.backends.cuda.hopper.transposes import as_staged, is_staged
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import pipe, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.interface import axes
from tilewright.ir.types import shape_of
from tilewright.passes.remarks import name_of


@dataclass
class Lease:
    """A slot that this consumer reads. It is released when the last of `users` is done."""

    batch: Batch
    count: ir.Value
    users: set[ir.OpView]
    has_arrived: bool = False


@dataclass
class Flight:
    """A dot that has been started."""

    dot: tile.DotOp
    result: Use
    """What it stands for once it has finished."""
    leases: list[Lease]
    fragments: Values = field(default_factory=list)


class Consumer(Role):
    """It starts a dot where the program has it, and waits where the result is first needed."""

    def __init__(self, plan: Plan, number: int) -> None:
        super().__init__(plan)
        self.number = number
        self.group = number % plan.groups
        self.leases: dict[Batch, Lease] = {}
        self.flights: list[Flight] = []

    def program(self) -> None:
        self.block(self.plan.grid.program)
        if self.plan.stores:
            create(pipe.DrainOp)

    def block(self, block: ir.Block) -> None:
        with self.leasing(block):
            self.run(op for op in block.operations if not isinstance(op, scf.YieldOp))
            self.settle()

    @contextmanager
    def leasing(self, block: ir.Block) -> Iterator[None]:
        outer = dict(self.leases)
        for batch in self.plan.channels.batches.get(block, ()):
            self.leases[batch] = Lease(batch, self.advance(batch.channel), set(batch.users))
        yield
        self.leases = outer

    def run(self, ops: Iterable[ir.OpView]) -> None:
        for op in ops:
            with op.location:
                if isinstance(op, tile.DotOp):
                    self._stage_right(op)
                    result = self.plan.dots[op].result
                    self.start(op, result, self.left_of(op), self._accumulator(op))
                elif isinstance(op, scf.ForOp | scf.IfOp):
                    self.settle()
                    for lease in self.leases.values():
                        if op in lease.users:
                            self._take(lease)
                    self.control(op)
                    self._finish(op, self.leases.values())
                else:
                    for loop in self.plan.rows.loops.get(op, [] if has_tiles(op) else [None]):
                        self._compute(op, loop)
                    self._finish(op, self.leases.values())

    def control(self, op: scf.ForOp | scf.IfOp) -> None:
        self.copy_control(op)

    def get(self, value: ir.Value, axis: int | None = None) -> ir.Value:
        for done, flight in enumerate(self.flights, 1):
            if flight.result == (value, axis):
                self.settle(len(self.flights) - done)
                break
        return super().get(value, axis)

    def left_of(self, dot: tile.DotOp) -> ir.Value | None:
        """The left operand, if it comes from registers."""
        if self.plan.reads_left(dot):
            return None
        uses = self.plan.dots[dot]
        columns = shape_of(shared(dot.tile.type, uses.result[1], self.plan.groups))[1]
        type = pipe.FragmentType.of((lhs := self.get(*uses.lhs)).type, columns)
        return create(pipe.PackOp, [type], [lhs]).result

    def start(
        self, dot: tile.DotOp, result: Use, fragment: ir.Value | None, accumulator: ir.Value
    ) -> None:
        for share in self.shares_of(dot):
            lhs = self._buffer(self.plan.dots[dot].lhs, share) if fragment is None else fragment
            operands = [lhs, self._right_of(dot, share), accumulator]
            accumulator = create(pipe.DotOp, [accumulator.type], operands).result
        self.values[result] = accumulator
        leases = [lease for lease in self.leases.values() if dot in lease.users]
        self.flights.append(Flight(dot, result, leases, [] if fragment is None else [fragment]))

    def shares_of(self, dot: tile.DotOp) -> Sequence[int]:
        """Whose operands it multiplies, each in a `pipe.dot` of its own."""
        return range(self.plan.groups) if self.plan.dots[dot].sums_shares else [self.group]

    def settle(self, pending: int = 0) -> None:
        """Wait for all but the last few dots, and release what they have read."""
        done = self.flights[: len(self.flights) - pending]
        del self.flights[: len(done)]
        if done:
            uses = [flight.result for flight in done if flight.result in self.values]
            held = [*(self.values[use] for use in uses), *(v for f in done for v in f.fragments)]
            started = sum(len(self.shares_of(flight.dot)) for flight in self.flights)
            self.values.update(zip(uses, awaited(held, started), strict=False))
        for flight in done:
            self._finish(flight.dot, flight.leases)

    def _stage_right(self, dot: tile.DotOp) -> None:
        """The tensor cores take no right operand from registers, so one that is computed leaves."""
        if dot in self.plan.computed:
            tile_ = self.get(as_staged(dot.rhs)[0])
            # An earlier dot may still be reading the buffer, in any of the group's warps.
            self.settle()
            create(tile.BarrierOp)
            create(pipe.WriteOp, [], [buffer(self._operand_ring(dot), index(0)), tile_])

    def _right_of(self, dot: tile.DotOp, share: int) -> ir.Value:
        if dot in self.plan.computed:
            return buffer(self._operand_ring(dot), index(0), is_transposed=is_staged(dot.rhs.owner))
        return self._buffer(self.plan.dots[dot].rhs, share)

    def _operand_ring(self, dot: tile.DotOp) -> ir.Value:
        return self.plan.operands[self.plan.computed[dot]][self.number]

    def _accumulator(self, dot: tile.DotOp) -> ir.Value:
        """A dot can add to one that is still in flight, whose result nothing else then sees."""
        use = self.plan.dots[dot].accumulator
        if len(list(dot.accumulator.uses)) == 1 and any(f.result == use for f in self.flights):
            return self.values.pop(use)
        return self.get(*use)

    def _take(self, lease: Lease) -> None:
        if not lease.has_arrived:
            wait(lease.batch.channel.full, lease.count)
            lease.has_arrived = True

    def _finish(self, user: ir.OpView, leases: Iterable[Lease]) -> None:
        for lease in (lease for lease in leases if user in lease.users):
            lease.users.remove(user)
            if not lease.users:
                arrive(lease.batch.channel.free, lease.count)

    def _buffer(self, use: Use, share: int) -> ir.Value:
        view = self.plan.channels.views[use]
        return buffer(*self._slot_of(view, share), is_transposed=view.is_transposed)

    def _slot_of(self, view: View, share: int) -> tuple[ir.Value, ir.Value]:
        """Its ring and its count, once it has arrived."""
        self._take(lease := self.leases[view.batch])
        rings = view.batch.channel.rings[view.position]
        return rings[share % len(rings)], lease.count

    def _compute(self, op: ir.OpView, loop: int | None) -> None:
        """One copy of `op`, in which `loop` runs along this group's rows."""
        if loop is None and self.group and is_sink(op) and not isinstance(op, tile.BarrierOp):
            return  # It concerns no rows, and the first group does it.
        results = list(uses_of(op.results, axes(op).results, loop))
        operands = list(uses_of(op.operands, axes(op).operands, loop))
        types = [shared(value.type, axis, self.plan.groups) for value, axis in results]
        if results and results[0] in self.plan.channels.views:
            if results[0] in self.plan.channels.read:
                _check_layout(op, types, is_read=True)
                read = create(pipe.ReadOp, types, [self._buffer(results[0], self.group)])
                self.values[results[0]] = read.result
        elif isinstance(op, tile.BulkStoreOp):
            self._store(op, operands[1][1])
        elif isinstance(op, arith.ConstantOp):
            _check_layout(op, types)
            self.values[results[0]] = constant(types[0], constant_value(op.result))
        elif not is_staged(op):
            _check_layout(op, types)
            copy = self.copy(op, [self.get(*use) for use in operands])
            for use, value, type in zip(results, copy.results, types, strict=True):
                value.set_type(type)
                is_shifted = isinstance(op, tile.IotaOp) and loop is not None
                self.values[use] = (
                    plus(value, self.group * shape_of(type)[0]) if is_shifted else value
                )

    def _store(self, op: tile.BulkStoreOp, axis: int | None) -> None:
        box, (value, is_transposed) = self.plan.stores[op], as_staged(op.tile)
        if self.plan.channels.views.get((op.tile, axis)):
            value, is_transposed = op.tile, False  # It has been read the right way round.
        tile_ = self.get(value, 1 - axis if is_transposed and axis is not None else axis)
        if view := self.plan.borrowed.get(op):
            self.settle()
            if self.plan.rows.wide:  # The other group reads this share too.
                arrive(self.plan.turns.barriers, count := self.advance(self.plan.turns))
                wait(self.plan.turns.barriers, count)
            slot = self._slot_of(view, self.group)
        else:
            create(pipe.DrainOp)
            rings = self.plan.staging[op]
            slot = rings[self.number % len(rings)], index(0)
        create(pipe.WriteOp, [], [buffer(*slot, is_transposed=is_transposed), tile_])
        corner = self.corner(op, box, self.group)
        create(pipe.StoreOp, [], [self.plan.descriptors[box], buffer(*slot), *corner])
        if view:
            create(pipe.DrainOp)  # The slot goes back to the producer.


def awaited(values: Values, pending: int) -> Values:
    return list(create(pipe.AwaitOp, [v.type for v in values], values, pending=pending).results)


def _check_layout(op: ir.OpView, types: list[ir.Type], *, is_read: bool = False) -> None:
    """A consumer holds every tile as the tensor cores hold a matrix, or a row or column of one."""
    if any(len(shape_of(type)) > 2 for type in types):
        raise refusal(op, f"this {name_of(op)} has a tile of more than two axes")
    for type in types:
        check_share(op, type)
    drops_axes = isinstance(op, tile.ReshapeOp) and len(shape_of(op.source.type)) > 1
    if not is_read and (drops_axes or isinstance(op, tile.TransposeOp)):
        raise refusal(op, f"this {name_of(op)} moves elements between threads")
