"""The rules of the ops that MLIR itself declares."""

from functools import reduce
from operator import or_
from types import ModuleType

from tilewright.core.mlir import arith, func, ir, math, scf
from tilewright.ir.interface import RULES, Axes, Effect, Kind, Rules, effects


def _classes(*dialects: ModuleType) -> dict[str, type]:
    members = (member for dialect in dialects for member in vars(dialect).values())
    return {m.OPERATION_NAME: m for m in members if isinstance(m, type) and _is_op(m)}


def _is_op(member: type) -> bool:
    return issubclass(member, ir.OpView) and hasattr(member, "OPERATION_NAME")


def _inner_effects(op: ir.OpView) -> Effect:
    inner = (inner for region in op.regions for block in region for inner in block)
    return reduce(or_, map(effects, inner), Effect.NONE)


_ELEMENTWISE = Rules(
    Axes.aligned, lambda op: Effect.NONE, "spreads", lambda op, count: {}, is_elementwise=True
)
# The ops inside say what becomes of each axis.
_CONTROL = Rules(lambda op: Axes.unrelated(op, Kind.PARALLEL), _inner_effects, is_control_flow=True)

RULES.update(dict.fromkeys(_classes(arith, math).values(), _ELEMENTWISE))
RULES.update(dict.fromkeys((scf.ForOp, scf.WhileOp, scf.IfOp), _CONTROL))
RULES.update(dict.fromkeys((scf.YieldOp, scf.ConditionOp, func.ReturnOp), _CONTROL))
