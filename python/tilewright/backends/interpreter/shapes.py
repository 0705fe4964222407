"""Ops that make tiles, move their elements, or say which elements are out of bounds."""

import math
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.out_of_bounds import (
    conditions_of,
    elements_of,
    merge,
    move,
    select,
    union,
    with_out_of_bounds,
)
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.numerics import numpy_type
from tilewright.ir.types import shape_of


def spread(elements: Any, shape: tuple[int, ...]) -> Any:
    """`elements` with the whole of `shape`, also along the axes where they do not vary."""
    return elements if elements.shape == shape else np.broadcast_to(elements, shape)


@rule("tile.iota")
def _iota(op: ir.OpView, decoder: Decoder) -> Evaluate:
    extents, dtype = shape_of(op.result.type), numpy_type(op.result.type)
    return lambda frame: np.arange(*frame.shape(extents), dtype=dtype)


@rule("tile.reshape")
def _reshape(op: ir.OpView, decoder: Decoder) -> Evaluate:
    before, after = shape_of(op.source.type), shape_of(op.result.type)
    kept, old_group, new_group = op.axis_map

    def evaluate(frame: Frame, source: Any) -> Any:
        old, new = frame.shape(before), frame.shape(after)
        if math.prod(old[axis] for axis in old_group) != math.prod(new[axis] for axis in new_group):
            raise Error(f"cannot reshape a tile of shape {list(old)} to {list(new)}")

        def rearrange(elements: Any) -> Any:
            sizes = {to: elements.shape[axis] for axis, to in kept.items()}
            if any(elements.shape[axis] != 1 for axis in old_group):
                whole = [old[a] if a in old_group else n for a, n in enumerate(elements.shape)]
                elements = spread(elements, tuple(whole))
                sizes |= {axis: new[axis] for axis in new_group}
            return elements.reshape([sizes.get(axis, 1) for axis in range(len(new))])[()]

        return move(source, rearrange)

    return evaluate


@rule("tile.gather")
def gather(op: ir.OpView, decoder: Decoder) -> Evaluate:
    must_be_in_range = op.name == "tt.gather"
    before, after = shape_of(op.source.type), shape_of(op.result.type)
    axis, tracks_bounds = get_attribute(op, "axis"), decoder.tracks_bounds

    def evaluate(frame: Frame, source: Any, indices: Any) -> Any:
        old, new = frame.shape(before), frame.shape(after)
        wanted = spread(elements_of(indices), new)
        outside = (wanted < 0) | (wanted >= old[axis])
        if must_be_in_range and outside.any():
            raise Error(f"gathers element {wanted[outside][0]} of an axis of {old[axis]} elements")

        def pick(elements: Any) -> Any:
            if old[axis] == 0:
                return np.zeros(new, elements.dtype)
            return np.take_along_axis(spread(elements, old), np.where(outside, 0, wanted), axis)

        elements = pick(elements_of(source))
        if not tracks_bounds:
            return elements
        along = [c for c in conditions_of(source) if c.shape[axis] != 1]
        across = [c for c in conditions_of(source) if c.shape[axis] == 1]
        picked = (outside | pick(union(along))) & ~union(conditions_of(indices))
        return with_out_of_bounds(elements, [picked, *across, *conditions_of(indices)])

    return evaluate


@rule("tile.mask")
def _mask(op: ir.OpView, decoder: Decoder) -> Evaluate:
    def evaluate(frame: Frame, source: Any, keep: Any) -> Any:
        return with_out_of_bounds(
            elements_of(source), [*conditions_of(source, keep), ~elements_of(keep)]
        )

    return evaluate


@rule("tile.fill")
def _fill(op: ir.OpView, decoder: Decoder) -> Evaluate:
    def evaluate(frame: Frame, source: Any, other: Any) -> Any:
        return select(conditions_of(source), elements_of(other), elements_of(source))

    return evaluate


@rule("tile.merge")
def _merge(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lambda frame, source, previous: merge(source, previous)
