"""What both dialects need to declare ops: memory effects, verifiers and mixed operands."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

from tilewright.core.errors import Error
from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import to_attribute

Operand: TypeAlias = ext.Operand[Any]
Result: TypeAlias = ext.Result[Any]

MAX_TYPE_RUNS = 8

_GROUPS = {"inputs": Sequence[Operand], "outputs": Sequence[Result]}
_VARIADIC = -1


def _effects(name: str, *kinds: ir.MemoryEffect) -> type:
    def get_effects(op: ir.OpView, effects: ir.MemoryEffectInstancesList) -> None:
        for kind in kinds:
            effects.append(kind)
        if "volatile" in op.attributes:
            effects.append(ir.MemoryEffect.Write)

    return type(name, (ir.MemoryEffectsOpInterface,), {"get_effects": staticmethod(get_effects)})


Pure = ext.Pure
Reads = _effects("Reads", ir.MemoryEffect.Read)
Writes = _effects("Writes", ir.MemoryEffect.Write)
ReadsAndWrites = _effects("ReadsAndWrites", ir.MemoryEffect.Read, ir.MemoryEffect.Write)


def expect(condition: object, message: str) -> None:
    """Fail the verifier that is running, with `message`, unless `condition` holds."""
    if not condition:
        raise Error(message)


class Op(ext.Operation):
    """An op whose `check` method is its verifier.

    `mixed=["inputs", "outputs"]` gives it any number of operands and results, of several types.
    IRDL gives all the values of one variadic group the same type. So such an op declares several
    groups, and `create` puts each run of equal types in the next one.
    """

    def __init_subclass__(cls, mixed: Sequence[str] = (), **options: Any) -> None:
        for group in mixed:
            cls.__annotations__ |= {f"{group}{n}": _GROUPS[group] for n in range(MAX_TYPE_RUNS)}
        super().__init_subclass__(**options)
        *fixed, last = vars(cls).get("_ODS_OPERAND_SEGMENTS") or [1]
        if last == _VARIADIC and all(size == 1 for size in fixed):
            # IRDL neither needs nor checks `operandSegmentSizes` here, so we do not read it.
            names = [field.name for field in cls._fields if isinstance(field, ext.OperandDef)]
            for name, key in zip(names, [*range(len(fixed)), slice(len(fixed), None)], strict=True):
                setattr(cls, name, _operands(key))

    def check(self) -> None:
        """Raise `Error`, usually through `expect`, if the op is malformed."""

    def verify_region_invariants(self) -> bool:
        """Unlike `verify_invariants`, this runs after IRDL has checked the declared fields."""
        try:
            self.check()
        except Error as error:
            problem = error.message
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            # IRDL does not look inside arrays, nor at optional attributes.
            problem = f"has an attribute of the wrong kind ({error})"
        else:
            return True
        self.location.emit_error(f"'{self.OPERATION_NAME}' op {problem}")
        return False


def _operands(key: int | slice) -> property:
    return property(lambda op: op.operands[key])


def create(
    op_class: Any,
    results: Sequence[ir.Type] = (),
    operands: Sequence[ir.Value] = (),
    **attributes: object,
) -> ir.OpView:
    """Build an op from flat lists and Python attribute values, at the current insertion point.

    `op_class` is an op's class or name. Of ops with several variadic groups, it builds the
    `mixed` ones; the others have constructors.
    """
    named = {key: to_attribute(value) for key, value in attributes.items()}
    if isinstance(op_class, str):
        return ir.Operation.create(op_class, list(results), list(operands), named).opview
    if hasattr(op_class, "inputs0"):
        named["operandSegmentSizes"] = _type_runs([operand.type for operand in operands])
    elif op_class._ODS_OPERAND_SEGMENTS:
        named["operandSegmentSizes"] = _segments(op_class._ODS_OPERAND_SEGMENTS, len(operands))
    if hasattr(op_class, "outputs0"):
        named["resultSegmentSizes"] = _type_runs(results)
    return ir.Operation.create(
        op_class.OPERATION_NAME,
        list(results),
        list(operands),
        named,
        regions=op_class._ODS_REGIONS[0],
    ).opview


def _segments(groups: list[int], count: int) -> ir.Attribute:
    """The group sizes of an op with a single optional or variadic group."""
    rest = count - len(groups) + 1
    return ir.DenseI32ArrayAttr.get([1 if group == 1 else rest for group in groups])


def _type_runs(types: Sequence[ir.Type]) -> ir.Attribute:
    runs = [len(list(run)) for _, run in groupby(types)]
    if len(runs) > MAX_TYPE_RUNS:
        raise Error(
            f"the values of one op may change type at most {MAX_TYPE_RUNS - 1} times",
            remedy="put values of the same type next to each other",
        )
    return ir.DenseI32ArrayAttr.get(runs + [0] * (MAX_TYPE_RUNS - len(runs)))
