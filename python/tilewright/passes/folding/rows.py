"""Computing once for each row what a kernel spells along a whole axis."""

from collections.abc import Mapping, Sequence

from tilewright.analysis.separation import Link, is_move, is_pointwise
from tilewright.core.mlir import ir
from tilewright.ir import building, rewriting
from tilewright.ir.interface import axes
from tilewright.ir.types import Extent, shape_of, with_shape

_PATIENCE = 16
"""Through how many ops an axis of size 1 is traced to its origin, before a reshape drops it."""


class Rows:
    """A value *per row* has the shape of one that spans the axis, less that axis."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._made: dict[tuple[ir.Value, int], ir.Value] = {}

    def of(self, value: ir.Value) -> ir.Value:
        """`value`, which is constant along the axis, per row."""
        shape = shape_of(value.type)
        return self._without(value, shape.index(self.label), _PATIENCE) if shape else value

    def spread(self, row: ir.Value, like: ir.Value) -> ir.Value:
        """The opposite. It also serves the parts in a merge, whose axis has the same name."""
        shape = shape_of(like.type)
        return building.broadcast(row, like, [a for a, n in enumerate(shape) if n != self.label])

    def reduce(self, combiner: str, value: ir.Value) -> ir.Value:
        return building.reduce(combiner, value, shape_of(value.type).index(self.label))

    def replay(self, line: Sequence[Link], row: ir.Value) -> ir.Value:
        """What the links make of an element that no mask hides, given per row."""
        for link in reversed(line):
            if is_move(link.op):
                row = self.carry([link], row)
            elif not link.is_mask:
                operands = [row if v == link.input else self.of(v) for v in link.op.operands]
                row = _like(link.op, operands, shape_of(row.type))
        return row

    def carry(self, links: Sequence[Link], row: ir.Value) -> ir.Value:
        """A value per row of the last link's input, as one per row of the first link's result.

        In a merge it has the axis of the parts in front, and keeps it.
        """
        parts = shape_of(row.type)[:1] if self.label in shape_of(row.type) else ()
        for link in reversed(links):
            shapes = shape_of(link.input.type), shape_of(link.op.result.type)
            before, after = (s.index(self.label) if self.label in s else len(s) for s in shapes)
            places = _shifted(axes(link.op).places(link.position), before, after)
            if parts:
                places = {0: 0} | {axis + 1: to + 1 for axis, to in places.items()}
            row = self._placed(row, places, (*parts, *_less(shapes[1], after)), _PATIENCE)
        return row

    def _without(self, value: ir.Value, axis: int, patience: int) -> ir.Value:
        if (value, axis) in self._made:
            return self._made[value, axis]
        op, shape = value.owner, shape_of(value.type)
        patience -= shape[axis] == 1
        if is_move(op) and patience > 0:
            places = axes(op).places()
            origin = next((a for a, to in places.items() if to == axis), None)
            source = op.source if origin is None else self._without(op.source, origin, patience)
            places = _shifted(
                places, len(shape_of(op.source.type)) if origin is None else origin, axis
            )
            row = self._placed(source, places, _less(shape, axis), patience)
        elif is_pointwise(op) and len(op.operands) and patience > 0:
            operands = [
                self._without(v, axis, patience) if shape_of(v.type) else v for v in op.operands
            ]
            row = _like(op, operands, _less(shape, axis))
        else:
            row = rewriting.emit("tile.reshape", with_shape(value.type, _less(shape, axis)), value)
        return self._made.setdefault((value, axis), row)

    def _placed(
        self, value: ir.Value, places: Mapping[int, int], shape: Sequence[Extent], patience: int
    ) -> ir.Value:
        """`value` with its axes at `places` in `shape`. Those that have no place have size 1."""
        for axis in reversed(range(len(shape_of(value.type)))):
            value = value if axis in places else self._without(value, axis, patience)
        targets = [places[axis] for axis in sorted(places)]
        value = building.transpose(value, sorted(range(len(targets)), key=targets.__getitem__))
        return building.broadcast(value, shape, sorted(targets))


def _less(shape: Sequence[Extent], axis: int) -> tuple[Extent, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


def _shifted(places: Mapping[int, int], before: int, after: int) -> dict[int, int]:
    """`places`, once the operand has lost the axis `before` and the result the axis `after`."""
    return {a - (a > before): to - (to > after) for a, to in places.items() if a != before}


def _like(op: ir.OpView, operands: Sequence[ir.Value], shape: Sequence[Extent]) -> ir.Value:
    result = building.clone(op, dict(enumerate(operands))).result
    result.set_type(with_shape(result.type, shape))
    return result
