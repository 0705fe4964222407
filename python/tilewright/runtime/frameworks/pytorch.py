"""What the runtime owes to PyTorch's tensors.

This module never imports PyTorch, and only finds it. What needs more is in `tilewright.autograd`
and `tilewright.pytorch`.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from tilewright.backends.cuda.driver import forked_error
from tilewright.compiler.invocations import Pool
from tilewright.core.arrays import Array, MetaSpec
from tilewright.core.dtypes import as_dtype, uint8
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec, Dependency
from tilewright.runtime import protocols
from tilewright.runtime.frameworks import loaded
from tilewright.runtime.frameworks.base import Framework
from tilewright.runtime.passed import Passed

_UNWRAPPING = {
    "to_local": "pass its .to_local() for this rank's shard, or its .full_tensor()",
    "trigger_wait": "pass its .wait()",
}
"""Remedies for subclasses that wrap other tensors, by a method that tells them apart."""

_hidden: dict[Callable[..., Any], Callable[..., Any]] = {}


class PyTorch(Framework):
    leads_the_stream = True

    def owns(self, value: object) -> bool:
        return is_tensor(value)

    def intercept(self, kernel: Any, passed: Passed) -> Any:
        """Each way calls the kernel again: without gradients, or later and with data."""
        if any(map(is_transformed, passed.values)):
            from tilewright.autograd import transforms

            return transforms.call_kernel(kernel, passed)
        is_wanted = any(map(wants_gradient, passed.values))
        # A backward of the user's takes the whole arrays.
        if any(map(is_distributed, passed.values)) and not (is_wanted and kernel._backward):
            from tilewright.autograd import shards

            return shards.call(kernel, passed)
        if is_wanted:
            from tilewright.autograd import kernels

            return kernels.call(kernel, passed)
        if not any(map(is_symbolic, passed.values)):
            return NotImplemented
        if values := without_meta_tensors(passed.values):
            return passed.replaced(values).to(kernel)
        from tilewright.pytorch import operators

        return operators.call(kernel, kernel._traces, passed)

    def is_abstract(self, value: Any) -> bool:
        return is_transformed(value)

    def run_program(self, program: Any, inputs: Sequence[Any], refusal: Error | None) -> Any:
        from tilewright.autograd import transforms

        return transforms.call_program(program, inputs, refusal)

    def read(self, value: Any) -> Any:
        check_plain(value)
        return super().read(value)

    def allocator(self, spec: ArraySpec, like: Array) -> Callable[[], Any]:
        dtype = getattr(loaded.torch, spec.dtype.name)
        return partial(loaded.torch.empty, spec.shape, dtype=dtype, device=like.owner.device)

    def pool(self, like: Array) -> Pool:
        def allocator(size: int) -> Callable[[], Any]:
            return self.allocator(ArraySpec((size,), uint8), like)

        return Pool(allocator, loaded.torch.OutOfMemoryError)

    def mark_written(self, values: Sequence[Any]) -> None:
        """Bump their versions, so that autograd knows if it saved what is now overwritten."""
        if tensors := tuple(filter(is_tensor, values)):
            loaded.torch.autograd.graph.increment_version(tensors)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(loaded.torch, "Tensor", ()))


def is_nested(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_nested)


def is_distributed(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def is_meta(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_meta)


def is_symbolic(value: Any) -> bool:
    """Whether `value` is a tensor that has a shape and no data, as it does in a trace."""
    return is_tensor(value) and (
        value.is_meta or loaded.torch._subclasses.fake_tensor.is_fake(value)
    )


def is_transformed(value: Any) -> bool:
    """Whether `value` is a tensor under `torch.func`, which wraps even what a kernel allocates."""
    if not is_tensor(value):
        return False
    return are_transforms_active() or loaded.torch._C._functorch.is_functorch_wrapped_tensor(value)


def is_mapped(value: Any) -> bool:
    return is_tensor(value) and bool(loaded.torch._C._functorch.is_batchedtensor(value))


def are_transforms_active() -> bool:
    return loaded.torch is not None and bool(loaded.torch._C._are_functorch_transforms_active())


def without_meta_tensors(values: Sequence[Any]) -> list[Any] | None:
    """`values` with a spec for each meta tensor, if they have both those and other arrays."""
    others = [value for value in values if not is_meta(value)]
    if len(others) == len(values) or not any(map(protocols.is_array, others)):
        return None
    return [
        MetaSpec.of(tuple(map(int, v.shape)), as_dtype(v.dtype)) if is_meta(v) else v
        for v in values
    ]


def is_recorded(value: Any) -> bool:
    """Whether `torch.jit.trace` or `make_fx` records what is done to a tensor that has data."""
    if not is_tensor(value):
        return False
    native = loaded.torch._C
    proxy_mode = native._get_dispatch_mode(native._TorchDispatchModeKey.PROXY)
    return (native._is_tracing() or proxy_mode is not None) and not is_symbolic(value)


def is_capturing(value: Any) -> bool:
    """Whether work on the tensor `value` is now being recorded in a CUDA graph."""
    return is_tensor(value) and bool(
        value.is_cuda and loaded.torch.cuda.is_current_stream_capturing()
    )


def stream_of(tensor: Any) -> int | None:
    return (
        int(loaded.torch.cuda.current_stream(tensor.device).cuda_stream) if tensor.is_cuda else None
    )


def is_compiling() -> bool:
    """Whether `torch.compile` is reading the caller's code, rather than Python running it."""
    return (torch := loaded.torch) is not None and bool(torch.compiler.is_dynamo_compiling())


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, hidden from `torch.compile`, which takes on whatever a graph break calls."""
    if loaded.dynamo is not None and function not in _hidden:
        _hidden[function] = loaded.torch.compiler.disable(function)
    return _hidden.get(function, function)


def check_plain(value: Any) -> None:
    """Refuse a tensor that means more than its memory holds."""
    if not is_tensor(value):
        return
    if not hasattr(value, "__dlpack_c_exchange_api__"):
        raise Error(f"PyTorch {loaded.torch.__version__} is too old", remedy="use 2.11 or later")
    if value.is_neg():
        raise Error("a tensor is a lazily negated view", remedy="pass tensor.resolve_neg()")
    if loaded.torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise Error("kernels have no forward-mode gradients", remedy="pass the tensor's primal")
    if is_recorded(value):
        message = "torch.jit.trace and make_fx cannot record a kernel that runs on real tensors"
        raise Error(message, remedy="use torch.compile or torch.export")
    if value.is_cuda and loaded.torch.cuda._is_in_bad_fork():
        raise forked_error()
    if not value.is_meta and _lacks_memory(value):
        remedies = (remedy for method, remedy in _UNWRAPPING.items() if hasattr(value, method))
        remedy = next(remedies, "pass a plain tensor that holds the elements")
        raise Error(f"this {type(value).__name__} has no memory of its own", remedy=remedy)


def _lacks_memory(tensor: Any) -> bool:
    """A wrapper or a tensor whose storage was freed still has an address: its offset from null."""
    with loaded.torch._C.DisableTorchFunctionSubclass():
        try:
            offset = tensor.storage_offset() * tensor.element_size()
            return bool(tensor.numel() and tensor.data_ptr() == offset)
        except RuntimeError:  # It is not dense, which reading it reports.
            return False


def wants_gradient(value: Any) -> bool:
    return is_tensor(value) and bool(value.requires_grad and loaded.torch.is_grad_enabled())


def records_gradients() -> bool:
    return loaded.torch is not None and bool(loaded.torch.is_grad_enabled())


def without_gradients() -> AbstractContextManager[Any]:
    return nullcontext() if loaded.torch is None else loaded.torch.no_grad()


def is_deterministic() -> bool:
    return loaded.torch is not None and bool(loaded.torch.are_deterministic_algorithms_enabled())


def native_hooks() -> tuple[Any, Any, Any]:
    """The functions under `check_plain`, `wants_gradient` and `mark_written`, for the launcher."""
    torch = loaded.torch
    return torch.Tensor.is_neg, torch.is_grad_enabled, torch._C._increment_version


def no_transforms() -> list[Dependency]:
    """These hold outside forward-mode differentiation, `torch.func` and any tracer."""
    torch = loaded.torch
    tests = torch._C._is_tracing, torch._C._are_functorch_transforms_active
    negated = (map(operator.not_, iter(test, None)).__next__ for test in tests)  # All native.
    return [
        Dependency("item", vars(torch.autograd.forward_ad), "_current_level", -1),
        Dependency.on("item", vars(torch.fx._symbolic_trace), "_is_fx_tracing_flag"),
        *(Dependency("call", test, None, True) for test in negated),
    ]
