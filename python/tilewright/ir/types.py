"""Tiles as MLIR types.

A tile is a ranked tensor and a rank-0 value is a scalar. An axis whose size only the launch knows
has a name, which the tensor's encoding holds: `tensor<?x64xf32, ["m", unit]>`.
"""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, TypeAlias

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute, to_attribute
from tilewright.ir.caching import by_type

Extent: TypeAlias = int | str
"""A static size, or the name of a whole axis."""


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def scalar_type(dtype: DType) -> ir.Type:
    """The type of values of `dtype`. It is signless: ops say how they read the sign."""
    return ir.Type.parse(dtype.spelling) if dtype.is_float else integer(dtype.bits)


def tile_type(shape: Sequence[Extent], element: ir.Type) -> ir.Type:
    if not shape:
        return element
    names = [extent if isinstance(extent, str) else None for extent in shape]
    if not any(names):
        return ir.RankedTensorType.get(list(shape), element)
    dynamic = ir.ShapedType.get_dynamic_size()
    sizes = [dynamic if isinstance(extent, str) else extent for extent in shape]
    return ir.RankedTensorType.get(sizes, element, to_attribute(names))


@by_type
def shape_of(type: ir.Type) -> tuple[Any, ...]:
    """The extents of a tile, or `()` for anything else."""
    if not isinstance(type, ir.RankedTensorType):
        return ()
    if type.encoding is None:
        return tuple(type.shape)
    names = from_attribute(type.encoding)
    return tuple(name or size for name, size in zip(names, type.shape, strict=True))


def element_of(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.RankedTensorType) else type


@by_type
def dtype_of(type: ir.Type) -> DType:
    """The element type of a tile or a scalar. Signless integers count as signed."""
    return dtypes.BY_SPELLING[str(element_of(type))]


def wide_element(type: ir.Type) -> ir.Type:
    """Of a float: the type in which its math is done, and in which its cotangent is kept."""
    return element_of(type) if dtype_of(type).bits >= 32 else ir.F32Type.get()


def with_element(type: ir.Type, element: ir.Type) -> ir.Type:
    return tile_type(shape_of(type), element)


def with_shape(type: ir.Type, shape: Sequence[Extent]) -> ir.Type:
    return tile_type(shape, element_of(type))


def without_leading_ones(type: ir.Type) -> ir.Type:
    return with_shape(type, [*dropwhile(lambda extent: extent == 1, shape_of(type))])


@by_type
def is_tile(type: ir.Type) -> bool:
    """Whether `type` is a scalar or a tile of a supported element, with well-formed axes."""
    dtype = dtypes.BY_SPELLING.get(str(element_of(type)))
    if dtype is None or dtype.kind == "uint":
        return False
    if not isinstance(type, ir.RankedTensorType):
        return True
    names = (None,) * type.rank if type.encoding is None else from_attribute(type.encoding)
    if not isinstance(names, tuple) or not 0 < len(names) == type.rank:
        return False
    if type.encoding is not None and type.has_static_shape:
        return False
    return all(
        isinstance(name, str) and name if type.is_dynamic_dim(axis) else name is None and size > 0
        for axis, (name, size) in enumerate(zip(names, type.shape, strict=True))
    )
