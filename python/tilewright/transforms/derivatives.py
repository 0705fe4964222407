"""A script's forward and backward, which are scripts too."""

import copy
from collections.abc import Sequence
from typing import Any

from tilewright.core import locks
from tilewright.gradients.outline import Outline
from tilewright.gradients.registered import Registered
from tilewright.gradients.shadows import Place
from tilewright.gradients.tapes import Tape
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.programs import Call, Caller, Operand
from tilewright.transforms.scripts import Recorder, Script, window_on


def derivative(script: Script, wanted: Sequence[int]) -> "Derivative":
    """For the inputs at those positions."""
    if script.refusal:
        raise copy.copy(script.refusal)
    key = "derivative", *wanted, pytorch.is_deterministic()
    return script.note(key, lambda: Derivative(script, wanted))


class Derivative:
    """A tape runs the script on stand-ins, and so records what it would launch."""

    def __init__(self, script: Script, wanted: Sequence[int]) -> None:
        self.wanted, self._recorder = tuple(wanted), Recorder()
        self._recording = locks.plain()
        inputs = [*map(self._recorder.new, script.buffers[: script.inputs])]
        self._tape = Tape([inputs[position] for position in wanted])
        program: Any = _AsProgram(script, self._recorder)
        self._outputs = outputs = self._tape.run(program, inputs, ())
        self._kept = list({x.buffer: x.owner for x in self._tape.kept}.values())
        known = {x.buffer: n for n, x in enumerate(inputs) if n not in script.written}
        known |= {x.buffer: n for n, x in enumerate(outputs, len(inputs))}
        more = [x for x in self._kept if x.buffer not in known]
        known |= {x.buffer: n for n, x in enumerate(more, len(inputs) + len(outputs))}
        self._sources = [known[x.buffer] for x in self._kept]
        self.forward = self._recorder.script(inputs, [*outputs, *more])
        """It gives the script's outputs, and then whatever else the backward needs."""

    def residuals(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Among the arrays of a run of `forward`."""
        return [[*inputs, *outputs][position] for position in self._sources]

    def backward(self, given: Sequence[int]) -> Script:
        """From the residuals and the cotangents of those outputs, to the wanted gradients."""

        def record() -> Script:
            start = len(self._recorder.steps)
            cotangents = [self._recorder.new(self._outputs[position].spec) for position in given]
            gradients = self._tape.pull(self._tape.kept, zip(given, cotangents, strict=True))
            return self._recorder.script([*self._kept, *cotangents], gradients, start)

        with self._recording:  # Autograd has a thread for each GPU.
            return self.forward.note(("backward", *given), record)


class _AsProgram:
    """What a tape asks of the program that it runs."""

    def __init__(self, script: Script, library: Recorder) -> None:
        self._script, self.library = script, library
        self.notes: dict[Any, Any] = {}
        self.values: dict[str, int] = {}
        self.returned = [*map(Operand, script.outputs)]

    def run_with(self, inputs: Sequence[Any], caller: Caller, library: Recorder) -> list[Any]:
        script = self._script
        slots = [*inputs, *map(library.new, script.buffers[script.inputs :])]
        for step in script.steps:
            passed = step.filled(lambda place: window_on(slots[place.slot], place))
            operands = {
                slot: Operand(place.slot, None, place[1:], script.is_whole(place))
                for slot, place in step.places.items()
            }
            results = {position: place.slot for position, place in step.made.items()}
            returned = caller(Call(step, step.kernel, passed, operands, results), slots)
            for buffer, array in step.results_in(returned).items():
                slots[buffer] = array
        return [slots[buffer] for buffer in script.outputs]


def pull_back_by_hand(
    script: Script,
    wanted: Sequence[int],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
) -> list[Any]:
    """For a script of one kernel with a backward of its own, a gradient or `None` for each input.

    The arrays are those of the framework, whose transforms then see into that function.
    """
    (step,) = script.steps
    assert step.kernel._backward is not None
    outline = Outline.of(step.kernel._traces, step.filled(lambda p: script.buffers[p.slot]))
    used = dict.fromkeys(outline.written + outline.read)
    slots = [slot for slot in used if step.places[slot].slot in wanted]
    rule = Registered(step.kernel._backward, outline, slots)
    values = [inputs[x.slot] if isinstance(x, Place) else x for x in step.passed.values]
    saved = [*(values[slot] for slot in rule.saved_slots), *outputs]
    totals: list[Any] = [None] * len(inputs)
    for slot, gradient in rule.backward(cotangents, saved, dict(enumerate(values))).items():
        if gradient is not None:
            so_far = totals[position := step.places[slot].slot]
            totals[position] = gradient if so_far is None else so_far + gradient
    return totals
