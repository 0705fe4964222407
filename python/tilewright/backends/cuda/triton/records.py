"""What goes into Triton's back end, and what comes out. Both are plain data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tilewright.core.timings import Timings


@dataclass(frozen=True)
class DeviceSource:
    """One `tt.func` and how it is launched."""

    name: str
    text: str
    """A module that holds the function alone, with locations."""
    warps: int
    stages: int
    spelled: str
    """The same as the installed Triton reads it."""
    is_laid_out: bool
    """Whether that is TritonGPU, because we have scheduled it ourselves."""
    streams: bool
    """Whether it has a loop and no dot, so that only many threads hide the latency of its loads."""


@dataclass(frozen=True)
class TensorMap:
    """How the host must encode one descriptor."""

    box: tuple[int, ...]
    """What one copy moves, innermost axis last. It can be narrower than the tile."""
    swizzle: int
    """A `CUtensorMapSwizzle`."""


@dataclass(frozen=True)
class Binary:
    """A compiled device function.

    Its parameters are those of the `tt.func`, each descriptor as a 128-byte tensor map, and then
    two pointers that may be null.
    """

    name: str
    stages: Mapping[str, str]
    """The text of ttir, ttgir, llir and ptx, in that order."""
    cubin: bytes
    shared: int
    """Bytes of dynamic shared memory."""
    threads: int
    registers: int
    """For each thread."""
    spills: int
    """Bytes that each thread stores to local memory for want of registers."""
    descriptors: tuple[TensorMap, ...]
    """One for each descriptor among the parameters, in their order."""
    timings: Timings

    @property
    def cuda_major(self) -> int:
        """The first major version of CUDA whose drivers can load it. From 13, a cubin says so."""
        release = re.search(rb"Cuda compilation tools, release (\d+)", self.cubin)
        return int(release[1]) if release else 12

    def to_json(self) -> dict[str, Any]:
        """Everything but the cubin."""
        fields = {name: value for name, value in vars(self).items() if name != "cubin"}
        descriptors = [vars(descriptor) for descriptor in self.descriptors]
        return fields | {"descriptors": descriptors, "timings": self.timings.to_json()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], cubin: bytes) -> Self:
        descriptors = tuple(TensorMap(tuple(d["box"]), d["swizzle"]) for d in fields["descriptors"])
        timings = Timings.from_json(fields["timings"])
        return cls(**{**fields, "cubin": cubin, "descriptors": descriptors, "timings": timings})
