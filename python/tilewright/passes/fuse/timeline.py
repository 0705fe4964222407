"""The groups and calls of a graph in the order in which they run, and which groups become one.

A group is offered to those shortly before it that walk one of its arrays. Small groups need no
array in common, since a launch is most of their time. One of the two has to move to the other, past
whatever runs between them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tilewright.core.guards import estimate
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.passes.fuse.costs import Costs
from tilewright.passes.fuse.groups import SMALL_ARRAY, Access, Group, Memory, Place
from tilewright.passes.fuse.positions import axes_of, counting, now, volume
from tilewright.passes.fuse.siblings import Union, unite
from tilewright.passes.fuse.updates import is_updated

REACH = 24
"""How far a group may move. Its arrays may live that much longer."""
SMALL_REDUCTION = 2**23
FEW_ARRAYS = 12
_CHECKED = Memory(None)
"""Stands for the assertions so far, which a gather and an update have to wait for."""


@dataclass(eq=False)
class _Event:
    position: int
    reads: set[Memory]
    writes: set[Memory]
    group: Group | None = None
    gathers: frozenset[Memory] = frozenset()

    def commutes(self, other: "_Event") -> bool:
        return self.writes.isdisjoint(other.reads | other.writes) and other.writes.isdisjoint(
            self.reads
        )


class Timeline:
    def __init__(self, places: Mapping[ir.Value, Place], costs: Costs) -> None:
        self._places, self._costs = places, costs
        self._events: list[_Event] = []
        self._readers: Counter[Memory] = Counter()

    def merged(self, graph: func.FuncOp, groups: Sequence[Group]) -> list[Group]:
        events = [*map(self._event, groups), *self._calls(graph)]
        self._readers.update(memory for event in events for memory in event.reads)
        for event in sorted(events, key=lambda event: event.position):
            self._events.append(event)
            pending = [event]
            while pending:
                pending += self._offer(pending.pop())
        return [event.group for event in self._events if event.group]

    def _event(self, group: Group) -> _Event:
        reads, writes = ({access.memory for access in own} for own in _accesses(group))
        loads = (step.result.value.owner for step in group.steps if step.operands)
        gathers = {self._places[op.array].memory for op in loads if isinstance(op, tile.LoadOp)}
        waits = {_CHECKED} if gathers or _updates(group) else set()
        writes |= {_CHECKED} if group.check else set()
        return _Event(group.position, reads | gathers | waits, writes, group, frozenset(gathers))

    def _calls(self, graph: func.FuncOp) -> Iterator[_Event]:
        """A call may write the buffers that it is given."""
        for position, op in enumerate(graph.entry_block.operations):
            if isinstance(op, func.CallOp):
                given, made = (
                    {self._places[value].memory for value in values if value in self._places}
                    for values in (op.operands, op.results)
                )
                yield _Event(position, given, given | made)

    def _offer(self, later: _Event) -> list[_Event]:
        """Merge `later` with an earlier one if it can be, and give those to offer next."""
        events = self._events
        if not _is_open(later) or later not in (recent := events[-2 * REACH :]):
            return []
        end = len(events) - len(recent) + recent.index(later)
        may_rise = True
        for start in reversed(range(max(end - REACH, 0), end)):
            earlier = events[start]
            if _is_open(earlier) and (walks := _common_walks(earlier, later)):
                may_move = may_rise or all(map(earlier.commutes, events[start + 1 : end]))
                if may_move and (union := self._union(earlier, later, walks)):
                    position = earlier.position if may_rise else later.position
                    made = [self._event(replace(g, position=position)) for g in union if g]
                    self._readers.subtract([*earlier.reads, *later.reads])
                    self._readers.update(memory for event in made for memory in event.reads)
                    between = events[start + 1 : end]
                    events[start : end + 1] = made + between if may_rise else between + made
                    return [*between[:1], *made] if may_rise else made
            may_rise = may_rise and later.commutes(earlier)
        return []

    def _union(
        self, earlier: _Event, later: _Event, walks: Sequence[tuple[Size, Size]]
    ) -> Union | None:
        first, second = earlier.group, later.group
        assert first is not None
        assert second is not None
        if earlier.gathers & later.writes or later.gathers & earlier.writes:
            return None
        for own, other in walks:
            if union := unite(first, second, own, other) or unite(second, first, other, own):
                break
        else:
            return None
        group, rest = union
        if _updates(group) and (group.block != 0 or group.along != 0) and _rereads(group):
            return None
        shared = Counter([*earlier.reads, *later.reads])
        kept = {access.memory for part in union if part for access in _accesses(part)[0]}
        kept |= {memory for memory, count in shared.items() if self._readers[memory] > count}
        stores = [
            (value, home)
            for value, home in group.stores
            if home.memory.array is not None or home.memory in kept or home.memory not in shared
        ]
        union = Union(replace(group, stores=stores), rest)
        # More work in a dot's epilogue, or in a kernel that holds whole rows, may cost registers.
        if group.dots or rest:
            parts = (part for part in union if part)
            return union if self._costs.cycles(*parts) < self._costs.cycles(first, second) else None
        return union


def _accesses(group: Group) -> tuple[list[Access], list[Access]]:
    return [step.access for step in group.steps if step.access], [to for _, to in group.stores]


def _updates(group: Group) -> bool:
    return any(is_updated(access.memory.array) for _, access in group.stores)


def _rereads(group: Group) -> bool:
    reads, writes = ({access.memory for access in own} for own in _accesses(group))
    return not reads.isdisjoint(writes)


def _is_open(event: _Event) -> bool:
    group = event.group
    return group is not None and not (group.check or group.is_scanned or group.is_alias)


def _common_walks(earlier: _Event, later: _Event) -> list[tuple[Size, Size]]:
    """Pairs of addresses that might be made equal, those of the largest arrays first."""
    first, second = earlier.group, later.group
    assert first is not None
    assert second is not None
    walks: list[tuple[Size, Size]] = []
    if common := (earlier.reads | earlier.writes) & (later.reads | later.writes):
        own, other = (
            dict.fromkeys((m, now(address)) for part in _accesses(g) for m, address in part)
            for g in (first, second)
        )
        pairs = ((a, b) for m, a in own if m in common for n, b in other if n is m)
        walks += (
            (a, b)
            for a, b in dict.fromkeys(pairs)
            if axes_of(a) == first.space or axes_of(b) == second.space
        )
        walks.sort(key=lambda pair: -estimate(volume(axes_of(pair[0]))))
    if _is_small(first) and _is_small(second):
        walks.append((counting(first.space), counting(second.space)))
    return walks


def _is_small(group: Group) -> bool:
    limit = SMALL_ARRAY if group.rows is None else SMALL_REDUCTION
    has_few_arrays = sum(map(len, _accesses(group))) <= FEW_ARRAYS
    return not group.dots and has_few_arrays and estimate(volume(group.space)) <= limit
