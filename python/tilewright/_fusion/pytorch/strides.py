"""Results have the strides that eager gives them.

A trace takes strides from decompositions and shape rules, which often miss that eager keeps the
layout of an input, as `roll` does for a channels-last one. So eager is asked during the trace,
before any `reshape` or `contiguous` has decided whether to copy.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch._decomp import global_decomposition_table
from torch.utils import _pytree as trees

from tilewright._dialects.tile import row_major
from tilewright._fusion.pytorch import eager
from tilewright._fusion.pytorch.rules import RESHAPES, aten

Decomposition = Callable[..., Any]

_ALWAYS_RIGHT = {aten.addmm.default, aten.bmm.default, aten.clone.default, aten.mm.default}
_recording: ContextVar[Any] = ContextVar("recording", default=None)
"""The op that is on its way into the graph as it is."""


def as_in_eager(decompositions: Mapping[Any, Decomposition]) -> dict[Any, Decomposition]:
    """With a change of layout after each op, decomposed or not, that turns out to need one."""
    in_python = set(decompositions).union(*global_decomposition_table.values())
    watched = {op: partial(_trace, op, decompositions.get(op)) for op in in_python if _may_err(op)}
    return {**decompositions, **watched}


def _may_err(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return False
    is_pure = not op._schema.is_mutable and torch.Tag.nondeterministic_seeded not in op.tags
    is_seen = "backward" not in op.name()
    return is_pure and is_seen and not (op.is_view or op in RESHAPES or op in _ALWAYS_RIGHT)


def _trace(op: Any, decomposition: Decomposition | None, *args: Any, **kwargs: Any) -> Any:
    if _recording.get() is op:
        return NotImplemented
    # Zeros are fit indices for what we decompose. Elsewhere they may fail an assertion on the GPU.
    takes_zeros = decomposition is not None or torch.Tag.pointwise in op.tags
    wanted = _wanted(op, (args, kwargs), takes_zeros)
    results = decomposition(*args, **kwargs) if decomposition else NotImplemented
    if not wanted:
        return results
    if results is NotImplemented:
        token = _recording.set(op)
        try:
            results = op(*args, **kwargs)
        finally:
            _recording.reset(token)
    leaves, structure = trees.tree_flatten(results)
    return trees.tree_unflatten([*map(_laid_out, leaves, wanted)], structure)


def _wanted(op: Any, arguments: Any, takes_zeros: bool) -> list[eager.Strides | None]:
    """Eager's strides, or nothing if there is no reason or no way to ask."""
    try:
        examples = trees.tree_map(eager.example, arguments)
    except eager.NoExample:
        return []
    tensors = [x for x in trees.tree_leaves(examples) if isinstance(x, eager.Example)]
    has_indices = not all(x.dtype.is_floating_point or x.dtype.is_complex for x in tensors)
    if any(0 in x.shape for x in tensors) or (has_indices and not takes_zeros):
        return []
    is_plain = all(x.strides == row_major(x.shape) for x in tensors)
    return [] if is_plain else eager.strides(op, examples)


def _laid_out(result: Any, strides: eager.Strides | None) -> Any:
    if strides is None or not isinstance(result, torch.Tensor) or result.ndim != len(strides):
        return result
    try:
        traced = eager.example(result)
    except eager.NoExample:
        return result
    axes = zip(traced.shape, traced.strides, strides, strict=True)
    if 0 in traced.shape or all(size == 1 or found == step for size, found, step in axes):
        return result
    order = sorted(range(result.ndim), key=lambda axis: (-strides[axis], traced.shape[axis] == 1))
    packed = result.permute(order).clone(memory_format=torch.contiguous_format)
    return packed.permute([*map(order.index, range(result.ndim))])
