"""A call of a kernel whose gradient is derived."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.arrays import unwrap
from tilewright.gradients.outline import Outline
from tilewright.gradients.recording import Arrays, Recording
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.libraries import allocator_beside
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
        kept = sorted({*found.kept, *found.saved, *inputs})
        self._arrays = [n for n in kept if n >= count or outline.is_array(n)]
        self._scalars = [n for n in kept if n not in self._arrays]
        early = (n for n in self._arrays if n not in self.outputs or n in found.overwritten)
        self._early = {number: self._slots[number] for number in early if number in self._slots}
        self.saved_slots, self._leader = list(self._early.values()), wanted[0]

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[Arrays, list[Any], Any]:
        # A view that runs backwards is no tensor, though it comes from one.
        leader = passed.values[self._leader]
        tensors = (x for x in (leader, *passed.values) if pytorch.is_tensor(x) and not x.is_meta)
        like = next(tensors, leader)
        recording, allocate = self.recording, allocator_beside(like)
        kept = arrays = recording.arguments(passed.values)
        if recording.derivative.forward is None:
            returned = passed.to(kernel)
            results = returned if isinstance(returned, tuple) else (returned,)
            arrays.update(zip(self._results, results, strict=False))
        else:
            for number, spec in recording.fresh.items():
                arrays[number] = allocate(spec)
            recording.forward(arrays)
            for number in recording.fresh:
                arrays[number] = unwrap(arrays[number])
        if copies:
            kept = arrays | {n: copies[slot] for n, slot in self._early.items() if slot in copies}
        return arrays, [kept[n] for n in self._arrays], {n: kept[n] for n in self._scalars}

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> Arrays:
        arrays = rest | dict(zip(self._arrays, saved, strict=True))
        given = [x for x in gradients if x is not None]
        allocate = allocator_beside(max(given, key=pytorch.is_mapped))
        is_recorded = any(map(pytorch.wants_gradient, (*saved, *gradients)))
        recording = self.recording.as_needed(is_recorded)
        if recording is not self.recording:  # It has other buffers under the same numbers.
            arrays = {n: x for n, x in arrays.items() if n not in self.recording.derivative.saved}
        if recording.derivative.forward and (is_recorded or recording is not self.recording):
            arrays = recording.again(arrays, allocate)
        found = recording.backward(
            arrays, dict(zip(self.outputs, gradients, strict=True)), allocate
        )
        return {self._slots[number]: unwrap(gradient) for number, gradient in found.items()}
