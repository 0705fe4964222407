"""A call on lists of arrays, which is a call for each of their positions, in one launch.

The native launcher gets it as a plain call: the other arguments, then the arrays of each list, and
then a keyword that says what belongs together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tilewright.backends.cuda.tables import merged_launches
from tilewright.compiler.facts import common_facts
from tilewright.compiler.invocations import Invocation, Planner
from tilewright.compiler.launches import Allocation, Launch
from tilewright.compiler.specialization import Specialization
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.overlap import overlap
from tilewright.core.sources import ArraySpec
from tilewright.core.targets import Target
from tilewright.ir.tile import Config
from tilewright.runtime import interchange, protocols
from tilewright.runtime.calls import Call
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.passed import Passed
from tilewright.runtime.plans import Item
from tilewright.runtime.unpacking import is_jagged
from tilewright.tuning.choices import Choices

FORM = "#lists"
"""The keywords of the call, the length of its lists, and for each argument its first slot and 1 for
a list or else 0."""

_FEWEST_ROWS = 64
"""Of a table. Shorter lists share that variant."""


def is_list(value: Any) -> bool:
    if type(value) not in (list, tuple) or not value:
        return False
    first = value[0]
    return protocols.is_array(first) or isinstance(first, ArraySpec) or _needs_own_call(first)


def call(kernel: Callable[..., Any], flat: Passed) -> Any:
    firsts = next(items_of(flat))[0].values
    return one_by_one(kernel, flat) if any(map(_needs_own_call, firsts)) else flat.to(kernel)


def spread(passed: Passed) -> Passed:
    """The plain call. A list that is passed twice, as for `out`, is in it once."""
    lists = {id(value): value for value in passed.values if is_list(value)}
    if len(lengths := {len(arrays) for arrays in lists.values()}) > 1:
        found = " and ".join(map(str, sorted(lengths)))
        raise Error(f"the lists of a call must have one length, not {found}")
    values = [value for value in passed.values if id(value) not in lists]
    others, starts = iter(range(len(values))), {}
    for key, arrays in lists.items():
        starts[key] = len(values)
        values += arrays
    places = [(starts[id(v)], 1) if id(v) in lists else (next(others), 0) for v in passed.values]
    return Passed([*values, (passed.keywords, *lengths, tuple(places))], (FORM,))


def items_of(flat: Passed) -> Iterator[tuple[Passed, list[int]]]:
    """The call for each position, and the slots of `flat` that its values come from."""
    keywords, length, places = flat.values[-1]
    for position in range(length):
        slots = [start + position * step for start, step in places]
        yield Passed([flat.values[slot] for slot in slots], keywords), slots


@contextmanager
def at_position(position: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.message = f"at position {position} of the lists, {error.message}"
        raise


def one_by_one(kernel: Callable[..., Any], flat: Passed) -> Any:
    return collated([item.to(kernel) for item, _ in items_of(flat)])


def collated(results: Sequence[Any]) -> Any:
    """A list for each of the results that the calls have."""
    if isinstance(results[0], tuple):
        return tuple(map(list, zip(*results, strict=True)))
    return None if results[0] is None else list(results)


def is_intercepted(flat: Passed) -> bool:
    """Whether a framework records or traces the call, which it does for each position."""
    tests = interchange.may_want_gradient, pytorch.is_symbolic, pytorch.is_distributed
    return any(test(value) for value in flat.values for test in tests)


def check_apart(items: Sequence[Item]) -> None:
    """Refuse to write what another position uses, since they all run at once."""
    owners: dict[int, set[int]] = defaultdict(set)
    arrays: dict[int, Array] = {}
    names: dict[int, str] = {}
    """Of those that are written."""
    for position, (own, slots, _) in enumerate(items):
        for index, array in own.arrays.items():
            if (slot := own.binding.arguments[index].slot) is not None and array.size:
                owners[slots[slot]].add(position)
                arrays[slots[slot]] = array
                if index in own.outputs:
                    names[slots[slot]] = f"{own.name(index)} at position {position}"
    reaching: list[int] = []
    for slot in sorted(arrays, key=lambda slot: arrays[slot].span.start):
        reaching = [o for o in reaching if arrays[o].span.stop > arrays[slot].span.start] + [slot]
        for other in reaching:
            name, is_own = (
                names.get(slot) or names.get(other),
                len(owners[slot] | owners[other]) == 1,
            )
            if name and not is_own and overlap(arrays[slot], arrays[other]):
                message = f"the kernel writes {name}, which another position of the lists uses too"
                raise Error(message, remedy="pass a list of arrays that each have their own memory")


def check_one_device(items: Sequence[Item]) -> None:
    leaders = {item.call.leader.place for item in items if item.call.leader}
    if len(leaders) > 1:
        places = " and ".join(sorted(leaders))
        raise Error(
            f"the arrays of the lists are on {places}", remedy="make a call for each device"
        )


@dataclass
class Group(Invocation):
    """The calls that one variant can serve. Its own arguments are those of the largest."""

    calls: Mapping[int, Call]
    """By their position in the lists."""

    @staticmethod
    def all_of(items: Sequence[Item]) -> list["Group"]:
        kinds: dict[str, dict[int, Call]] = defaultdict(dict)
        busy = [at for at, i in enumerate(items) if any(a.size for a in i.call.written.values())]
        for position in busy or range(len(items)):
            kinds[items[position].call.kernel.digest][position] = items[position].call
        groups = []
        for calls in kinds.values():
            top = max(calls.values(), key=_elements)
            sizes = {name: max(own.sizes[name] for own in calls.values()) for name in top.sizes}
            groups.append(Group(top.kernel, top.arguments, sizes, top.outputs, top.stream, calls))
        return groups

    def limited(self, choices: Choices) -> Choices:
        """Without the options that need TMA, as a table holds no descriptors."""
        pinned = choices.pinned
        if pinned.bulk_copies or pinned.needs_specialization or self.kernel.fixed:
            message = "a kernel on lists cannot use TMA, warp specialisation or IR that is lowered"
            raise Error(message, remedy="leave those out, or make a call for each position")
        plain = replace(pinned, bulk_copies=False, repack=False, persistent=False)
        return replace(choices, pinned=plain, suggested=None)

    def share_of(self, target: Target) -> Target:
        sizes = [*map(_elements, self.calls.values())]
        share = target.multiprocessors * max(sizes) // max(sum(sizes), 1)
        return replace(target, multiprocessors=max(share, 1))

    def specialization(self, config: Config, target: Target) -> Specialization:
        config = replace(config, even=(), realign=())
        each = [own.specialization(config, target) for own in self.calls.values()]
        return replace(
            each[0],
            facts=reduce(common_facts, {own.facts for own in each}),
            small_indices=all(own.small_indices for own in each),
            table_rows=self._rows,
        )

    def plan(self, code: Planner, target: Target) -> list[Allocation | Launch]:
        plans = {at: own.plan(code, target) for at, own in self.calls.items()}
        return merged_launches(plans, self._rows)

    @property
    def _rows(self) -> int:
        return max(1 << (len(self.calls) - 1).bit_length(), _FEWEST_ROWS)


def _elements(own: Call) -> int:
    return sum(array.size for array in own.arrays.values())


def _needs_own_call(value: object) -> bool:
    return hasattr(type(value), "__tilewright_call__") or is_jagged(value)
