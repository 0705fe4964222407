"""Kernels for the ops that take `out`. They check its type once, so later calls pay nothing."""

from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright.api.notation import WholeAxisKernel
from tilewright.builder import Value
from tilewright.frontend.notation.operands import Operand, Piece
from tilewright.frontend.notation.program import Program
from tilewright.frontend.notation.source import NotationSource
from tilewright.frontend.notation.syntax import parse


class _Program(Program):
    def fit(self, value: Value, output: Operand, piece: Piece) -> Value:
        found, wanted = value.dtype, self.arrays[output.name].dtype
        if found.is_float > wanted.is_float or (found.is_integer and wanted == tw.bool):
            kind = "floats" if found.is_float else "integers"
            remedy = f"pass an output of {kind}, and cast it afterwards"
            raise tw.Error(f"a result of {kind} cannot be stored as {wanted}", remedy=remedy)
        return super().fit(value, output, piece)


class _Source(NotationSource):
    program = _Program


def kernel_with_out(expression: str) -> Callable[[Callable[..., Any]], tw.Kernel]:
    """`tw.kernel`, except that it cuts no float to an integer, and no number to a bool."""
    return lambda body: WholeAxisKernel(_Source(parse(expression), body))
