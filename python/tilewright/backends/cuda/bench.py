"""Running candidates on scratch copies, to compare their results and to time them."""

import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.cuda import driver
from tilewright.backends.cuda.scratch import Scratch
from tilewright.compiler.backend import Run
from tilewright.compiler.invocations import Invocation
from tilewright.core import locks
from tilewright.core.arrays import Array
from tilewright.tuning.timing import Sample

_WINDOWS, _WINDOW_ELEMENTS = 16, 8192

_FLUSH_FACTOR = 4
"""Clearing this many times the L2 cache empties it, and takes longer than the host needs to queue
the launch that follows. So the events around a launch never include the host's latency."""

_FIRST_RUNS, _MOST_RUNS, _SECONDS_EACH = 2, 25, 0.02
_CONTENDER = 1.3
"""A candidate is timed further only if its first runs took at most this many times the best's."""

_timing = locks.plain()


@dataclass(frozen=True)
class Timer:
    device: driver.Device

    @property
    def name(self) -> str:
        return self.device.name

    def is_busy(self, call: Invocation) -> bool:
        return driver.Stream(call.stream).is_capturing()

    def drain(self, call: Invocation) -> None:
        driver.Stream(call.stream).synchronize()

    @contextmanager
    def bench(self, call: Invocation) -> Iterator["Bench"]:
        exhausted = call.pool.exhausted if call.pool else MemoryError
        try:
            with _timing, Scratch(call) as scratch:
                yield Bench(call, self.device, scratch)
        except exhausted as error:
            raise MemoryError from error


class Bench:
    def __init__(self, call: Invocation, device: driver.Device, scratch: Scratch) -> None:
        self._scratch, self._stream = scratch, scratch.stream
        self._outputs = [array for array in call.written.values() if array.size]
        self._updated = [call.arguments[i] for i in call.kernel.written & call.kernel.read]
        scratch.mirror(self._outputs, among=call.arrays.values())
        self._arguments = [scratch.moved(a) if isinstance(a, Array) else a for a in call.arguments]
        self._flush = scratch.allocate(_FLUSH_FACTOR * device.l2_bytes)

    def sample(self, run: Run) -> Sample:
        for array in self._outputs:
            self._scratch.restore(array)
        run(*self._arguments)
        return [self._read(self._scratch.moved(array)) for array in self._outputs]

    def time(self, runs: Sequence[Run]) -> list[float]:
        """The seconds that each takes. They take turns, so that drift treats them alike."""
        seconds = [min(taken) for taken in self._runs(runs, _FIRST_RUNS)]
        close = [i for i, taken in enumerate(seconds) if taken <= _CONTENDER * min(seconds)]
        count = min(int(_SECONDS_EACH / max(min(seconds), 1e-6)), _MOST_RUNS)
        if len(close) > 1 and count > _FIRST_RUNS:
            for index, times in zip(
                close, self._runs([runs[i] for i in close], count), strict=True
            ):
                seconds[index] = statistics.median(times)
        return seconds

    def _runs(self, runs: Sequence[Run], count: int) -> list[list[float]]:
        # A run's speed depends on the heat that the last one left, so each round has its own order.
        sample, every = random.Random(0).sample, range(len(runs))
        order = [index for _ in range(count) for index in sample(every, len(runs))]
        with driver.events(2 * len(runs) * count) as events:
            pairs = list(zip(events[::2], events[1::2], strict=True))
            self._stream.clear(self._flush)
            for index, (start, end) in zip(order, pairs, strict=True):
                for array in self._updated:
                    self._scratch.restore(array)
                self._stream.clear(self._flush)
                self._stream.record(start)
                runs[index](*self._arguments)
                self._stream.record(end)
            self._stream.synchronize()
            seconds = [driver.seconds_between(*pair) for pair in pairs]
        return [[s for s, own in zip(seconds, order, strict=True) if own == i] for i in every]

    def _read(self, array: Array) -> np.ndarray[Any, Any]:
        span, itemsize = array.span, array.dtype.itemsize
        windows, width = [span], _WINDOW_ELEMENTS * itemsize
        if len(span) > _WINDOWS * width:
            last = len(array.offsets) - _WINDOW_ELEMENTS
            starts = [last * i // (_WINDOWS - 1) * itemsize for i in range(_WINDOWS)]
            windows = [span[start : start + width] for start in starts]
        return np.frombuffer(b"".join(map(self._stream.read, windows)), array.dtype.numpy)
