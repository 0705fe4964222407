"""Custom combiners, top-k and dots, which have their own rules for out-of-bounds elements."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.interpreter.machine import Block, Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.out_of_bounds import (
    conditions_of,
    elements_of,
    involved_axes,
    select,
    split_at_axis,
    union,
    with_out_of_bounds,
)
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Compute
from tilewright.ir.numerics import (
    numpy_type,
    scalar,
)
from tilewright.ir.types import shape_of

Varying: TypeAlias = list[Any]
"""Arrays whose first axis is the combined one. The last says which elements are skipped."""


@rule("tile.reduce_with", variadic=True)
def reduce_with(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, axis = decoder.region(op.regions[0]), get_attribute(op, "axis")
    extents = shape_of(op.operands[0].type)
    tracks_bounds = decoder.tracks_bounds

    def evaluate(frame: Frame, *sources: Any) -> list[Any]:
        shape = frame.shape(extents)
        applied, passed = split_at_axis(conditions_of(*sources), axis, shape[axis])
        elements = _elements(sources, applied, shape, axis)
        if shape[axis] == 0:
            elements = [np.zeros((1, *part.shape[1:]), part.dtype) for part in elements]
            applied = [np.ones((1,) * len(shape), bool)] * tracks_bounds
        while (count := len(elements[0])) > 1:
            evens, odds = [x[: count - 1 : 2] for x in elements], [x[1::2] for x in elements]
            elements = _join(_apply(body, frame, evens, odds), [x[count & ~1 :] for x in elements])
        if applied:
            passed.append(union(applied).all(axis, keepdims=True))
        conditions = [condition.squeeze(axis) for condition in passed]
        return [with_out_of_bounds(part[0], conditions) for part in elements[:-1]]

    return evaluate


@rule("tile.scan_with", variadic=True)
def scan_with(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, axis = decoder.region(op.regions[0]), get_attribute(op, "axis")
    extents = shape_of(op.operands[0].type)
    direction = slice(None, None, -1 if get_attribute(op, "reverse", False) else 1)

    def evaluate(frame: Frame, *sources: Any) -> list[Any]:
        shape, conditions = frame.shape(extents), conditions_of(*sources)
        applied, _ = split_at_axis(conditions, axis, shape[axis])
        elements = [part[direction] for part in _elements(sources, applied, shape, axis)]
        distance = 1
        while distance < shape[axis]:
            earlier, later = [x[:-distance] for x in elements], [x[distance:] for x in elements]
            elements = _join([x[:distance] for x in elements], _apply(body, frame, earlier, later))
            distance *= 2
        return [
            with_out_of_bounds(np.moveaxis(x[direction], 0, axis), conditions)
            for x in elements[:-1]
        ]

    return evaluate


def _elements(
    sources: Sequence[Any], skipped: list[Any], shape: tuple[int, ...], axis: int
) -> Varying:
    parts = [*map(elements_of, sources), union(skipped)]
    return [np.moveaxis(spread(part, shape), axis, 0) for part in parts]


def _apply(body: Block, frame: Frame, left: Varying, right: Varying) -> Varying:
    """Run a combiner's body on many pairs of elements at once."""
    (*lhs, skips_left), (*rhs, skips_right) = left, right
    combined = map(elements_of, body.run(frame, lhs + rhs))
    results = [
        np.where(skips_right, a, np.where(skips_left, b, both))
        for a, b, both in zip(lhs, rhs, combined, strict=True)
    ]
    return [*results, skips_left & skips_right]


def _join(first: Varying, second: Varying) -> Varying:
    return [np.concatenate(pair) for pair in zip(first, second, strict=True)]


@rule("tile.topk", variadic=True)
def _topk(op: ir.OpView, decoder: Decoder) -> Evaluate:
    extents, rows = [shape_of(v.type) for v in (op.best, op.source)], op.batch_rank
    vacancy = [scalar(n, numpy_type(v.type)) for n, v in zip(op.vacancy, op.inits, strict=True)]

    def flattened(pair: Sequence[Any], shape: tuple[int, ...]) -> list[Any]:
        splits = (split_at_axis(conditions_of(*pair), a, shape[a]) for a in range(rows, len(shape)))
        applied = [condition for own, _ in splits for condition in own]
        tiles = (select(applied, n, elements_of(x)) for n, x in zip(vacancy, pair, strict=True))
        return [spread(x, shape).reshape(*shape[:rows], math.prod(shape[rows:])) for x in tiles]

    def evaluate(frame: Frame, *operands: Any) -> list[Any]:
        best, source = map(frame.shape, extents)
        sides = zip(flattened(operands[:2], best), flattened(operands[2:], source), strict=True)
        values, positions = (np.concatenate(pair, rows) for pair in sides)
        keys = (
            [np.signbit(values), -values, values == values]
            if values.dtype.kind == "f"
            else [~values]
        )
        order = np.lexsort([positions, *keys], rows)[..., : best[-1]]
        passed = [c for c in conditions_of(*operands[2:]) if math.prod(c.shape[rows:]) == 1]
        conditions = conditions_of(*operands[:2]) + [c.reshape(*c.shape[:rows], 1) for c in passed]
        results = (np.take_along_axis(x, order, rows) for x in (values, positions))
        return [with_out_of_bounds(result, conditions) for result in results]

    return evaluate


@rule("tile.dot")
def _dot(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return dot(op, op.evaluate())


def dot(op: ir.OpView, compute: Compute) -> Evaluate:
    lhs_extents, rhs_extents = shape_of(op.operands[0].type), shape_of(op.operands[1].type)
    zero = scalar(0, numpy_type(op.operands[0].type))
    row, column = len(lhs_extents) - 2, len(lhs_extents) - 1

    def prepare(source: Any, zeroed: list[Any], shape: tuple[int, ...]) -> Any:
        return spread(select(zeroed, zero, elements_of(source)), shape)

    def shared(conditions: list[Any], axis: int) -> list[Any]:
        return [c.swapaxes(row, column) for c in conditions if involved_axes(c) <= {axis}]

    def evaluate(frame: Frame, lhs: Any, rhs: Any, accumulator: Any) -> Any:
        lhs_shape, rhs_shape = frame.shape(lhs_extents), frame.shape(rhs_extents)
        in_lhs, from_lhs = split_at_axis(conditions_of(lhs), column, lhs_shape[column])
        in_rhs, from_rhs = split_at_axis(conditions_of(rhs), row, rhs_shape[row])
        left = prepare(lhs, in_lhs + shared(in_rhs, row), lhs_shape)
        right = prepare(rhs, in_rhs + shared(in_lhs, column), rhs_shape)
        total = compute(left, right, elements_of(accumulator))
        return with_out_of_bounds(total, from_lhs + from_rhs + conditions_of(accumulator))

    return evaluate
