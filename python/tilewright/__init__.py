"""Tilewright: a compiler for tile-level GPU programs."""

from tilewright import cache, tuning
from tilewright._backends.interpreter import check_writes
from tilewright._core.errors import Error
from tilewright._core.timings import record_pass_timings
from tilewright._runtime.arrays import spec
from tilewright._runtime.kernel import Kernel

__all__ = [
    "Error",
    "Kernel",
    "cache",
    "check_writes",
    "record_pass_timings",
    "spec",
    "tuning",
]
