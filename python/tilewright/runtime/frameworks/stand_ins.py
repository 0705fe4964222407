"""Arrays with no memory. A kernel that is called on them is recorded, and not launched."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.core.arrays import Array
from tilewright.core.sources import ArraySpec
from tilewright.runtime.frameworks.base import Framework
from tilewright.runtime.passed import Passed

NOWHERE = -1
"""Their device."""


@dataclass(frozen=True, eq=False)
class StandIn(Array):
    """A window on a buffer, whose owner is the stand-in for all of that buffer."""

    buffer: int = 0
    recording: Any = None


class StandIns(Framework):
    def owns(self, value: object) -> bool:
        return isinstance(value, StandIn)

    def intercept(self, kernel: Any, passed: Passed) -> Any:
        first = next(filter(self.owns, passed.values), None)
        return NotImplemented if first is None else first.recording.record(kernel, passed)

    def allocator(self, spec: ArraySpec, like: Array) -> Callable[[], Any]:
        return partial(like.owner.recording.new, spec)
