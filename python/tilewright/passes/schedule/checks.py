"""Taking assertions out of loops, where they would stop every load from being issued ahead."""

from tilewright.core.mlir import func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.interface import has_output


def defer_assertions(kernel: func.FuncOp) -> None:
    """A loop that only reads carries whether each has held. A bad index touches no memory."""
    for loop in reversed(rewriting.walk(kernel, scf.ForOp)):
        checks = [op for op in loop.body.operations if isinstance(op, tile.AssertOp)]
        if not checks or any(_needs_check(op) for op in rewriting.walk(loop)):
            continue
        end, starts, nexts = rewriting.terminator(loop.body), [], []
        for check in checks:
            with rewriting.before(loop):
                starts.append(building.filled(check.condition, 1))
            held = loop.body.add_argument(check.condition.type, check.location)
            with rewriting.before(check):
                nexts.append(building.apply("arith.andi", held, check.condition))
        rewriting.extend(end, nexts)
        end.erase()
        longer = rewriting.extend(loop, starts, [start.type for start in starts])
        for check, held in zip(checks, list(longer.results)[-len(checks) :], strict=True):
            check.move_before(loop)
            check.operands[0] = held
        loop.erase()


def _needs_check(op: ir.OpView) -> bool:
    """Whether it would show, or might never end, after an assertion that has failed."""
    return has_output(op) or isinstance(op, scf.WhileOp)
