"""What the cost model expects a group to take, at the sizes of the graph's example."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from tilewright.analysis.cost import MOST_STAGED_BYTES, Profile
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.guards import attempt, estimate
from tilewright.core.mlir import ir
from tilewright.core.targets import DEFAULT_TARGET, TARGETS
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import rules
from tilewright.ir.rewriting import is_elementwise
from tilewright.ir.types import dtype_of
from tilewright.passes.canonicalize import Canonicalize
from tilewright.passes.expand import Expand
from tilewright.passes.fuse.groups import Group, Place
from tilewright.passes.fuse.kernels import KernelWriter, Window
from tilewright.passes.fuse.positions import axes_of, volume
from tilewright.passes.manager import run_passes

WITHOUT_TENSOR_CORES = 3
"""The model takes chained dots of plain floats to be at least this much faster than they are."""
DOUBT = 4
"""It cannot be trusted to tell estimates apart that lie within this factor."""
WORTH_TIMING = 10
"""In launches."""
LONG_EPILOGUE = 32
"""Instructions for each element. A shorter one always takes less than a kernel of its own would."""
_GPU = TARGETS[DEFAULT_TARGET]

Partitioner = Callable[[Collection[ir.Value], Collection[ir.Value]], list[Group]]
"""Gives a graph's groups, with some dots kept from what follows, and some from their softmax."""


class Costs:
    """Equal kernels on equal sizes are estimated once."""

    def __init__(self, places: Mapping[ir.Value, Place]) -> None:
        self._places = places
        self._known: dict[str, float] = {}

    def cycles(self, *groups: Group) -> float:
        """Of one after the other. It is infinite for a kernel that no config suits."""
        found: list[float] = []
        attempt(lambda: found.extend(map(self._estimate, groups)))()  # A choice needs no guards.
        return sum(found)

    def _estimate(self, group: Group) -> float:
        writer = KernelWriter(group, self._places)
        sizes = {
            name.removeprefix("$"): estimate(size)
            for axis, size in writer.axes.sizes.items()
            for name in symbolic.variables(writer.axes.variables[axis])
        }
        strides = {
            number: [*map(estimate, argument.strides)]
            for number, argument in enumerate(writer.arguments)
            if isinstance(argument, Window)
        }
        key = repr((writer.module.operation.get_asm(assume_verified=True), sizes, strides))
        if key not in self._known:
            try:
                run_passes(writer.module, [Expand(), Canonicalize()])
                profile = Profile.of(tile.only_kernel(writer.module))
                cycles = profile.cycles(sizes, _GPU, tile.Config(), strides)
            except Error:
                cycles = math.inf
            self._known[key] = cycles
        return self._known[key]


def cheapest(partitioner: Partitioner, costs: Costs, *, contrary: bool) -> tuple[list[Group], bool]:
    """The groups, and whether the model was unsure of a choice. `contrary` reverses those.

    Attention on wide floats takes such small tiles that its parts may be faster apart.
    """
    groups = partitioner((), ())
    partitioned = partial(partitioner, bare := _faster_bare(groups, partitioner, costs))
    groups = partitioned(()) if bare else groups
    if not (doubtful := {g.dots[0].result.value: g for g in groups if _is_doubtful(g)}):
        return groups, False
    others = partitioned(doubtful)
    hosts = {value: group for group in others for value in _combined(group)}
    apart, is_unsure = set(), False
    for dot, group in doubtful.items():
        parts = dict.fromkeys(hosts[value] for value in _combined(group) if value in hosts)
        together, separate = costs.cycles(group), costs.cycles(*parts)
        if get_attribute(dot.owner, "precision", None) != "tf32":
            together += (WITHOUT_TENSOR_CORES - 1) * (together - _GPU.hardware.launch)
        is_close = separate / DOUBT < together < separate * DOUBT
        is_close = is_close and together > WORTH_TIMING * _GPU.hardware.launch
        is_unsure |= is_close
        if (separate < together) != (contrary and is_close):
            apart.add(dot)
    if len(apart) == len(doubtful):
        return others, is_unsure
    return partitioned(apart) if apart else groups, is_unsure


def _faster_bare(groups: Sequence[Group], partitioner: Partitioner, costs: Costs) -> set[ir.Value]:
    """The dots whose epilogues are faster in kernels of their own, which have many more warps."""
    if not (long := {g.dots[0].result.value: g for g in groups if _has_long_epilogue(g)}):
        return set()
    others = partitioner(long, ())
    hosts = {value: group for group in others for value in _combined(group)}
    hosts |= {stored.value: group for group in others for stored, _ in group.stores}

    def is_faster(dot: ir.Value, group: Group) -> bool:
        parts = dict.fromkeys(map(hosts.get, [dot, *(stored.value for stored, _ in group.stores)]))
        found = [part for part in parts if part]
        return len(found) == len(parts) and costs.cycles(*found) < costs.cycles(group)

    return {dot for dot, group in long.items() if is_faster(dot, group)}


def _has_long_epilogue(group: Group) -> bool:
    if len(group.dots) != 1 or group.is_attention:
        return False
    own = (s for s in group.steps if s.operands and axes_of(*s.result.at) == group.axes)
    ops = (step.result.value.owner for step in own)
    return sum(rules(op).cost for op in ops if is_elementwise(op)) >= LONG_EPILOGUE


def _is_doubtful(group: Group) -> bool:
    """Apart, its scores would go through memory, so they have to be of a modest size."""
    widest = max((dtype_of(dot.operands[0].value.type).itemsize for dot in group.dots), default=0)
    if not group.is_attention or widest <= 2:
        return False
    return widest * estimate(volume(axes_of(*group.rows or (), group.along))) <= MOST_STAGED_BYTES


def _combined(group: Group) -> list[ir.Value]:
    """The results of its dots and reductions."""
    return [step.result.value for step in group.steps if step.along != 0]
