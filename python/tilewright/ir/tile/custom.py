"""A user's op, which carries its own definition, so that the text needs no Python to compile."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Pure, expect
from tilewright.ir.interface import Axes, Kind, inner_effects
from tilewright.ir.regions import inline
from tilewright.ir.tile.compute import MixedOp, YieldOp
from tilewright.ir.tile.dialect import expect_tiles
from tilewright.ir.types import shape_of


class CustomOp(MixedOp, name="custom", traits=[Pure], out_of_bounds="own"):
    """The user's op `kind`, with the optional `fields`. `tile-expand` replaces it with `body`.

    The first `batch` axes of every operand and result are parallel. `derivative` is empty, or takes
    the results' cotangents, the results and the operands, and yields the operands' cotangents. The
    optional `reference` names a Python function, against which the interpreter checks `body`.

        %y = "tile.custom"(%x) ({
        ^bb0(%a: tensor<8xf32>):
          %square = arith.mulf %a, %a : tensor<8xf32>
          "tile.yield"(%square) : (tensor<8xf32>) -> ()
        }, {}) {kind = "Square", batch = 1} : (tensor<8xf32>) -> tensor<8xf32>
    """

    kind: ir.StringAttr
    batch: ir.IntegerAttr
    body: ir.Region
    derivative: ir.Region

    EXAMPLES = (
        """({
        ^bb0(%a: f64[m, n]):
          %sine = math.sin %a : f64[m, n]
          %sums = "tile.scan"(%sine) {combiner = "addf", axis = 1} : (f64[m, n]) -> f64[m, n]
          "tile.yield"(%sums) : (f64[m, n]) -> ()
        }, {
        ^bb0(%dy: f64[m, n], %y: f64[m, n], %a: f64[m, n]):
          %cosine = math.cos %a : f64[m, n]
          %sums = "tile.scan"(%dy) {combiner = "addf", axis = 1, reverse = true}
            : (f64[m, n]) -> f64[m, n]
          %dx = arith.mulf %sums, %cosine : f64[m, n]
          "tile.yield"(%dx) : (f64[m, n]) -> ()
        }) {kind = "Waves", batch = 1} : (f64[m, n]) -> f64[m, n]""",
    )
    COST = 0
    stream = None
    evaluate, effects = None, inner_effects

    def indexing(self) -> Axes:
        batch = tuple(range(self.batch.value))
        kinds = [Kind.PARALLEL] * len(batch)

        def follow(value: ir.Value) -> tuple[int, ...]:
            first = len(kinds)
            kinds.extend([Kind.INDIVISIBLE] * (len(shape_of(value.type)) - len(batch)))
            return (*batch, *range(first, len(kinds)))

        operands, results = tuple(map(follow, self.operands)), tuple(map(follow, self.results))
        return Axes(tuple(kinds), operands, results)

    def batched(self, count: int) -> Mapping[str, object]:
        return {"batch": self.batch.value + count}

    def expand(self, *operands: Any) -> Sequence[ir.Value]:
        return inline(self.body, [x.value for x in operands])[1]

    def vjp(self, dy: Any, y: Any, *operands: Any) -> Sequence[ir.Value]:
        """Without a `derivative`, it is expanded first."""
        given = (dy, y, *operands) if len(self.results) == 1 else (*dy, *y, *operands)
        pairs = zip(given, self.derivative.blocks[0].arguments.types, strict=True)
        return inline(self.derivative, [(x.to(t) if x.is_float else x).value for x, t in pairs])[1]

    def check(self) -> None:
        expect_tiles(*self.operands, *self.results)
        expect(len(self.operands) and len(self.results), "needs an operand and a result")
        given, made, count = (
            [x.type for x in self.operands],
            [*self.results.types],
            self.batch.value,
        )
        batches = {shape_of(type)[:count] for type in given + made}
        expect([*map(len, batches)] == [count], f"needs {count} leading axes that all values share")
        expect(
            isinstance(get_attribute(self, "reference", ""), str), "needs a name for `reference`"
        )
        _expect_function(self.body, "body", given, made)
        if len(self.derivative.blocks):
            _expect_function(self.derivative, "derivative", made + made + given, given)


def _expect_function(region: ir.Region, name: str, taken: list[Any], yielded: list[Any]) -> None:
    expect(len(region.blocks) == 1, f"needs one block in `{name}`")
    ops = list(region.blocks[0].operations)
    expect(
        list(region.blocks[0].arguments.types) == taken,
        f"needs `{name}` to take {', '.join(map(str, taken))}",
    )
    expect(
        ops and isinstance(ops[-1], YieldOp) and [x.type for x in ops[-1].operands] == yielded,
        f"needs `{name}` to yield {', '.join(map(str, yielded))}",
    )
