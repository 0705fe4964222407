"""The dialect and its types."""

from typing import Any

from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import Op, expect
from tilewright.ir.types import is_tile, shape_of

I32: Any = ir.IntegerType[32]


class Pipe(ext.Dialect, name="pipe"):  # type: ignore[call-arg]
    """Programs whose warps play different roles, and whose copies and dots run behind their backs.

    `tile-specialize-warps` makes these ops. Tiles and scalars are those of `tile` or of `tt`.
    """


class PipeOp(Op, dialect=Pipe):
    pass


class RingType(Pipe.Type, name="ring"):  # type: ignore[call-arg, name-defined]
    """Shared memory with room for a matrix in each of its slots.

    !pipe.ring<tensor<128x64xf16>, 4>
    """

    tile: ir.TypeAttr
    size: ir.IntegerAttr

    @staticmethod
    def of(tile: ir.Type, slots: int) -> "RingType":
        ring: RingType = RingType.get(ir.TypeAttr.get(tile), to_attribute(slots))
        return ring

    @property
    def tile_type(self) -> ir.Type:
        return ir.TypeAttr(self.tile).value

    @property
    def slots(self) -> int:
        return int(ir.IntegerAttr(self.size).value)


class BufferType(Pipe.Type, name="buffer"):  # type: ignore[call-arg, name-defined]
    """One slot of a ring as a matrix, which is perhaps the transpose of what the slot holds."""

    tile: ir.TypeAttr
    transposed: ir.IntegerAttr

    @staticmethod
    def of(tile: ir.Type, is_transposed: bool) -> "BufferType":
        buffer: BufferType = BufferType.get(ir.TypeAttr.get(tile), to_attribute(int(is_transposed)))
        return buffer

    @property
    def tile_type(self) -> ir.Type:
        return ir.TypeAttr(self.tile).value

    @property
    def is_transposed(self) -> bool:
        return bool(ir.IntegerAttr(self.transposed).value)


class BarriersType(Pipe.Type, name="barriers"):  # type: ignore[call-arg, name-defined]
    """Some `mbarrier`s. Each counts arrivals, and then completes a phase and begins the next."""

    size: ir.IntegerAttr

    @property
    def slots(self) -> int:
        return int(ir.IntegerAttr(self.size).value)


class FragmentType(Pipe.Type, name="fragment"):  # type: ignore[call-arg, name-defined]
    """A matrix in registers, laid out as the left operand of a dot that has so many columns."""

    tile: ir.TypeAttr
    width: ir.IntegerAttr

    @staticmethod
    def of(tile: ir.Type, columns: int) -> "FragmentType":
        fragment: FragmentType = FragmentType.get(ir.TypeAttr.get(tile), to_attribute(columns))
        return fragment

    @property
    def tile_type(self) -> ir.Type:
        return ir.TypeAttr(self.tile).value

    @property
    def columns(self) -> int:
        return int(ir.IntegerAttr(self.width).value)


def expect_type(value: ir.Value, *kinds: type) -> None:
    names = " or ".join(f"!{kind.type_name}" for kind in kinds)  # type: ignore[attr-defined]
    expect(isinstance(value.type, kinds), f"expects a {names}, not {value.type}")


def expect_matrix(type: ir.Type, *, or_vector: bool = False) -> None:
    shape = shape_of(type) if is_tile(type) else ()
    is_static = all(isinstance(n, int) for n in shape)
    what = "a matrix or a vector" if or_vector else "a matrix"
    expect(is_static and 2 - or_vector <= len(shape) <= 2, f"needs {what}, not {type}")
