"""Loops over streamed axes, and the copies of waiting ops inside them.

A later pass that only writes goes backwards, through what the cache still holds.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.analysis.accesses import keeps_positions
from tilewright.analysis.axes import labels_of
from tilewright.analysis.reductions import is_in_fold, reduced_axis, scanned_axis
from tilewright.core import symbolic
from tilewright.core.mlir import ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import apply, filled
from tilewright.ir.declare import create
from tilewright.ir.interface import has_output
from tilewright.ir.types import Extent, dtype_of, element_of, integer, shape_of
from tilewright.passes.remarks import remark
from tilewright.passes.tiling import scans
from tilewright.passes.tiling.cutting import Cutter, Values
from tilewright.passes.tiling.probes import Probes
from tilewright.passes.tiling.repeats import Branches, branches_around
from tilewright.passes.tiling.skipping import skip_idle_iterations


@dataclass
class Scope:
    """A place where some axes stand at one of their tiles."""

    anchor: ir.OpView
    """New ops go before this one."""
    positions: Mapping[str, Size]
    axis: str | None = None
    """The streamed axis that the loop around this scope walks."""
    outer: "Scope | None" = None
    copies: dict[ir.Value, ir.Value] = field(default_factory=dict)
    starts: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """What each variable of the loop starts as, becomes in an iteration, and ends as."""
    nexts: dict[ir.Value, ir.Value] = field(default_factory=dict)
    results: dict[ir.Value, ir.Value] = field(default_factory=dict)
    states: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """For a scan that takes one element in each iteration, what it gave in the last."""

    @property
    def loop(self) -> scf.ForOp:
        return self.anchor.parent.opview

    def carry(self, start: ir.Value) -> ir.Value:
        variable = self.loop.body.add_argument(start.type, start.location)
        self.starts[variable] = start
        return variable

    @contextmanager
    def building(self, op: ir.OpView) -> Iterator[None]:
        with ir.InsertionPoint(self.anchor), op.location:
            yield


class Streamer:
    def __init__(self, cutter: Cutter) -> None:
        self.cutter = cutter
        self.shares: dict[str, tuple[Size, int]] = {}
        """For an axis that programs share: this program's number, and how many there are."""
        self.reverses_shares = False
        self.probes = Probes(cutter)
        self.loops = defaultdict[str, list[Branches]](list)
        """Where each axis is walked."""

    def perform(self, ops: Sequence[ir.OpView], scope: Scope) -> None:
        """Emit ops that have an effect and walk the same axes, for every tile."""
        if pending := [a for a in self.cutter.streams(ops[0].operands) if a not in scope.positions]:
            # After an earlier pass, the end of the axis is what the cache still holds.
            is_free = all(
                isinstance(op, tile.StoreOp) and keeps_positions(self.cutter.symbols, op)
                for op in ops
            )
            with self._loop(pending[0], scope, is_free and pending[0] in self.loops) as inner:
                self.perform(ops, inner)
        else:
            tiles = [[self._value(operand, scope) for operand in op.operands] for op in ops]
            for op, operands in zip(ops, tiles, strict=True):
                self._clone(op, operands, scope)

    def accumulate(
        self, members: Sequence[ir.OpView], scope: Scope, riders: Sequence[ir.OpView] = ()
    ) -> list[Values]:
        """The results of ops that reduce one axis, from one loop, which also performs `riders`.

        Those are assertions and stores.
        """
        axis = reduced_axis(members[0])
        assert axis is not None
        # Elements that meet only after the loop are cheaper, unless registers are scarce.
        per_element = not any(map(_has_inits, members))
        apart = []
        is_free = self.cutter.axes[axis].is_reversed is None
        # Programs share the tiles that are left, unless they walk them in a given order.
        shares_later = is_free and axis in self.shares and not self.reverses_shares
        with self._loop(axis, scope, is_shared=not shares_later) as inner:
            variables = [self._accumulate(op, inner, scope, per_element) for op in members]
            if is_free and not any(isinstance(op, tile.StoreOp) for op in riders):
                idle = [
                    [(self._value(op.operands[at], inner), n) for at, n in op.stream().idle.items()]
                    for op in members
                ]
                if skip_idle_iterations(inner.loop, idle, self.cutter, axis, self.probes):
                    remark(members[0], f"the loop leaves out the tiles of {axis} that are masked")
                    # An index that nothing reads by cannot do harm.
                    apart = [op for op in riders if not _concerns_only(op, members)]
            for op in (op for op in riders if op not in apart):
                self.perform([op], inner)
            start, stop = map(self.cutter.symbols.size, list(inner.loop.operands)[:2])
            if shares_later:
                start, stop = self._share(axis, start, stop)
                for position, bound in enumerate((start, stop)):
                    inner.loop.operands[position] = self.cutter.emitter(inner.loop).scalar(bound)
        for check in apart:
            self.perform([check], scope)
        results = []
        for op, own in zip(members, variables, strict=True):
            values = [inner.results[variable] for variable in own]
            if per_element and isinstance(op, tile.ReduceOp):
                values = self._clone(op, values, scope)
            if not (_has_inits(op) or self.cutter.symbols.proves(start + 1, stop)):
                # With no iteration, nothing would have told the identity where the other axes end.
                shape = self.cutter.shapes[op.results[0]]
                values = [
                    self.cutter.ended(v, shape, scope.positions, scope.anchor) for v in values
                ]
            results.append(values)
        return results

    def _accumulate(self, op: ir.OpView, inner: Scope, outer: Scope, per_element: bool) -> Values:
        """Add to the loop the variables that hold the state of `op`."""
        combiner, total, _ = op.stream()
        if isinstance(combiner, ir.Region):
            return self._accumulate_with(op, combiner, inner, outer)
        if combiner is None:
            states = [inner.carry(self._value(init, outer)) for init in op.inits]
            if isinstance(op, tile.FoldOp):
                nexts = self._step(op, states, inner)
            else:
                tiles = [self._value(operand, inner) for operand in op.operands[len(states) :]]
                nexts = self._clone(op, states + tiles, inner)
        elif total is not None:
            states = [inner.carry(self._value(op.operands[total], outer))]
            operands = enumerate(op.operands)
            tiles = [states[0] if at == total else self._value(v, inner) for at, v in operands]
            nexts = self._clone(op, tiles, inner)
        else:
            is_deferred = per_element and isinstance(op, tile.ReduceOp)
            like = op.source if is_deferred else op.result
            identity = tile.COMBINERS[combiner].identity(dtype_of(like.type))
            states = [inner.carry(self._filled(like, identity, outer))]
            tiles = [self._value(operand, inner) for operand in op.operands]
            parts = tiles if is_deferred else self._clone(op, tiles, inner)
            with inner.building(op):
                nexts = [apply(f"arith.{combiner}", *states, *parts)]
        inner.nexts.update(zip(states, nexts, strict=True))
        return states

    def _step(self, op: tile.FoldOp, states: Values, scope: Scope) -> Values:
        """The next states of a fold, from its `step` on one tile of the inputs."""
        tiles = {v: self._value(v, scope) for v in rewriting.inputs_of(op)[len(states) :]}
        with scope.building(op):
            copies, nexts = building.inline(op.step, [*states, *(tiles[v] for v in op.inputs)])
        originals = list(op.step.blocks[0].operations)[:-1]
        for copy, original in zip(_nested(copies), _nested(originals), strict=True):
            for position, operand in enumerate(copy.operands):
                copy.operands[position] = tiles.get(operand, operand)
            for own, whole in zip(*map(rewriting.blocks_of, (copy, original)), strict=True):
                for argument, like in zip(own.arguments, whole.arguments, strict=True):
                    self.cutter.retype(argument, self.cutter.shapes[like], copy)
            retiled = self.cutter.retile(copy, original, scope.positions)
            tiles.update(zip(copy.results, retiled, strict=True))
        return [tiles.get(value, value) for value in nexts]

    def _accumulate_with(
        self, op: ir.OpView, combiner: ir.Region, inner: Scope, outer: Scope
    ) -> Values:
        """With no identity to start from, a flag says which elements have begun."""
        parts = self._clone(op, [self._value(operand, inner) for operand in op.operands], inner)
        totals = [inner.carry(self._filled(result, 0, outer)) for result in op.results]
        begun = inner.carry(self._filled(op.results[0], 0, outer, integer(1)))
        with inner.building(op):
            both = building.combine(combiner, totals, parts)
            for total, *sides in zip(totals, both, parts, strict=True):
                inner.nexts[total] = building.select(begun, *sides)
            inner.nexts[begun] = _is_data(parts[0])
        return totals

    def _scan(self, op: ir.OpView, scope: Scope) -> Values:
        """The loop carries what the scan has come to, from its identity if it has one."""
        assert scope.outer is not None
        sources, axis = [self._value(operand, scope) for operand in op.operands], op.axis.value
        cutter, anchor, whole = self.cutter, scope.outer.anchor, self.cutter.shapes[op.results[0]]
        rows = whole[:axis] + whole[axis + 1 :]

        def carry(element: ir.Type, number: float, shape: Sequence[Extent] = rows) -> ir.Value:
            emit = cutter.emitter(anchor, shape)
            start = emit.spread(emit.constant(element, number))
            return scope.carry(cutter.ended(start, shape, scope.positions, anchor))

        has_identity = isinstance(op, tile.ScanOp)
        state = [carry(element_of(v.type), op.identity if has_identity else 0) for v in sources]
        begun = None if has_identity else carry(integer(1), 0, rows if cutter.has_holes else ())
        with scope.building(op):
            if shape_of(sources[0].type)[axis] == 1:  # A recurrence, with nothing left to scan.
                scope.states[op.results[0]] = scans.spread(op, state[0], sources[0])
                parts = [scans.only_element(op, source) for source in sources]
                ends = scans.continued(op, state, parts, begun)
                scanned = [scans.spread(op, end, sources[0]) for end in ends]
            elif begun is None:
                scanned = scans.continued(op, state, self._clone(op, sources, scope))
                ends = scans.continued(op, state, scans.final_state(op, sources, scanned))
            else:
                if cutter.has_holes:
                    scanned = scans.continued(op, state, self._clone(op, sources, scope), begun)
                else:  # The first element is data, so it alone needs the state.
                    first = scans.at_start(op, begun, sources[0])
                    scanned = self._clone(op, scans.continued(op, state, sources, first), scope)
                ends = scans.final_state(op, sources, scanned)
            scope.nexts.update(zip(state, ends, strict=True))
            if begun is not None:
                scope.nexts[begun] = _is_data(ends[0]) if cutter.has_holes else filled(begun, 1)
        return scanned

    def _share(self, axis: str, start: Size, stop: Size) -> tuple[Size, Size]:
        """This program's part of a range of tiles."""
        number, sharers = self.shares[axis]
        each = symbolic.ceil_div(symbolic.maximum(stop - start, 0), sharers)
        return start + number * each, symbolic.minimum(start + (number + 1) * each, stop)

    @contextmanager
    def _loop(
        self, axis: str, scope: Scope, backwards: bool = False, *, is_shared: bool = True
    ) -> Iterator[Scope]:
        cutter, anchor = self.cutter, scope.anchor
        count = cutter.count(axis)
        if cutter.runs_if_empty(axis):
            count = symbolic.maximum(count, 1)
        bounds = self._share(axis, 0, count) if is_shared and axis in self.shares else (0, count)
        start, stop, step = map(cutter.emitter(anchor).scalar, (*bounds, 1))
        with rewriting.before(anchor):
            loop = rewriting.counted_loop(start, stop, step)
        iteration = cutter.symbols.size(loop.induction_variable)
        if self.reverses_shares and axis in self.shares:
            iteration = bounds[0] + bounds[1] - 1 - iteration
        scanned = cutter.axes[axis].is_reversed
        at = count - 1 - iteration if (backwards if scanned is None else scanned) else iteration
        self.loops[axis].append(branches_around(loop))
        inner = Scope(rewriting.terminator(loop.body), {**scope.positions, axis: at}, axis, scope)
        scope.anchor = loop
        yield inner
        scope.anchor = anchor
        if inner.starts:
            rewriting.extend(inner.anchor, [inner.nexts[variable] for variable in inner.starts])
            starts = list(inner.starts.values())
            longer = rewriting.extend(loop, starts, [start.type for start in starts])
            inner.results.update(zip(inner.starts, longer.results, strict=True))
            cutter.obsolete += [loop, inner.anchor]

    def _value(self, value: ir.Value, scope: Scope) -> ir.Value:
        """The tile of `value` at which `scope` stands, computed as far out as possible."""
        pending = [value]
        while self._is_missing(value, scope):
            op = pending[-1].owner
            home, reduces = self._home(pending[-1], scope), reduced_axis(op) in self.cutter.streamed
            needs = [] if reduces else op.operands
            if not self._is_missing(pending[-1], scope):
                pending.pop()
            elif missing := [operand for operand in needs if self._is_missing(operand, scope)]:
                pending += missing
            elif reduces:
                home.copies.update(zip(op.results, *self.accumulate([op], home), strict=True))
            else:
                home.copies.update(zip(op.results, self._copy(op, home), strict=True))
        return self._home(value, scope).copies.get(value, value)

    def _copy(self, op: ir.OpView, scope: Scope) -> Values:
        if scanned_axis(op) in self.cutter.streamed:
            return self._scan(op, scope)
        if (scan := scans.made_exclusive_by(op)) in scope.states and not self.cutter.has_holes:
            with scope.building(op):  # Its bounds, in the form that masking knows from loads.
                state = create(
                    tile.FillOp, [scope.states[scan].type], [scope.states[scan]] * 2
                ).result
            return [
                self.cutter.ended(state, self.cutter.shapes[scan], scope.positions, scope.anchor)
            ]
        return self._clone(op, [self._value(operand, scope) for operand in op.operands], scope)

    def _is_missing(self, value: ir.Value, scope: Scope) -> bool:
        return bool(self.cutter.streams([value])) and value not in self._home(value, scope).copies

    def _home(self, value: ir.Value, scope: Scope) -> Scope:
        while scope.outer is not None and scope.axis not in self.cutter.shapes.get(value, ()):
            scope = scope.outer
        return scope

    def _clone(self, op: ir.OpView, operands: Values, scope: Scope) -> Values:
        with scope.building(op):
            copy = building.clone(op, dict(enumerate(operands)))
        return self.cutter.retile(copy, op, scope.positions)

    def _filled(
        self, like: ir.Value, number: float, scope: Scope, element: ir.Type | None = None
    ) -> ir.Value:
        emit = self.cutter.emitter(scope.anchor, self.cutter.shapes[like])
        return emit.spread(
            emit.constant(element_of(like.type) if element is None else element, number)
        )


def _has_inits(op: ir.OpView) -> bool:
    """Whether its operands say what the loop starts from."""
    return op.stream().combiner is None or op.stream().total is not None


def _is_data(value: ir.Value) -> ir.Value:
    """True, but out of bounds wherever `value` is."""
    is_float = not isinstance(element_of(value.type), ir.IntegerType)
    return building.compare("ueq" if is_float else "eq", value, value)


def _concerns_only(check: tile.AssertOp, members: Sequence[ir.OpView]) -> bool:
    """Whether it is about an index, and nothing else walks the axis of the `members`."""
    axis, ops = reduced_axis(members[0]), rewriting.walk(check.parent.opview)
    others = (op for op in ops if op not in members and not is_in_fold(op))
    return "implicit" in check.attributes and not any(
        reduced_axis(op) == axis or (has_output(op) and axis in labels_of(op.operands))
        for op in others
    )


def _nested(ops: Sequence[ir.OpView]) -> list[ir.OpView]:
    return [inner for op in ops for inner in (op, *rewriting.walk(op))]
