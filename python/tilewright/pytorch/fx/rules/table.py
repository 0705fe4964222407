"""The table of rules. One that raises `Error` leaves its op to PyTorch.

A rule takes a description of the op's first result, and then the op's arguments. What it
gives is cast and broadcast to fit. As in PyTorch, narrow floats are computed in f32.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from tilewright.builder import Value, as_value
from tilewright.builder.promotion import check_fits, widened
from tilewright.core.dtypes import DType
from tilewright.pytorch.fx.rules import casts

aten, prims = torch.ops.aten, torch.ops.prims
Rule = TypeVar("Rule", bound=Callable[..., Any])


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: DType
    device: Any
    strides: tuple[Any, ...] = ()

    def cast(self, given: Any) -> Value:
        return casts.cast(as_value(given), self.dtype, self.device)

    def filler(self, number: Any) -> Value:
        """Whether a number that is out of range wraps around or is an error is left to PyTorch."""
        if not isinstance(number, Value):
            check_fits(number, self.dtype)
        return self.cast(number)

    def operand(self, given: Any) -> Value:
        """`given`, rounded to the type of this result, in the type in which that is computed."""
        return self.cast(given).to(self._working)

    def term(self, given: Any) -> Value:
        """As `operand`, except that a number or a tensor of rank 0 keeps its range and digits.

        Such a one does not widen the result, so it may be a count or a scale that f16 cannot hold.
        """
        value = as_value(given)
        return self.operand(value) if value.ndim else value.to(self._working)

    @property
    def _working(self) -> DType:
        return widened(self.dtype) if self.dtype.is_float else self.dtype


RULES: dict[Any, Callable[..., Any]] = {}
BLANKS = {
    *(aten.empty.memory_format, aten.empty_permuted.default, aten.empty_strided.default),
    aten.new_empty_strided.default,
}
"""These give uninitialised tensors."""
RESHAPES = {aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default}
VIEWS = {
    *(aten.diagonal, aten.expand, aten.permute, aten.select, aten.slice, aten.split),
    *(aten.split_with_sizes, aten.squeeze, aten.t, aten.transpose, aten.unbind, aten.unfold),
    *(aten.unsqueeze, prims.broadcast_in_dim),
}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    """For overloads, and for every overload of a packet that takes tensors and writes none."""

    def register(function: Rule) -> Rule:
        for op in ops:
            overloads = (
                [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
            )
            RULES.update({overload: function for overload in overloads if _is_functional(overload)})
        return function

    return register


def _is_functional(op: Any) -> bool:
    schema = op._schema
    return not schema.is_mutable and all(str(r.type) == "Tensor" for r in schema.returns[:1])


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor
