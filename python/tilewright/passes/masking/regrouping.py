"""Reshaping axes whose padding lies between their elements."""

import math
from collections.abc import Sequence
from functools import partial

from tilewright.core import symbolic
from tilewright.core.geometry import unravel
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.types import shape_of, with_shape
from tilewright.passes.masking.state import Masks


def regroup(
    masks: Masks,
    user: ir.OpView,
    value: ir.Value,
    first: int,
    old: Sequence[int],
    new: Sequence[int],
) -> ir.Value:
    """Turn the axes of `value` from `first` on, declared with sizes `old`, into axes of `new`."""
    shape, padded = shape_of(value.type), partial(masks.padded, op=user)

    def type_with(*middle: int) -> ir.Type:
        return with_shape(value.type, (*shape[:first], *middle, *shape[first + len(old) :]))

    with rewriting.before(user):
        if (padded(old), padded(new)) != (tuple(old), tuple(new)):
            elements, wanted = math.prod(padded(old)), math.prod(padded(new))
            position = _ravel(unravel(masks.symbols.element(first, wanted), padded(new)), new)
            source = _ravel(unravel(position, tuple(old)), padded(old))
            emit = masks.emitter(user, shape_of(type_with(wanted)))
            indices = emit.spread(emit.size(symbolic.minimum(source, elements - 1)))
            flat = create(tile.ReshapeOp, [type_with(elements)], [value]).result
            value = create(tile.GatherOp, [type_with(wanted)], [flat, indices], axis=first).result
        return create(tile.ReshapeOp, [type_with(*padded(new))], [value]).result


def _ravel(coordinates: Sequence[Size], shape: Sequence[int]) -> Size:
    position: Size = 0
    for coordinate, size in zip(coordinates, shape, strict=True):
        position = position * size + coordinate
    return position
