"""Results have the strides that eager gives them.

A trace takes strides from shape rules and decompositions, which often miss that eager keeps the
layout of an input, as `roll` does for a channels-last one. So eager is asked during the trace,
before any `reshape` or `contiguous` has decided whether to copy.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.core.indexing import row_major
from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.rules import RESHAPES, RULES, aten

_ALWAYS_RIGHT = {aten.addmm.default, aten.bmm.default, aten.clone.default, aten.mm.default}
_TAKE_ZEROS = {*core_aten_decompositions(), *RULES} - {aten._padded_dense_to_jagged_forward.default}
"""As the pivots or the lengths of another op, zeros may fail an assertion on the GPU."""


def correct_strides(graph: torch.fx.GraphModule) -> None:
    """Make Dynamo's graph change the layout of a result where it must, whenever it is traced."""
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in filter(_computes, module.graph.nodes):
                node.op, node.target = "call_function", _corrected(node.target)
            module.recompile()


def _computes(node: torch.fx.Node) -> bool:
    results = trees.tree_leaves(node.meta.get("example_value"))
    is_op = node.op in ("call_function", "call_method") and node.target is not operator.getitem
    has_graph = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_op and not has_graph and any(isinstance(y, torch.Tensor) for y in results)


class _Correcting(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **kwargs or {})
        if not (_may_err(op) and (wanted := _wanted(op, (args, kwargs or {})))):
            return results
        leaves, structure = trees.tree_flatten(results)
        return trees.tree_unflatten([*map(_laid_out, leaves, wanted)], structure)


def _corrected(target: Callable[..., Any] | str) -> Callable[..., Any]:
    def corrected(*args: Any, **kwargs: Any) -> Any:
        call = getattr(args[0], target) if isinstance(target, str) else target
        with _Correcting():
            return call(*args[isinstance(target, str) :], **kwargs)

    return corrected


def _may_err(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return False
    gives_an_argument = any(result.alias_info for result in op._schema.returns)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return not (gives_an_argument or is_random or op in RESHAPES or op in _ALWAYS_RIGHT)


def _wanted(op: Any, arguments: Any) -> list[eager.Strides | None]:
    """Eager's strides, or nothing if there is no reason or no way to ask."""
    try:
        examples = trees.tree_map(eager.example, arguments)
    except eager.NoExample:
        return []
    tensors = [x for x in trees.tree_leaves(examples) if isinstance(x, eager.Example)]
    if any(0 in x.shape for x in tensors) or all(x.strides == row_major(x.shape) for x in tensors):
        return []
    has_integers = not all(x.dtype.is_floating_point or x.dtype.is_complex for x in tensors)
    takes_zeros = op in _TAKE_ZEROS or torch.Tag.pointwise in op.tags
    return [] if has_integers and not takes_zeros else eager.strides(op, examples)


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
    # A permuted clone would be a view, and PyTorch would take views of it again from a wrong base.
    room = torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
    return aten.copy.default(room, result)
