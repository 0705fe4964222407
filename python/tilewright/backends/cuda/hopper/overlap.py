"""How the dots of a loop can overlap with each other and with the rest, by its dependences."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Effect, effects, rules
from tilewright.ir.types import shape_of

_ADDITIONS = arith.AddFOp, arith.AddIOp


def is_chain(loop: scf.ForOp, is_in_shared_memory: Callable[[ir.Value], bool]) -> bool:
    """Whether every dot only adds to a variable, and so never has to be waited for in the loop."""
    dots = _dots(loop)
    adding = {dot for at in range(len(loop.results)) for dot in _chain(loop, at)}
    factors = [value for dot in dots for value in (dot.lhs, dot.rhs)]
    return bool(dots) and adding == set(dots) and all(map(is_in_shared_memory, factors))


def _chain(loop: scf.ForOp, position: int) -> list[tile.DotOp]:
    value = loop.inner_iter_args[position]
    dots: list[tile.DotOp] = []
    while len(uses := list(value.uses)) == 1:
        user, at = uses[0].owner, uses[0].operand_number
        if user == rewriting.terminator(loop.body) and at == position:
            return dots
        if not (isinstance(user, tile.DotOp) and at == 2):
            break
        value, dots = user.tile, [*dots, user]
    return []


def only_adds(loop: scf.ForOp, position: int) -> bool:
    """Whether a variable is a plain sum, which nothing else in the loop reads."""
    value = loop.inner_iter_args[position]
    while len(uses := list(value.uses)) == 1:
        user, at = uses[0].owner, uses[0].operand_number
        if user == rewriting.terminator(loop.body):
            return bool(at == position)
        if not (at == 2 if isinstance(user, tile.DotOp) else isinstance(user, _ADDITIONS)):
            break
        value = user.results[0]
    return False


@dataclass(frozen=True)
class Rotation:
    """An order in which the last dots of one iteration run during the next.

    That begins with `head`, starts the last iteration's `deferred`, works through `body` while
    they run, waits for them, and ends with `tail`.
    """

    head: list[ir.OpView]
    deferred: dict[int, tile.DotOp]
    """By the variable that each gives."""
    body: list[ir.OpView]
    tail: list[ir.OpView]

    @staticmethod
    def of(loop: scf.ForOp) -> "Rotation | None":
        *ops, end = loop.body.operations
        dots = _dots(loop)
        deferred = {
            at: value.owner
            for at, value in enumerate(end.operands)
            if value.owner in dots and len(list(value.uses)) == 1
        }
        others = [dot for dot in dots if dot not in deferred.values()]
        late = _dependents(ops, [loop.inner_iter_args[at] for at in deferred])
        if not deferred or not late.isdisjoint(others):
            return None
        ops = [op for op in ops if op not in deferred.values()]
        after_dots = _dependents(ops, [dot.tile for dot in others])
        # A vector takes few registers, and its latency then hides behind the dots.
        vectors = [
            op for op in ops if isinstance(op, tile.LoadOp) and not shape_of(op.tile.type)[1:]
        ]
        early = [op for op in (*others, *vectors) if op not in after_dots and op not in late]
        first = rewriting.sources_of(op.tile for op in early)
        # A narrowed operand takes the registers of the one in flight, so it is made after the wait.
        casts = [dot.lhs.owner for dot in deferred.values() if len(list(dot.lhs.uses)) == 1]
        head = [op for op in ops if not first.isdisjoint(op.results)]
        tail = [op for op in ops if op in late or (op in casts and rules(op).is_elementwise)]
        return Rotation(head, deferred, [op for op in ops if op not in (*head, *tail)], tail)


def start_early(grid: tile.GridOp) -> None:
    """Move the dots that wait for no other to the top of their loop, where they run together."""
    for loop in rewriting.walk(grid, scf.ForOp):
        if rotation := Rotation.of(loop):
            first = next(op for op in loop.body.operations if op not in rotation.head)
            for op in rotation.head:
                op.move_before(first)


def writes_nothing(op: ir.OpView) -> bool:
    inner = [part for part in (op, *rewriting.walk(op)) if not len(part.regions)]
    return all(
        isinstance(part, tile.AssumeOp) or Effect.WRITE not in effects(part) for part in inner
    )


def _dots(loop: scf.ForOp) -> list[tile.DotOp]:
    """Those of a loop whose ops may be reordered."""
    *ops, _ = loop.body.operations
    is_plain = all(writes_nothing(op) and not rules(op).is_control_flow for op in ops)
    return [op for op in ops if isinstance(op, tile.DotOp)] if is_plain else []


def _dependents(ops: Iterable[ir.OpView], values: Iterable[ir.Value]) -> set[ir.OpView]:
    reached, found = set(values), set()
    for op in ops:
        if not reached.isdisjoint(rewriting.inputs_of(op)):
            reached.update(op.results)
            found.add(op)
    return found
