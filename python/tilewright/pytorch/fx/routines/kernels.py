"""Routines for the calls of kernels that Dynamo has traced."""

from typing import Any

from torch._higher_order_ops import auto_functionalize

from tilewright.core.errors import Error
from tilewright.pytorch import operators
from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.routines.table import Call, routine


def call_operator(op: Any, _: Call, *args: Any) -> Any:
    """The tracer looks into the op."""
    return op(*args)


@routine(auto_functionalize.auto_functionalized_v2)
def _call_on_copies(call: Call, op: Any, *, _all_bases: Any, **arguments: Any) -> Any:
    """This stands for an op that writes views of `_all_bases`, and gives their new contents."""
    if op not in operators.FUNCTIONS:
        raise Error("there is no rule for it")
    assert call.node is not None
    traced: Any = call.node.kwargs["_all_bases"]
    if not all(eager.are_equal(base.meta["val"].storage_offset(), 0) for base in traced):
        raise Error("it writes a tensor that starts in the middle of its storage")
    copies = [base.clone() for base in _all_bases]
    if any(copy.stride() != base.stride() for copy, base in zip(copies, _all_bases, strict=True)):
        raise Error("it writes a tensor that has gaps")
    run = auto_functionalize.auto_functionalized_v2_dense
    return run(op, _only_clone_these_bases=(), _all_bases=copies, **arguments)
