"""The op that keeps the greatest elements of an axis."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Operand, Pure, Result, expect
from tilewright.ir.interface import Axes, Kind, Stream
from tilewright.ir.tile.compute import COMBINERS
from tilewright.ir.tile.dialect import TileOp, expect_flag, expect_tiles
from tilewright.ir.types import dtype_of, element_of, integer, shape_of, with_element


class TopKOp(TileOp, name="topk", traits=[Pure], out_of_bounds="own"):
    """The greatest elements of `best` and `source` together, in order, with their positions.

    The last axis of `best` says how many, and is in that order already. `source` has any number of
    axes in its place. Integers are signed, and NaN is greatest. Of equal elements the one with the
    lower position comes first. The positions of a row are distinct and not negative.
    If `sorted` is true, `source` has the shape of `best`, and is in order too.

    An element that is out of bounds counts as a vacancy: the lowest value, at the highest position.
    """

    values: Result
    places: Result
    best: Operand
    best_positions: Operand
    source: Operand
    positions: Operand

    EXAMPLES = (": (f64[m, k], i32[m, k], f64[m, n], i32[m, n]) -> (f64[m, k], i32[m, k])",)
    COST = 24
    evaluate = None

    @property
    def inits(self) -> Sequence[ir.Value]:
        return [self.best, self.best_positions]

    @property
    def batch_rank(self) -> int:
        return len(shape_of(self.best.type)) - 1

    @property
    def vacancy(self) -> tuple[float, float]:
        """Its value and its position."""
        return COMBINERS["maxsi"].identity(dtype_of(self.best.type)), 2**31 - 1

    def indexing(self) -> Axes:
        source, rows = tuple(range(len(shape_of(self.source.type)))), self.batch_rank
        kinds = *[Kind.PARALLEL] * rows, *[Kind.REDUCED] * len(source[rows:]), Kind.INDIVISIBLE
        best = (*source[:rows], len(source))
        return Axes(kinds, (best, best, source, source), (best, best))

    def batched(self, count: int) -> Mapping[str, object]:
        return {}

    def stream(self) -> Stream:
        return Stream(None)

    def vjp(self, dy: Any, y: Any, *operands: Any) -> list[Any]:
        def chosen(positions: Any) -> Any:
            """By position alone, since another kernel may round the values otherwise."""
            shape, last = (*positions.shape, y[0].shape[-1]), len(positions.shape)
            d, places = (t.broadcast(shape, [*range(self.batch_rank), last]) for t in (dy[0], y[1]))
            return (positions.repeat(last, shape[-1]) == places).where(d, 0).sum(last)

        return [chosen(operands[1]), None, chosen(operands[3]), None]

    def check(self) -> None:
        expect_tiles(*self.operands)
        expect(
            list(self.results.types) == [v.type for v in self.inits], "gives the types of `best`"
        )
        shape, rows = shape_of(self.source.type), self.batch_rank
        expect(
            0 <= rows < len(shape) and shape[:rows] == shape_of(self.best.type)[:rows],
            "needs a source that matches `best` on all but the last axis",
        )
        expect_flag(self, "sorted")
        is_alike = self.source.type == self.best.type
        expect(is_alike or not get_attribute(self, "sorted", False), "needs `source` like `best`")
        element, index = element_of(self.best.type), integer(32)
        is_wide = element_of(self.source.type) == element and dtype_of(element).bits >= 32
        expect(is_wide, "needs values of one type, of 32 or 64 bits")
        expect(
            self.best_positions.type == with_element(self.best.type, index)
            and self.positions.type == with_element(self.source.type, index),
            "needs an i32 position for each value",
        )
