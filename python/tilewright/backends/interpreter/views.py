"""Views, and where the elements of a tile land in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import Array, Memory, strided
from tilewright.backends.interpreter.out_of_bounds import Condition, PartlyOutOfBounds, elements_of
from tilewright.core import geometry, symbolic
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.tile import ViewOp

MIN_WINDOW_ELEMENTS = 2048
"""Below this, computing each element's offset is quicker than looking for a window."""


@dataclass(frozen=True, slots=True)
class View:
    array: Array
    layout: Layout
    is_out_of_bounds: bool = False
    """Whether an index that led here was out of bounds."""

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.layout.levels[0]

    def locate(self, indices: Sequence[Any], off: Condition) -> tuple[Any, list[Condition], Any]:
        """The offsets of the elements at `indices`, their conditions, and which are padding.

        The elements that are `off` count as padding.
        """
        coordinates, bounds = self.layout.access(indices)
        padded, conditions = off, [np.ones((1,) * off.ndim, bool)] * self.is_out_of_bounds
        for bound in bounds:
            outside = (bound.index < 0) | (bound.index >= bound.size)
            if bound.padding:
                padded = padded | outside
            elif outside is not False:
                conditions.append(outside & ~padded)
        return self._offset(coordinates), conditions, padded

    def window(self, shape: tuple[int, ...]) -> Any:
        """A NumPy view of the bits of a tile, if it is evenly spaced and all of it is memory."""
        assert isinstance(self.array, Memory)
        is_worthwhile = math.prod(shape) >= MIN_WINDOW_ELEMENTS and not self.array.observers
        if (
            not is_worthwhile
            or self.is_out_of_bounds
            or shape != self.shape
            or not self._is_affine()
        ):
            return None
        # An affine map is known from the origin and from one step along each axis.
        probes = np.eye(len(shape), len(shape) + 1, 1, np.int64) * (np.array(shape)[:, None] > 1)
        coordinates, bounds = self.layout.locate((tuple(probes),))
        origin = np.zeros(len(shape) + 1, np.int64)
        for bound in bounds:
            start, *ends = (origin + bound.index).tolist()
            moves = [(end - start) * (size - 1) for end, size in zip(ends, shape, strict=True)]
            backward = sum(move for move in moves if move < 0)
            if start + backward < 0 or start + sum(moves) - backward >= bound.size:
                return None
        start, *ends = (origin + self._offset(coordinates)).tolist()
        strides = [end - start for end in ends]
        return strided(self.array.cells, start - self.array.reach[0], shape, strides)

    def _offset(self, coordinates: Sequence[Any]) -> Any:
        return sum(at * stride for at, stride in zip(coordinates, self.array.strides, strict=True))

    def _is_affine(self) -> bool:
        has_boxes = any(isinstance(step, geometry.Boxes) for step, _, _ in self.layout.history)
        return not has_boxes and all(
            sum(size != 1 for size in levels[level][step.start : step.stop]) <= 1
            for step, level, levels in self.layout.history
            if isinstance(step, geometry.Flatten)
        )


@rule(*(op_class.OPERATION_NAME for op_class in ViewOp.__subclasses__()))
def _view(op: ViewOp, decoder: Decoder) -> Evaluate:
    unknowns = [symbolic.variable(str(n), *symbolic.INT64) for n in range(len(op.parameters))]
    template, level = op.as_step(unknowns), op.level
    fields = tuple(vars(template).values())

    def evaluate(frame: Frame, view: View, *parameters: Any) -> View:
        pending = (int(elements_of(parameter)) for parameter in parameters)

        def known(field: Any) -> Any:
            if isinstance(field, tuple):
                return tuple([known(item) for item in field])
            return next(pending) if isinstance(field, symbolic.Expr) else field

        step = type(template)(*map(known, fields))
        is_out_of_bounds = view.is_out_of_bounds or PartlyOutOfBounds in map(type, parameters)
        return View(view.array, view.layout.then(step, level), is_out_of_bounds)

    return evaluate


@rule("tile.size")
def _size(op: ir.OpView, decoder: Decoder) -> Evaluate:
    axis = get_attribute(op, "axis")

    def evaluate(frame: Frame, view: View) -> Any:
        if view.shape[axis] > symbolic.INT64[1]:
            raise Error(f"a view cannot have an axis of {view.shape[axis]} elements")
        return np.int64(view.shape[axis])

    return evaluate
