"""The dialect, its types and its enumerations."""

from collections.abc import Mapping
from typing import Any

from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Op, expect
from tilewright.ir.types import element_of, integer, is_tile, shape_of


class Triton(ext.Dialect, name="tt"):  # type: ignore[call-arg]
    """The part of Triton's dialect that we emit, as Triton 3.6 has it.

    Every tensor has a static shape of powers of two. Triton's enumerations are i32 attributes.
    """


class TritonOp(Op, dialect=Triton):
    pass


class PointerType(Triton.Type, name="ptr"):  # type: ignore[call-arg, name-defined]
    """An address in global memory. A tensor may hold pointers."""

    pointee: ir.TypeAttr

    @property
    def element(self) -> ir.Type:
        return ir.TypeAttr(self.pointee).value


class DescriptorType(Triton.Type, name="tensordesc"):  # type: ignore[call-arg, name-defined]
    """A tensor map for TMA, with the type of the box that it copies."""

    box: ir.TypeAttr

    @property
    def tile_type(self) -> ir.Type:
        return ir.TypeAttr(self.box).value


def i32_attribute(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(integer(32), value)


def expect_tensors(*values: ir.Value) -> None:
    """Each value is a scalar, or a tensor that Triton can lay out. Pointers count as scalars."""
    for value in values:
        type = value.type
        expect(
            (is_tile(type) or isinstance(element_of(type), PointerType))
            and all(isinstance(n, int) and n > 0 and n & (n - 1) == 0 for n in shape_of(type)),
            f"expects a scalar or a tensor whose sizes are powers of two, not {type}",
        )


def expect_cases(op: ir.OpView, **enumerations: Mapping[Any, int]) -> None:
    for name, cases in enumerations.items():
        value = get_attribute(op, name)
        expect(value in (None, *cases.values()), f"has {name} {value}, not one of {dict(cases)}")
