"""The dialect and its types."""

from collections.abc import Mapping
from typing import Any, cast

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import from_attribute, get_attribute, to_attribute
from tilewright.ir.caching import by_type
from tilewright.ir.declare import Op, Pure, Reads, ReadsAndWrites, Writes, expect
from tilewright.ir.interface import RULES, Axes, Effect, OutOfBounds, Rules
from tilewright.ir.types import Extent, is_tile


class Tile(ext.Dialect, name="tile"):  # type: ignore[call-arg]
    """Programs over views of arrays and over tiles, with `arith`, `math`, `scf` and `func`."""


_EFFECTS = {
    Pure: Effect.NONE,
    Reads: Effect.READ,
    Writes: Effect.WRITE | Effect.OUTPUT,
    ReadsAndWrites: Effect.ANY,
}
_METHODS = ("indexing", "effects", "batched", "stream", "evaluate", "vjp", "expand")
_CONSTANTS = ("out_of_bounds", "is_elementwise", "runs_on_host", "keeps_zero", "cost", "examples")
_REQUIRED = ("indexing", "stream", "evaluate", "vjp", "COST")
"""No default for these is both safe and useful."""


class TileOp(Op, dialect=Tile):
    """An op that declares its `Rules`, as members. The bases below supply the usual ones."""

    # An annotation here would declare a field.
    OUT_OF_BOUNDS = cast("OutOfBounds | None", None)
    IS_ELEMENTWISE = RUNS_ON_HOST = KEEPS_ZERO = False
    EXAMPLES = cast("tuple[str, ...]", ())
    EFFECTS = Effect.ANY
    expand = cast("Any", None)

    def __init_subclass__(cls, out_of_bounds: OutOfBounds | None = None, **options: Any) -> None:
        if out_of_bounds is not None:
            cls.OUT_OF_BOUNDS = out_of_bounds
        if name := options.get("name"):
            traits = [*getattr(cls, "_traits", ()), *options.get("traits", ())]
            declared = [_EFFECTS[trait] for trait in traits if trait in _EFFECTS]
            missing = [f"`{member}`" for member in _REQUIRED if not hasattr(cls, member)]
            missing += ["`out_of_bounds=`"] * (cls.OUT_OF_BOUNDS is None)
            missing += ["its effects, as a trait"] * (not declared)
            if missing or cls.OUT_OF_BOUNDS is None:
                raise TypeError(f"tile.{name} must declare {', '.join(missing)}")
            cls.EFFECTS = declared[-1]
            RULES[cls] = Rules(
                **{member: getattr(cls, member) for member in _METHODS},
                **{member: getattr(cls, member.upper()) for member in _CONSTANTS},
            )
        super().__init_subclass__(**options)

    def effects(self) -> Effect:
        """By default, what its trait tells MLIR."""
        return self.EFFECTS

    def batched(self, count: int) -> Mapping[str, object] | None:
        return None


class MachineOp(TileOp):
    """It has to do with memory or with the launch, and computes nothing that NumPy could."""

    COST = 0
    stream = evaluate = vjp = None


class ScalarOp(MachineOp):
    """It takes and gives no tiles: only scalars, views and the like."""

    indexing = Axes.aligned

    def effects(self) -> Effect:
        return self.EFFECTS & ~Effect.OUTPUT


class AlignedOp(TileOp):
    """Its tiles have one shape, and it treats each position alone."""

    indexing = Axes.aligned
    stream = None

    def batched(self, count: int) -> Mapping[str, object] | None:
        return {}


class ElementwiseOp(AlignedOp, traits=[Pure], out_of_bounds="spreads"):
    IS_ELEMENTWISE = True
    COST = 1


class ViewType(Tile.Type, name="view"):  # type: ignore[call-arg, name-defined]
    """A window on an array, with one shape for each level, outermost first.

    A string stands for a size that only the launch knows. It is just a label, except on the
    arguments of a kernel, where sizes with equal labels must be equal. `"?"` equals nothing.

        !tile.view<f16, [["div(m + 127, 128)", 4], [128, 64]]>
    """

    element: ir.TypeAttr
    shapes: ir.ArrayAttr

    @staticmethod
    def of(dtype: DType, levels: Any) -> "ViewType":
        """The type of a view whose levels hold numbers, labels or symbolic sizes."""
        shapes = [[n if isinstance(n, int) else str(n) for n in level] for level in levels]
        view: ViewType = ViewType.get(ir.Type.parse(dtype.spelling), to_attribute(shapes))
        return view

    @property
    def dtype(self) -> DType:
        return dtypes.BY_SPELLING[str(self.element)]

    @property
    def levels(self) -> tuple[tuple[Extent, ...], ...]:
        return _levels(self)


@by_type
def _levels(view: ViewType) -> tuple[tuple[Extent, ...], ...]:
    levels: tuple[tuple[Extent, ...], ...] = from_attribute(view.shapes)
    return levels


class PointerType(Tile.Type, name="pointer"):  # type: ignore[call-arg, name-defined]
    """The address of an array's first element. Accesses through it are not checked."""

    element: ir.TypeAttr

    @property
    def dtype(self) -> DType:
        return dtypes.BY_SPELLING[str(self.element)]


class DescriptorType(Tile.Type, name="descriptor"):  # type: ignore[call-arg, name-defined]
    """An array as TMA sees it, with the type of the box that it copies."""

    box: ir.TypeAttr

    @property
    def tile_type(self) -> ir.Type:
        return ir.TypeAttr(self.box).value


class ArgumentType(Tile.Type, name="argument"):  # type: ignore[call-arg, name-defined]
    """A value on its way from the host to a device function."""


def expect_element(type: ViewType | PointerType) -> None:
    expect(str(type.element) in dtypes.BY_SPELLING, f"cannot hold elements of {type.element}")


def expect_view(type: ir.Type) -> None:
    expect(isinstance(type, ViewType), f"expects a view, not {type}")
    expect_element(type)
    expect(
        type.levels
        and all(isinstance(level, tuple) for level in type.levels)
        and all(
            isinstance(size, str) or (isinstance(size, int) and size >= 0)
            for level in type.levels
            for size in level
        ),
        f"expects a view with a list of sizes for each level, not {type}",
    )


def expect_tiles(*values: ir.Value) -> None:
    for value in values:
        expect(is_tile(value.type), f"expects a scalar or a tile, not {value.type}")


def expect_axis(attribute: ir.Attribute, rank: int) -> int:
    axis: int = from_attribute(attribute)
    expect(0 <= axis < rank, f"has axis {axis}, which is out of range for rank {rank}")
    return axis


def expect_order(attribute: ir.Attribute, rank: int) -> tuple[int, ...]:
    order: tuple[int, ...] = from_attribute(attribute)
    expect(
        all(type(axis) is int for axis in order) and sorted(order) == list(range(rank)),
        "needs an order that names each axis once",
    )
    return order


def expect_flag(op: ir.OpView, name: str) -> None:
    expect(isinstance(get_attribute(op, name, False), bool), f"needs true or false for `{name}`")
