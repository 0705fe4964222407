"""A call that records a gradient. Its backward is registered, or else derived."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from tilewright.autograd.derived import Derived
from tilewright.autograd.outline import Outline, overwritten
from tilewright.autograd.registered import Registered
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import constant_key
from tilewright.core.tables import insert
from tilewright.runtime.frameworks.pytorch import NoBackwardError, is_symbolic, wants_gradient
from tilewright.runtime.passed import Passed

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_LITERALS = {int, bool, str, type(None), torch.dtype}


class Passes(Protocol):
    """Both passes for one kind of call. It holds no tensor, as autograd keeps those."""

    fills_in_cotangents: bool
    """Whether an output that is not used needs zeros."""
    saved_slots: list[int]
    """The tensors that the backward needs as they were passed."""

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[dict[int, Any], list[Any], Any]:
        """The kernel's arguments after the call, the tensors to save, and whatever else to keep."""

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> dict[int, Any]:
        """The gradients, by slot."""


def call(kernel: Any, passed: Passed) -> Any:
    key = _key(kernel, passed)
    node = kernel._nodes.get(key)
    if node is None or not node.traced.is_current():
        outline = Outline.of(kernel._traces, passed)
        used = dict.fromkeys(outline.written + outline.read)
        if not (wanted := [slot for slot in used if wants_gradient(passed.values[slot])]):
            with torch.no_grad():  # The kernel looks only at the shapes of those that require one.
                return passed.to(kernel)
        node = _Node(_passes(kernel, outline, wanted), outline, wanted)
        if key is not None:
            insert(kernel._nodes, key, node)
    return node.call(kernel, passed)


def _key(kernel: Any, passed: Passed) -> Hashable:
    """All that a node depends on, if that is quick to tell."""
    key: list[Any] = [passed.keywords, kernel._backward]
    for value in passed.values:
        if (kind := type(value)) in _PLAIN:
            if value.layout != torch.strided or value.is_meta:
                return None
            key += value.shape, value.stride(), value.dtype, value.requires_grad
        elif kind in _LITERALS:
            key += kind, value
        elif hasattr(value, "shape") or isinstance(value, torch.SymInt | torch.SymFloat):
            return None
        else:
            key.append(constant_key(value))
    return None if torch._C._are_functorch_transforms_active() else tuple(key)


def _passes(kernel: Any, outline: Outline, wanted: Sequence[int]) -> Passes:
    if kernel._backward is not None:
        return Registered(kernel._backward, outline, wanted)
    if not getattr(kernel._traces.source, "is_differentiable", False):
        message = f"{outline.name(wanted[0])} requires a gradient, but the kernel has no backward"
        remedy = (
            "only a whole-axis kernel gets one derived: "
            "register one with kernel.backward, detach it, or use torch.no_grad()"
        )
        raise NoBackwardError(message, remedy=remedy)
    if any(map(is_symbolic, outline.passed.values)):
        from tilewright.pytorch.derived import Traced

        return Traced(kernel, outline, wanted)
    return Derived(kernel, outline, wanted)


class _Node:
    def __init__(self, passes: Passes, outline: Outline, wanted: Sequence[int]) -> None:
        values = outline.passed.values
        self.passes, self.traced, self.outputs = passes, outline.traced, outline.outputs
        self._select = replace(outline.binding, arguments=()).select
        self.written = {slot: outline.name(slot) for slot in outline.written}
        self._inputs = list(dict.fromkeys([*self.written, *wanted]))
        self.zeros = {s: (values[s].shape, values[s].dtype) for s in self.written if s in wanted}

    def call(self, kernel: Any, passed: Passed) -> Any:
        values, copies = passed.values, {}
        homes = dict(zip(self._inputs, range(len(self._inputs)), strict=True))
        if self.written:
            self._check_outputs(values)
            saved = overwritten(values, self.passes.saved_slots, list(self.written))
            copies = {slot: values[slot].clone() for slot in saved}
            # Autograd takes the first input for the one that is written, if that is a view.
            firsts: dict[int, int] = {}
            homes = {slot: firsts.setdefault(id(values[slot]), at) for slot, at in homes.items()}
        inputs = [values[slot] if homes[slot] == at else None for at, slot in enumerate(homes)]
        outputs = _apply(*inputs, (self, kernel, passed, copies, homes))
        return self._select(dict(zip(self.outputs, outputs, strict=True)))

    def _check_outputs(self, values: Sequence[Any]) -> None:
        seen = set()
        for slot, name in self.written.items():
            if not isinstance(tensor := values[slot], torch.Tensor) or id(tensor) in seen:
                raise Error(f"under autograd, {name} must be a tensor that is no other output")
            seen.add(id(tensor))
            base = tensor if tensor._base is None else tensor._base
            if base.is_leaf and base.requires_grad:
                message = f"the kernel writes {name}, which is a leaf that requires a gradient"
                raise Error(message, remedy="write to a clone, or use torch.no_grad()")


class _Launch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        node, kernel, passed, copies, homes = inputs[-1]
        arrays, saved, rest = node.passes.forward(kernel, passed, copies)
        if node.written:
            context.mark_dirty(*(passed.values[slot] for slot in node.written))
        context.save_for_backward(*saved)
        context.set_materialize_grads(node.passes.fills_in_cotangents)
        context.call = node, rest, homes
        return tuple([arrays[index] for index in node.outputs])

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        node, rest, homes = context.call
        totals: list[Any] = [None] * (len(homes) + 1)
        if not (given := [gradient for gradient in gradients if gradient is not None]):
            return tuple(totals)
        with for_the_user():
            found = node.passes.backward(gradients, context.saved_tensors, rest)
        for slot, gradient in found.items():
            if gradient is not None:
                so_far = totals[homes[slot]]
                totals[homes[slot]] = gradient if so_far is None else so_far + gradient
        for slot, (shape, dtype) in node.zeros.items():
            # For a view that was written, `None` would lose the gradient of the rest of its base.
            if totals[homes[slot]] is None:
                totals[homes[slot]] = given[0].new_zeros(shape, dtype=dtype)
        return tuple(totals)


_apply = super(torch.autograd.Function, _Launch).apply
"""Without the Python around it, which is for `torch.func`."""
