"""Numbers among the inputs. A kernel lets a run-time integer wrap around, but NumPy does not."""

from tilewright import builder as build
from tilewright.builder import Value
from tilewright.builder.promotion import integer_range
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.frontend.notation.operands import Operand, Piece
from tilewright.frontend.notation.program import Program


def check_number(value: Value, dtype: DType) -> None:
    """Refuse a number that would wrap around in `dtype`. Anything else passes."""
    if not (value.is_weak and value.dtype.is_integer and dtype.is_integer) or value.dtype == dtype:
        return
    message = f"a number is out of range for {dtype}"
    if value.dtype == dtypes.uint64:  # It is passed so only from 2**63 on.
        raise Error(message)
    low, high = integer_range(dtype)
    build.require((value >= low) & (value <= min(high, 2**63 - 1)), message)


class CheckedProgram(Program):
    def fit(self, value: Value, output: Operand, piece: Piece) -> Value:
        check_number(value, self.arrays[output.name].dtype)
        return super().fit(value, output, piece)
