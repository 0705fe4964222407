"""The only module that imports MLIR's Python bindings.

The `torch-mlir` wheel ships upstream's bindings unchanged, under its own package name.
"""

from torch_mlir import ir, rewrite
from torch_mlir.dialects import arith, ext, func, math, scf
from torch_mlir.dialects._ods_common import _cext
from torch_mlir.passmanager import PassManager

__all__ = ["PassManager", "arith", "ext", "func", "ir", "math", "rewrite", "scf"]

# Until they have imported a dialect's module, the bindings search the disk for it at every op.
_cext.globals.append_dialect_search_prefix("tilewright._dialects")
