"""Under `torch.autocast`, an op computes in the type that PyTorch's op of that name would."""

from functools import partial
from typing import Any

import tilewright as tw
import tilewright.builder as build
from tilewright.builder.tracing import array_rules
from tilewright.ops._common import Array
from tilewright.runtime.frameworks import loaded


def narrowed(*arrays: Array) -> tuple[Array, ...]:
    """The operands of a product, in autocast's 16-bit type."""
    if (device := _autocast_device(arrays[0])) is None:
        return arrays
    dtype = loaded.torch.get_autocast_dtype(device)
    return tuple(x.to(dtype) if _is_eligible(x) else x for x in arrays)


def result_type(op: str, x: Array, otherwise: Any = None) -> Any:
    """f32, if autocast runs the ATen op `op` of `x` in that."""
    device = _autocast_device(x)
    is_widened = device is not None and _is_eligible(x) and _has_policy(op, device)
    return loaded.torch.float32 if is_widened else otherwise


def widened(op: str, x: Array) -> Array:
    return x if (dtype := result_type(op, x)) is None else x.to(dtype)


def _autocast_device(x: Array) -> str | None:
    """The kind of device that `x` is on, if autocast is enabled for that."""
    if (torch := loaded.torch) is None:
        return None
    graph = array_rules() if type(x) is build.Value else None
    x = x if graph is None else graph.like
    if not isinstance(x, torch.Tensor):
        return None
    device = "cuda" if x.is_cuda else "cpu"
    if graph is not None:
        graph.depend_on_call(partial(torch.is_autocast_enabled, device))
        graph.depend_on_call(partial(torch.get_autocast_dtype, device))
    return device if torch.is_autocast_enabled(device) and not x.is_meta else None


def _is_eligible(x: Array) -> bool:
    if type(x) is build.Value:
        return x.dtype.is_float and x.dtype != tw.float64
    torch = loaded.torch
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64


def _has_policy(op: str, device: str) -> bool:
    """That differs between devices and between versions of PyTorch."""
    key = f"Autocast{device.upper()}"
    return bool(loaded.torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", key))


# This is `torch.compiler.assume_constant_result`, without the import.
vars(_has_policy)["_dynamo_marked_constant"] = True
