"""Loops.

A `range` or a `while` becomes a run-time loop, unless nothing in it is a run-time value. If the
trace then fails and the loop's iterations are known, it is unrolled in the next attempt. So a body
may use its counter as a constant, and a long loop still costs no more to compile than a short one.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias

from tilewright.builder import (
    Pace,
    Range,
    TooLongError,
    Unrolled,
    current,
    for_loop,
    is_runtime,
    require,
    where,
    while_loop,
)
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_ITERATIONS, MAX_STEPS
from tilewright.frontend.bodies import flow
from tilewright.frontend.bodies.branches import choose, unless_jumped
from tilewright.frontend.bodies.expressions import assign, evaluate, iterate, test
from tilewright.frontend.bodies.frames import (
    JUMP,
    RESULT,
    Frame,
    Jump,
    Loop,
    StartOver,
    Unreadable,
    holds_runtime,
)

ITERATION = "the number of the iteration"
IS_FIRST = "whether this is the first iteration"
State: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[Any, ...]


def run_loop(loop: Loop, frame: Frame, execute: Callable[[Sequence[ast.stmt]], None]) -> None:
    runner = _Runner(loop, frame, partial(execute, loop.body))
    if isinstance(loop, ast.For):
        runner.run_for(loop, evaluate(loop.iter, frame))
    else:
        runner.run_while(loop)
    ended_by = frame.variables[JUMP]
    runner.land(Jump.BREAK, may_go_on=ast.Return in runner.jumps)
    if loop.orelse:
        liveness = frame.definition.liveness
        live = liveness.after[loop], liveness.after[loop] | liveness.after_jumps[loop]
        unless_jumped(frame, ended_by, partial(execute, loop.orelse), *live)


class _Runner:
    def __init__(self, loop: Loop, frame: Frame, body: Callable[[], None]) -> None:
        self.loop, self.frame, self.body = loop, frame, body
        self.evaluation = frame.evaluation
        self.jumps = flow.jumps_in(loop.body)
        self.exits = bool(self.jumps - {ast.Continue})
        liveness = frame.definition.liveness
        self.live = liveness.between_iterations[loop] & frame.names - frame.outputs
        self.live_after_jumps = liveness.after[loop] | liveness.after_jumps[loop]
        self.counters = flow.names_bound(loop.target) if isinstance(loop, ast.For) else frozenset()

    def run_for(self, loop: ast.For, values: Any) -> None:
        if not isinstance(values, range | Range):
            return self._unroll(loop, iterate(values, self.frame))
        bounds = values.start, values.stop, values.step
        if any(map(is_runtime, bounds)):
            return self._roll_for(loop, *bounds)
        steps = range(*bounds)
        iterations = len(steps[: MAX_ITERATIONS + 1])
        if (
            iterations < 2
            or getattr(values, "unrolled", False)
            or self._prefers_unrolling(iterations)
        ):
            return self._unroll(loop, steps)
        self._suspect(iterations, is_finished=False)
        with self._too_long_to_unroll() if iterations > MAX_ITERATIONS else nullcontext():
            self._roll_for(loop, *bounds)
        return self._suspect(iterations, is_finished=True)

    def run_while(self, loop: ast.While) -> None:
        if self._prefers_unrolling(MAX_ITERATIONS) or self._has_walrus(loop):
            carried, tested = _Carried(self.frame, self.live), None
            for iteration in range(MAX_ITERATIONS + 1):
                if is_runtime(self.frame.variables[JUMP]) or self._has_left():
                    break
                if (
                    condition := test(loop.test, self.frame)
                ) is not True or iteration == MAX_ITERATIONS:
                    if condition is False:
                        return carried.finish()
                    tested = condition if flow.has_effects(loop.test) else None
                    break
                self._unrolled_iteration(carried, self.body)
            carried.finish()
            if not self._has_left():
                with self._too_long_to_unroll() if iteration == MAX_ITERATIONS else nullcontext():
                    self._roll_while(loop, tested)
            return None
        self._suspect(MAX_ITERATIONS, is_finished=False)
        self._roll_while(loop)
        return self._suspect(MAX_ITERATIONS, is_finished=True)

    def land(self, jump: Jump, *, may_go_on: bool) -> None:
        """Arrive where `jump` leads. Any other jump, if `may_go_on`, is still pending."""
        pending = self.frame.variables[JUMP]
        if not is_runtime(pending):
            pending = Jump.NONE.value if pending == jump else pending
        else:
            pending = where(pending == jump.value, 0, pending) if may_go_on else Jump.NONE.value
        self.frame.variables[JUMP] = pending

    def _prefers_unrolling(self, iterations: int) -> bool:
        names = flow.names_read(self.loop) | flow.names_bound(self.loop)
        is_constant = not any(holds_runtime(self.frame.peek(name)) for name in names)
        return iterations <= MAX_ITERATIONS and (
            is_constant or self.loop in self.evaluation.lessons.unrolled
        )

    def _suspect(self, iterations: int, *, is_finished: bool) -> None:
        if iterations <= MAX_ITERATIONS:
            self.evaluation.suspects[self.loop] = is_finished, iterations

    @contextmanager
    def _too_long_to_unroll(self) -> Iterator[None]:
        """Name the limit in each error about when something is known, which unrolling may cure."""
        try:
            yield
        except Error as error:
            if re.search("(run|compile).time|constant", error.message):
                limit = (
                    f"the loop on line {self.loop.lineno} is past the limit of {MAX_ITERATIONS:,}"
                )
                remedy = f"{limit} iterations that are unrolled on demand"
                error.remedy = f"{remedy}: {error.remedy}" if error.remedy else remedy
            raise

    def _has_left(self) -> bool:
        jump = self.frame.variables[JUMP]
        return not is_runtime(jump) and jump != Jump.NONE

    @staticmethod
    def _has_walrus(loop: ast.While) -> bool:
        return bool(flow.names_bound(loop.test))

    def _unroll(self, loop: ast.For, items: Iterable[Any]) -> None:
        def iteration(item: Any) -> None:
            assign(loop.target, item, self.frame)
            self.body()

        carried = _Carried(self.frame, self.live - self.counters)
        iterations = (
            len(items[: MAX_STEPS + 1]) if isinstance(items, range) and not self.exits else 0
        )
        self.frame.unrolling.append((loop, 0 if self.jumps else iterations))
        self.evaluation.expect_steps(_least_steps(self.frame.unrolling))
        tracer = current()
        steps, ops = Pace(iterations, self.evaluation.steps), Pace(iterations, tracer.op_count)
        for item in items:
            self._unrolled_iteration(carried, partial(iteration, item))
            if self._has_left():
                break
            if is_runtime(self.frame.variables[JUMP]):
                self._refuse_iterators_in_use(loop)
            self.evaluation.step(ahead=steps.ahead(self.evaluation.steps))
            tracer.expect_ops(ops.ahead(tracer.op_count))
        self.frame.unrolling.pop()
        carried.finish()

    def _refuse_iterators_in_use(self, loop: ast.For) -> None:
        """Unrolling takes every item, whichever iteration is the last at run time."""
        for name in sorted(flow.names_read(loop.iter) & self.live):
            if isinstance(self.frame.peek(name), Iterator):
                message = f"how much of `{name}` this loop leaves is known only at run time"
                raise Error(message, remedy="use a tuple instead of an iterator")

    def _unrolled_iteration(self, carried: "_Carried", body: Callable[[], None]) -> None:
        def iteration() -> None:
            body()
            self.land(Jump.CONTINUE, may_go_on=self.exits)

        jump = self.frame.variables[JUMP]
        unless_jumped(self.frame, jump, iteration, self.live, self.live_after_jumps)
        carried.advance()

    def _roll_for(self, loop: ast.For, start: Any, stop: Any, step: Any) -> None:
        def begin(counter: Any) -> None:
            assign(loop.target, counter, self.frame)

        if not self.exits:
            return self._roll(
                lambda iteration, state: for_loop(
                    start, stop, step, lambda i, now: iteration(now, partial(begin, i)), state
                )
            )

        # Only a `while` can end early. It counts iterations, since `start` may be out of bounds.
        def goes_on(state: State) -> Any:
            distance = stop - (start + state[ITERATION] * step)
            is_before_stop = choose(
                self.frame, step > 0, lambda: distance > 0, lambda: distance < 0
            )
            return (state[JUMP] == Jump.NONE.value) & is_before_stop

        def run(iteration: Callable[..., State], state: State) -> State:
            def body(now: State) -> State:
                after = iteration(now, partial(begin, start + now[ITERATION] * step))
                return after | {ITERATION: now[ITERATION] + 1}

            result: State = while_loop(goes_on, body, state | {ITERATION: 0})
            return {name: result[name] for name in state}

        require(step != 0, "the step of a range must not be zero")
        return self._roll(run)

    def _roll_while(self, loop: ast.While, tested: Any = None) -> None:
        """`tested` is the first iteration's condition, if that has run and must not run again."""
        if self._has_walrus(loop):
            remedy = "assign before the loop and at the end of its body"
            raise Error("the condition of a run-time loop cannot assign", remedy=remedy)
        frame, before = self.frame, self.frame.variables
        conditions: list[Any] = []

        def goes_on(state: State) -> Any:
            def holds() -> Any:
                is_first = state.get(IS_FIRST, False)
                return choose(frame, is_first, lambda: tested, lambda: test(loop.test, frame))

            frame.variables = before | state
            is_running = frame.variables[JUMP] == Jump.NONE.value
            conditions.append(choose(frame, is_running, holds, lambda: False))
            return conditions[-1]

        def run(iteration: Callable[..., State], state: State) -> State:
            first, later = ({}, {}) if tested is None else ({IS_FIRST: True}, {IS_FIRST: False})
            result: State = while_loop(goes_on, lambda now: iteration(now) | later, state | first)
            return {name: result[name] for name in state}

        self._roll(run)
        if conditions[-1] is True:
            raise TooLongError("this loop never ends", remedy="give it a `break`")

    def _roll(self, build: Callable[[Callable[..., State], State], State]) -> None:
        """Let `build` make a run-time loop, given one iteration and the variables to carry."""
        frame, lessons = self.frame, self.evaluation.lessons
        before = frame.variables
        bound = flow.names_bound(*self.loop.body) - self.counters
        assigned = bound & self.live | lessons.rebound.get(self.loop, frozenset())
        carried = [name for name in sorted(assigned) if frame.is_set(name)]
        carried += [JUMP] * self.exits + [RESULT] * (ast.Return in self.jumps)
        kept = ((self.live | frame.hidden) & before.keys()) - {*carried, *bound, *self.counters}

        def iteration(state: State, begin: Callable[[], None] = lambda: None) -> State:
            frame.variables = before | state | {JUMP: Jump.NONE.value}
            begin()
            self.body()
            self.land(Jump.CONTINUE, may_go_on=self.exits)
            after = frame.variables
            if rebound := {name for name in kept - {JUMP} if after.get(name) is not before[name]}:
                lessons.rebound[self.loop] = assigned | rebound
                raise StartOver
            return {
                name: frame.read(name) if name in frame.names else after[name] for name in carried
            }

        with self.evaluation.region():
            result = build(iteration, {name: before[name] for name in carried})
        frame.variables = before | result
        for name in ((bound | self.counters) & self.live) - set(carried):
            frame.variables[name] = Unreadable(
                f"`{name}` is not available after the run-time loop on line {self.loop.lineno}",
                "set a variable before the loop, and assign to that in its body",
            )


def _least_steps(nest: Sequence[tuple[ast.For, int]]) -> int:
    """What the innermost loop takes, over all iterations of the loops that repeat it unchanged."""
    loop, iterations = nest[-1]
    steps, bounds = iterations * (len(loop.body) + 1), flow.names_read(loop.iter)
    for outer, iterations in reversed(nest[:-1]):
        if not iterations or loop not in outer.body or bounds & flow.names_bound(outer):
            break
        loop, steps, bounds = outer, steps * iterations, bounds | flow.names_read(outer.iter)
    return steps


class _Carried:
    """An unrolled loop's variables and their items, whose bounds are as in a run-time loop."""

    def __init__(self, frame: Frame, names: flow.Names) -> None:
        self._frame, self._names = frame, sorted(names)
        self._leaves: defaultdict[Path, Unrolled] = defaultdict(lambda: Unrolled(None))

        def begin(path: Path, value: Any) -> Any:
            self._leaves[path] = Unrolled(value)
            return value

        self._replace(begin)

    def advance(self) -> None:
        self._replace(lambda path, value: self._leaves[path].advance(value))

    def finish(self) -> None:
        self._replace(lambda path, _: self._leaves[path].result())

    def _replace(self, replace: Callable[[Path, Any], Any]) -> None:
        def walk(path: Path, value: Any) -> Any:
            is_nest = isinstance(value, tuple | list | dict)
            if not is_nest or self._frame.evaluation.dependencies.is_outside(value):
                return replace(path, value)
            items = value.items() if isinstance(value, dict) else enumerate(value)
            changes = {k: new for k, old in items if (new := walk((*path, k), old)) is not old}
            if changes and isinstance(value, tuple):
                parts = (changes.get(index, old) for index, old in enumerate(value))
                return getattr(value, "_make", tuple)(parts)
            for key, new in changes.items():
                value[key] = new
            return value

        for name in filter(self._frame.is_set, self._names):
            self._frame.variables[name] = walk((name,), self._frame.variables[name])
