"""Barriers and slots of shared memory, which check that each use is ordered after the last.

Vector clocks say what happens before what, so a race is found whichever side wins it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tilewright.core.errors import Error, Span


@dataclass(eq=False)
class Agent:
    """What has a time of its own: a partition, or a barrier, which counts its phases."""

    name: str
    settled: int = 0
    """Its events up to this time belong to a `pipe.specialize` that has ended."""


@dataclass(eq=False)
class Event:
    """The end of an op's work."""

    name: str
    spans: tuple[Span, ...]
    agent: Agent
    time: int
    is_done: bool = True

    def __str__(self) -> str:
        return self.name + "".join(f" ({span})" for span in self.spans[:1])


class Clock(dict[Agent, int]):
    """For each agent, the last of its times that is known to be past."""

    def join(self, other: "Clock") -> None:
        self.update({agent: max(time, self.get(agent, 0)) for agent, time in other.items()})

    def knows(self, event: Event) -> bool:
        return event.is_done and event.time <= max(self.get(event.agent, 0), event.agent.settled)

    def first_unknown(self, events: Iterable[Event]) -> Event | None:
        return next((event for event in events if not self.knows(event)), None)


@dataclass
class Phase:
    arrivals: list[Event] = field(default_factory=list)
    clock: Clock = field(default_factory=Clock)
    """What a partition learns by waiting for it."""
    waits: list[Event] = field(default_factory=list)
    """Those for the phase before, which would miss it if this one ended first."""


class Barrier(Agent):
    """An `mbarrier`. A load takes its place in a phase when it starts, and holds up its end."""

    def __init__(self, name: str, count: int) -> None:
        super().__init__(name)
        self._count = count
        self._phases = [Phase()]
        """The last still lacks arrivals."""

    @property
    def phase(self) -> int:
        return len(self._phases) - 1

    def arrive(self, arrival: Event, clock: Clock) -> None:
        if self.phase and (other := clock.first_unknown(self._phases[-2].arrivals)):
            raise Error(
                f"{arrival.name} may count in phase {self.phase - 1} or {self.phase} of "
                f"{self.name}, since nothing orders it after {other}"
            )
        phase = self._phases[-1]
        phase.arrivals.append(arrival)
        phase.clock.join(clock)
        if len(phase.arrivals) == self._count:
            if wait := phase.clock.first_unknown(phase.waits):
                raise self._overtakes(wait, self.phase)
            self._phases.append(Phase())
            phase.clock[self] = self.phase

    def begin_wait(self, wait: Event, parity: int, clock: Clock) -> int:
        """How many phases must end. A parity means the first that suits, from those known to."""
        ended = self.phase
        while ended and clock.first_unknown(self._phases[ended - 1].arrivals):
            ended -= 1
        needed = ended + (ended % 2 == parity)
        if needed < self.phase:
            raise self._overtakes(wait, needed)
        return needed

    def has_ended(self, phases: int) -> bool:
        arrivals = self._phases[phases - 1].arrivals if 0 < phases <= self.phase else ()
        return phases <= self.phase and all(arrival.is_done for arrival in arrivals)

    def end_wait(self, wait: Event, phases: int, clock: Clock) -> None:
        if phases < self.phase:
            raise self._overtakes(wait, phases)
        self._phases[phases].waits.append(wait)
        if phases:
            clock.join(self._phases[phases - 1].clock)

    def progress(self) -> str:
        arrived = len(self._phases[-1].arrivals)
        return f"{self.name}, whose phase {self.phase} has {arrived} of {self._count} arrivals"

    def _overtakes(self, wait: Event, phase: int) -> Error:
        return Error(
            f"{self.name} can get a whole phase ahead of {wait.name}, which then mistakes the "
            f"parity: nothing orders it with the end of phase {phase}, at "
            f"{self._phases[phase].arrivals[-1]}",
            spans=wait.spans,
        )


class Slot:
    def __init__(self, name: str) -> None:
        self.name = name
        self.data: Any = None
        self._filling: Event | None = None
        self._readings: list[Event] = []

    def read(self, reading: Event, clock: Clock) -> None:
        if self._filling is None:
            raise Error(f"{reading.name} reads {self.name} before anything has filled it")
        if not clock.knows(self._filling):
            state = (
                "no barrier orders it after"
                if self._filling.is_done
                else "it has not seen the end of"
            )
            raise Error(f"{reading.name} reads {self.name}, but {state} {self._filling}")
        self._readings.append(reading)

    def fill(self, filling: Event, clock: Clock) -> None:
        if other := clock.first_unknown([*self._readings, *filter(None, [self._filling])]):
            state = "no barrier orders it after" if other.is_done else "that is still in use by"
            raise Error(f"{filling.name} overwrites {self.name}, but {state} {other}")
        self._filling, self._readings = filling, []
