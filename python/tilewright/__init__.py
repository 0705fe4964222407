"""Tilewright: a compiler for tile-level GPU programs."""

import importlib as _importlib
import typing as _typing

from tilewright import cache, ein, jagged, language, tuning
from tilewright.api.arranged import eval, jit, make, subs
from tilewright.api.build import build
from tilewright.api.builder import Builder
from tilewright.api.from_ir import from_ir
from tilewright.api.fused import fuse
from tilewright.api.notation import kernel
from tilewright.api.vjp import vjp
from tilewright.backends.interpreter import check_writes
from tilewright.core.arrays import spec
from tilewright.core.dtypes import (
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tilewright.core.dtypes import bool_ as bool
from tilewright.core.errors import Error
from tilewright.core.symbols import Symbol, block_size
from tilewright.core.timings import record_pass_timings
from tilewright.frontend.arranged.tensor import Tensor
from tilewright.runtime.jagged import Jagged
from tilewright.runtime.kernel import Kernel

__all__ = [
    "Builder",
    "Error",
    "Jagged",
    "Kernel",
    "Symbol",
    "Tensor",
    "bfloat16",
    "block_size",
    "bool",
    "build",
    "cache",
    "check_writes",
    "ein",
    "eval",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "from_ir",
    "fuse",
    "int8",
    "int16",
    "int32",
    "int64",
    "jagged",
    "jit",
    "kernel",
    "language",
    "make",
    "ops",
    "record_pass_timings",
    "spec",
    "subs",
    "tuning",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vjp",
]

if _typing.TYPE_CHECKING:
    from tilewright import ops

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """These two take time to load, and most programs need neither."""
        if name == "ops":
            return _importlib.import_module("tilewright.ops")
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("tilewright")
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), "ops", "__version__"})
