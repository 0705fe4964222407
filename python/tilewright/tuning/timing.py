"""What the tuner asks of a GPU, and when the results of two candidates agree."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from tilewright.compiler.backend import Run
from tilewright.compiler.invocations import Invocation

Sample: TypeAlias = list[np.ndarray[Any, Any]]
"""Some of the elements of each output."""

_TOLERANCES = {1: 0.25, 2: 0.02, 4: 0.01, 8: 0.01}
"""By item size, as parts of the largest value. Sums are reordered, and rounded on the way."""


class Bench(Protocol):
    """Runs candidates on copies of a call's arrays."""

    def sample(self, run: Run) -> Sample: ...

    def time(self, runs: Sequence[Run]) -> list[float]:
        """The seconds that each takes."""


class Timer(Protocol):
    @property
    def name(self) -> str:
        """Of the GPU, as tuning results have it."""

    def is_busy(self, call: Invocation) -> bool:
        """Whether nothing can be timed just now."""

    def drain(self, call: Invocation) -> None:
        """Wait for the work that is queued before the call."""

    def bench(self, call: Invocation) -> AbstractContextManager[Bench]:
        """If the copies or a run find no room, the block raises `MemoryError`."""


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
