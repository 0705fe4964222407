"""The ops that declare their own NumPy meaning, and inline assembly."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, default_rule, rule
from tilewright.backends.interpreter.out_of_bounds import (
    PartlyOutOfBounds,
    conditions_of,
    elements_of,
    select,
    split_at_axis,
    with_out_of_bounds,
)
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.references import find_reference
from tilewright.ir import interface
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Compute, Kind
from tilewright.ir.locations import error_at
from tilewright.ir.numerics import numpy_type, scalar
from tilewright.ir.types import shape_of


@default_rule
def _declared(op: ir.OpView, decoder: Decoder) -> Evaluate:
    rules = interface.rules(op)
    if rules.evaluate is None or rules.out_of_bounds != "spreads":
        raise error_at(op, f"the interpreter cannot run {op.operation.name}")
    compute = rules.evaluate(op)
    if rules.is_elementwise and len(op.results) == 1:
        return per_element(compute, decoder)
    return _along_axes(op, compute)


def per_element(compute: Compute, decoder: Decoder) -> Evaluate:
    """Evaluate by `compute`, which sees plain values, and unite the operands' conditions."""

    def tracking(frame: Frame, *operands: Any) -> Any:
        if PartlyOutOfBounds not in map(type, operands):
            return compute(*operands)
        result = compute(*map(elements_of, operands))
        rank = result.ndim  # A scalar may select between tiles.
        conditions = (
            c if c.ndim == rank else c.reshape((1,) * rank) for c in conditions_of(*operands)
        )
        return with_out_of_bounds(result, conditions)

    return tracking if decoder.tracks_bounds else lambda frame, *operands: compute(*operands)


def _along_axes(op: ir.OpView, compute: Compute) -> Evaluate:
    """Out-of-bounds elements follow the op's axes, and count as its identity where it combines."""
    axes, positions = interface.axes(op), range(len(op.operands))
    readers = [_reader(op, axes, position) for position in positions]
    movers = [
        [_mover(axes.places(n, result), len(axes.operands[n]), len(loops)) for n in positions]
        for result, loops in enumerate(axes.results)
    ]
    is_plain = len(movers) == 1 and set(axes.kinds) <= {Kind.PARALLEL}

    def evaluate(frame: Frame, *operands: Any) -> Any:
        if is_plain and PartlyOutOfBounds not in map(type, operands):
            return compute(*operands)
        found = compute(*(read(frame, x) for read, x in zip(readers, operands, strict=True)))
        results = [
            with_out_of_bounds(
                y, [c for move, x in zip(own, operands, strict=True) for c in move(x)]
            )
            for y, own in zip([found] if len(movers) == 1 else found, movers, strict=True)
        ]
        return results[0] if len(movers) == 1 else results

    return evaluate


def _reader(op: ir.OpView, axes: interface.Axes, position: int) -> Evaluate:
    extents, dtype = shape_of(type := op.operands[position].type), numpy_type(type)
    combined = axes.along(Kind.REDUCED, position) + axes.along(Kind.SCANNED, position)
    if axes.along(Kind.INDIVISIBLE, position):
        raise error_at(op, f"{op.name} needs a rule of its own for out-of-bounds elements")
    identity = scalar(op.identity, dtype) if combined else None

    def read(frame: Frame, operand: Any) -> Any:
        if not combined:
            return elements_of(operand)
        shape, conditions = frame.shape(extents), conditions_of(operand)
        applied = [c for axis in combined for c in split_at_axis(conditions, axis, shape[axis])[0]]
        return spread(select(applied, identity, elements_of(operand)), shape)

    return read


def _mover(places: Mapping[int, int], old_rank: int, rank: int) -> Callable[[Any], list[Any]]:
    """From an operand to those of its conditions that reach a result, as the result has them."""
    dropped = [axis for axis in range(old_rank) if axis not in places]
    order = [*dropped, *sorted(places, key=places.__getitem__)]
    kept = [slice(None) if axis in places.values() else None for axis in range(rank)]
    index = (*[0] * len(dropped), *kept)

    def move(operand: Any) -> list[Any]:
        turned = [condition.transpose(order) for condition in conditions_of(operand)]
        return [c[index] for c in turned if c.shape[: len(dropped)] == (1,) * len(dropped)]

    return move


@rule("tile.inline_asm", variadic=True)
def inline_assembly(op: ir.OpView, decoder: Decoder) -> Evaluate:
    reference = find_reference(get_attribute(op, "reference", ""))
    dtypes = [numpy_type(result.type) for result in op.results]
    extents = shape_of(op.results[0].type)

    def evaluate(frame: Frame, *operands: Any) -> list[Any]:
        if reference is None:
            raise Error(
                "the interpreter cannot run inline assembly",
                remedy="give it a Python `reference` that computes the same, or run on a GPU",
            )
        shape = frame.shape(extents)
        # In the body of a custom combiner, scalars stand for many elements at once.
        shape = np.broadcast_shapes(shape, *(elements_of(value).shape for value in operands))
        arrays = [np.broadcast_to(elements_of(value), shape).copy() for value in operands]
        try:
            results = reference(*arrays)
            results = results if isinstance(results, tuple | list) else (results,)
            if len(results) != len(dtypes):
                raise ValueError(f"it gave {len(results)} results, not {len(dtypes)}")
            results = [np.broadcast_to(result, shape) for result in results]
        except Exception as error:
            raise Error(f"the reference of this inline assembly failed: {error}") from error
        return [
            with_out_of_bounds(result.astype(dtype)[()], conditions_of(*operands))
            for result, dtype in zip(results, dtypes, strict=True)
        ]

    return evaluate
