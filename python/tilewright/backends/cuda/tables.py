"""The launches for the positions of lists as one, with a table of what differs between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from typing import TypeGuard

from tilewright.backends.cuda.triton.tables import table_rows
from tilewright.compiler.launches import Allocation, Launch, LaunchArgument, Scalar, Table
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.targets import MAX_PROGRAMS


def argument_at(position: int, argument: int) -> int:
    """A number of its own for an argument of the call at `position`."""
    return position << 32 | argument


def merged_launches(
    plans: Mapping[int, Sequence[Allocation | Launch]], wanted_rows: int
) -> list[Allocation | Launch]:
    """From the plan for each position. A grid takes several launches if a table is too short."""
    steps: list[Allocation | Launch] = []
    grids: dict[str, list[Launch]] = defaultdict(list)
    order = TopologicalSorter[str]()
    for position, plan in plans.items():
        for step in plan:
            if isinstance(step, Allocation):
                steps.append(replace(step, argument=argument_at(position, step.argument)))
            else:
                arguments = tuple(_renumbered(argument, position) for argument in step.arguments)
                grids[step.kernel].append(replace(step, arguments=arguments))
                order.add(step.kernel)
        for earlier, later in pairwise(s.kernel for s in plan if isinstance(s, Launch)):
            order.add(later, earlier)
    return steps + [
        one for name in order.static_order() for one in _merged(grids[name], wanted_rows)
    ]


def _merged(launches: Sequence[Launch], wanted_rows: int) -> Iterator[Launch]:
    shared = [*filter(_is_shared, launches[0].arguments)]
    if len({repr([a.value for a in own.arguments if _is_shared(a)]) for own in launches}) > 1:
        raise Error("a float argument cannot differ between the positions of lists")
    columns = len(launches[0].arguments) - len(shared)
    rows = table_rows(wanted_rows, columns, len(shared))
    for first in range(0, len(launches), rows):
        part = launches[first : first + rows]
        *starts, programs = accumulate((launch.programs for launch in part), initial=0)
        starts += [MAX_PROGRAMS] * (rows - len(part))
        cells: list[LaunchArgument] = [Scalar(start, dtypes.int32) for start in starts]
        cells += [a for launch in part for a in launch.arguments if not _is_shared(a)]
        table = Table(tuple(cells), rows * (columns + 1))
        yield replace(part[0], programs=programs, arguments=(table, *shared))


def _is_shared(argument: LaunchArgument) -> TypeGuard[Scalar]:
    """Whether it is a float that the caller has passed."""
    return (
        isinstance(argument, Scalar) and argument.dtype.is_float and argument.argument is not None
    )


def _renumbered(argument: LaunchArgument, position: int) -> LaunchArgument:
    if isinstance(argument, Table) or argument.argument is None:
        return argument
    return replace(argument, argument=argument_at(position, argument.argument))
