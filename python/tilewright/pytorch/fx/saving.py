"""What the forward graph saves for the backward, and what that computes again.

PyTorch's min-cut partitioner decides. It can cut only between ops, and repeats no reduction, so an
op that hides a reduction beside a large result is first taken apart.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from tilewright.pytorch.fx import foreach
from tilewright.pytorch.fx.decompositions import decompositions
from tilewright.pytorch.fx.rules import aten


@cache
def training_decompositions() -> dict[Any, Callable[..., Any]]:
    return decompositions() | foreach.decompositions() | {aten._log_softmax.default: _log_softmax}


def _log_softmax(x: Any, axis: int, is_widened: bool) -> Any:
    """Its backward then needs `x` as it was before any cast, and two numbers for each row."""
    if not x.ndim or not x.numel():
        return NotImplemented
    wide = x.contiguous().to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(axis, keepdim=True)
    result = shifted - shifted.exp().sum(axis, keepdim=True).log()
    return result if is_widened else result.to(x.dtype)
