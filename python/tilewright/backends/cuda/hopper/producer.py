"""The warp that issues every TMA load."""

from tilewright.backends.cuda.hopper.channels import Batch
from tilewright.backends.cuda.hopper.legality import refusal
from tilewright.backends.cuda.hopper.plan import Plan
from tilewright.backends.cuda.hopper.roles import Role, buffer, slot_of, wait
from tilewright.core.mlir import ir, scf
from tilewright.ir import pipe, rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.types import shape_of


class SlotCounter(Role):
    """It only counts how often the channels are filled, as a consumer does for another's tile."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._needed = _steering(plan.grid)

    def has(self, value: ir.Value) -> bool:
        return value in self._needed

    def axis_of(self, value: ir.Value) -> None:
        return None

    def block(self, block: ir.Block) -> None:
        batches = self.plan.channels.batches.get(block, ())
        for op in block.operations:
            is_needed = not self._needed.isdisjoint(op.results)
            if isinstance(op, scf.ForOp | scf.IfOp):
                if is_needed or self.counted_in(op):
                    with op.location:
                        self.copy_control(op)
            elif is_needed:
                self.bind(op.results, self.copy(op, [*map(self.get, op.operands)]).results)
            for batch in (batch for batch in batches if batch.loads[-1] == op):
                with op.location:
                    self.fill(batch, self.advance(batch.channel))

    def fill(self, batch: Batch, count: ir.Value) -> None:
        pass


class Producer(SlotCounter):
    def fill(self, batch: Batch, count: ir.Value) -> None:
        channel = batch.channel
        wait(channel.free, count, lag=1)
        for load, box, rings in zip(batch.loads, channel.boxes, channel.rings, strict=True):
            for group, ring in enumerate(rings):
                target = [buffer(ring, count), channel.full, slot_of(count, channel.slots)]
                corner = self.corner(load, box, group)
                create(pipe.LoadOp, [], [self.plan.descriptors[box], *target, *corner])


def _steering(grid: tile.GridOp) -> set[ir.Value]:
    """The values that decide what is loaded, and how often."""
    loads = rewriting.walk(grid, tile.BulkLoadOp)
    pending = [value for load in loads for value in (*load.corner, *_controls(load))]
    needed = set()
    while pending:
        if (value := pending.pop()) in needed or not rewriting.is_defined_in(value, grid):
            continue
        needed.add(value)
        op = value.owner.owner if isinstance(value.owner, ir.Block) else value.owner
        if len(shape_of(value.type)) > 1:
            raise refusal(op, "what it loads depends on a matrix, which the producer does not have")
        if isinstance(op, tile.BulkLoadOp):
            raise refusal(op, "what it loads depends on a copy, which the producer does not await")
        if isinstance(op, scf.ForOp | scf.IfOp):
            is_counter = isinstance(op, scf.ForOp) and value == op.induction_variable
            pending += [*_deciding(op), *([] if is_counter else rewriting.ties(value))]
        elif op != grid:
            pending += rewriting.inputs_of(op)
    return needed


def _controls(op: ir.OpView) -> list[ir.Value]:
    return [value for outer in rewriting.ancestors(op) for value in _deciding(outer)]


def _deciding(op: ir.OpView) -> list[ir.Value]:
    return list(op.operands)[:3] if isinstance(op, scf.ForOp | scf.IfOp) else []
