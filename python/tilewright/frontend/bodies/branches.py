"""Choices that are made at run time. Both sides are evaluated, and their variables joined."""

from collections.abc import Callable
from typing import Any

from tilewright.builder import UNSET, branch, truth
from tilewright.core.errors import Error
from tilewright.frontend.bodies.flow import Names
from tilewright.frontend.bodies.frames import JUMP, Frame, Jump, Unreadable


def fork(
    frame: Frame,
    condition: Any,
    then: Callable[[], None],
    otherwise: Callable[[], None],
    live: Names,
    live_after_jumps: Names,
) -> None:
    """Run one of two blocks. What follows reads `live`, unless the block has jumped."""
    if isinstance(condition := truth(condition), bool):
        return then() if condition else otherwise()
    before = frame.variables
    names = sorted((live | live_after_jumps) & frame.names | frame.hidden)
    ends: dict[Callable[[], None], dict[str, Any]] = {}
    gaps: dict[str, Unreadable] = {}

    def side(block: Callable[[], None]) -> dict[str, Any]:
        frame.variables = dict(before)
        block()
        jump = frame.variables[JUMP]
        has_jumped = isinstance(jump, int) and jump != Jump.NONE
        for name in names:
            if not frame.is_set(name) and (not has_jumped or name in live_after_jumps):
                gaps[name] = frame.variables.get(name) or _set_by_one_side(frame, name)
        ends[block] = {n: frame.variables[n] if frame.is_set(n) else UNSET for n in names}
        return ends[block]

    with frame.evaluation.region():
        joined = branch(condition, lambda: side(then), lambda: side(otherwise))
    frame.variables = dict(before)
    for name in names:
        first, second = ends[then][name], ends[otherwise][name]
        if name in gaps:
            frame.variables[name] = gaps[name]
        elif first is not UNSET or second is not UNSET:
            frame.variables[name] = first if first is second else joined[name]
    return None


def unless_jumped(
    frame: Frame, jump: Any, block: Callable[[], None], live: Names, live_after_jumps: Names
) -> None:
    """Run `block` if `jump`, a value of `JUMP`, says that control got here."""
    if isinstance(jump, int):
        return block() if jump == Jump.NONE else None

    def arrive() -> None:
        frame.variables[JUMP] = Jump.NONE.value
        block()

    def pass_by() -> None:
        # Control is on its way elsewhere, so nothing reads what only the block sets.
        for name in (live & frame.names) - live_after_jumps:
            if not frame.is_set(name):
                frame.variables[name] = UNSET

    return fork(frame, jump == Jump.NONE.value, arrive, pass_by, live, live_after_jumps)


def choose(
    frame: Frame, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """The value of one of two expressions."""
    if isinstance(condition := truth(condition), bool):
        return then() if condition else otherwise()
    scope = frame.evaluation.frames[-1]
    before = dict(scope.variables)

    def side(expression: Callable[[], Any]) -> Any:
        value = expression()
        for name, held in scope.variables.items():
            if name not in before or before[name] is not held:
                message = f"`{name}` is assigned in a part of an expression that may not run"
                raise Error(message, remedy="use an `if` statement")
        return value

    with frame.evaluation.region():
        return branch(condition, lambda: side(then), lambda: side(otherwise))


def _set_by_one_side(frame: Frame, name: str) -> Unreadable:
    message = f"`{name}` is set by only one side of the run-time branch on line {frame.span.line}"
    return Unreadable(message, "set it before the branch, or on both sides")
