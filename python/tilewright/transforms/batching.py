"""A script for a batch of examples. Each launch stays one launch, with one more parallel axis."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.compiler.signature import ModuleSource
from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.mlir import ir
from tilewright.core.sources import Argument, ArraySpec, Source
from tilewright.core.tables import insert
from tilewright.frontend.notation.dense import DenseSource
from tilewright.gradients import plain
from tilewright.gradients.shadows import Place
from tilewright.ir import tile
from tilewright.ir.context import mlir_context
from tilewright.passes.batching import add_batch_axis
from tilewright.runtime import unpacking
from tilewright.runtime.kernel import Kernel
from tilewright.transforms.scripts import Recorder, Script, Step, layout_for, window_on


class Batched(NamedTuple):
    script: Script
    outputs: Sequence[bool]
    """Which of them have the new axis."""


def batched(script: Script, inputs: Sequence[bool], size: int) -> Batched:
    """The inputs that are marked get an axis of `size` in front."""
    return script.note(("batched", *inputs, size), lambda: _Replay(script, inputs, size).finish())


class _Replay:
    def __init__(self, script: Script, inputs: Sequence[bool], size: int) -> None:
        self.script, self.size, self.recorder = script, size, Recorder(script.refusal)
        self.varying = {buffer for buffer, is_batched in enumerate(inputs) if is_batched}
        self.inputs = [*map(self._new, range(script.inputs))]
        self.arrays = dict(enumerate(self.inputs))
        known = 0
        while known < (known := len(self.varying)):
            self.varying.update(b for s in script.steps if self._varies(s) for b in s.written)
        for buffer in self.varying.intersection(range(script.inputs)):
            if not inputs[buffer]:  # Each example updates a copy of its own.
                shape, strides, dtype = layout_for(script.buffers[buffer])
                copies = Place(buffer, Layout((size, *shape), (0, *strides), dtype))
                self.arrays[buffer] = plain.packed(window_on(self.inputs[buffer], copies))

    def finish(self) -> Batched:
        for step in self.script.steps:
            if not self._varies(step):
                self.arrays |= step.results_in(step.filled(self._at).to(step.kernel))
            elif kernel := self._in_notation(step):
                self.arrays |= step.results_in(step.filled(self._at).to(kernel))
            else:
                self._on_a_longer_grid(step)(*map(self._at, step.arguments))
        outputs = self.script.outputs
        script = self.recorder.script(self.inputs, [self.arrays[buffer] for buffer in outputs])
        return Batched(script, [buffer in self.varying for buffer in outputs])

    def _varies(self, step: Step) -> bool:
        return not self.varying.isdisjoint(step.used)

    def _new(self, buffer: int) -> Any:
        spec, front = self.script.buffers[buffer], (self.size,) * (buffer in self.varying)
        return self.recorder.new(ArraySpec((*front, *spec.shape), spec.dtype))

    def _at(self, place: Any) -> Any:
        if not isinstance(place, Place):
            return place
        if place.slot not in self.arrays:
            self.arrays[place.slot] = self._new(place.slot)
        if place.slot in self.varying:
            shape, strides, dtype = place.layout
            apart = math.prod(self.script.buffers[place.slot].shape)
            place = place._replace(layout=Layout((self.size, *shape), (apart, *strides), dtype))
        return window_on(self.arrays[place.slot], place)

    def _among(self, places: Mapping[int, Any]) -> tuple[int, ...]:
        return tuple(
            n for n, p in places.items() if isinstance(p, Place) and p.slot in self.varying
        )

    def _in_notation(self, step: Step) -> Kernel | None:
        """There the axis can be one of a tile, or the rows of a dot. It renames tiles, though."""
        source, slots = step.kernel._traces.source, self._among(step.places)
        is_plain = not (step.kernel._choices.pinned.tiles or unpacking.form_of(step.passed))
        if not (isinstance(source, DenseSource) and is_plain and slots):
            return None
        bound = step.passed.replaced([Argument(x, n) for n, x in enumerate(step.passed.values)])
        if (inputs := source.inputs_at(slots, bound.args, bound.kwargs)) is None:
            return None
        return step.kernel._with_source(source.with_leading_axis(inputs))

    def _on_a_longer_grid(self, step: Step) -> Kernel:
        inlined, positions = step.traced.inlined, self._among(dict(enumerate(step.arguments)))
        if inlined.fixed:
            message = "IR that is compiled for some arrays only cannot be mapped over a batch"
            raise Error(message, remedy="take it from the stage 'source'")
        key = "batched", positions
        if (source := inlined.derived_kernels.get(key)) is None:
            source = _with_batch_axis(inlined.text, positions, step.kernel._traces.source)
            insert(inlined.derived_kernels, key, source)
        return step.kernel._with_source(source)


def _with_batch_axis(text: str, positions: Collection[int], original: Source) -> ModuleSource:
    with mlir_context():
        module = ir.Module.parse(text)
        add_batch_axis(tile.only_kernel(module), positions)
    is_differentiable = getattr(original, "is_differentiable", False)
    return ModuleSource(module, gathers_jagged=False, is_differentiable=is_differentiable)
