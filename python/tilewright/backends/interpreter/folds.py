"""A fold runs in several steps and parts, so that both of its regions are put to the test."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.out_of_bounds import (
    Carried,
    common,
    conditions_of,
    elements_of,
    move,
    with_out_of_bounds,
)
from tilewright.core.mlir import ir
from tilewright.ir.types import shape_of

RUNS = 4
SHORTEST_RUN = 2
"""An axis of size 1 has rules of its own for what is out of bounds."""


@rule("tile.fold", variadic=True)
def _fold(op: ir.OpView, decoder: Decoder) -> Evaluate:
    step, merge = map(decoder.region, op.regions)
    label, count, part_axes = op.label.value, len(op.results), op.part_axes
    input_axes = [shape_of(value.type).index(label) for value in op.inputs]

    def walk(frame: Frame, operands: Sequence[Any], cuts: Sequence[int]) -> Sequence[Any]:
        carried = Carried(operands[:count])
        for start, stop in pairwise(cuts):
            frame.axes[label] = stop - start
            inputs = zip(operands[count:], input_axes, strict=True)
            runs = [_run(value, axis, start, stop) for value, axis in inputs]
            carried.advance(step.run(frame, [*carried.values, *runs]))
        return carried.results(carried.values)

    def evaluate(frame: Frame, *operands: Any) -> Sequence[Any]:
        (size,) = frame.shape([label])
        try:
            if size < RUNS * SHORTEST_RUN:
                return walk(frame, operands, [0, size] if size else [])
            cuts = [size * run // RUNS for run in range(RUNS + 1)]
            halves = cuts[: RUNS // 2 + 1], cuts[RUNS // 2 :]
            parts = [walk(frame, operands, half) for half in halves]
            frame.axes[label] = len(parts)
            return merge.run(frame, list(map(_stacked, *parts, part_axes)))
        finally:
            frame.axes[label] = size

    return evaluate


def _run(value: Any, axis: int, start: int, stop: int) -> Any:
    index = (*[slice(None)] * axis, slice(start, stop))
    return move(value, lambda array: array if array.shape[axis] == 1 else array[index])


def _stacked(first: Any, second: Any, axis: int) -> Any:
    both = np.stack(np.broadcast_arrays(elements_of(first), elements_of(second)), axis)
    conditions = common(conditions_of(first), conditions_of(second))
    return with_out_of_bounds(both, [np.expand_dims(condition, axis) for condition in conditions])
