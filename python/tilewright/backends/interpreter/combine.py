"""Ops that combine lanes: reductions, scans and dots."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.interpreter.machine import Block, Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.numerics import (
    NumpyType,
    numpy_type,
    round_to_tf32,
    scalar,
    signed,
    to_float,
    unsigned,
    widen,
    wrap,
)
from tilewright.backends.interpreter.overhang import (
    conditions_of,
    involved_axes,
    lanes_of,
    select,
    split_at_axis,
    union,
    with_overhang,
)
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.types import shape_of

Lanes: TypeAlias = list[Any]
"""Arrays whose first axis is the combined one. The last says which lanes are skipped."""

_COMBINERS: dict[str, tuple[np.ufunc, Callable[[Any], Any]]] = {
    "addf": (np.add, widen),
    "mulf": (np.multiply, widen),
    "maximumf": (np.maximum, widen),
    "minimumf": (np.minimum, widen),
    "addi": (np.add, signed),
    "muli": (np.multiply, signed),
    "maxsi": (np.maximum, signed),
    "minsi": (np.minimum, signed),
    "maxui": (np.maximum, unsigned),
    "minui": (np.minimum, unsigned),
    "andi": (np.bitwise_and, signed),
    "ori": (np.bitwise_or, signed),
    "xori": (np.bitwise_xor, signed),
}
"""The ufunc of each combiner, and how it reads its operands."""


@rule("tile.reduce", "tile.scan")
def _combine(op: ir.OpView, decoder: Decoder) -> Evaluate:
    name, axis = get_attribute(op, "combiner"), get_attribute(op, "axis")
    extents, dtype = shape_of(op.source.type), numpy_type(op.source.type)
    is_scan, direction = op.name == "tile.scan", _direction(op, axis)
    (ufunc, read), identity = _COMBINERS[name], scalar(op.identity, dtype)
    narrow = to_float if read is widen else wrap
    # NumPy adds in order along most axes, which in f32 loses far more than the GPU's tree does.
    working = np.float64 if name in ("addf", "mulf") else read(identity).dtype

    def evaluate(frame: Frame, source: Any) -> Any:
        shape, conditions = frame.shape(extents), conditions_of(source)
        applied, passed = split_at_axis(conditions, axis, shape[axis])
        lanes = spread(read(select(applied, identity, lanes_of(source))), shape)
        if is_scan:
            scanned = ufunc.accumulate(lanes[direction], axis, working)[direction]
            return with_overhang(narrow(scanned, dtype), conditions)
        reduced = ufunc.reduce(lanes, axis, working, initial=read(identity))
        return with_overhang(narrow(reduced, dtype), [c.squeeze(axis) for c in passed])

    return evaluate


def _direction(op: ir.OpView, axis: int) -> tuple[slice, ...]:
    """The index that puts the lanes of a scan in order, and back."""
    step = -1 if get_attribute(op, "reverse", False) else 1
    return (*[slice(None)] * axis, slice(None, None, step))


@rule("tile.reduce_with", variadic=True)
def reduce_with(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, axis = decoder.region(op.regions[0]), get_attribute(op, "axis")
    extents = shape_of(op.operands[0].type)
    tracks_overhang = decoder.tracks_overhang

    def evaluate(frame: Frame, *sources: Any) -> list[Any]:
        shape = frame.shape(extents)
        applied, passed = split_at_axis(conditions_of(*sources), axis, shape[axis])
        lanes = _lanes(sources, applied, shape, axis)
        if shape[axis] == 0:
            lanes = [np.zeros((1, *part.shape[1:]), part.dtype) for part in lanes]
            applied = [np.ones((1,) * len(shape), bool)] * tracks_overhang
        while (count := len(lanes[0])) > 1:
            evens, odds = [x[: count - 1 : 2] for x in lanes], [x[1::2] for x in lanes]
            lanes = _join(_apply(body, frame, evens, odds), [x[count & ~1 :] for x in lanes])
        if applied:
            passed.append(union(applied).all(axis, keepdims=True))
        conditions = [condition.squeeze(axis) for condition in passed]
        return [with_overhang(part[0], conditions) for part in lanes[:-1]]

    return evaluate


@rule("tile.scan_with", variadic=True)
def scan_with(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, axis = decoder.region(op.regions[0]), get_attribute(op, "axis")
    extents, direction = shape_of(op.operands[0].type), _direction(op, 0)

    def evaluate(frame: Frame, *sources: Any) -> list[Any]:
        shape, conditions = frame.shape(extents), conditions_of(*sources)
        applied, _ = split_at_axis(conditions, axis, shape[axis])
        lanes = [part[direction] for part in _lanes(sources, applied, shape, axis)]
        distance = 1
        while distance < shape[axis]:
            earlier, later = [x[:-distance] for x in lanes], [x[distance:] for x in lanes]
            lanes = _join([x[:distance] for x in lanes], _apply(body, frame, earlier, later))
            distance *= 2
        return [with_overhang(np.moveaxis(x[direction], 0, axis), conditions) for x in lanes[:-1]]

    return evaluate


def _lanes(sources: Sequence[Any], skipped: list[Any], shape: tuple[int, ...], axis: int) -> Lanes:
    parts = [*map(lanes_of, sources), union(skipped)]
    return [np.moveaxis(spread(part, shape), axis, 0) for part in parts]


def _apply(body: Block, frame: Frame, left: Lanes, right: Lanes) -> Lanes:
    """Run a combiner's body on many pairs of lanes at once."""
    (*lhs, skips_left), (*rhs, skips_right) = left, right
    combined = map(lanes_of, body.run(frame, lhs + rhs))
    results = [
        np.where(skips_right, a, np.where(skips_left, b, both))
        for a, b, both in zip(lhs, rhs, combined, strict=True)
    ]
    return [*results, skips_left & skips_right]


def _join(first: Lanes, second: Lanes) -> Lanes:
    return [np.concatenate(pair) for pair in zip(first, second, strict=True)]


@rule("tile.dot")
def _dot(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return dot(op, uses_tf32=get_attribute(op, "precision") == "tf32")


def dot(op: ir.OpView, *, uses_tf32: bool) -> Evaluate:
    lhs_extents, rhs_extents = shape_of(op.operands[0].type), shape_of(op.operands[1].type)
    operand_type, dtype = numpy_type(op.operands[0].type), numpy_type(op.result.type)
    zero, working = scalar(0, operand_type), _working_type(operand_type, dtype)
    rounds = uses_tf32 and operand_type == np.float32
    row, column = len(lhs_extents) - 2, len(lhs_extents) - 1

    def prepare(source: Any, zeroed: list[Any], shape: tuple[int, ...]) -> Any:
        lanes = select(zeroed, zero, lanes_of(source)).astype(working, copy=False)
        return np.ascontiguousarray(spread(round_to_tf32(lanes) if rounds else lanes, shape))

    def shared(conditions: list[Any], axis: int) -> list[Any]:
        return [c.swapaxes(row, column) for c in conditions if involved_axes(c) <= {axis}]

    def evaluate(frame: Frame, lhs: Any, rhs: Any, accumulator: Any) -> Any:
        lhs_shape, rhs_shape = frame.shape(lhs_extents), frame.shape(rhs_extents)
        in_lhs, from_lhs = split_at_axis(conditions_of(lhs), column, lhs_shape[column])
        in_rhs, from_rhs = split_at_axis(conditions_of(rhs), row, rhs_shape[row])
        left = prepare(lhs, in_lhs + shared(in_rhs, row), lhs_shape)
        product = left @ prepare(rhs, in_rhs + shared(in_lhs, column), rhs_shape)
        if dtype.kind == "i":
            product = product.astype(np.int64)
        total = (product + lanes_of(accumulator)).astype(dtype, copy=False)
        return with_overhang(total, from_lhs + from_rhs + conditions_of(accumulator))

    return evaluate


def _working_type(operand: NumpyType, result: NumpyType) -> Any:
    """A type in which the product is right and, if possible, computed by BLAS."""
    if result.kind == "i":
        return np.float64 if operand.itemsize == 1 else result
    return np.float64 if result == np.float64 else np.float32
