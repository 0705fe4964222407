"""The only module that imports MLIR's Python bindings.

The `torch-mlir` wheel ships upstream's bindings unchanged, under its own package name.
"""

from torch_mlir import ir, rewrite
from torch_mlir.dialects import arith, ext, func, math, scf
from torch_mlir.passmanager import PassManager

__all__ = ["PassManager", "arith", "ext", "func", "ir", "math", "rewrite", "scf"]
