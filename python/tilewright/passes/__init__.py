"""What a pass or an op of your own needs. `tile-opt --load-pass-plugin=FILE` runs a pass.

`ir` is MLIR's `mlir.ir` module. Ops are known by the names, operands and attributes that the
references in dialects/ give; their Python classes are private.
"""

from tilewright.core.mlir import ir
from tilewright.frontend.custom import AxisOp, ElementwiseOp, Op, ReductionOp
from tilewright.ir.locations import error_at
from tilewright.passes.base import Pass

__all__ = ["AxisOp", "ElementwiseOp", "Op", "Pass", "ReductionOp", "error_at", "ir"]
