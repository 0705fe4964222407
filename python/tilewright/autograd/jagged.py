"""Gradients under PyTorch, which sees only the values of a jagged array."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.core.errors import Error
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import Jagged


def call(forward: Callable[..., Any], backward: Callable[..., Any], operands: Sequence[Any]) -> Any:
    rows: list[Any] = []
    result = _Operation.apply((forward, backward, operands, rows), *map(_values, operands))
    return _joined(rows[-1], result)


def _values(operand: Any) -> Any:
    return operand.values if isinstance(operand, Jagged) else operand


def _without_tensor(operand: Any) -> Any:
    """What autograd does not keep of an operand."""
    if isinstance(operand, Jagged):
        return operand._like(None, operand.dim)
    return None if pytorch.is_tensor(operand) else operand


def _joined(rest: Any, tensor: Any) -> Any:
    if isinstance(rest, Jagged):
        return rest._like(tensor, rest.dim)
    return tensor if rest is None else rest


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, step: Any, *values: Any) -> Any:
        forward, context.backward_function, operands, rows = step
        result = forward(*operands)
        rows += map(_without_tensor, (*operands, result))
        context.rows = rows
        tensors = [v if pytorch.is_tensor(v) else None for v in (*values, _values(result))]
        # The offsets are saved only so that autograd notices if they change.
        offsets = [v for row in rows if isinstance(row, Jagged) for v in (row.offsets, row.lengths)]
        context.save_for_backward(*tensors, *offsets)
        return _values(result)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            message = "jagged operations have no second gradients"
            raise Error(message, remedy="leave out create_graph=True")
        *operands, result = map(_joined, context.rows, context.saved_tensors)
        thunks = context.backward_function(_joined(context.rows[-1], gradient), result, *operands)
        needed = zip(thunks, context.needs_input_grad[1:], strict=True)
        return None, *(_values(thunk()) if is_needed else None for thunk, is_needed in needed)
