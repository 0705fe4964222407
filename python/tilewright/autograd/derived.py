"""A call under autograd, of a kernel whose gradient is derived."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilewright.autograd.outline import Outline
from tilewright.core.sources import ArraySpec
from tilewright.runtime.derived import Arrays, Recording
from tilewright.runtime.passed import Passed


class Derived:
    fills_in_cotangents = False

    def __init__(self, kernel: Any, outline: Outline, wanted: Sequence[int]) -> None:
        self.recording = Recording.of(
            kernel._choices, outline.kernel, outline.binding, outline.described, wanted
        )
        self.outputs, self._slots, self._results = outline.outputs, outline.slots, outline.results
        found, count = self.recording.derivative, len(outline.binding.arguments)
        # For second gradients the forward runs again, since what it saved has none.
        inputs = set(range(count)).difference(self.outputs) if found.forward else ()
        self._kept = sorted({*found.kept, *found.saved, *inputs})
        self._tensors = [n for n in self._kept if n >= count or outline.is_tensor(n)]
        early = (n for n in self._tensors if n not in self.outputs or n in found.overwritten)
        self._early = {number: self._slots[number] for number in early if number in self._slots}
        self.saved_slots = list(self._early.values())

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[Arrays, list[Any], Any]:
        recording = self.recording
        arrays = recording.arguments(passed.values)
        device = next(x.device for x in passed.values if isinstance(x, torch.Tensor))
        if recording.derivative.forward is None:
            returned = passed.to(kernel)
            results = returned if isinstance(returned, tuple) else (returned,)
            arrays.update(zip(self._results, results, strict=False))
        else:
            for number, spec in recording.fresh.items():
                arrays[number] = empty(spec, device)
            recording.forward(arrays)
        kept = {n: arrays[n] for n in self._kept}
        if copies:
            kept |= {n: copies[slot] for n, slot in self._early.items() if slot in copies}
        return arrays, [kept.pop(number) for number in self._tensors], (kept, device)

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> Arrays:
        recording, (scalars, device) = self.recording, rest
        arrays = scalars | dict(zip(self._tensors, saved, strict=True))
        if torch.is_grad_enabled():
            recording = recording.for_second_gradients
            if recording.derivative.forward:
                arrays = recording.again(arrays, lambda spec: empty(spec, device))
        cotangents = dict(zip(self.outputs, gradients, strict=True))
        found = recording.backward(arrays, cotangents, lambda spec: empty(spec, device))
        return {self._slots[number]: gradient for number, gradient in found.items()}


def empty(spec: ArraySpec, device: Any) -> Any:
    return torch.empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device=device)
