"""Running candidates on scratch copies, to compare their results and to time them."""

import statistics
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.cuda import driver
from tilewright.backends.cuda._launcher import Plan
from tilewright.backends.cuda.scratch import Scratch
from tilewright.core.arrays import Array
from tilewright.runtime.calls import Call

Sample: TypeAlias = list[np.ndarray[Any, Any]]
"""Some of the elements of each output."""

_WINDOWS, _WINDOW_ELEMENTS = 16, 8192
_TOLERANCES = {1: 0.25, 2: 0.02, 4: 0.01, 8: 0.01}
"""By item size, as parts of the largest value. Sums are reordered, and rounded on the way."""

_FLUSH_FACTOR = 4
"""Clearing this many times the L2 cache empties it, and takes longer than the host needs to queue
the launch that follows. So the events around a launch never include the host's latency."""

_FIRST_RUNS, _MOST_RUNS, _SECONDS_EACH = 2, 25, 0.02
_CONTENDER = 1.3
"""A candidate is timed further only if its first runs took at most this many times the best's."""


class Bench:
    def __init__(self, call: Call, device: driver.Device, scratch: Scratch) -> None:
        self._scratch, self._stream = scratch, scratch.stream
        self._outputs = [array for array in call.written.values() if array.size]
        self._updated = [call.arguments[i] for i in call.kernel.written & call.kernel.read]
        scratch.mirror(self._outputs, among=call.arrays.values())
        self._arguments = [scratch.moved(a) if isinstance(a, Array) else a for a in call.arguments]
        self._flush = scratch.allocate(_FLUSH_FACTOR * device.l2_bytes)

    def sample(self, plan: Plan) -> Sample:
        for array in self._outputs:
            self._scratch.restore(array)
        plan(*self._arguments)
        return [self._read(self._scratch.moved(array)) for array in self._outputs]

    def time(self, plans: Sequence[Plan]) -> list[float]:
        """The seconds that each takes. They run in turns, so that drift treats them alike."""
        seconds = [min(runs) for runs in self._runs(plans, _FIRST_RUNS)]
        close = [i for i, taken in enumerate(seconds) if taken <= _CONTENDER * min(seconds)]
        count = min(int(_SECONDS_EACH / max(min(seconds), 1e-6)), _MOST_RUNS)
        if len(close) > 1 and count > _FIRST_RUNS:
            for index, runs in zip(
                close, self._runs([plans[i] for i in close], count), strict=True
            ):
                seconds[index] = statistics.median(runs)
        return seconds

    def _runs(self, plans: Sequence[Plan], count: int) -> list[list[float]]:
        with driver.events(2 * len(plans) * count) as events:
            pairs = list(zip(events[::2], events[1::2], strict=True))
            self._stream.clear(self._flush)
            for plan, (start, end) in zip(list(plans) * count, pairs, strict=True):
                for array in self._updated:
                    self._scratch.restore(array)
                self._stream.clear(self._flush)
                self._stream.record(start)
                plan(*self._arguments)
                self._stream.record(end)
            self._stream.synchronize()
            seconds = [driver.seconds_between(*pair) for pair in pairs]
        return [seconds[index :: len(plans)] for index in range(len(plans))]

    def _read(self, array: Array) -> np.ndarray[Any, Any]:
        span, itemsize = array.span, array.dtype.itemsize
        windows, width = [span], _WINDOW_ELEMENTS * itemsize
        if len(span) > _WINDOWS * width:
            last = len(array.offsets) - _WINDOW_ELEMENTS
            starts = [last * i // (_WINDOWS - 1) * itemsize for i in range(_WINDOWS)]
            windows = [span[start : start + width] for start in starts]
        return np.frombuffer(b"".join(map(self._stream.read, windows)), array.dtype.numpy)


def agree(first: Sample, second: Sample) -> bool:
    return all(map(_agree, first, second))


def _agree(first: Any, second: Any) -> bool:
    if first.tobytes() == second.tobytes():
        return True
    if first.dtype.kind in "biu":
        return False
    tolerance = _TOLERANCES[first.dtype.itemsize]
    with np.errstate(all="ignore"):
        first, second = first.astype(np.float64), second.astype(np.float64)
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        return bool(np.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True))
