"""One piece of an array, as a view that has a tile's axes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright import builder as build
from tilewright.builder import Place, Selection, View, shapes
from tilewright.core import geometry, symbolic
from tilewright.core.geometry import WHOLE, Step
from tilewright.core.symbolic import Size
from tilewright.frontend.notation.operands import Operand, Piece, is_leaf
from tilewright.frontend.notation.solving import size_of
from tilewright.frontend.notation.syntax import Group, Node


def piece_view(array: View, operand: Operand, piece: Piece, sizes: Mapping[str, Size]) -> View:
    """The view with an axis for each leaf of `piece`."""
    leaves = [size_of(leaf, sizes) for leaf in piece.axes]
    if operand.is_empty:  # No element is ever reached, so any view of this shape will do.
        view = _then(array, geometry.Index((0,) * array.ndim))
        for _ in leaves:
            view = _then(view, geometry.Unsqueeze(0))
        return _then(view, geometry.Expand(tuple(leaves)))
    choices, axis = iter(piece.choices), 0
    for node in operand.term:
        array, axis = _open(array, axis, node, choices, sizes)
    return array


def arrange(
    view: View, groups: Sequence[Sequence[int]], sizes: Sequence[Size], fixed: Mapping[int, Any]
) -> View:
    """Flatten each group of axes into one, of the given size. The others are at `fixed` places."""
    if fixed:
        view = view[tuple(fixed.get(axis, slice(None)) for axis in range(view.ndim))]
    order = [axis for group in groups for axis in group]
    if order != sorted(order):
        view = view.permute([*map(sorted(order).index, order)])
    for axis, group in enumerate(groups):
        # Pair by pair from the inside, so that the divisions cancel between axes that are packed.
        for outer in reversed(range(axis, axis + len(group) - 1)):
            known = {axis: sizes[axis]} if outer == axis else {}
            view = _then(view, geometry.Flatten(outer, outer + 2), known)
        if not group:
            view = view.unsqueeze(axis)
    if view.layout.levels[0] != tuple(sizes):
        view = _then(view, geometry.Permute(tuple(range(view.ndim))), dict(enumerate(sizes)))
    return view


def in_multiples(view: View, axis: int, multiple: int) -> View:
    """The same view, in which the passes can see that `multiple` divides the size of `axis`."""
    size = view.layout.levels[0][axis]
    message = f"the number of elements must be a multiple of {multiple}"
    build.require(build.from_size(size) % multiple == 0, message, at_launch=True)
    view = _split(view, axis, symbolic.floor_div(size, multiple), multiple)
    return _then(view, geometry.Flatten(axis, axis + 2), {axis: size})


def diagonal(view: View, labels: Sequence[int], sizes: Sequence[Size]) -> Place:
    """Walk axis `a` of the view along axis `labels[a]` of a tile. Several may share one."""
    if list(labels) == list(range(len(sizes))):
        return view
    return Selection(view, tuple(shapes.positions(tuple(sizes), label) for label in labels))


def _open(
    view: View, axis: int, node: Node, choices: Iterator[int], sizes: Mapping[str, Size]
) -> tuple[View, int]:
    """Replace `axis` with the leaves of `node`. Gives also the axis after them."""
    if is_leaf(node):
        return view, axis + 1
    items = node.items  # type: ignore[union-attr]
    lengths = [size_of(item, sizes) for item in items]
    if not isinstance(node, Group):
        choice = next(choices)
        start, length = sum(lengths[:choice]), lengths[choice]
        view = _then(view, geometry.Slice(axis, start, start + length, 1), {axis: length})
        return _open(view, axis, items[choice], choices, sizes)
    if not items:
        return _then(view, geometry.Squeeze((axis,))), axis
    for at, item in enumerate(items, 1):
        if at < len(items):
            view = _split(view, axis, lengths[at - 1], symbolic.product(lengths[at:]))
        view, axis = _open(view, axis, item, choices, sizes)
    return view, axis


def _split(view: View, axis: int, outer: Size, inner: Size) -> View:
    if outer == 1 or inner == 1:
        step = geometry.Unsqueeze(axis + (outer != 1))
        return _then(view, step, {axis: outer, axis + 1: inner})
    rank = view.ndim
    shape = tuple(inner if a == axis else 1 for a in range(rank))
    view = _then(view, geometry.Tile(shape, (WHOLE,) * rank, (1,) * rank, True), {axis: outer})
    if rank > 1:
        others = tuple(a for a in range(rank) if a != axis)
        view = View(view.array, view.layout.then(geometry.Squeeze(others), 1))
    view = _then(view, geometry.Ravel())
    order = (*range(axis + 1), rank, *range(axis + 1, rank))
    return view if axis + 1 == rank else _then(view, geometry.Permute(order))


def _then(view: View, step: Step, known: Mapping[int, Size] | None = None) -> View:
    """Take a step. `known` has simpler expressions for some sizes of the result."""
    layout = view.layout.then(step)
    for need in view.layout.requirements(step):
        holds = build.compare("le", build.from_size(need.lhs), build.from_size(need.rhs))
        build.require(holds, need.message, at_launch=True)
    outer, *inner = layout.levels
    outer = tuple((known or {}).get(axis, size) for axis, size in enumerate(outer))
    return View(view.array, layout.with_levels((outer, *inner)))
