"""A call that records a gradient. Its backward is registered, or else derived."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from tilewright.autograd.programs import check_writable, is_old_batch, refuse_batches
from tilewright.autograd.transforms import like_its_gradient
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import constant_key
from tilewright.core.tables import insert
from tilewright.gradients.outline import Outline, overwritten
from tilewright.gradients.registered import Registered
from tilewright.gradients.rules import Rule, rule_for
from tilewright.runtime.frameworks.pytorch import is_mapped, uncompiled, wants_gradient
from tilewright.runtime.lists import is_list
from tilewright.runtime.passed import Passed

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_LITERALS = {int, bool, str, type(None), torch.dtype}


def call(kernel: Any, passed: Passed) -> Any:
    key = _key(kernel, passed)
    node = kernel._nodes.get(key)
    if node is None or not node.traced.is_current():
        outline = Outline.of(kernel._traces, passed)
        used = dict.fromkeys(outline.written + outline.read)
        if not (wanted := [slot for slot in used if wants_gradient(passed.values[slot])]):
            with torch.no_grad():  # The kernel looks only at the shapes of those that require one.
                return passed.to(kernel)
        node = _Node(rule_for(kernel, outline, wanted), outline, wanted)
        if key is not None:
            insert(kernel._nodes, key, node)
            kernel._record = _record
    return node.call(kernel, passed)


def _record(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return uncompiled(_again)(kernel, args, kwargs) if torch.is_grad_enabled() else NotImplemented


def _again(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    passed = Passed([*args, *kwargs.values()], tuple(kwargs))
    node = kernel._nodes.get(_key(kernel, passed))
    if node is None or not node.traced.is_current():
        return NotImplemented
    with for_the_user():
        return node.call(kernel, passed)


def _key(kernel: Any, passed: Passed) -> Hashable:
    """All that a node depends on, if that is quick to tell."""
    key: list[Any] = [
        passed.keywords,
        kernel._backward,
        torch.are_deterministic_algorithms_enabled(),
    ]
    for value in passed.values:
        if (kind := type(value)) in _PLAIN:
            if value.layout != torch.strided or value.is_meta:
                return None
            key += value.shape, value.stride(), value.dtype, value.requires_grad
        elif kind in _LITERALS:
            key += kind, value
        elif (
            hasattr(value, "shape")
            or is_list(value)
            or isinstance(value, torch.SymInt | torch.SymFloat)
        ):
            return None
        else:
            key.append(constant_key(value))
    return None if torch._C._are_functorch_transforms_active() else tuple(key)


class _Node:
    def __init__(self, rule: Rule, outline: Outline, wanted: Sequence[int]) -> None:
        values = outline.passed.values
        self.rule, self.traced, self.outputs = rule, outline.traced, outline.outputs
        self._select = replace(outline.binding, arguments=()).select
        self.written = {slot: outline.name(slot) for slot in outline.written}
        self._inputs = list(dict.fromkeys([*self.written, *wanted]))
        self.zeros = {s: (values[s].shape, values[s].dtype) for s in self.written if s in wanted}

    def call(self, kernel: Any, passed: Passed) -> Any:
        values, copies = passed.values, {}
        homes = dict(zip(self._inputs, range(len(self._inputs)), strict=True))
        if self.written:
            self._check_outputs(values)
            if len(self.outputs) > 1 and any(values[s]._base is not None for s in self.written):
                return self._call_on_copies(kernel, passed)
            saved = overwritten(values, self.rule.saved_slots, list(self.written))
            copies = {slot: values[slot].clone() for slot in saved}
            # Autograd takes the first input for the one that is written, if that is a view.
            firsts: dict[int, int] = {}
            homes = {slot: firsts.setdefault(id(values[slot]), at) for slot, at in homes.items()}
        inputs = [values[slot] if homes[slot] == at else None for at, slot in enumerate(homes)]
        outputs = _apply(*inputs, (self, kernel, passed, copies, homes))
        return self._select(dict(zip(self.outputs, outputs, strict=True)))

    def _call_on_copies(self, kernel: Any, passed: Passed) -> Any:
        """Autograd lets a function that has several outputs write no view."""
        views = {id(x): x for x in (passed.values[s] for s in self.written) if x._base is not None}
        copies = {key: view.clone() for key, view in views.items()}
        returned = passed.replaced([copies.get(id(x), x) for x in passed.values]).to(kernel)
        originals = {id(copies[key]): view.copy_(copies[key]) for key, view in views.items()}
        if isinstance(returned, tuple):
            return tuple(originals.get(id(x), x) for x in returned)
        return originals.get(id(returned), returned)

    def _check_outputs(self, values: Sequence[Any]) -> None:
        seen = set()
        for slot, name in self.written.items():
            if not isinstance(tensor := values[slot], torch.Tensor) or id(tensor) in seen:
                raise Error(f"under autograd, {name} must be a tensor that is no other output")
            seen.add(id(tensor))
            check_writable(tensor, f"the kernel writes {name}")


class _Launch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        node, kernel, passed, copies, homes = inputs[-1]
        arrays, saved, rest = node.rule.forward(kernel, passed, copies)
        if node.written:
            context.mark_dirty(*(passed.values[slot] for slot in node.written))
        context.save_for_backward(*saved)
        context.set_materialize_grads(node.rule.fills_in_cotangents)
        context.call, context.saved_ids = (node, rest, homes), [*map(id, saved)]  # For `shards`.
        return tuple([arrays[index] for index in node.outputs])

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        node, rest, homes = context.call
        totals: list[Any] = [None] * (len(homes) + 1)
        if not (given := [gradient for gradient in gradients if gradient is not None]):
            return tuple(totals)
        with for_the_user():
            refuse_batches(given, is_old_batch, "a kernel")
            saved = context.saved_tensors
            if isinstance(node.rule, Registered) and any(map(is_mapped, given)):
                saved = [like_its_gradient(x, given) if x.requires_grad else x for x in saved]
            found = node.rule.backward(gradients, saved, rest)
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
