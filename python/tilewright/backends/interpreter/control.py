"""Loops, branches, calls, assertions and printing."""

from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.out_of_bounds import Carried, conditions_of, elements_of, union
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import to_spans
from tilewright.ir.numerics import numpy_type, unsigned
from tilewright.ir.types import shape_of


@rule("scf.for", variadic=True)
def _for(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, dtype = decoder.region(op.regions[0]), numpy_type(op.operands[0].type)
    counter, highest = dtype.type, np.iinfo(dtype).max

    def evaluate(frame: Frame, *operands: Any) -> Any:
        start, stop, step = (int(elements_of(bound)) for bound in operands[:3])
        if step <= 0:
            raise Error(f"a loop's step must be positive, not {step}")
        iterations = range(start, stop, step)
        if iterations and iterations[-1] + step > highest:
            raise Error(f"the counter of this loop overflows {dtype} after {iterations[-1]}")
        carried = Carried(operands[3:])
        for iteration in iterations:
            carried.advance(body.run(frame, [counter(iteration), *carried.values]))
        return carried.results(carried.values)

    return evaluate


@rule("scf.while", variadic=True)
def _while(op: ir.OpView, decoder: Decoder) -> Evaluate:
    before, after = map(decoder.region, op.regions)

    def evaluate(frame: Frame, *initial: Any) -> Any:
        carried = Carried(initial)
        while True:
            condition, *forwarded = before.run(frame, carried.values)
            if not elements_of(condition):
                return carried.results(forwarded)
            carried.advance(after.run(frame, forwarded))

    return evaluate


@rule("scf.if", variadic=True)
def _if(op: ir.OpView, decoder: Decoder) -> Evaluate:
    then, otherwise = map(decoder.region, op.regions)

    def evaluate(frame: Frame, condition: Any) -> list[Any]:
        condition = elements_of(condition)
        if condition.ndim == 0:
            return (then if condition else otherwise).run(frame, ())
        # In the body of a custom combiner, scalars stand for many elements at once.
        sides = zip(then.run(frame, ()), otherwise.run(frame, ()), strict=True)
        return [np.where(condition, elements_of(a), elements_of(b)) for a, b in sides]

    return evaluate


@rule("func.call", variadic=True)
def _call(op: ir.OpView, decoder: Decoder) -> Evaluate:
    callee, spans = op.attributes["callee"].value, to_spans(op.location)
    decoder.note_call(op, callee)

    def evaluate(frame: Frame, *arguments: Any) -> list[Any]:
        if callee not in frame.functions:
            raise Error(f"cannot call {callee}, which has no body")
        try:
            return frame.functions[callee].run(frame, arguments)
        except Error as error:
            error.spans += spans
            raise

    return evaluate


@rule("tile.assert")
def assertion(op: ir.OpView, decoder: Decoder) -> Evaluate:
    message, extents = get_attribute(op, "message"), shape_of(op.operands[0].type)

    def evaluate(frame: Frame, condition: Any) -> None:
        holds = elements_of(condition) | union(conditions_of(condition))
        if not spread(holds, frame.shape(extents)).all():
            where = f" (in program {list(frame.position)})" if frame.position else ""
            raise Error(message + where)

    return evaluate


@rule("tile.print")
def _print(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return printing(op, get_attribute(op, "text"), get_attribute(op, "unsigned"))


def printing(op: ir.OpView, text: str, as_unsigned: tuple[int, ...]) -> Evaluate:
    shapes = [shape_of(operand.type) for operand in op.operands]

    def show(frame: Frame, position: int, value: Any) -> Any:
        shape = frame.shape(shapes[position])
        elements = unsigned(elements_of(value)) if position in as_unsigned else elements_of(value)
        hidden = union(conditions_of(value))
        if hidden.any():
            return np.ma.array(spread(elements, shape), mask=spread(hidden, shape))
        return spread(elements, shape)

    def evaluate(frame: Frame, *values: Any) -> None:
        shown = [show(frame, position, value) for position, value in enumerate(values)]
        print(*([text] if text else []), *shown)

    return evaluate


@rule("tile.barrier")
def barrier(op: ir.OpView, decoder: Decoder) -> Evaluate:
    """A program's accesses happen in order here, so there is nothing to wait for."""
    return lambda frame: None
