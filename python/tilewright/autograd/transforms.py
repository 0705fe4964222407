"""Kernels and fused programs under `torch.func`. Each transform turns a script into another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._C import _functorch as functorch
from torch._functorch.eager_transforms import enable_inplace_requires_grad

from tilewright.core.arrays import Array
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.overlap import overlap
from tilewright.core.reporting import for_the_user
from tilewright.runtime.frameworks.pytorch import is_symbolic
from tilewright.runtime.libraries import Library
from tilewright.runtime.passed import Passed
from tilewright.transforms import calls
from tilewright.transforms.batching import batched
from tilewright.transforms.derivatives import Derivative, derivative, pull_back_by_hand
from tilewright.transforms.scripts import Script


def call_kernel(kernel: Any, passed: Passed) -> Any:
    return _call(calls.of_kernel(kernel, passed), passed.values)


def call_program(program: Any, inputs: Sequence[Any], refusal: Error | None) -> Any:
    """As in PyTorch, indices and tensors of rank 0 may be on the host."""
    recorded = calls.of_program(program, inputs, refusal)
    gpu = next((x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda), "cpu")
    moved = {s: _as_tensor(inputs[s]).to(gpu) for s in recorded.slots if s not in recorded.updated}
    return _call(recorded, [moved.get(slot, value) for slot, value in enumerate(inputs)])


def _call(recorded: calls.Recorded, values: Sequence[Any]) -> Any:
    inputs = {slot: _as_tensor(values[slot]) for slot in recorded.slots}
    for slot in recorded.updated:
        _check_apart(values[slot], [x for own, x in inputs.items() if own != slot])
        inputs[slot] = inputs[slot].clone()  # A backward may need what it holds now.
    outputs = recorded.run(list(inputs.values()), _apply, _apply_by_hand)
    for slot, output in recorded.updated.items():
        _write(values[slot], outputs[output])
    return recorded.result(values, outputs)


def _as_tensor(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.copy())
    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def _layers(tensor: Any) -> list[Any]:
    """The tensor that each transform sees, from the innermost to none."""
    layers = [tensor]
    while functorch.is_functorch_wrapped_tensor(layers[-1]):
        layers.append(functorch.get_unwrapped(layers[-1]))
    return layers


def _maps(tensor: Any) -> set[int]:
    """The levels of those that give it a batch."""
    return {functorch.maybe_get_level(x) for x in _layers(tensor) if functorch.is_batchedtensor(x)}


def _check_apart(written: Any, others: Sequence[Any]) -> None:
    if not isinstance(written, torch.Tensor):
        raise Error("under torch.func a kernel can write only tensors", remedy="pass a tensor")
    if is_symbolic(written):
        return
    plain = (_layers(tensor)[-1] for tensor in (written, *others))
    own, *rest = (Array(x.data_ptr(), x.shape, x.stride(), as_dtype(x.dtype)) for x in plain)
    if any(overlap(own, other) for other in rest):
        message = "under torch.func a kernel cannot write a tensor that overlaps another argument"
        raise Error(message, remedy="pass the very same tensor for both, or a clone")


def _write(target: Any, contents: Any) -> None:
    if not _maps(contents) <= _maps(target):
        message = "each example of this vmap writes the same tensor"
        raise Error(message, remedy="make it with x.new_empty(...) of an x that is mapped")
    target.copy_(contents)


@dataclass(frozen=True)
class _Job:
    script: Script
    derivative: Derivative | None
    """If it is known that a gradient is wanted. Otherwise a backward runs the forward again."""
    is_users: bool
    """As opposed to a part of a gradient, which is seldom differentiated again."""


def _apply(script: Script, tensors: Sequence[Any], *, is_users: bool = True) -> Sequence[Any]:
    innermost = functorch.peek_interpreter_stack()
    is_mapped = innermost is not None and innermost.key() == functorch.TransformType.Vmap
    is_mapped = is_mapped and any(map(functorch.is_batchedtensor, tensors))
    wanted = [n for n, x in enumerate(tensors) if any(y.requires_grad for y in _layers(x))]
    is_wanted = wanted and is_users and not is_mapped and torch.is_grad_enabled()
    job = _Job(script, derivative(script, wanted) if is_wanted else None, is_users)
    outputs: Sequence[Any] = _Run.apply(job, *tensors)
    return outputs[: len(script.outputs)]


class _Tensors(Library):
    """For those of a trace, as under `torch.compile`, which have no address."""

    def __init__(self, like: Any) -> None:
        self._like = like

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return partial(self._like.new_empty, layout.shape, dtype=getattr(torch, layout.dtype.name))

    def viewer(self, layout: Layout, offset: int) -> Callable[[Any], Any]:
        return lambda base: base.as_strided(*layout[:2], base.storage_offset() + offset)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    @for_the_user()
    def jvp(*_: Any) -> None:
        remedy = "use grad, vjp or jacrev, and for a Hessian jacrev(jacrev(f))"
        raise Error("kernels have no forward-mode gradients", remedy=remedy)


class _Run(_Function):
    @staticmethod
    def forward(job: _Job, *tensors: Any) -> tuple[Any, ...]:
        script = job.derivative.forward if job.derivative else job.script
        return tuple(
            script.run(
                tensors,
                _Tensors(tensors[0]) if any(map(is_symbolic, tensors)) else Library.of(tensors),
            )
        )

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], job: _Job, *tensors: Any) -> Any:
        script, axes = job.derivative.forward if job.derivative else job.script, axes[1:]
        found = batched(script, [axis is not None for axis in axes], info.batch_size)
        moved = [x if a is None else x.movedim(a, 0) for x, a in zip(tensors, axes, strict=True)]
        outputs = _apply(found.script, moved, is_users=job.is_users and not job.derivative)
        return tuple(outputs), tuple(0 if is_batched else None for is_batched in found.outputs)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        job, *tensors = inputs
        context.job = job
        residuals = job.derivative.residuals(tensors, outputs) if job.derivative else []
        context.save_for_backward(*tensors, *residuals)
        context.set_materialize_grads(False)

    @staticmethod
    @for_the_user()
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        script, found, apply = context.job.script, context.job.derivative, _apply_part
        saved = context.saved_tensors
        inputs, residuals = saved[: script.inputs], saved[script.inputs :]
        wanted = [n for n, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed]
        given = [n for n, cotangent in enumerate(cotangents) if cotangent is not None]
        if not (given and wanted):
            return (None,) * (1 + len(inputs))
        # A second gradient also flows through the residuals.
        if not (found and {*wanted} <= {*found.wanted} and given[-1] < len(script.outputs)):
            found = derivative(found.forward if found else script, wanted)
            residuals = found.residuals(inputs, apply(found.forward, inputs))
        gradients = apply(found.backward(given), [*residuals, *(cotangents[n] for n in given)])
        by_input = dict(zip(found.wanted, gradients, strict=True))
        return None, *(by_input[n] if n in wanted else None for n in range(script.inputs))


_apply_part = partial(_apply, is_users=False)


def _apply_by_hand(script: Script, tensors: Sequence[Any]) -> Sequence[Any]:
    return _ByHand.apply(script, *tensors)  # type: ignore[no-any-return]


class _ByHand(_Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(script: Script, *tensors: Any) -> tuple[Any, ...]:
        with torch.no_grad():
            return tuple(_apply_part(script, tensors))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        context.script = inputs[0]
        context.save_for_backward(*inputs[1:], *outputs)

    @staticmethod
    @for_the_user()
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        script, saved = context.script, [*map(functorch.unwrap_if_dead, context.saved_tensors)]
        wanted = [n for n, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed]
        inputs, outputs = saved[: script.inputs], saved[script.inputs :]
        for position in wanted:
            inputs[position] = like_its_gradient(inputs[position], [*inputs, *cotangents])
        return None, *pull_back_by_hand(script, wanted, inputs, outputs, cotangents)


def like_its_gradient(tensor: Any, others: Sequence[Any]) -> Any:
    """A backward may ask it for `requires_grad`, and for `new_empty` to hold its gradient."""
    for other in others:
        if not _maps(other) <= _maps(tensor):
            tensor = tensor * other.new_ones((), dtype=tensor.dtype)
    if tensor.requires_grad:
        return tensor
    with enable_inplace_requires_grad(True):
        return tensor.view_as(tensor).requires_grad_()
