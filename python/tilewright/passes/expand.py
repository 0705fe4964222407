"""`tile-expand`."""

from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting
from tilewright.ir.interface import RULES, rules
from tilewright.ir.terms import Term, values_of
from tilewright.passes.base import Pass


class Expand(Pass, name="tile-expand"):
    """Replace each op that has an expansion, such as a user's, with the simpler ops that it means.

    No later pass and no back end needs a rule for such an op.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        kinds = (kind for kind, record in RULES.items() if record.expand)
        return any(ir.get_ops_of_type(module, kind) for kind in kinds)

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        # Inner ops first, so that an expansion copies only what is already simple.
        while found := [op for op in reversed(rewriting.walk(kernel)) if rules(op).expand]:
            for op in found:
                with rewriting.before(op):
                    rewriting.replace(op, values_of(op.expand(*map(Term, op.operands))))
                op.erase()
