"""Element types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tilewright.core.errors import Error


def _is_one_of(*names: str) -> Callable[[Any], bool]:
    """A method that says whether a dtype has one of these names or kinds."""
    return lambda dtype: dtype.name in names or dtype.kind in names


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    """The type of an array's or a tile's elements. It is named as in NumPy and PyTorch."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    bits: int
    spelling: str
    """How a view's type spells it. Values are signless, as `arith` requires."""

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """Another library's dtype is equal too, or a branch on it would silently never run."""
        if isinstance(other, DType):
            return self.name == other.name
        is_dtype = type(other).__name__ == "dtype" or isinstance(other, np.dtype)
        is_scalar_type = isinstance(other, type) and issubclass(other, np.generic)
        return (is_dtype or is_scalar_type) and _name_of(other) == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def itemsize(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.name) or not self.is_float:
            return np.dtype(self.name)
        import ml_dtypes  # Only when needed, because version 0.7 takes most of a second to load.

        element: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(element)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    # The rest is what kernels that come from Triton ask. There a bool is an unsigned integer.

    is_floating = _is_one_of("float")
    is_standard_floating = _is_one_of("float16", "bfloat16", "float32", "float64")
    is_fp8 = _is_one_of("float8_e4m3fn", "float8_e5m2")
    is_fp8e4nv, is_fp8e5 = _is_one_of("float8_e4m3fn"), _is_one_of("float8_e5m2")
    is_fp16, is_bf16 = _is_one_of("float16"), _is_one_of("bfloat16")
    is_fp32, is_fp64 = _is_one_of("float32"), _is_one_of("float64")
    is_int = _is_one_of("bool", "int", "uint")
    is_int_signed, is_int_unsigned = _is_one_of("int"), _is_one_of("bool", "uint")
    is_bool = is_int1 = _is_one_of("bool")
    is_int8, is_uint8 = _is_one_of("int8"), _is_one_of("uint8")
    is_int16, is_uint16 = _is_one_of("int16"), _is_one_of("uint16")
    is_int32, is_uint32 = _is_one_of("int32"), _is_one_of("uint32")
    is_int64, is_uint64 = _is_one_of("int64"), _is_one_of("uint64")

    @property
    def primitive_bitwidth(self) -> int:
        return self.bits

    int_bitwidth = primitive_bitwidth

    @property
    def scalar(self) -> Self:
        return self

    element_ty = scalar

    def get_int_min_value(self) -> int:
        if self.is_float:
            raise Error(f"{self} is not an integer type")
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    def get_int_max_value(self) -> int:
        return self.get_int_min_value() + (1 << self.bits) - 1


bool_ = DType("bool", "bool", 1, "i1")
int8 = DType("int8", "int", 8, "i8")
int16 = DType("int16", "int", 16, "i16")
int32 = DType("int32", "int", 32, "i32")
int64 = DType("int64", "int", 64, "i64")
uint8 = DType("uint8", "uint", 8, "ui8")
uint16 = DType("uint16", "uint", 16, "ui16")
uint32 = DType("uint32", "uint", 32, "ui32")
uint64 = DType("uint64", "uint", 64, "ui64")
float8_e4m3fn = DType("float8_e4m3fn", "float", 8, "f8E4M3FN")
float8_e5m2 = DType("float8_e5m2", "float", 8, "f8E5M2")
float16 = DType("float16", "float", 16, "f16")
bfloat16 = DType("bfloat16", "float", 16, "bf16")
float32 = DType("float32", "float", 32, "f32")
float64 = DType("float64", "float", 64, "f64")

ALL = tuple(value for value in dict(globals()).values() if isinstance(value, DType))
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_SPELLING = {dtype.spelling: dtype for dtype in ALL}

LARGEST = {
    float8_e4m3fn: 448.0,
    float8_e5m2: 57344.0,
    float16: 65504.0,
    bfloat16: (2 - 2**-7) * 2.0**127,
    float32: (2 - 2**-23) * 2.0**127,
    float64: (2 - 2**-52) * 2.0**1023,
}
"""The largest finite value of each float."""

_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_ALIASES |= {"int1": "bool", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}
_ALIASES |= {f"{dtype.kind[0]}{dtype.bits}": dtype.name for dtype in ALL if dtype.is_integer}
"""Triton's names and NineToothed's."""


def _name_of(value: object) -> str:
    name = np.dtype(value).name if isinstance(value, type) else str(value).removeprefix("torch.")
    return _ALIASES.get(name, name)


def as_dtype(value: object) -> DType:
    """The element type that `value` means: one of ours, NumPy's or PyTorch's, or a name."""
    if isinstance(value, DType):
        return value
    if (name := _name_of(value)) not in BY_NAME:
        raise Error(f"unsupported dtype {value}", remedy=f"use one of {', '.join(BY_NAME)}")
    return BY_NAME[name]
