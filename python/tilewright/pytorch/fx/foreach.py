"""An op on lists of tensors, as an optimiser has them, is that op on each. Then its steps fuse."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import get_decompositions

from tilewright.pytorch.fx.rules import aten

_ALIKE = """
    abs acos add asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc
"""
_FOR_ONE: dict[str, Callable[..., Any]] = {
    **{name: getattr(aten, name) for name in _ALIKE.split()},
    "addcdiv": lambda x, y, z, value=1: aten.addcdiv(x, y, z, value=value),
    "addcmul": lambda x, y, z, value=1: aten.addcmul(x, y, z, value=value),
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
}
_PACKED = aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor
"""These take their numbers in one tensor on the host."""


def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(get_decompositions([aten.linalg_vector_norm]))
    for name, function in _FOR_ONE.items():
        packet = getattr(aten, f"_foreach_{name}")
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            if not (op._schema.is_mutable or op in _PACKED):
                table[op] = partial(_for_each, op, function)
    return table


def _for_each(op: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    if op is aten._foreach_norm.Scalar and len(args) > 2:
        *args, kwargs["dtype"] = args  # type: ignore[assignment]
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
