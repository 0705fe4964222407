"""What a pass of your own needs. `tile-opt --load-pass-plugin=FILE` runs it.

`ir` is MLIR's `mlir.ir` module. Ops are known by the names, operands and attributes that the
references in dialects/ give; their Python classes are private.
"""

from tilewright.core.mlir import ir
from tilewright.ir.locations import error_at
from tilewright.passes.base import Pass

__all__ = ["Pass", "error_at", "ir"]
