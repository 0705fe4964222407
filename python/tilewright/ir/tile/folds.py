"""The op by which any computation with a state walks a whole axis, one run at a time."""

from collections.abc import Mapping, Sequence

from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Pure, expect
from tilewright.ir.interface import Axes, Effect, Kind, Loops, Stream, effects
from tilewright.ir.tile.compute import MixedOp, YieldOp
from tilewright.ir.tile.dialect import expect_tiles
from tilewright.ir.tile.shapes import IotaOp
from tilewright.ir.types import shape_of, with_shape


class FoldOp(MixedOp, name="fold", traits=[Pure], out_of_bounds="own"):
    """Reduce inputs along the whole axis `label` to states, which do not span it.

    The operands are the first states and then the inputs. `step` takes the states and any run of
    the inputs along the axis, and yields the next states. `merge` takes the states of several
    parts of the axis, each begun anew and stacked along an axis that is also named `label`, and
    yields those of all the parts together. Both may use values that do not span the axis.

    With the optional `idle`, a run in which the first input is that number changes no state.

        %sum = "tile.fold"(%zero, %x) ({
        ^step(%total: f32, %run: tensor<?xf32, ["n"]>):
          %part = "tile.reduce"(%run) {combiner = "addf", axis = 0} : (tensor<?xf32, ["n"]>) -> f32
          %next = arith.addf %total, %part : f32
          "tile.yield"(%next) : (f32) -> ()
        }, {
        ^merge(%totals: tensor<?xf32, ["n"]>):
          ...
        }) {label = "n"} : (f32, tensor<?xf32, ["n"]>) -> f32
    """

    label: ir.StringAttr
    step: ir.Region
    merge: ir.Region

    EXAMPLES = (
        """({
        ^step(%total: f64[m], %run: f64[m, n]):
          %sine = math.sin %run : f64[m, n]
          %part = "tile.reduce"(%sine) {combiner = "addf", axis = 1} : (f64[m, n]) -> f64[m]
          %next = arith.addf %total, %part : f64[m]
          "tile.yield"(%next) : (f64[m]) -> ()
        }, {
        ^merge(%totals: f64[n, m]):
          %all = "tile.reduce"(%totals) {combiner = "addf", axis = 0} : (f64[n, m]) -> f64[m]
          "tile.yield"(%all) : (f64[m]) -> ()
        }) {label = "n"} : (f64[m], f64[m, n]) -> f64[m]""",
    )
    COST = 0
    evaluate = None

    @property
    def inits(self) -> Sequence[ir.Value]:
        return list(self.operands)[: len(self.results)]

    @property
    def inputs(self) -> Sequence[ir.Value]:
        return list(self.operands)[len(self.results) :]

    @property
    def part_axes(self) -> list[int]:
        """Where `merge` has the axis of parts, for each state."""
        stacked = self.merge.blocks[0].arguments.types
        return [shape_of(type).index(self.label.value) for type in stacked]

    def indexing(self) -> Axes:
        loops: dict[object, int] = {self.label.value: 0}

        def follow(value: ir.Value) -> Loops:
            names = [n if isinstance(n, str) else object() for n in shape_of(value.type)]
            return tuple(loops.setdefault(name, len(loops)) for name in names)

        operands = tuple(map(follow, self.operands))
        kinds = (Kind.REDUCED, *[Kind.PARALLEL] * (len(loops) - 1))
        return Axes(kinds, operands, operands[: len(self.results)])

    vjp = None

    def batched(self, count: int) -> Mapping[str, object]:
        return {}

    def stream(self) -> Stream:
        idle = get_attribute(self, "idle")
        return Stream(None, idle={} if idle is None else {len(self.results): idle})

    def check(self) -> None:
        label, states = self.label.value, list(self.results.types)
        expect_tiles(*self.operands)
        expect([init.type for init in self.inits] == states, "needs a first value for each state")
        expect(all(label not in shape_of(type) for type in states), f"has a state along {label}")
        spans = [shape_of(value.type).count(label) for value in self.inputs]
        expect(states and set(spans) == {1}, f"needs a state, and inputs that span {label} once")
        for name, region in (("step", self.step), ("merge", self.merge)):
            expect(len(region.blocks) == 1, f"needs one block in `{name}`")
            ops = list(region.blocks[0].operations)
            expect(
                ops
                and isinstance(ops[-1], YieldOp)
                and [v.type for v in ops[-1].operands] == states,
                f"needs `{name}` to yield the states",
            )
            for op in ops:
                expect(effects(op) == Effect.NONE, f"cannot have {op.name} in `{name}`")
                is_position = isinstance(op, IotaOp) and label in shape_of(op.tile.type)
                expect(not is_position, f"can know positions along {label} only as an input")
        taken = list(self.step.blocks[0].arguments.types)
        expect(taken == [v.type for v in self.operands], "needs `step` to take its operands' types")
        stacked = list(self.merge.blocks[0].arguments.types)
        unstacked = [with_shape(t, [n for n in shape_of(t) if n != label]) for t in stacked]
        expect(
            unstacked == states and all(shape_of(type).count(label) == 1 for type in stacked),
            f"needs `merge` to take each state with one more axis, {label}",
        )
