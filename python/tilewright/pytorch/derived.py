"""A derived gradient as two custom ops, which is how PyTorch's tracers see it.

A graph may serve sizes for which the kernel is traced, and so derived, otherwise. So both ops bind
the call again, from the same shapes and strides. If what the graph has saved
does not do then, the backward runs the forward once more.
"""

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

import torch

from tilewright.core import symbolic
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec, constant_key
from tilewright.core.tables import insert
from tilewright.gradients.outline import Outline, specialized
from tilewright.gradients.plain import clear, copy
from tilewright.gradients.recording import Arrays, Recording
from tilewright.pytorch import operators
from tilewright.runtime.libraries import allocator_beside
from tilewright.runtime.passed import Passed
from tilewright.runtime.traces import Traced as Trace

_FUNCTIONS = {
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}

_pairs: dict[Hashable, "_Pair"] = {}


class Traced:
    fills_in_cotangents = False

    def __init__(self, kernel: Any, outline: Outline, wanted: Sequence[int]) -> None:
        values, self._outline = outline.passed.values, outline
        recording = Recording.of(
            kernel._choices, outline.kernel, outline.binding, outline.described, wanted
        )
        found = recording.derivative
        self._kept = found.kept
        keeps_arrays = any(map(outline.is_array, found.kept)) or bool(found.saved)
        early = [outline.slots[number] for number in found.overwritten]
        inputs = [slot for slot in outline.slots.values() if slot not in outline.written]
        tensors = [slot for slot in (*inputs, *early) if isinstance(values[slot], torch.Tensor)]
        self.saved_slots = tensors if keeps_arrays else []
        sizes = {**recording.sizes, **operators.sizes_of(outline)}
        self._counts = [
            math.prod(
                symbolic.evaluate(n, lambda x: sizes[x.name], _FUNCTIONS) for n in buffer.shape
            )
            for buffer in (found.buffers[number] for number in found.saved)
        ]
        pair = _Pair(kernel, outline, wanted, [found.buffers[n].dtype for n in found.saved])
        if pair.key not in _pairs:
            _pairs[pair.key] = pair.defined(outline)
        self._pair = _pairs[pair.key]

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[Arrays, list[Any], Any]:
        pair, values, outline = self._pair, passed.values, self._outline
        layout = [n for s in pair.arrays for n in (*values[s].shape, *values[s].stride())]
        fresh, saved = operators.fresh(outline), []
        arrays = {index: values[slot] for index, slot in outline.slots.items()}
        if self._counts:
            shapes = [n for result in operators.allocate(outline, fresh) for n in result.shape]
            made = pair.forward(*(values[s] for s in pair.operands), layout, shapes + self._counts)
            arrays.update(zip(fresh, made, strict=False))
            saved = made[len(fresh) :]
        else:
            arrays.update(zip(outline.results, operators.as_list(passed.to(kernel)), strict=False))
        kept = {slot: values[slot] for index, slot in outline.slots.items() if index in self._kept}
        kept |= {slot: copies.get(slot, values[slot]) for slot in self.saved_slots}
        results = [arrays[index] if index in self._kept else None for index in fresh]
        numbers = [values[slot] for slot in pair.numbers]
        return arrays, [*map(kept.get, pair.arrays), *results, *saved], (numbers, layout)

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> Arrays:
        numbers, layout = rest
        found = self._pair.backward(list(saved), list(gradients), *numbers, layout)
        return dict(zip(self._pair.wanted, found, strict=True))


def _order(spec: Any) -> tuple[int, ...]:
    """From the longest stride to the shortest. A broadcast has no order of its own."""
    axes, strides = range(len(spec.shape)), spec.strides
    return tuple(axes if 0 in strides else sorted(axes, key=lambda axis: -strides[axis]))


class _Pair:
    """The two ops for one way of calling a kernel."""

    def __init__(
        self, kernel: Any, outline: Outline, wanted: Sequence[int], saved: Sequence[Any]
    ) -> None:
        self.kernel, self.wanted, values = kernel, tuple(wanted), outline.passed.values
        self.arrays = [s for s, value in enumerate(values) if isinstance(value, torch.Tensor)]
        self.numbers = [s for s in operators.operands_of(outline) if s not in self.arrays]
        self.operands = sorted([*self.arrays, *self.numbers])
        constants = [None if s in self.operands else specialized(v) for s, v in enumerate(values)]
        self._template = outline.passed.replaced(constants)
        self._kinds = [(values[slot].ndim, as_dtype(values[slot].dtype)) for slot in self.arrays]
        self._orders = [_order(outline.described[slot]) for slot in wanted]
        """Of the axes of each gradient in memory, which is that of its argument."""
        results = (outline.allocated[index] for index in operators.fresh(outline))
        self._made = [*((len(x.shape), x.dtype) for x in results), *((1, d) for d in saved)]
        self._count = len(self._made) - len(saved)
        self._recordings: dict[Hashable, tuple[Recording, Trace]] = {}
        self._schema = operators.parameters(outline, self.operands)
        self.key = (
            *(
                kernel,
                outline.kernel.identity,
                self.wanted,
                self._schema,
                *self._kinds,
                *self._made,
            ),
            *(outline.passed.keywords, constant_key(constants), *self._orders),
        )

    def defined(self, outline: Outline) -> "_Pair":
        schema = f"({self._schema}, SymInt[] layout, SymInt[] shapes)"
        self.forward = operators.define(
            outline, "_forward", schema, len(self._made), self._run, self._allocate
        )
        numbers = "".join(f"Scalar x{slot}, " for slot in self.numbers)
        schema = f"(Tensor?[] kept, Tensor?[] cotangents, {numbers}SymInt[] layout)"
        self.backward = operators.define(
            outline, "_backward", schema, len(self.wanted), self._pull, self._gradients
        )
        return self

    def _allocate(self, *given: Any) -> list[Any]:
        sizes, like = iter(given[-1]), given[self.operands.index(self.arrays[0])]
        specs = (ArraySpec(tuple(islice(sizes, rank)), dtype) for rank, dtype in self._made)
        return [*map(allocator_beside(like), specs)]

    def _run(self, *given: Any) -> list[Any]:
        known = dict(zip(self.operands, given, strict=False))
        recording, made = self._recording(given[-2], known), self._allocate(*given)
        passed = self._filled(known)
        arrays = self._arguments(recording, passed, made)
        if recording.derivative.forward and all(n in arrays for n in recording.derivative.saved):
            recording.forward(arrays)
            return made
        results = operators.as_list(passed.to(self.kernel))
        return [x for x in results if all(x is not other for other in given)] + made[self._count :]

    def _gradients(self, _: Any, cotangents: Sequence[Any], *rest: Any) -> list[Any]:
        specs, like = self._specs(rest[-1]), next(x for x in cotangents if x is not None)
        gradients = []
        for slot, order in zip(self.wanted, self._orders, strict=True):
            options = {"dtype": getattr(torch, specs[slot].dtype.name), "device": like.device}
            gradients.append(torch.empty_permuted(specs[slot].shape, order, **options))
        return gradients

    def _pull(self, kept: Sequence[Any], cotangents: Sequence[Any], *rest: Any) -> list[Any]:
        known = dict(zip(self.numbers, rest, strict=False))
        recording, made = self._recording(rest[-1], known), kept[len(self.arrays) :]
        allocate = allocator_beside(next(x for x in cotangents if x is not None))
        passed = self._filled(known | dict(zip(self.arrays, kept, strict=False)))
        arrays = self._arguments(recording, passed, made)
        if (needed := recording.as_needed(is_recorded=False)) is not recording:
            arrays = {n: x for n, x in arrays.items() if n not in recording.derivative.saved}
        recording, derivative = needed, needed.derivative
        if any(arrays.get(number) is None for number in (*derivative.saved, *derivative.kept)):
            arrays = recording.again(arrays, allocate)
        given = dict(zip(recording.outputs, cotangents, strict=True))
        gradients = dict(zip(self.wanted, self._gradients(kept, cotangents, *rest), strict=True))
        slots: dict[int, Any] = {n: recording.binding.arguments[n].slot for n in recording.wanted}
        into = {number: gradients[slot] for number, slot in slots.items()}
        found = recording.backward(arrays, given, allocate, into)
        by_slot = {slots[number]: gradient for number, gradient in found.items()}
        for slot, gradient in gradients.items():
            if slot not in by_slot:
                clear(gradient)
            elif by_slot[slot] is not gradient:  # It is a cotangent, and an op may return no input.
                copy(by_slot[slot], gradient)
        return list(gradients.values())

    def _arguments(self, recording: Recording, passed: Passed, made: Sequence[Any]) -> Arrays:
        return recording.arguments(passed.values) | self._found(recording, made)

    def _found(self, recording: Recording, made: Sequence[Any]) -> Arrays:
        """The results, and the saved values if they fit."""
        specs, saved = recording.fresh, recording.derivative.saved
        found = dict(zip((n for n in specs if n not in saved), made, strict=False))
        flat = made[self._count :]
        needs = [(math.prod(specs[n].shape), specs[n].dtype) for n in saved]
        if needs == [(x.numel(), as_dtype(x.dtype)) for x in flat]:
            found |= {n: x.view(specs[n].shape) for n, x in zip(saved, flat, strict=True)}
        return found

    def _filled(self, known: Mapping[int, Any]) -> Passed:
        values = enumerate(self._template.values)
        return self._template.replaced([known.get(slot, value) for slot, value in values])

    def _specs(self, layout: Sequence[Any]) -> dict[int, ArraySpec]:
        sizes = iter(layout)
        return {
            slot: ArraySpec(tuple(islice(sizes, rank)), dtype, tuple(islice(sizes, rank)))
            for slot, (rank, dtype) in zip(self.arrays, self._kinds, strict=True)
        }

    def _recording(self, layout: Sequence[int], known: Mapping[int, Any]) -> Recording:
        if any(isinstance(n, torch.SymInt) for n in (*layout, *known.values())):
            raise Error("it is a kernel of ours, whose gradient is derived anew for each size")
        key = *layout, *(constant_key(known[slot]) for slot in self.numbers)
        if key not in self._recordings or not self._recordings[key][1].is_current():
            passed = self._filled({**known, **self._specs(layout)})
            binding, trace = self.kernel._traces.bind(passed)
            choices = self.kernel._choices
            recording = Recording.of(choices, trace.inlined, binding, passed.values, self.wanted)
            insert(self._recordings, key, (recording, trace))
        recording, trace = self._recordings[key]
        operators.rely_on(trace)
        return recording
