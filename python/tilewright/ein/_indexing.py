"""The operations that take coordinates."""

from collections.abc import Collection, Sequence
from typing import Any

from tilewright import builder as build
from tilewright.builder import Selection, View, shapes
from tilewright.builder.casts import coerce
from tilewright.core import dtypes
from tilewright.core.mlir import ir
from tilewright.ein._numbers import check_number
from tilewright.ein._sources import AlongAxes, Operation, bracketed, check_coordinates
from tilewright.frontend.notation.batching import Batch
from tilewright.frontend.notation.operands import Operand, Piece, Seen
from tilewright.frontend.notation.parameters import Matched
from tilewright.frontend.notation.plans import Round
from tilewright.frontend.notation.program import Program
from tilewright.frontend.notation.solving import Shapes, Solution


class Get(Operation):
    coordinates = slice(1, None)
    """Which inputs hold them."""

    def solve(self, call: Matched, shapes: Shapes) -> Solution:
        solution = super().solve(call, shapes)
        check_coordinates(self.expression, solution, range(len(call.inputs))[self.coordinates])
        return solution

    def seen(self, position: int, piece: Piece, solution: Solution) -> tuple[Seen, ...]:
        return super().seen(position, piece, solution) if bracketed(piece.axes) else ()

    def constant_axes(self, call: Matched, solution: Solution) -> Collection[str]:
        terms = solution.terms[: len(call.inputs)][self.coordinates]
        coordinates = (axis.name for term in terms for axis in bracketed(term))
        return {*super().constant_axes(call, solution), *coordinates}


class _Setting(Program):
    """The first round copies the target, and the second writes the updates into the copy."""

    def run(self, round: Round) -> ir.Block:
        if not round.stores:
            return super().run(round)
        target = self.plan.inputs[0]
        loaded = self.load(target, target.pieces[0])
        batch = Batch(self.frame.sizes)
        value = batch.hide(*loaded)
        super().finish(round, batch, self.call(value.to, [value.dtype], {}))
        return batch.block

    def finish(self, round: Round, batch: Batch, returned: Any) -> None:
        output, (position, update) = self.plan.outputs[0], returned
        check_number(update, self.arrays[output.name].dtype)
        update = coerce(update, self.arrays[output.name].dtype)
        position, update = batch.finish([build.cast(position, dtypes.int64), update])
        view, runs = self.place_of(output, output.pieces[0])
        assert isinstance(view, View)
        indices = (*(shapes.positions(self.frame.sizes, run) for run in runs), position)
        self.write(Selection(view, indices), update)

    def write(self, place: Selection, update: build.Value) -> None:
        place.store(update)


class _Adding(_Setting):
    def write(self, place: Selection, update: build.Value) -> None:
        build.atomic("add", place, update, ordering="relaxed")


class _Subtracting(_Adding):
    def write(self, place: Selection, update: build.Value) -> None:
        super().write(place, 0 - update)


class Set(Get, AlongAxes):
    program: type[Program] = _Setting
    coordinates = slice(1, -1)

    def check_expression(self) -> None:
        super().check_expression()
        if len(inputs := self.expression.inputs) < 3:
            message = f"{self.name} takes a target, coordinates and updates"
            raise self.expression.error(message)
        if axes := bracketed(inputs[-1]):
            raise self.expression.error("the updates cannot have brackets", *axes)

    def rounds(
        self, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> list[tuple[list[tuple[int, int]], list[str]]]:
        pieces = [operand.pieces[0] for operand in (inputs[-1], *inputs[1:-1], *outputs)]
        names = dict.fromkeys(name for piece in pieces for name in piece.hidden.values())
        return [*super().rounds(inputs, outputs), ([], list(names))]


class Add(Set):
    program = _Adding


class Subtract(Set):
    program = _Subtracting
