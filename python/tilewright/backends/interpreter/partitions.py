"""Runs the partitions of a program one at a time, in an order that a seed picks.

A block cannot suspend, so each partition has a thread, and only the one with the baton runs.
"""

import random
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Block, Frame
from tilewright.backends.interpreter.ordering import Agent, Barrier, Clock, Event
from tilewright.core.errors import Error, Span

_seed: ContextVar[int] = ContextVar("interleaving", default=0)

SPEEDS = (1, 30, 900)
"""So unequal that some partitions run as far ahead as they can, and some loads take very long."""


@contextmanager
def interleaving(seed: int) -> Iterator[None]:
    """Vary the order in which partitions run and loads land, for the kernels of this block."""
    token = _seed.set(seed)
    try:
        yield
    finally:
        _seed.reset(token)


@dataclass(eq=False)
class Work:
    """A load, a dot or a store that has been started. It touches memory only when it finishes."""

    event: Event
    perform: Callable[[], Any]
    result: Any = None

    def finish(self) -> None:
        self.result, self.event.is_done = self.perform(), True
        del self.perform  # It holds the operands, and through them every dot before this one.


class _Cancelled(BaseException):
    """Unwinds a partition after another has failed."""


class Partition(Agent):
    def __init__(self, number: int, body: Block, frame: Frame) -> None:
        super().__init__(f"partition {number}")
        self.clock = Clock({self: 1})
        self.loads: list[Work] = []
        self.dots: deque[Work] = deque()
        self.stores: deque[Work] = deque()
        self.has_ended = False
        self.blocked: tuple[Event, Barrier, int] | None = None
        self._failure: BaseException | None = None
        self._is_cancelled = False
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        arguments = self._run, body, frame.fork(self)
        self._thread = threading.Thread(target=copy_context().run, args=arguments, daemon=True)
        self._thread.start()

    def event(self, what: str, spans: tuple[Span, ...], *, is_done: bool = True) -> Event:
        return Event(f"{what} of {self.name}", spans, self, self.clock[self], is_done)

    def arrive(self, barrier: Barrier, arrival: Event) -> None:
        barrier.arrive(arrival, self.clock)
        self.clock[self] += 1
        self._pause()

    def wait(self, barrier: Barrier, parity: int, wait: Event) -> None:
        phases = barrier.begin_wait(wait, parity, self.clock)
        self.blocked = wait, barrier, phases
        self._pause()
        self.blocked = None
        barrier.end_wait(wait, phases, self.clock)

    def finish(self, queue: deque[Work], pending: int = 0) -> None:
        while len(queue) > pending:
            work = queue.popleft()
            work.event.time = self.clock[self]
            work.finish()

    def can_run(self) -> bool:
        if self.blocked is None:
            return not self.has_ended
        _, barrier, phases = self.blocked
        return barrier.has_ended(phases)

    def resume(self) -> None:
        """Lend it the baton, until it next uses a barrier."""
        self._resumed.release()
        self._paused.acquire()
        if self._failure:
            raise self._failure

    def cancel(self) -> None:
        self._is_cancelled = True
        self._resumed.release()
        self._thread.join()

    def _pause(self) -> None:
        self._paused.release()
        self._await_baton()

    def _await_baton(self) -> None:
        self._resumed.acquire()
        if self._is_cancelled:
            raise _Cancelled

    def _run(self, body: Block, frame: Frame) -> None:
        try:
            self._await_baton()
            with np.errstate(all="ignore"):
                body.run(frame, ())
            for queue, op in (self.dots, "pipe.await"), (self.stores, "pipe.drain"):
                if queue:
                    message = f"{self.name} ends with no {op} for {queue[0].event.name}"
                    raise Error(message, spans=queue[0].event.spans)
        except BaseException as failure:  # `resume` raises it again.
            self._failure = failure
        self.has_ended = True
        self._paused.release()


def run_partitions(frame: Frame, bodies: Sequence[Block]) -> None:
    partitions = [Partition(number, body, frame) for number, body in enumerate(bodies)]
    try:
        _interleave(partitions, random.Random(f"{_seed.get()} {frame.launches} {frame.position}"))
    finally:
        for partition in partitions:
            partition.cancel()
    if blocked := [partition.blocked for partition in partitions if partition.blocked]:
        waits = "; ".join(
            f"{wait} is stuck at {barrier.progress()}" for wait, barrier, _ in blocked
        )
        raise Error(f"deadlock: {waits}", spans=blocked[0][0].spans)
    clock = Clock()
    for partition in partitions:
        clock.join(partition.clock)
    if load := clock.first_unknown(work.event for p in partitions for work in p.loads):
        message = f"the program can end with {load.name} in flight: nothing waits for its phase of "
        raise Error(message + load.agent.name, spans=load.spans)
    for agent, time in clock.items():
        agent.settled = time


def _interleave(partitions: Sequence[Partition], rng: random.Random) -> None:
    """Until nothing can go on."""
    speeds = {partition: rng.choice(SPEEDS) for partition in partitions}
    load_speed = rng.choice(SPEEDS)
    flying: list[Work] = []
    while (ready := [partition for partition in partitions if partition.can_run()]) or flying:
        weights = [*(speeds[partition] for partition in ready), load_speed if flying else 0]
        (chosen,) = rng.choices([*ready, None], weights)
        if chosen is None:
            flying.pop(rng.randrange(len(flying))).finish()
        else:
            started = len(chosen.loads)
            chosen.resume()
            flying += chosen.loads[started:]
