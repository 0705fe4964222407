"""Attention that trains, or drops weights, as our own kernel and its derived backward.

That has to happen above autograd. Below it, PyTorch has already chosen one of its own kernels, and
has fixed what the backward gets.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from tilewright.ops._attention import attend
from tilewright.ops._common import wants_gradient
from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.rules import aten

WIDEST_HEAD = 256

_OP = aten.scaled_dot_product_attention.default
_KEYS = DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


@contextmanager
def attention_in_our_kernels() -> Iterator[None]:
    """For the graphs that are traced in here, also inside modules that Dynamo does not enter."""
    before = dict(_OP.py_kernels)
    _set_kernels(before | dict.fromkeys(_KEYS, _attention))
    try:
        yield
    finally:
        _set_kernels(before)


def _set_kernels(kernels: dict[Any, Any]) -> None:
    _OP.py_kernels.clear()
    _OP.py_kernels.update(kernels)
    _OP._dispatch_cache.clear()


def _attention(*args: Any, **kwargs: Any) -> Any:
    defaults = {argument.name: argument.default_value for argument in _OP._schema.arguments}
    given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
    q, k, v, mask, p, is_causal, scale, shares_heads = given.values()
    tensors = [x for x in (q, k, v, mask) if x is not None]
    # Otherwise the fuser makes the same kernel, and can add its neighbours to that.
    is_needed = wants_gradient(*tensors) or p or (is_causal and q.shape[-2] != k.shape[-2])
    # For a mask that is broadcast or transposed, eager has only its slow way, in f32.
    is_slow = q.itemsize == 2 and any(x.stride()[-1:] != (1,) for x in tensors)
    has_two_groupings = shares_heads and k.shape[-3] != v.shape[-3]
    if has_two_groupings or not ((is_needed or is_slow) and are_suitable(tensors) and p < 1):
        return _OP.decompose(*args, **kwargs)
    with disable_proxy_modes_tracing():  # The layout depends on the kernel that eager would pick.
        alike = [x if x is None else _like(x) for x in (q, k, v, mask)]
        eagers = _OP.decompose(*alike, p, is_causal, scale=scale, enable_gqa=shares_heads)
    if not is_needed:  # The fuser makes none of these copies.
        packed = [x if x is None else x.contiguous() for x in (q, k, v, mask)]
        result = _OP.decompose(*packed, p, is_causal, scale=scale, enable_gqa=shares_heads)
        like = {"dtype": result.dtype, "device": result.device}
        room = torch.empty_permuted(result.shape, order_in_memory(eagers), **like)
        return aten.copy.default(room, result)
    options = float(p), is_causal, scale, shares_heads
    return attend(
        q, k, v, mask, *options, order=order_in_memory(eagers), precision=precision_for(q)
    )


def _like(x: Any) -> Any:
    """To read `x` itself could apply a pending write, which would then not be traced."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).requires_grad_(
        x.requires_grad
    )


def are_suitable(tensors: Sequence[Any]) -> bool:
    """They are the queries, the keys, the values, and any others."""
    q, _, v, *_ = tensors
    is_plain = all(type(x) in (FakeTensor, FunctionalTensor) and not x.is_nested for x in tensors)
    try:
        shapes = [eager.example(x).shape for x in tensors] if is_plain else [(0,)]
    except eager.NoExample:
        return False
    is_narrow = is_plain and q.shape[-1] <= WIDEST_HEAD and v.shape[-1] <= WIDEST_HEAD
    return bool(is_narrow and q.dtype in _FLOATS and not any(0 in shape for shape in shapes))


def order_in_memory(x: Any) -> list[int]:
    strides = eager.example(x).strides
    return sorted(range(x.ndim), key=lambda axis: -strides[axis])


def precision_for(q: Any) -> str | None:
    """PyTorch's own kernel also splits each f32 in two, to use the tensor cores."""
    if q.dtype != torch.float32 or not q.is_cuda:
        return None
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"
