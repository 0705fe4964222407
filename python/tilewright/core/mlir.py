"""The only module that imports MLIR's Python bindings.

The `torch-mlir` wheel ships upstream's bindings unchanged, under its own package name.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from torch_mlir import ir, rewrite
from torch_mlir.dialects import arith, ext, func, math, scf
from torch_mlir.dialects._ods_common import _cext
from torch_mlir.passmanager import PassManager

__all__ = ["PassManager", "arith", "ext", "func", "interruptible", "ir", "math", "rewrite", "scf"]

# Until they have imported a dialect's module, the bindings search the disk for it at every op.
_cext.globals.append_dialect_search_prefix("tilewright.ir")
for _name in ("tilewright.ir.ttg", "tilewright.ir.ttng"):  # We only write ops of these.
    sys.modules[_name] = ModuleType(_name)

_STOPPED_WALK = re.compile(
    r"Exception raised in callback: (?:.*\n)?(KeyboardInterrupt|SystemExit)(?:: ([^\n]*))?\s*",
    re.DOTALL,
)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C and `sys.exit` through. `Operation.walk` keeps only their text, in an error."""
    try:
        yield
    except RuntimeError as error:
        if not (stopped := _STOPPED_WALK.fullmatch(str(error))):
            raise
        if stopped[1] == "KeyboardInterrupt":
            raise KeyboardInterrupt from None
        status = stopped[2] or "0"
        raise SystemExit(int(status) if status.isdecimal() else status) from None
