"""Two groups as one, where they walk the same array.

The array says how their axes correspond. The guest's steps are then said again in the host's axes,
and what both compute or load is done once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tilewright.core import symbolic
from tilewright.core.guards import attempt, estimate
from tilewright.core.indexing import Strided, row_major
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.types import dtype_of
from tilewright.passes.fuse.groups import (
    ARRAY_WEIGHT,
    MAX_WEIGHT,
    Access,
    Element,
    Group,
    Memory,
    Step,
)
from tilewright.passes.fuse.positions import (
    Axis,
    axes_of,
    counting,
    factors_of,
    in_order,
    now,
    unravel,
    volume,
)

BLOCK_ELEMENTS = 2**13
"""Of a block of whole rows. More would take a thread's registers."""
LEAST_BLOCK, MOST_BLOCK = 4, 32
"""The rows that a program sums, of a sum that runs beside other work."""


class Union(NamedTuple):
    group: Group
    rest: Group | None = None
    """What is left of the guest: it joins the partial results that `group` stores."""


@attempt
def unite(host: Group, guest: Group, own: Size, other: Size) -> Union | None:
    """`own` and `other` are the addresses at which each of them walks one array."""
    if guest.dots or guest.block != 0 or host.is_attention:
        return None
    if host.weight + guest.weight + ARRAY_WEIGHT > MAX_WEIGHT:
        return None
    if (positions := _correspondence(guest, own, other)) is None:
        return None

    def form(position: Size) -> Size:
        return now(symbolic.substitute(now(position), positions))

    moved = _mapped(guest, form)
    if guest.rows is None:
        return _joined(host, moved) if host.stores_over(moved.space) else None
    if moved.space != host.space or host.dots:
        return None
    if axes_of(moved.along) == axes_of(host.along):
        return _joined(host, moved)
    return _in_blocks(host, guest, form)


def _correspondence(guest: Group, own: Size, other: Size) -> dict[str, Size] | None:
    """Each axis of the guest in those of the host, so that the two addresses are equal."""
    mine, theirs = _by_stride(own), _by_stride(other)
    if volume(mine) != volume(theirs) or guest.space != {*theirs}:
        return None
    number = Strided(row_major([axis.size for axis in mine]))([axis.position for axis in mine])
    if (found := unravel(number, tuple(axis.size for axis in theirs))) is None:
        return None
    positions = {axis.name: position for axis, position in zip(theirs, found, strict=True)}
    return positions if now(symbolic.substitute(now(other), positions)) == now(own) else None


def _by_stride(address: Size) -> list[Axis]:
    factors, _ = factors_of(address)
    return sorted(factors, key=lambda axis: -abs(estimate(factors[axis])))


def _mapped(group: Group, form: Callable[[Size], Size]) -> Group:
    def element(old: Element) -> Element:
        return Element(old.value, tuple(map(form, old.at)))

    def access(old: Access) -> Access:
        return Access(old.memory, form(old.address))

    def step(old: Step) -> Step:
        operands = tuple(map(element, old.operands))
        return Step(
            element(old.result), operands, form(old.along), old.access and access(old.access)
        )

    return replace(
        group,
        at=tuple(map(form, group.at)),
        steps=[*map(step, group.steps)],
        stores=[(element(stored), access(home)) for stored, home in group.stores],
        rows=None if group.rows is None else tuple(map(form, group.rows)),
        along=form(group.along),
    )


def _joined(host: Group, guest: Group) -> Union | None:
    stores = [*host.stores, *guest.stores]
    written = {(home.memory, now(home.address)): stored.current for stored, home in stores}
    steps: dict[Element, Step] = {}
    for own, other in (host, guest), (guest, host):
        foreign = {home.memory for _, home in other.stores}
        for step in own.steps:
            if step.access and step.access.memory in foreign:
                stored = written.get((step.access.memory, now(step.access.address)))
                if stored == step.result.current:
                    continue
                if stored is None or not isinstance(step.result.value.owner, tile.VIEWS):
                    return None
                step = Step(step.result, (stored,))
            steps.setdefault(step.result.current, step)
    weight = host.weight + guest.weight + ARRAY_WEIGHT
    return Union(replace(host, steps=[*steps.values()], stores=stores, weight=weight))


def _in_blocks(host: Group, guest: Group, form: Callable[[Size], Size]) -> Union | None:
    """The host reduces each block of rows that it has in hand. The guest is left the rest."""
    column = counting(axes_of(*guest.rows or ()))
    columns, summed = axes_of(form(column)), in_order(axes_of(form(guest.along)))
    if not columns or not summed or summed[-1].rank > in_order(columns)[0].rank:
        return None
    if host.rows is not None and (axes_of(host.along) != columns or not host.room):
        return None
    results = {home.memory for _, home in guest.stores}
    if any(step.access and step.access.memory in results for step in host.steps):
        return None
    if not _is_one_pass(guest) or (block := host.block or _block_of(host, summed, columns)) == 0:
        return None
    if not axes_of(block) <= axes_of(form(guest.along)):
        return None
    moved, width = _mapped(guest, form), volume(columns)
    blocks = axes_of(moved.along) - axes_of(block)
    number, across = counting(blocks), Axis(volume(blocks), (-(2**63),))
    first, second = ([s for s in group.steps if s.along == 0] for group in (moved, guest))
    stores = []
    for step, there in zip(guest.steps, moved.steps, strict=True):
        if step.along != 0:
            value, at = step.result
            memory = Memory(tile.ViewType.of(dtype_of(value.type), [(across.size, width)]))
            partial = Element(value, (*there.result.at, number))
            first.append(Step(partial, there.operands, block))
            stores.append((partial, Access(memory, number * width + form(column))))
            partial = Element(value, (*at, across.position))
            second.append(Step(partial, access=Access(memory, across.position * width + column)))
            second.append(Step(step.result, (partial,), across.position))
    union = _joined(replace(host, block=block), _pruned(replace(moved, steps=first, stores=stores)))
    rest = replace(guest, steps=second, along=across.position, weight=len(stores))
    return union and Union(union.group, _pruned(rest))


def _is_one_pass(group: Group) -> bool:
    """Whether it only stores rows, and none of its reductions waits for another."""
    along, late = axes_of(group.along), set[Element]()
    for step in group.in_order():
        waits = not late.isdisjoint(operand.current for operand in step.operands)
        if waits and (step.along != 0 or along & axes_of(*step.result.at)):
            return False
        if waits or step.along != 0:
            late.add(step.result.current)
    return all(along.isdisjoint(axes_of(*stored.at)) for stored, _ in group.stores)


def _block_of(host: Group, rows: Sequence[Axis], columns: frozenset[Axis]) -> Size:
    """The position within a block of `rows`, which are split for that. It is 0 if none fits."""
    padded = 1 << (estimate(volume(columns)) - 1).bit_length()
    most = MOST_BLOCK if host.rows is None else min(BLOCK_ELEMENTS // padded, MOST_BLOCK)
    # Those that fill their tile come first, and then those whose rows are neighbours.
    sizes = sorted(range(LEAST_BLOCK, most + 1), key=lambda n: -(n**3) / 4 ** (n - 1).bit_length())
    for size, count in product(sizes, range(len(rows), 0, -1)):
        outer, left = list(rows[:count]), size
        while outer and isinstance(whole := outer[-1].size, int) and left % whole == 0:
            left //= whole
            outer.pop()
        if outer and symbolic.exact_quotient(outer[-1].size, left) is not None:
            blocks = symbolic.floor_div(volume(rows[:count]), size)
            return (unravel(counting(rows[:count]), (blocks, size)) or (0, 0))[1]
    return 0


def _pruned(group: Group) -> Group:
    return replace(group, steps=group.in_order())
