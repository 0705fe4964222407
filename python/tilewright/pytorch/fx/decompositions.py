"""How the ops that have no rule become ops that have one."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.routines import ROUTINES
from tilewright.pytorch.fx.rules import RULES, aten

_DECOMPOSED = (
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional,
    aten.elu,
    aten.gelu,
    aten.grid_sampler_2d,
    aten.hardtanh,
    aten.leaky_relu,
    aten.native_group_norm,
    aten.native_layer_norm,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d,
)
"""Besides what PyTorch decomposes on the way to its core ops."""
_KEPT = {
    aten.binary_cross_entropy,  # It would no longer check that it has probabilities.
    *(aten.max_unpool2d, aten.max_unpool3d),  # They would let a negative index wrap.
}
_SPACED = {aten.linspace, aten.logspace}
"""A last bit in these can truncate to another integer, and eager's differs among devices."""
_BOUNDED = {
    aten.hardshrink.default: ("lambd",),
    aten.hardtanh_backward.default: ("min_val", "max_val"),
    aten.softshrink.default: ("lambd",),
    aten.threshold.default: ("threshold",),
    aten.threshold_backward.default: ("threshold",),
}
"""Ops that jump where `self` crosses these numbers."""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions()) | get_decompositions(_DECOMPOSED)
    table[aten._native_batch_norm_legit_no_training.default] = _batch_norm_in_inference
    table |= {op: partial(_bounded, op, table[op]) for op in _BOUNDED}
    table |= {op: partial(_of_floats, f) for op, f in table.items() if op.overloadpacket in _SPACED}
    ours = {*RULES, *ROUTINES}
    return {op: f for op, f in table.items() if op not in ours and op.overloadpacket not in _KEPT}


def _batch_norm_in_inference(*args: Any) -> Any:
    """PyTorch's own goes through an op that is declared to write, which a graph cannot hold."""
    *tensors, momentum, eps = args
    return aten._native_batch_norm_legit_functional(*tensors, False, momentum, eps)[:3]


def _of_floats(decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    return decomposition(*args, **kwargs) if dtype.is_floating_point else NotImplemented


def _bounded(op: Any, decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Some of eager's kernels round a bound to 16 bits before they compare, on some devices."""
    defaults = {a.name: a.default_value for a in op._schema.arguments}
    given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
    x, names = given["self"], _BOUNDED[op]
    if x.dtype not in (torch.float16, torch.bfloat16):
        return decomposition(*args, **kwargs)
    given |= {name: float(given[name]) for name in names}
    given |= _as_eager_takes(op, given, names, x.dtype, x.device)
    wide = [value.float() if isinstance(value, torch.Tensor) else value for value in given.values()]
    return decomposition(*wide).to(x.dtype)


def _as_eager_takes(
    op: Any, given: dict[str, Any], names: Sequence[str], dtype: Any, device: Any
) -> dict[str, float]:
    """The bounds, rounded if eager cannot tell them from that. Only at the bounds could it."""
    with eager.eagerly():
        x = torch.tensor([given[name] for name in names], dtype=dtype, device=device)
        rounded = dict(zip(names, x.tolist(), strict=True))
        x = torch.cat([x, -x, 1.25 * x])
        ones = torch.ones_like(x)
        tensors = {name: ones for name, value in given.items() if isinstance(value, torch.Tensor)}
        numbers = {name: eager.example(v) for name, v in given.items() if name not in tensors}
        probe = given | numbers | tensors | {"self": x}
        results = op(*probe.values()), op(*(probe | rounded).values())
        return rounded if torch.allclose(*results, rtol=0, atol=0, equal_nan=True) else {}
