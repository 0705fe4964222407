"""Operations on `tw.Jagged` arrays and nested tensors. Their work follows the total length."""

from tilewright.jagged._arithmetic import add, divide, matmul, maximum, minimum, multiply, subtract
from tilewright.jagged._conversions import from_padded, to_padded
from tilewright.jagged._reductions import max, mean, min, softmax, sum
from tilewright.jagged._rows import inverse_offsets, select

__all__ = [
    "add",
    "divide",
    "from_padded",
    "inverse_offsets",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "select",
    "softmax",
    "subtract",
    "sum",
    "to_padded",
]
