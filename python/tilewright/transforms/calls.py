"""A call of a kernel or of a fused program, as scripts that a framework can transform."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from tilewright.core.arrays import offsets_of
from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.sources import ArraySpec, constant_key
from tilewright.core.tables import insert
from tilewright.gradients import plain
from tilewright.gradients.shadows import Place
from tilewright.runtime.frameworks.stand_ins import StandIn
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import is_array, layout_of
from tilewright.runtime.passed import Passed
from tilewright.runtime.programs import Program
from tilewright.transforms.scripts import Recorder, Script, window_on

Apply = Callable[[Script, Sequence[Any]], Sequence[Any]]


class _Part(NamedTuple):
    script: Script
    inputs: Sequence[int]
    outputs: Sequence[int]
    """Both are buffers of the whole script."""


class _Array(NamedTuple):
    """Stands for a result: the argument in a slot, or else an output of the script."""

    slot: int | None
    output: int = 0


@dataclass(frozen=True)
class Recorded:
    script: Script
    slots: Sequence[int]
    """For each input of the script, the first that holds it."""
    updated: Mapping[int, int]
    """By slot, the output that has the new contents of that argument."""
    _result: Any

    def run(self, inputs: Sequence[Any], apply: Apply, apply_by_hand: Apply) -> list[Any]:
        """`apply_by_hand` gets each kernel that has a backward of its own, as a script."""
        arrays, script = dict(enumerate(inputs)), self.script
        are_by_hand = [step.kernel._backward is not None for step in script.steps]
        parts = script.note(("parts", *are_by_hand), lambda: [*_parts(script)])
        for part in parts:
            run = apply if part.script.steps[0].kernel._backward is None else apply_by_hand
            outputs = run(part.script, [arrays[buffer] for buffer in part.inputs])
            arrays.update(zip(part.outputs, outputs, strict=True))
        return [arrays[buffer] for buffer in script.outputs]

    def result(self, values: Sequence[Any], outputs: Sequence[Any]) -> Any:
        def fill(leaf: Any) -> Any:
            if not isinstance(leaf, _Array):
                return leaf
            return outputs[leaf.output] if leaf.slot is None else values[leaf.slot]

        return _mapped(fill, self._result)


def of_kernel(kernel: Kernel, passed: Passed) -> Recorded:
    def call(_: Recorder, values: Sequence[Any]) -> Any:
        return passed.replaced(values).to(kernel)

    return _recorded(kernel._nodes, passed.keywords, passed.values, call)


def of_program(program: Program, inputs: Sequence[Any], refusal: Error | None) -> Recorded:
    def call(recorder: Recorder, values: Sequence[Any]) -> Any:
        recorder.refusal = refusal
        pairs = zip(values, inputs, strict=True)
        slots = [_laid_out(recorder, x, layout_of(y)) if is_array(x) else x for x, y in pairs]
        results = program.run_with(list(slots), partial(_launch, recorder), recorder)
        written = {buffer for step in recorder.steps for buffer in step.written}
        originals = {id(x): value for x, value in zip(slots, values, strict=True)}
        for array, value in zip(slots, values, strict=True):
            if array is not value and array.buffer in written:
                plain.copy(array, value)
        return [originals.get(id(result), result) for result in results]

    strides = tuple(layout_of(x).strides for x in inputs if is_array(x))
    return _recorded(program.notes, (strides, refusal), inputs, call)


def _recorded(
    table: dict[Hashable, Any],
    form: Hashable,
    values: Sequence[Any],
    call: Callable[[Recorder, Sequence[Any]], Any],
) -> Recorded:
    firsts: dict[int, int] = {}
    homes = {n: firsts.setdefault(id(x), n) for n, x in enumerate(values) if is_array(x)}
    specs = {slot: ArraySpec(*layout_of(values[slot])[::2]) for slot in firsts.values()}
    constants = [None if slot in homes else value for slot, value in enumerate(values)]
    key = "script", form, *homes.items(), *specs.values(), constant_key(constants)
    found: Recorded | None = table.get(key)
    if found is not None and found.script.is_current():
        return found
    recorder = Recorder()
    arrays = {slot: recorder.new(spec) for slot, spec in specs.items()}
    given = [arrays[homes[n]] if n in homes else value for n, value in enumerate(values)]
    result = call(recorder, given)
    written = {buffer for step in recorder.steps for buffer in step.written}
    updated = [slot for slot, array in arrays.items() if array.buffer in written]
    outputs = [arrays[slot] for slot in updated]
    known = {id(array): _Array(slot) for slot, array in arrays.items()}

    def stand_for(leaf: Any) -> Any:
        if isinstance(leaf, StandIn) and id(leaf) not in known:
            known[id(leaf)] = _Array(None, len(outputs))
            outputs.append(leaf)
        return known.get(id(leaf), leaf)

    result = _mapped(stand_for, result)
    script = recorder.script(list(arrays.values()), outputs)
    updates = {slot: output for output, slot in enumerate(updated)}
    return insert(table, key, Recorded(script, list(arrays), updates, result))  # type: ignore[no-any-return]


def _mapped(function: Callable[[Any], Any], result: Any) -> Any:
    return (
        type(result)(map(function, result)) if type(result) in (tuple, list) else function(result)
    )


def _laid_out(recorder: Recorder, array: StandIn, layout: Layout) -> Any:
    """`array` with the strides that a program's windows on it count on."""
    if layout.is_packed or not array.size:
        return array
    span = offsets_of(layout.shape, layout.strides)
    memory = recorder.new(ArraySpec((len(span),), layout.dtype))
    window = window_on(memory, Place(0, layout, -span.start))
    once = tuple(n if stride else 1 for n, stride in zip(*layout[:2], strict=True))
    plain.copy(array.replace(shape=once), window.replace(shape=once))
    return window


def _launch(recorder: Recorder, call: Any, _: object) -> Sequence[Any]:
    """A backward that the user wrote takes the framework's arrays, which are whole buffers."""
    if call.kernel._backward is None:
        return call.make()  # type: ignore[no-any-return]
    values = call.passed.values
    wholes = [recorder.whole(x) if isinstance(x, StandIn) else x for x in values]
    returned = call._replace(passed=call.passed.replaced(wholes)).make()
    written = recorder.steps[-1].written
    for whole, value in zip(wholes, values, strict=True):
        if whole is not value and whole.buffer in written:
            plain.copy(whole, value)
    return returned  # type: ignore[no-any-return]


def _parts(script: Script) -> Iterator[_Part]:
    """Each step whose kernel has a backward of its own, and the runs of steps between those."""
    filled, done = set(range(script.inputs)), 0
    for by_hand, group in groupby(script.steps, lambda step: step.kernel._backward and step):
        steps = list(group)
        done += len(steps)
        later = {*script.outputs, *(b for step in script.steps[done:] for b in step.used)}
        inputs = [b for b in dict.fromkeys(b for s in steps for b in s.used) if b in filled]
        written = dict.fromkeys(buffer for step in steps for buffer in step.written)
        outputs = [buffer for buffer in written if by_hand or buffer in later]
        filled.update(outputs)
        yield _Part(script.part(inputs, steps, outputs), inputs, outputs)
