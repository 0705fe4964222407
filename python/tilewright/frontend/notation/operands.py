"""The arrays of a call, and which of their axes the body sees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Literal, NamedTuple

from tilewright.core.dtypes import DType
from tilewright.frontend.notation.solving import size_of
from tilewright.frontend.notation.syntax import Axis, Group, Node, Repeat, Term, axes_of, nodes_of

MAX_PIECES = 64
"""That the concatenations of one array cut it into."""


class Seen(NamedTuple):
    """An axis of the body."""

    name: str
    leaves: tuple[int, ...]
    """The positions in `Piece.axes` that it flattens. With none, its size is 1."""


@dataclass(frozen=True)
class Piece:
    """An array with one part chosen from each of its concatenations."""

    choices: tuple[int, ...]
    """In the order in which the concatenations are met."""
    axes: tuple[Node, ...]
    """Its leaves in row-major order: axes, and concatenations in brackets, which stay whole."""
    seen: tuple[Seen, ...] = ()

    @property
    def hidden(self) -> dict[int, str]:
        """The name of each leaf that the body does not see, by position."""
        visible = {leaf for axis in self.seen for leaf in axis.leaves}
        names = {axis.name for axis in self.seen}
        return {
            position: axis.name
            for position, axis in enumerate(self.axes)
            if isinstance(axis, Axis) and position not in visible and axis.name not in names
        }


@dataclass(frozen=True)
class Operand:
    name: str
    kind: Literal["array", "number", "absent"]
    dtype: DType | None
    """`None` for a result whose type follows from the body."""
    term: Term
    pieces: tuple[Piece, ...]
    is_empty: bool = False
    """Whether it has no elements, and an axis that would have to be divided."""


def is_leaf(node: Node) -> bool:
    return not isinstance(node, Group | Repeat) and (isinstance(node, Axis) or node.is_bracketed)


def pieces_of(term: Term) -> list[Piece]:
    """In row-major order of the choices. It stops at one more than `MAX_PIECES`."""

    def of_node(node: Node) -> Iterator[Piece]:
        if isinstance(node, Axis) or is_leaf(node):
            yield Piece((), (node,))
        elif isinstance(node, Group):
            yield from pieces_of(node.items)
        else:
            for choice, part in enumerate(node.items):
                yield from (Piece((choice, *p.choices), p.axes) for p in of_node(part))

    combinations = islice(product(*map(of_node, term)), MAX_PIECES + 1)
    return [
        Piece(*(tuple(x for p in parts for x in getattr(p, key)) for key in ("choices", "axes")))
        for parts in combinations
    ]


def seen_as_written(piece: Piece, written: Term, expanded: Term) -> tuple[Seen, ...]:
    """Each axis that is not under an ellipsis, and one for each ellipsis in brackets."""
    places = {axis.extent for axis in axes_of(expanded)}
    vanished = [
        axis
        for node in nodes_of(written)
        if isinstance(node, Repeat)
        for axis in axes_of(node.items)
        if axis.is_bracketed and axis.extent not in places
    ]
    seen = {axis.extent: Seen(axis.name, ()) for axis in vanished}
    for position, leaf in enumerate(piece.axes):
        if not isinstance(leaf, Axis):
            seen[leaf.extent] = Seen("", (*seen.get(leaf.extent, ("", ()))[1], position))
        elif leaf.is_bracketed:
            earlier = seen[leaf.extent].leaves if leaf.extent in seen else ()
            seen[leaf.extent] = Seen(leaf.stem or leaf.name, (*earlier, position))
        elif leaf.stem is None and all(leaf.name != axis.name for axis in seen.values()):
            seen[leaf.extent] = Seen(leaf.name, (position,))  # A second one makes a diagonal.
    return tuple(seen[extent] for extent in sorted(seen))


def leaf_strides(
    term: Term, piece: Piece, strides: Sequence[int], sizes: Mapping[str, int]
) -> list[int]:
    """The distance between neighbours along each leaf, given those of the array's axes."""
    choices = iter(piece.choices)

    def of_node(node: Node, stride: int) -> Iterator[int]:
        if isinstance(node, Axis) or is_leaf(node):
            yield stride
        elif isinstance(node, Group):
            for at, item in enumerate(node.items, 1):
                yield from of_node(item, stride * size_of(Group(node.items[at:], (0, 0)), sizes))
        else:
            yield from of_node(node.items[next(choices)], stride)

    return [step for pair in zip(term, strides, strict=True) for step in of_node(*pair)]
