"""From a kernel to its `Derivative`."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import count

from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import building, derivatives, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Effect, effects, has_output, rules
from tilewright.ir.terms import Term, values_of
from tilewright.ir.types import dtype_of, integer
from tilewright.passes.canonicalize import merge_equals
from tilewright.passes.differentiate import branches, staging
from tilewright.passes.differentiate.activity import Activity
from tilewright.passes.differentiate.gradients import Gradients
from tilewright.passes.differentiate.joint import Joint, load_like, root_of
from tilewright.passes.differentiate.loops import through_loop
from tilewright.passes.differentiate.plans import Chunks, Derivative, Launch, Options, Step, Zero
from tilewright.passes.differentiate.reverse import Sweep
from tilewright.passes.differentiate.saving import Checkpoints, size_test
from tilewright.passes.differentiate.scheduling import Scheduler, Stage
from tilewright.passes.differentiate.shifts import shifts
from tilewright.passes.differentiate.slicing import Slicer, decided
from tilewright.passes.differentiate.sums import Sums
from tilewright.passes.programs import separate_host


def differentiate(
    kernel: func.FuncOp, wanted: Collection[int], example: Mapping[str, int], options: Options
) -> Derivative:
    """The gradients of the arguments `wanted`. It leaves `kernel` of no further use.

    The sizes in `example` decide only about speed.
    """
    separate_host(kernel)
    arrays = [kernel.arguments[number] for number in wanted]
    _simplify(kernel, arrays)
    derivation = _Derivation(Joint(kernel, example), arrays, options)
    for grid in reversed(derivation.grids):
        derivation.sweep(grid)
    return derivation.finish()


def _simplify(kernel: func.FuncOp, arrays: Sequence[ir.Value]) -> None:
    """Leave only ops that have derivatives of their own, and no branch that a gradient crosses."""
    while found := [op for op in reversed(rewriting.walk(kernel)) if _needs_expansion(op)]:
        for op in found:
            with rewriting.before(op):
                rewriting.replace(op, _expansion(op))
            op.erase()
    while True:
        (active := Activity(arrays)).follow(kernel.entry_block.operations)
        crossed = (
            op
            for op in rewriting.walk(kernel, scf.IfOp)
            if any(x in active for inner in rewriting.walk(op) for x in inner.operands)
        )
        if (branch := next(crossed, None)) is None:
            break
        branches.flatten(branch)
    for load in rewriting.walk(kernel, tile.LoadOp):
        if load.other is not None and load.other in active:
            _fill_apart(load)
    merge_equals(kernel)


def _fill_apart(load: tile.LoadOp) -> None:
    """Choose the filler by a select. An element is loaded if two fillers give the same."""
    with rewriting.before(load):
        at = len(load.operands) - 1
        zero, one = (
            Term(building.clone(load, {at: building.filled(load.other, n)}).tile) for n in (0, 1)
        )
        other = Term(building.broadcast(load.other, load.tile))
        rewriting.replace(load, [((zero == one) | (zero != zero)).where(zero, other).value])
    load.erase()


def _needs_expansion(op: ir.OpView) -> bool:
    if isinstance(op, tile.CustomOp):
        return not len(op.derivative.blocks)
    return isinstance(op, tile.FoldOp) or (rules(op).expand is not None and rules(op).vjp is None)


def _expansion(op: ir.OpView) -> Sequence[ir.Value]:
    if isinstance(op, tile.FoldOp):  # The whole axis is also a run.
        return building.inline(op.step, list(op.operands))[1]
    return values_of(op.expand(*map(Term, op.operands)))


def _effects(block: ir.Block) -> list[ir.OpView]:
    """The ops that have to stay, where slicing can take them one by one."""
    found = []
    for op in block.operations:
        if isinstance(op, tile.GridOp | scf.ForOp):
            found += _effects(rewriting.blocks_of(op)[0])
        elif Effect.WRITE in effects(op) and not isinstance(op, tile.AxisOp | tile.RaggedOp):
            found.append(op)
    return found


class _Derivation:
    def __init__(self, joint: Joint, wanted: Sequence[ir.Value], options: Options) -> None:
        self.joint, self.kernel, self.options = joint, joint.kernel, options
        self.grids = rewriting.walk(self.kernel, tile.GridOp)
        self.forward = _effects(self.kernel.entry_block)
        self.tests = [size_test(joint, grid) for grid in self.grids]
        self.sums, stopped = Sums(), set[ir.Value]()
        for grid in self.grids:
            self.sums.read_all(grid.program.operations)
            stopped.update(shifts(list(grid.program.operations), self.sums))
        self.active = Activity(wanted, stopped)
        self.active.follow(self.kernel.entry_block.operations)
        self.gradients = Gradients(joint, self.sums, self.active, wanted, options.is_repeatable)
        self.bodies = [list(grid.program.operations) for grid in self.grids]
        self.sweeps: list[tuple[int, list[Step], list[list[ir.OpView]], list[Step]]] = []
        self._result_loads: set[ir.Value] = set()
        self._names = (
            f"{get_attribute(self.kernel, 'sym_name')}_backward{n or ''}" for n in count()
        )

    def sweep(self, grid: tile.GridOp) -> None:
        at, gradients = self.grids.index(grid), self.gradients
        self.sums.is_small = self.tests[at]
        steps, erasures = gradients.erasures(grid)
        with ir.InsertionPoint(grid.program):
            for store in self._final_stores(grid):
                self._offer_result(store)
            sweep = Sweep(self.sums, self.active, gradients, partial(through_loop, self.joint))
            sweep.run(self.bodies[at])
        self.sweeps.append((at, steps, [erasures, gradients.roots], gradients.finish_grid()))

    def _final_stores(self, grid: tile.GridOp) -> list[tile.StoreOp]:
        stores = (op for op in self.forward if op.parent.opview == grid and has_output(op))
        return [op for op in stores if self.gradients.is_final(op)]

    def _offer_result(self, store: tile.StoreOp) -> None:
        """Not if it is rounded more coarsely than the dots' factors are."""
        value, dtype = store.tile, dtype_of(store.tile.type)
        owners = (x.owner for x in rewriting.sources_of([value]))
        bits = [dtype_of(op.lhs.type).bits for op in owners if isinstance(op, tile.DotOp)]
        if dtype.is_float and bits and dtype.bits >= max(16, *bits):
            exact = value.owner.in_ if isinstance(value.owner, arith.TruncFOp) else value
            with store.location:
                self.sums.note_result(exact, load_like(store, root_of(store.array)))

    def _load_result(self, store: tile.StoreOp) -> ir.Value:
        """It stands where the stored tile is computed, but it reads what the store has left."""
        self._result_loads.add(load := load_like(store, root_of(store.array)))
        return load

    def finish(self) -> Derivative:
        joint, gradients, unused = self.joint, self.gradients, self.options.unused
        for op in (op for op in rewriting.walk(self.kernel) if op.name == derivatives.PLACEHOLDER):
            rewriting.replace(op, op.operands)
        merge_equals(self.kernel)
        self.slicer, self.saves = Slicer(joint), list[ir.OpView]()
        plans = [(first, self._schedule(at, roots), last) for at, first, roots, last in self.sweeps]
        seeds = {array.arg_number: seed for array, seed in gradients.seeds.items()}
        flags = {gradients.flags[s]: n not in unused for n, s in seeds.items() if gradients.flags}
        self.aliases, self.reads = decided(self.kernel, flags), list[tile.AccessOp]()
        backward = gradients.first_steps()
        for first, stages, last in plans:
            backward += [*first, *(step for stage in stages for step in self._steps(stage)), *last]
        last_steps, found = gradients.last_steps()
        read = dict.fromkeys(root_of(op.array).arg_number for op in self.reads)
        forward = None
        if self.saves or not read.keys().isdisjoint(joint.scratch):
            name = f"{get_attribute(self.kernel, 'sym_name')}_forward"
            forward = self.slicer.extract(name, [*self.forward, *self.saves], {}, is_forward=True)
        launches = [x for s in backward for x in (s.launches if isinstance(s, Chunks) else [s])]
        passed = {n for x in launches if isinstance(x, Launch) for n in x.arguments}
        return Derivative(
            forward,
            (*backward, *last_steps),
            joint.buffers,
            joint.sizes,
            saved=tuple(n for n in forward.arguments if n in joint.buffers) if forward else (),
            kept=tuple(sorted(n for n in passed if n < joint.count)),
            overwritten=self._overwritten(),
            cotangents={number: seed.arg_number for number, seed in seeds.items()},
            gradients=found,
            conditions=joint.conditions,
        )

    def _schedule(
        self, at: int, phases: Sequence[list[ir.OpView]]
    ) -> list[Stage | staging.Chunked]:
        grid, (erasures, roots) = self.grids[at], phases
        checkpoints = Checkpoints(self.joint, grid, self.forward, self.tests[at])
        stores = self._final_stores(grid)
        results = {op.tile: partial(self._load_result, op) for op in stores}
        scheduler = Scheduler(self.slicer, checkpoints, results)
        for erasure in erasures:
            scheduler.emit([erasure])
        scheduler.group(roots, self.joint.tapes)
        chunked = staging.stage_factors(scheduler) if self.options.in_chunks else None
        before = len(scheduler.stages)
        scheduler.run()
        self.saves += scheduler.forward.roots
        return [*scheduler.stages[:before], *filter(None, [chunked]), *scheduler.stages[before:]]

    def _steps(self, stage: Stage | staging.Chunked) -> list[Step]:
        if isinstance(stage, Stage):
            return [self._launch(stage)]
        size, start = self.joint.axes[stage.label].size, self.joint.argument("start", integer(64))
        scratch = {slot.array.arg_number: slot.axis_of(stage.label) for slot in stage.scratch}
        for slot in stage.scratch:
            labels = list(slot.array.type.levels[0])
            labels[slot.axis_of(stage.label)] = str(size)
            slot.array.set_type(tile.ViewType.of(slot.array.type.dtype, [labels]))
        for own in stage.stages:
            stage.check(own, self._ops(own))
        launches = [self._launch(own, (stage.label, start)) for own in stage.stages]
        passed = {number for launch in launches for number in launch.arguments} - scratch.keys()
        sliced = {
            array.arg_number: array.type.levels[0].index(str(size))
            for array in self.joint.arrays()
            if array.arg_number in passed and str(size) in array.type.levels[0]
        }
        chunks = Chunks(size, stage.length, start.arg_number, sliced, scratch, launches)
        return [*(Zero(slot.array.arg_number) for slot in stage.totals), chunks]

    def _ops(self, stage: Stage) -> list[ir.OpView]:
        return self.slicer.slice(stage.roots, lambda _: False, self.aliases | stage.aliases).ops

    def _launch(self, stage: Stage, window: tuple[str, ir.Value] | None = None) -> Launch:
        aliases = self.aliases | stage.aliases
        for op in self._ops(stage):
            inner = [] if isinstance(op, scf.ForOp) else rewriting.walk(op, tile.LoadOp)
            if isinstance(op, tile.AtomicOp):
                raise derivatives.no_derivative(op, "what depends on the result of an atomic")
            self.reads += [own for own in (op, *inner) if isinstance(own, tile.LoadOp)]
        return self.slicer.extract(next(self._names), stage.roots, aliases, window=window)

    def _overwritten(self) -> tuple[int, ...]:
        """The backward can see an array as it was before the call, or as it was after it."""
        order = {op: at for at, op in enumerate(rewriting.walk(self.kernel))}
        sides: dict[ir.Value, bool] = {}
        for load in self.reads:
            array = root_of(load.array)
            writes = self.gradients.writes.get(array, ())
            are_later = {
                order[op] > order[load] and load.tile not in self._result_loads for op in writes
            }
            is_repeated = any(isinstance(op.parent.opview, scf.ForOp) for op in writes)
            is_early = are_later == {True}
            if (
                len(are_later) > 1
                or (is_early and is_repeated)
                or sides.setdefault(array, is_early) != is_early
            ):
                raise derivatives.no_derivative(load, "reading an array between two writes")
        return tuple(array.arg_number for array, is_early in sides.items() if is_early)
