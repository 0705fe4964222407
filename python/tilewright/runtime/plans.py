"""A plan that lets the native launcher take later calls, with the guards under which it may."""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import CellType
from typing import Any

import numpy as np

from tilewright.backends.cuda._launcher import Plan
from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.plans import pack_launches, scalar_kind
from tilewright.compiler.variants import Candidate
from tilewright.core.sources import Dependency
from tilewright.runtime.calls import Call
from tilewright.runtime.frameworks import pytorch

_Dependency = IntEnum("_Dependency", "DICT_ITEM CELL ATTRIBUTE LIST DICT CALL", start=0)


def reusable_plan(
    call: Call, candidate: Candidate, values: Sequence[Any], kept: object
) -> tuple[int, Plan]:
    """A plan that takes what the user passes, and the mask of the scalars that it only hands on.

    The plan keeps `kept` alive.
    """
    code, allocators = CudaCode.of(candidate.code), dict(call.allocators())
    fresh = tuple(allocators.values())
    passed = {i: a.slot for i, a in enumerate(call.binding.arguments) if a.slot is not None}
    scalars = _free_scalars(call, code, passed)
    slots = {index: slot for index, slot in passed.items() if index in call.arrays} | scalars
    slots |= {index: len(values) + position for position, index in enumerate(allocators)}

    parameters = call.kernel.signature.parameters
    ranges = [struct.pack("qdd", slot, *parameters[i].bounds) for i, slot in scalars.items()]
    tensors = [slot for slot, value in enumerate(values) if pytorch.is_tensor(value)]
    written = tuple(slots[index] for index in call.written if slots[index] in tensors)
    hooks = pytorch.native_hooks() if tensors else (None, None, None)
    dependencies = [*call.traced.dependencies, *(pytorch.no_transforms() if tensors else [])]
    plan = Plan(
        *pack_launches(code, candidate.plan, call, slots, len(values), fresh, call.to_copy),
        call.binding.select(slots),
        b"".join(ranges),
        tuple(map(_pack_dependency, dependencies)),
        (struct.pack(f"{len(tensors)}q", *tensors), written, *hooks),
        kept,
    )
    return sum(1 << slot for slot in set(scalars.values())), plan


def _free_scalars(call: Call, code: CudaCode, passed: Mapping[int, int]) -> dict[int, int]:
    """The slots of the scalar arguments whose values change nothing but a parameter."""
    planning = code.program.planning_scalars | call.kernel.extent_scalars
    parameters = call.kernel.signature.parameters
    labels = {label for parameter in parameters for label in parameter.shape or ()}
    fixed = {
        slot
        for index, slot in passed.items()
        if index in planning
        or parameters[index].shape is not None
        or parameters[index].name in labels
        or scalar_kind(parameters[index].dtype) is None
        or not _is_native_number(call.passed.values[slot])
    }
    return {index: slot for index, slot in passed.items() if slot not in fixed and slot < 64}


def _is_native_number(value: Any) -> bool:
    """Whether the launcher reads `value` as a number. It knows a bool only by its address."""
    if type(value) is int or isinstance(value, np.integer):
        return -(2**63) <= int(value) < 2**63
    return type(value) is float or isinstance(value, np.floating)


def _pack_dependency(dependency: Dependency) -> tuple[int, Any, Any, Any]:
    holder, key = dependency.holder, dependency.key
    kinds: dict[tuple[str, type], _Dependency] = {
        ("item", dict): _Dependency.DICT_ITEM,
        ("contents", list): _Dependency.LIST,
        ("contents", dict): _Dependency.DICT,
    }
    kind = kinds.get((dependency.kind, type(holder)))
    if dependency.kind == "attribute":
        is_cell = type(holder) is CellType and key == "cell_contents"
        kind = _Dependency.CELL if is_cell else _Dependency.ATTRIBUTE
    if kind is None:
        is_test = dependency.kind == "call" and dependency.value is True
        return _Dependency.CALL, holder if is_test else dependency.holds, None, None
    return kind, holder, key, dependency.value
