"""Running a derived gradient, on the arrays of any library."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from tilewright.compiler.kernels import Inlined
from tilewright.compiler.signature import ModuleSource
from tilewright.core import symbolic
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.sources import ArraySpec, Binding
from tilewright.core.symbolic import Size
from tilewright.core.tables import insert
from tilewright.gradients import plain
from tilewright.ir.context import mlir_context
from tilewright.passes.differentiate.plans import (
    Add,
    Chunks,
    Copy,
    Derivative,
    Launch,
    Options,
    Step,
    Zero,
)
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import describe
from tilewright.tuning.choices import Choices

Allocate: TypeAlias = Callable[[ArraySpec], Any]
Arrays: TypeAlias = dict[int, Any]
"""Arrays and scalars, by the numbers that a `Derivative` has for them."""


@dataclass(frozen=True)
class Recording:
    """How a call of some shapes runs forward, so that it can later run backward."""

    choices: Choices
    kernel: Inlined
    binding: Binding
    wanted: tuple[int, ...]
    sizes: Mapping[str, Any]
    """What each variable of a size stands for."""
    written: Arrays
    """The spec of each output that was passed."""
    options: Options

    @classmethod
    def of(
        cls,
        choices: Choices,
        kernel: Inlined,
        binding: Binding,
        values: Sequence[Any],
        wanted: Collection[int],
    ) -> "Recording":
        """`values` are those of the call, with a spec for each array, and `wanted` are slots."""
        given = [a.value if a.slot is None else values[a.slot] for a in binding.arguments]
        arrays = [Array.standing_for(x) if isinstance(x, ArraySpec) else x for x in given]
        _, sizes = kernel.signature.check(arrays)
        sizes |= {f"${name}": size for name, size in sizes.items()}
        numbers = tuple(n for n, a in enumerate(binding.arguments) if a.slot in wanted)
        options = Options(is_repeatable=choices.deterministic or pytorch.is_deterministic())
        passed = (n for n in sorted(kernel.written) if binding.arguments[n].slot is not None)
        return cls(choices, kernel, binding, numbers, sizes, {n: given[n] for n in passed}, options)

    @property
    def outputs(self) -> list[int]:
        """The results, and then the other arguments that the kernel writes."""
        results = self.binding.results
        listed = [results] if isinstance(results, int) else results or []
        return list(dict.fromkeys([*listed, *self.written]))

    @cached_property
    def derivative(self) -> Derivative:
        return self.kernel.derivative(self.wanted, self.sizes, self.options)

    def as_needed(self, is_recorded: bool) -> "Recording":
        """Itself, or another whose forward has to run again.

        Autograd keeps what each launch reads, so a backward that it records uses no scratch twice.
        """
        is_repeatable = self.options.is_repeatable or pytorch.is_deterministic()
        if not is_recorded and is_repeatable == self.options.is_repeatable:
            return self
        options = Options(in_chunks=not is_recorded, is_repeatable=is_repeatable)
        if options not in self._others:
            self._others[options] = replace(self, options=options)
        return self._others[options]

    @cached_property
    def _others(self) -> dict[Options, "Recording"]:
        return {}

    @cached_property
    def fresh(self) -> dict[int, ArraySpec]:
        """The arrays that a forward allocates, if it has anything to save."""
        given = {n: a.value for n, a in enumerate(self.binding.arguments) if a.slot is None}
        results = {n: value for n, value in given.items() if isinstance(value, ArraySpec)}
        return results | {n: self._spec(self.derivative, n) for n in self.derivative.saved}

    def arguments(self, values: Sequence[Any]) -> Arrays:
        """But for the results, which `forward` allocates."""
        given = enumerate(self.binding.arguments)
        return {n: a.value if a.slot is None else values[a.slot] for n, a in given}

    def forward(self, arrays: Arrays) -> None:
        """`arrays` has those of `fresh` too."""
        kernel, arguments = self._forward
        kernel(*[arrays[number] for number in arguments])

    def again(self, kept: Arrays, allocate: Allocate) -> Arrays:
        """`kept` with what a second run of the forward saves. It writes to no array of theirs."""
        arrays = kept | {n: allocate(spec) for n, spec in (self.written | self.fresh).items()}
        for number in self.derivative.overwritten:
            plain.copy(kept[number], arrays[number])
        self.forward(arrays)
        return arrays | {
            number: kept[number] for number in self.outputs if kept.get(number) is not None
        }

    @cached_property
    def _forward(self) -> tuple[Kernel, Sequence[int]]:
        original = Launch(self.kernel.text, tuple(range(len(self.binding.arguments))))
        launch = self.derivative.forward or original
        return _kernel(self.kernel, launch.text, self.choices), launch.arguments

    def backward(
        self, kept: Arrays, cotangents: Arrays, allocate: Allocate, into: Arrays | None = None
    ) -> Arrays:
        """The gradient of each wanted argument, from a cotangent or `None` for each output.

        One that takes a new array takes that of `into`, if it has one for the argument.
        """
        unused = tuple(n for n in self.derivative.cotangents if cotangents.get(n) is None)
        if unused not in self._backwards:
            self._backwards[unused] = _Backward(self, unused)
        steps = self._backwards[unused]
        return steps.run(kept | steps.homes(into or {}), cotangents, allocate)

    @cached_property
    def _backwards(self) -> dict[tuple[int, ...], "_Backward"]:
        return {}

    def size(self, size: Size) -> Any:
        return symbolic.evaluate(size, lambda variable: self.sizes[variable.name])

    def _spec(self, derivative: Derivative, number: int) -> ArraySpec:
        buffer = derivative.buffers[number]
        return ArraySpec(tuple(map(self.size, buffer.shape)), buffer.dtype)


class _Backward:
    """The steps of a derivative, for known sizes."""

    def __init__(self, recording: Recording, unused: tuple[int, ...]) -> None:
        source = recording.kernel
        options = recording.options._replace(unused=unused)
        self.found = found = source.derivative(recording.wanted, recording.sizes, options)
        self.specs = {number: recording._spec(found, number) for number in found.buffers}
        self.scalars = {number: recording.size(size) for number, size in found.sizes.items()}
        self.size = recording.size
        steps = [step for step in found.backward if not self._is_idle(step)]
        needed = {*found.gradients.values(), *(n for step in steps for n in _arrays_of(step))}
        zeros = [Zero(found.cotangents[n]) for n in unused if found.cotangents[n] in needed]
        self.steps = [*zeros, *steps]
        last_uses = {n: at for at, step in enumerate(self.steps) for n in _arrays_of(step)}
        spent = {n: at for n, at in last_uses.items() if n not in found.gradients.values()}
        self.spent = [[n for n in spent if spent[n] == at] for at in range(len(self.steps))]
        own = recording.choices
        choices = Choices(
            tuning=own.tuning,
            passes=own.passes,
            interpret=own.interpret,
            deterministic=own.deterministic,
        )
        launches = (x for s in steps for x in (s.launches if isinstance(s, Chunks) else [s]))
        texts = (launch.text for launch in launches if isinstance(launch, Launch))
        self.kernels = {text: _kernel(source, text, choices) for text in texts}

    def homes(self, into: Arrays) -> Arrays:
        found, taken = self.found, self.found.cotangents.values()
        homes = {found.gradients[n]: x for n, x in into.items() if n in found.gradients}
        return {n: x for n, x in homes.items() if n in self.specs and n not in taken}

    def run(self, kept: Arrays, cotangents: Arrays, allocate: Allocate) -> Arrays:
        given = {self.found.cotangents.get(n): x for n, x in cotangents.items() if x is not None}
        arrays: dict[Any, Any] = kept | self.scalars | given
        for step, spent in zip(self.steps, self.spent, strict=True):
            for number in _arrays_of(step):
                if number not in arrays:
                    arrays[number] = allocate(self.specs[number])
            try:
                self._take(step, arrays)
            except Error as error:  # Its place is in the forward, which has run well.
                error.message = f"in the derived backward: {error.message}"
                own = "register a backward of your own with kernel.backward"
                error.remedy = f"{error.remedy}; or {own}" if error.remedy else own
                raise
            for number in spent:
                del arrays[number]
        return {number: arrays[where] for number, where in self.found.gradients.items()}

    def _take(self, step: Step, arrays: Arrays) -> None:
        match step:
            case Launch(text, arguments):
                self.kernels[text](*[arrays[number] for number in arguments])
            case Zero(target):
                plain.clear(arrays[target])
            case Copy(source, target):
                plain.copy(arrays[source], arrays[target])
            case Add(source, target):
                plain.add(arrays[source], arrays[target])
            case Chunks():
                size, length = self.size(step.size), self.size(step.length)
                for start in range(0, size, length):
                    stop = min(start + length, size)
                    own = {n: _run(arrays[n], a, start, stop) for n, a in step.sliced.items()}
                    own |= {n: _run(arrays[n], a, 0, stop - start) for n, a in step.scratch.items()}
                    for launch in step.launches:
                        self._take(launch, arrays | own | {step.start: start})

    def _is_idle(self, step: Step) -> bool:
        if not isinstance(step, Zero):
            return False
        return bool(0 < math.prod(self.specs[step.target].shape) == self.size(step.covered))


def _arrays_of(step: Step) -> Sequence[int]:
    match step:
        case Launch(_, arguments):
            return arguments
        case Zero(target):
            return [target]
        case Copy(source, target) | Add(source, target):
            return [source, target]
    return [n for launch in step.launches for n in launch.arguments if n != step.start]


def _kernel(source: Inlined, text: str, choices: Choices) -> Kernel:
    """Derivatives for other sizes mostly have the same kernels, which keep what they compiled."""
    key = text, repr(choices)
    if key not in source.derived_kernels:
        with mlir_context():
            kernel = Kernel(
                ModuleSource(ir.Module.parse(text), gathers_jagged=False, is_differentiable=True)
            )
        kernel._start_afresh(choices)
        insert(source.derived_kernels, key, kernel)
    found: Kernel = source.derived_kernels[key]
    return found


def _run(array: Any, axis: int, start: int, stop: int) -> Any:
    if pytorch.is_tensor(array):
        return array.narrow(axis, start, stop - start)
    array = describe(array)
    shape = (*array.shape[:axis], stop - start, *array.shape[axis + 1 :])
    offset = start * array.strides[axis] * array.dtype.itemsize
    return array.replace(address=array.address + offset, shape=shape)
