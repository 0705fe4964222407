"""The ATen ops that take kernels of their own, as host code that calls those."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.pytorch import operators
from tilewright.pytorch.fx.routines import images, kernels, orders, randomness, scatters
from tilewright.pytorch.fx.routines.table import ROUTINES, Call

__all__ = ["ROUTINES", "Call", "images", "orders", "randomness", "routine_for", "scatters"]


def routine_for(op: Any) -> Callable[..., Any] | None:
    return partial(kernels.call_operator, op) if op in operators.FUNCTIONS else ROUTINES.get(op)
