"""The table of routines. One that raises `Error`, before it launches, leaves its op to PyTorch.

A routine is for an op that needs kernels of its own. It takes a `Call` and then the op's arguments,
as tensors, and gives the results in any layout.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tilewright.pytorch.fx.rules.table import Rule


class Call(NamedTuple):
    results: Any
    """A fake tensor that describes each, or `None` if nothing uses it."""
    node: Node | None
    draw: Callable[[], tuple[Any, int]]
    """Gives the seed of the graph's run, and a number that it has not given before."""

    def empty(self) -> Any:
        """A tensor like the only result."""
        like = self.results
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)


ROUTINES: dict[Any, Callable[..., Any]] = {}


def routine(*ops: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        ROUTINES.update(dict.fromkeys(ops, function))
        return function

    return register
