"""Where the time of a compilation went."""

import os
import re
import resource
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from tilewright.core.errors import Error

ENVIRONMENT_VARIABLE = "TILEWRIGHT_PASS_TIMINGS"

_recording = ContextVar("recording", default=False)

_KINDS = ("User", "System", "Wall")
_HEADING = re.compile(r"--+(\w+ Time|User\+System)--+")
_CELL = r" +(-?\d+\.\d+) \( *\S+%\)"
_ROW = re.compile(rf"(?P<cells>(?:{_CELL})+)  (?P<nested> *)(?P<name>\S.*)")


@contextmanager
def record_pass_timings() -> Iterator[None]:
    """Have Triton and LLVM time each of their passes, for the kernels compiled in this block."""
    token = _recording.set(True)
    try:
        yield
    finally:
        _recording.reset(token)


def wants_native_reports() -> bool:
    return _recording.get() or os.environ.get(ENVIRONMENT_VARIABLE, "") not in ("", "0")


@dataclass(frozen=True)
class Record:
    """The seconds that one pass took, and their percentages of all the passes of its stage."""

    name: str
    user_time: float
    system_time: float
    wall_time: float
    user_percent: float = 0.0
    system_percent: float = 0.0
    wall_percent: float = 0.0


@dataclass(frozen=True)
class Stage:
    """One stage of a compilation: its seconds in all, and for each pass where that is known."""

    name: str
    user_time: float
    system_time: float
    wall_time: float
    _measured: tuple[Record, ...] = ()
    _report: str = ""
    """What MLIR or LLVM printed. It is parsed when someone first asks for records."""

    def __repr__(self) -> str:
        return f"<{self.name}: {self.wall_time:.4f} s>"

    @cached_property
    def _records(self) -> list[Record]:
        return _merge([*self._measured, *parse_report(self._report)])

    def get_total_time(self) -> float:
        return self.wall_time

    def list_records(self) -> list[Record]:
        """One record for each pass. A pass that ran several times has their sum."""
        return list(self._records)

    def list_top(self, n: int) -> list[Record]:
        """The `n` passes that took longest, longest first."""
        if not isinstance(n, int) or n < 0:
            raise Error(f"cannot list the top {n!r} passes", remedy="pass a count, such as 5")
        return sorted(self._records, key=lambda record: -record.wall_time)[:n]


class Timings(tuple[Stage, ...]):
    """The stages of a compilation, in the order in which they ran."""

    __slots__ = ()

    def get_total_time(self) -> float:
        return sum(stage.wall_time for stage in self)

    def list_longest_first(self) -> list[Stage]:
        return sorted(self, key=lambda stage: -stage.wall_time)

    def summary(self, topn: int = 5) -> str:
        """A table of the stages, each with its `topn` longest passes."""
        total = self.get_total_time()
        lines = [
            f"Total: {total:.4f} s",
            f"{'user':>9} {'system':>9} {'wall':>9} {'share':>7}  name",
        ]
        for stage in self:
            lines.append(_row(stage, total, ""))
            lines += [_row(record, total, "  ") for record in stage.list_top(topn)]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.summary()

    def to_json(self) -> list[Any]:
        return [
            [
                stage.name,
                *_times(stage),
                [[r.name, *_times(r)] for r in stage._measured],
                stage._report,
            ]
            for stage in self
        ]

    @classmethod
    def from_json(cls, stages: Iterable[Any]) -> Self:
        return cls(
            Stage(name, user, system, wall, tuple(Record(*record) for record in records), report)
            for name, user, system, wall, records, report in stages
        )


class Stopwatch:
    """Times a stage from when it is made, and the passes in it from one `lap` to the next."""

    def __init__(self) -> None:
        self._start = self._last = _now()
        self._records: list[Record] = []

    def lap(self, name: str) -> None:
        """Charge the time since the last lap to the pass `name`."""
        before, self._last = self._last, _now()
        self._records.append(Record(name, *_elapsed(before, self._last)))

    def stage(self, name: str) -> Stage:
        """The time so far, with the laps."""
        return Stage(name, *_elapsed(self._start, _now()), tuple(self._records))


def _now() -> tuple[float, float, float]:
    """This thread's user and system seconds, and the wall clock."""
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_utime, usage.ru_stime, time.perf_counter()


def _elapsed(start: Sequence[float], end: Sequence[float]) -> tuple[float, float, float]:
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


def _times(timed: Stage | Record) -> tuple[float, float, float]:
    return timed.user_time, timed.system_time, timed.wall_time


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def _row(timed: Stage | Record, total: float, indent: str) -> str:
    seconds = " ".join(f"{value:9.4f}" for value in _times(timed))
    return f"{seconds} {_percent(timed.wall_time, total):6.1f}%  {indent}{timed.name}"


def _merge(records: Sequence[Record]) -> list[Record]:
    """Add up the records of each name, and work out their shares."""
    by_name: dict[str, list[tuple[float, float, float]]] = {}
    for record in records:
        by_name.setdefault(record.name, []).append(_times(record))
    totals = [sum(column) for column in zip(*map(_times, records), strict=True)]
    merged = []
    for name, runs in by_name.items():
        seconds = [sum(column) for column in zip(*runs, strict=True)]
        merged.append(Record(name, *seconds, *map(_percent, seconds, totals)))
    return merged


def parse_report(report: str) -> Iterator[Record]:
    """The passes in the timing tables of MLIR and LLVM. A column that a table lacks is zero."""
    columns: list[str] = []
    for line in report.splitlines():
        if headings := _HEADING.findall(line):
            columns = headings
        elif (row := _ROW.fullmatch(line)) and not row["nested"] and row["name"] != "Total":
            seconds = dict(zip(columns, map(float, re.findall(_CELL, row["cells"])), strict=False))
            name = re.sub(r" #\d+$", "", row["name"])
            yield Record(name, *(seconds.get(f"{kind} Time", 0.0) for kind in _KINDS))
