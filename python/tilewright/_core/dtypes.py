"""Element types."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright._core.errors import Error


@dataclass(frozen=True, repr=False)
class DType:
    """The type of an array's or a tile's elements. It is named as in NumPy and PyTorch."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    bits: int
    spelling: str
    """How a view's type spells it. Values are signless, as `arith` requires."""

    def __repr__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.name) or not self.is_float:
            return np.dtype(self.name)
        import ml_dtypes  # Only when needed, because version 0.7 takes most of a second to load.

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")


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


def as_dtype(value: object) -> DType:
    """The element type that `value` means: one of ours, NumPy's or PyTorch's, or a name."""
    if isinstance(value, DType):
        return value
    name = np.dtype(value).name if isinstance(value, type) else str(value).removeprefix("torch.")
    if name not in BY_NAME:
        raise Error(f"unsupported dtype {value}", remedy=f"use one of {', '.join(BY_NAME)}")
    return BY_NAME[name]
