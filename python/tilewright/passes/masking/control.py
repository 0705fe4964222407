"""Out-of-bounds elements through loops and branches."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.analysis.symbols import Varying
from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.locations import error_at
from tilewright.ir.types import integer
from tilewright.passes.masking.state import Conditions, Masks, by_axes, distinct

Visit = Callable[[ir.Block], None]


def _grid(masks: Masks, op: tile.GridOp, visit: Visit) -> None:
    visit(op.program)


def _branch(masks: Masks, op: scf.IfOp, visit: Visit) -> None:
    """Where the sides differ in a condition, each also yields its mask."""
    blocks = rewriting.blocks_of(op)
    for block in blocks:
        visit(block)
    ends = [rewriting.terminator(block) for block in blocks]
    yielded: list[list[Varying]] = []
    shared: list[list[Varying]] = []
    owners: list[int] = []
    for position, result in enumerate(op.results):
        sides = [masks.of(end.operands[position]) for end in ends]
        shared.append([c for c in sides[0] if c in sides[1]])
        groups = [by_axes(tuple(c for c in side if c not in shared[-1])) for side in sides]
        for axes in groups[0] | groups[1]:
            emitters = [masks.emitter(end, result) for end in ends]
            pairs = zip(emitters, groups, strict=True)
            yielded.append(
                [Varying(e.spread(e.all(g.get(axes, ())), axes), axes) for e, g in pairs]
            )
            owners.append(position)
    results = list(op.results)
    if yielded:
        for side, end in enumerate(ends):
            _lengthen(masks, end, [pair[side].value for pair in yielded])
        results = _lengthen(masks, op, results=[pair[0].value.type for pair in yielded])
    for owner, pair, mask in zip(owners, yielded, results[len(shared) :], strict=True):
        shared[owner].append(Varying(mask, pair[0].axes))
    for result, conditions in zip(results, shared, strict=False):
        masks.set(result, conditions)


def _lengthen(
    masks: Masks, op: ir.OpView, operands: Sequence[ir.Value] = (), results: Sequence[ir.Type] = ()
) -> list[ir.Value]:
    longer = list(rewriting.extend(op, operands, results).results)
    masks.replace(op, longer[: len(op.results)])
    return longer


class _Loop:
    """An `scf.for`, or an `scf.while` that forwards its variables, to which masks can be added."""

    def __init__(self, masks: Masks, op: scf.ForOp | scf.WhileOp) -> None:
        self.masks, self.op, self.blocks = masks, op, rewriting.blocks_of(op)
        self.is_counted = isinstance(op, scf.ForOp)
        self.ends = [rewriting.terminator(block) for block in self.blocks]
        self.inits = list(op.operands)[3 * self.is_counted :]
        self.variables = [list(block.arguments)[self.is_counted :] for block in self.blocks]
        if not self.is_counted and list(self.ends[0].operands)[1:] != self.variables[0]:
            raise error_at(op, "an scf.while has to forward its variables as they are")
        self._starts: list[ir.Value] = []
        self._added: list[list[ir.Value]] = []
        self._nexts: dict[ir.Value, ir.Value] = {}

    def add(self, start: ir.Value) -> list[ir.Value]:
        """A new variable, in each block. It keeps its value unless `advance` says otherwise."""
        self._starts.append(start)
        self._added.append([b.add_argument(start.type, self.op.location) for b in self.blocks])
        return self._added[-1]

    def advance(self, variable: ir.Value, value: ir.Value) -> None:
        self._nexts[variable] = value

    def finish(self) -> dict[ir.Value, ir.Value]:
        """The result of the loop for each variable of its last block."""
        results, added = list(self.op.results), [variable[-1] for variable in self._added]
        if added:
            if not self.is_counted:
                _lengthen(self.masks, self.ends[0], [variable[0] for variable in self._added])
            _lengthen(self.masks, self.ends[-1], [self._nexts.get(value, value) for value in added])
            results = _lengthen(self.masks, self.op, self._starts, [v.type for v in added])
        return dict(zip(self.variables[-1] + added, results, strict=True))


class _Variable:
    """One carried value, and the masks that say which of its elements have been data."""

    def __init__(self, loop: _Loop, position: int) -> None:
        self.loop, self.masks, self.position = loop, loop.masks, position
        self.old = loop.variables[-1][position]
        self.initial = self.masks.of(loop.inits[position])
        emit = self.masks.emitter(loop.op, self.old)
        groups = by_axes(self.initial)
        self.alive = {axes: loop.add(emit.all(group).value) for axes, group in groups.items()}
        for block, variables in enumerate(loop.variables):
            alive = [Varying(masks[block], axes) for axes, masks in self.alive.items()]
            self.masks.set(variables[position], alive)
        self.every_iteration: list[Varying] = []

    def settle(self) -> dict[ir.Value, Conditions]:
        """The masks of this variable that turn out never to change, and what they stand for."""
        yielded = self.masks.of(self.loop.ends[-1].operands[self.position])
        return {
            self.alive[axes][-1]: group
            for axes, group in by_axes(self.initial).items()
            if Varying(self.alive[axes][-1], axes) in yielded or set(group) <= set(yielded)
        }

    def carry(self, settled: dict[ir.Value, Conditions]) -> None:
        loop, masks, end = self.loop, self.masks, self.loop.ends[-1]
        new = end.operands[self.position]
        emit, outside = masks.emitter(end, new), masks.emitter(loop.op, new)

        def resolved(value: ir.Value) -> Conditions:
            return distinct(
                Varying(part.value, condition.axes)
                for condition in masks.of(value)
                for part in settled.get(condition.value, (condition,))
            )

        conditions = resolved(new)
        varying = tuple(c for c in conditions if rewriting.is_defined_in(c.value, loop.op))
        steady = [c for c in conditions if c not in varying]
        hidden = resolved(self.old)
        seen = [c for c in steady if c not in hidden and self._is_observed(c, resolved)]
        end.operands[self.position] = masks.select(end, (*varying, *seen), new, self.old)
        self.every_iteration = steady
        for axes, group in by_axes(varying).items():
            some_iteration = loop.add(outside.spread(outside.constant(integer(1), 0), axes))[-1]
            loop.advance(
                some_iteration, emit.any([Varying(some_iteration, axes), emit.all(group)]).value
            )
            self.every_iteration.append(Varying(some_iteration, axes))
        for axes, (*_, alive) in self.alive.items():
            if alive not in settled:
                now = emit.all(by_axes(conditions).get(axes, ()))
                loop.advance(alive, emit.any([Varying(alive, axes), now]).value)

    def conclude(self, results: dict[ir.Value, ir.Value], ran: Varying | None, user: Any) -> None:
        """`ran` says whether the loop's body ran, unless it is sure to."""
        result = results[self.old]
        conditions = [Varying(results.get(c.value, c.value), c.axes) for c in self.every_iteration]
        if ran is not None:
            emit, both = self.masks.emitter(user, result), set(conditions) & set(self.initial)
            conditions = [c if c in both else emit.any([c, emit.negate(ran)]) for c in conditions]
            conditions += [emit.any([c, ran]) for c in self.initial if c not in both]
        self.masks.set(result, conditions)

    def _is_observed(self, condition: Varying, resolved: Callable[[ir.Value], Conditions]) -> bool:
        """Whether elements of the variable outside `condition` can reach anything that is data."""
        if not self.loop.is_counted:
            return True
        pending, visited = [(self.old, condition.axes)], set()
        while pending:
            value, axes = place = pending.pop()
            if place in visited or Varying(condition.value, axes) in resolved(value):
                continue
            visited.add(place)
            for use in value.uses:
                if (user := use.owner) in self.masks.obsolete:
                    continue
                if isinstance(user, tile.BroadcastOp):
                    places = from_attribute(user.axes)
                    pending.append((user.tile, tuple(places[axis] for axis in axes)))
                elif isinstance(user, tile.DotOp) and use.operand_number == 2:
                    pending.append((user.tile, axes))
                elif rewriting.is_elementwise(user):
                    pending += [(result, axes) for result in user.results]
                elif isinstance(user, scf.ForOp) and use.operand_number >= 3:
                    pending.append((user.inner_iter_args[use.operand_number - 3], axes))
                    pending.append((user.results[use.operand_number - 3], axes))
                else:
                    return True
        return False


def _loop(masks: Masks, op: scf.ForOp | scf.WhileOp, visit: Visit) -> None:
    loop = _Loop(masks, op)
    variables = [_Variable(loop, position) for position in range(len(loop.inits))]
    for block in loop.blocks:
        visit(block)
    settled = {mask: group for variable in variables for mask, group in variable.settle().items()}
    for variable in variables:
        variable.carry(settled)
    emit, ran = masks.emitter(op, ()), None
    if not any(variable.every_iteration or variable.initial for variable in variables):
        return
    if not loop.is_counted:
        ran = Varying(loop.add(emit.constant(integer(1), 0).value)[-1])
        loop.advance(ran.value, emit.constant(integer(1), 1).value)
    elif not masks.symbols.proves(
        masks.symbols.size(op.lowerBound) + 1, masks.symbols.size(op.upperBound)
    ):
        ran = emit.compare("slt", Varying(op.lowerBound), Varying(op.upperBound))
    following = rewriting.next_op(op)
    results = loop.finish()
    for variable in variables if following is not None else ():
        variable.conclude(results, ran and Varying(results.get(ran.value, ran.value)), following)


RULES: dict[str, Callable[[Masks, Any, Visit], None]] = {
    "tile.grid": _grid,
    "scf.if": _branch,
    "scf.for": _loop,
    "scf.while": _loop,
}
