"""What the runtime owes to PyTorch's tensors. PyTorch is never imported here, only found."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tilewright._core.errors import Error
from tilewright._core.sources import ArraySpec


def _torch() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(_torch(), "Tensor", ()))


def check_plain(value: Any) -> None:
    """Refuse a tensor whose memory does not hold its values."""
    if is_tensor(value) and value.is_neg():
        raise Error("a tensor is a lazily negated view", remedy="pass tensor.resolve_neg()")


def wants_gradient(value: Any) -> bool:
    return is_tensor(value) and bool(value.requires_grad and _torch().is_grad_enabled())


def mark_written(values: Iterable[object]) -> None:
    """Bump the versions of tensors, so that autograd knows if it saved what is now overwritten."""
    if tensors := tuple(filter(is_tensor, values)):
        _torch().autograd.graph.increment_version(tensors)


def native_hooks() -> tuple[Any, Any]:
    """The functions under `wants_gradient` and `mark_written`, for the launcher to call."""
    return _torch().is_grad_enabled, _torch()._C._increment_version


def allocator(spec: ArraySpec, like: Any) -> Callable[[], Any]:
    torch = _torch()
    return partial(
        torch.empty, spec.shape, dtype=getattr(torch, spec.dtype.name), device=like.device
    )


def raw_memory(size: int, like: Any) -> Any:
    """Bytes from PyTorch's pool, which may hold all the memory that the device has left."""
    torch = _torch()
    try:
        return torch.empty(size, dtype=torch.uint8, device=like.device)
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error
