"""The way from a `tt.func` to a cubin, through Triton's back end.

Only worker processes import Triton. So compilations run in parallel, a crash in native code is an
error like any other, and a process that finds its kernels in the cache never loads it.
"""

from tilewright.backends.cuda.triton.compiler import compile_device, device_sources
from tilewright.backends.cuda.triton.pool import MAX_WORKERS, prestart
from tilewright.backends.cuda.triton.records import (
    Binary,
    DeviceSource,
    TensorMap,
)
from tilewright.backends.cuda.triton.toolchain import (
    NEWER_PTXAS,
    can_assemble,
    older_ptxas_remedy,
    toolchain_fingerprint,
)

__all__ = [
    "MAX_WORKERS",
    "NEWER_PTXAS",
    "Binary",
    "DeviceSource",
    "TensorMap",
    "can_assemble",
    "compile_device",
    "device_sources",
    "older_ptxas_remedy",
    "prestart",
    "toolchain_fingerprint",
]
