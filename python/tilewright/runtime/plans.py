"""A plan that lets the native launcher take later calls, with the guards under which it may."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.cuda._launcher import Plan
from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.plans import pack_launches, scalar_kind
from tilewright.backends.cuda.tables import argument_at
from tilewright.compiler.variants import Candidate
from tilewright.core.sources import Dependency
from tilewright.runtime.calls import Call
from tilewright.runtime.frameworks import pytorch

_Dependency = IntEnum("_Dependency", "DICT_ITEM CELL ATTRIBUTE LIST DICT CALL", start=0)


class Item(NamedTuple):
    """A call, or one position of a call on lists."""

    call: Call
    slots: Sequence[int]
    """For each of its own slots, that of the launcher."""
    allocators: Mapping[int, Any]


def reusable_plan(
    items: Sequence[Item],
    candidates: Sequence[tuple[Candidate, Iterable[int]]],
    values: Sequence[Any],
    collate: Callable[[list[Any]], Any],
) -> tuple[int, Plan]:
    """A plan that takes what the user passes, and the mask of the scalars that it only hands on.

    Each candidate comes with the positions of the items that it serves.
    """
    plans = [(CudaCode.of(candidate.code), candidate.plan) for candidate, _ in candidates]
    served = zip(plans, candidates, strict=True)
    scalars = _free_scalars([(items[at], code) for (code, _), (_, own) in served for at in own])
    slots, fresh, copied = dict[int, int](), list[Any](), dict[int, Any]()
    results, written, traces, kinds = [], set(), set(), set()
    for position, (call, places, allocators) in enumerate(items):
        own = {i: s for i, s in _slots(call, places) if i in call.arrays or s in scalars}
        own |= {index: len(values) + len(fresh) + n for n, index in enumerate(allocators)}
        fresh += allocators.values()
        slots |= {argument_at(position, index): slot for index, slot in own.items()}
        copied |= {argument_at(position, index): call.arguments[index] for index in call.to_copy}
        results.append(call.binding.select(own))
        written |= {own[index] for index in call.written}
        traces.add(call.traced)
        kinds |= {type(array.owner) for array in call.arrays.values()}

    ranges = {struct.pack("qdd", slot, *b) for slot, bounds in scalars.items() for b in bounds}
    tensors = [slot for slot, value in enumerate(values) if pytorch.is_tensor(value)]
    hooks = pytorch.native_hooks() if tensors else (None, None, None)
    dependencies = [dependency for traced in traces for dependency in traced.dependencies]
    dependencies += pytorch.no_transforms() if tensors else []
    plan = Plan(
        *pack_launches(plans, items[0].call, slots, len(values), tuple(fresh), copied),
        collate(results),
        b"".join(ranges),
        tuple(map(_pack_dependency, dependencies)),
        (struct.pack(f"{len(tensors)}q", *tensors), tuple(written.intersection(tensors)), *hooks),
        # The key holds the addresses of types and of constants, so the plan keeps them in use.
        (kinds, constants_of(items, values)),
    )
    return sum(1 << slot for slot in scalars), plan


def constants_of(items: Sequence[Item], values: Sequence[Any]) -> list[Any]:
    """What the launcher puts in a key beside the arrays. It looks inside tuples and lists only."""
    arrays = {
        slot
        for call, places, _ in items
        for index, slot in _slots(call, places)
        if getattr(call.arguments[index], "owner", None) is not None
    }
    return [*_leaves([value for slot, value in enumerate(values) if slot not in arrays])]


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _slots(call: Call, places: Sequence[int]) -> list[tuple[int, int]]:
    """Each argument that was passed, and the launcher's slot for it."""
    return [(i, places[a.slot]) for i, a in enumerate(call.binding.arguments) if a.slot is not None]


def _free_scalars(served: Sequence[tuple[Item, CudaCode]]) -> dict[int, set[tuple[float, float]]]:
    """By slot, the bounds of the scalar arguments whose values change nothing but a parameter."""
    free, fixed = defaultdict[int, set[tuple[float, float]]](set), set()
    for (call, places, _), code in served:
        planning = code.program.planning_scalars | call.kernel.extent_scalars
        parameters = call.kernel.signature.parameters
        labels = {label for parameter in parameters for label in parameter.shape or ()}
        for index, slot in _slots(call, places):
            if (
                index in planning
                or parameters[index].shape is not None
                or parameters[index].name in labels
                or scalar_kind(parameters[index].dtype) is None
                or not _is_native_number(
                    call.passed.values[call.binding.arguments[index].slot or 0]
                )
            ):
                fixed.add(slot)
            else:
                free[slot].add(parameters[index].bounds)
    return {slot: bounds for slot, bounds in free.items() if slot not in fixed and slot < 64}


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
