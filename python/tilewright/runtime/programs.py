"""A fused graph as a list of small steps, which allocate, launch, call and free."""

import contextvars
import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, Self, cast

from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda.triton import MAX_WORKERS
from tilewright.compiler.signature import ModuleSource
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.geometry import Shape
from tilewright.core.guards import Values, value_at
from tilewright.core.layouts import Layout
from tilewright.core.mlir import arith, func, ir
from tilewright.core.tables import insert
from tilewright.core.workers import Workers
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.passes.fuse import Fuse
from tilewright.passes.fuse.calls import FAMILY
from tilewright.passes.fuse.kernels import UNSURE
from tilewright.passes.fuse.reading import declared_strides
from tilewright.passes.manager import run_passes
from tilewright.runtime.budgets import limited
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import Library
from tilewright.runtime.passed import Passed
from tilewright.runtime.steps import NativeCall, Step
from tilewright.runtime.steps import Operand as Operand
from tilewright.runtime.tuners import tuner_for
from tilewright.tuning.choices import Choices
from tilewright.tuning.tuner import Tuner

QUICK_CANDIDATES = 4
"""Of a kernel with a dot, or with sums both ways. The others get the model's pick."""

External = Callable[..., Sequence[Any]]
"""A Python function that a graph calls. It gives a list of results."""
Slots = list[Any]
_CLASSIFIERS = int.bit_length, partial(math.gcd, 16)
_kernels: dict[tuple[str, bool], Kernel] = {}


class Launch(NamedTuple):
    kernel: Kernel
    arguments: tuple[tuple[Layout, int] | int | float, ...]
    """Each window with its offset, or a number."""
    spell: Callable[[Sequence[Any]], Passed] | None = None
    """Makes a call of those, if the kernel takes more or takes them by keyword."""
    aliases: tuple[int, ...] = ()
    """For each argument, the first that lies in the same array."""

    def passing(self, values: Sequence[Any]) -> Passed:
        return self.spell(values) if self.spell else Passed(values, ())

    def passed(self, device: int | None) -> Passed:
        return self.passing(self.stand_ins(device))

    def stand_ins(self, device: int | None) -> list[Any]:
        """Arguments that need the same variant as the real ones, if those are aligned."""

        def stand_in(number: int, layout: Layout, offset: int) -> Array:
            address = (number + 1 << 48) + offset * layout.dtype.itemsize
            return Array(address, *layout, device, owner=self)

        pairs = zip(self.aliases or range(len(self.arguments)), self.arguments, strict=True)
        return [stand_in(n, *a) if isinstance(a, tuple) else a for n, a in pairs]


class Call(NamedTuple):
    """A step that calls a kernel, as `Program.run_with` shows it."""

    step: Hashable
    kernel: Kernel
    passed: Passed
    operands: Mapping[int, Operand]
    """By their slots in the call."""
    results: Mapping[int, int]
    """The slot of each that the kernel allocates, by its position among all that it returns."""

    def make(self) -> Sequence[Any]:
        returned = self.passed.to(self.kernel)
        return returned if isinstance(returned, tuple) else [returned]


Caller = Callable[[Call, Slots], Sequence[Any]]


class Program:
    """It runs at the sizes of its graph's example, and `at` gives it for others."""

    def __init__(
        self,
        module: ir.Module,
        externals: Mapping[str, External],
        library: Library,
        fuse: Fuse | None,
    ) -> None:
        """`module` has one graph, and declares its `externals`. With no `fuse`, it is fused."""
        self.library, self._caller = library, cast(Caller | None, None)
        self.notes: dict[Hashable, Any] = {}
        """What its callers have worked out about its steps at these sizes."""
        self._plan: list[tuple[Callable[[Program], Step], list[int]]] = []
        """How to make each step for some sizes, and the slots to clear after it."""
        self._limits: Sequence[int] = ()
        self._size_classes: set[tuple[int, ...]] = set()
        with mlir_context(module):
            (graph,) = (op for op in tile.kernels(module.operation) if tile.GRAPH in op.attributes)
            run_passes(module, [fuse] if fuse else [])
            self.name, self.is_unsure = graph.name.value, UNSURE in graph.attributes
            self.text, self.example = print_ir(module, locations=False), tile.example_of(graph)
            self._translate(module, graph, externals)
        self._bind(self.example.values)

    def at(self, values: Values) -> Self:
        """With the same kernels, for other values of the named sizes that meet its guards."""
        program = copy.copy(self)
        program.notes = {}
        program._bind(values)
        return program

    def limit(self, candidates: Sequence[int]) -> None:
        """How many candidates quick tuning may time, for each of `launches`."""
        self._limits = candidates
        self._bind(self.values)

    def run_with(self, slots: Slots, caller: Caller, library: Library) -> list[Any]:
        """Let `caller` make its calls. Each external must be a kernel's, and have `as_call`."""
        program = copy.copy(self)
        program.library, program._caller = library, caller
        program._bind(self.values)
        return program(slots)

    def __call__(self, slots: Slots) -> list[Any]:
        """Takes over `slots`, the arguments, so that each can be freed after its last use."""
        if not self._is_warm:
            self._compile_ahead([*self._sound_tuners()])
        slots += self._spare
        _launcher.run_steps(self._steps, slots)
        results = [read(slots) for read in self._results]
        slots.clear()
        return results

    def compile(self, workers: Workers | None = None) -> None:
        """Raise now, before any step has run, if some kernel does not compile for the GPU."""
        if not self._is_warm:
            tuners = [*map(self._tuner, dict.fromkeys(self.launches))]
            # Those with dots take longest, so they go first.
            tuners.sort(key=lambda tuner: not tuner.has_dots)
            if workers:
                for tuner in tuners:
                    tuner.start_ranking(workers)
                for tuner in tuners:
                    tuner.start_lowering(workers)
            self._compile_ahead(tuners)
            for tuner in tuners:
                tuner.settle()

    def _translate(
        self, module: ir.Module, main: func.FuncOp, externals: Mapping[str, External]
    ) -> None:
        functions = {op.name.value: op for op in module.body.operations}
        kernels: dict[str, Kernel] = {}
        arrays = dict(declared_strides(main, functions))
        self._slots = {value: slot for slot, value in enumerate(arrays)}
        self._spare = [None] * (len(arrays) - len(main.arguments))
        self._layouts = {
            array: _layout(array, strides)
            for array, strides in arrays.items()
            if isinstance(array.type, tile.ViewType)
        }
        for op in main.entry_block.operations:
            if isinstance(op, tile.BufferOp):
                slot, layout = self._slots[op.array], self._layouts[op.array]
                self._plan.append((methodcaller("_allocation", slot, layout), []))
            elif isinstance(op, tile.FreeOp):
                self._plan[-1][1].append(self._slots[op.array])
            elif isinstance(op, func.ReturnOp):
                self.returned = [*map(self._operand, op.operands)]
            elif isinstance(op, func.CallOp):
                name, operands = op.callee.value, [*map(self._operand, op.operands)]
                if name in externals:
                    results = {
                        self._slots[value]: self._layouts[value] if _has_window(value) else None
                        for value in op.results
                    }
                    make = methodcaller("_call", externals[name], operands, results)
                else:
                    kernels[name] = kernels.get(name) or _kernel(functions[name])
                    make = methodcaller("_launch", kernels[name], operands)
                self._plan.append((make, []))
        del self._slots, self._layouts

    def _operand(self, value: ir.Value) -> Operand:
        match op := value.owner:
            case arith.ConstantOp():
                return Operand(number=constant_value(value))
            case tile.ExtentOp():
                return Operand(number=op.symbolic)
            case tile.WindowOp():
                (strides, offset), shape = tile.strided_of(op), get_attribute(op, "shape")
                window = Layout(tile.as_sizes(shape), strides, op.view.type.dtype), offset
                is_whole = window == (self._layouts[op.array], 0)
                return Operand(self._slots[op.array], None, window, is_whole)
        return Operand(self._slots[value])

    def _bind(self, values: Values) -> None:
        self.values = values
        self._layout_at = cache(partial(Layout.at, values=values))  # Layers have them in common.
        self.launches: list[Launch] = []
        self._steps = tuple(make(self)._replace(freed=(*freed,)) for make, freed in self._plan)
        self._results = [*map(self._reader, self.returned)]
        # Sizes of one class mostly need the same variants of the kernels.
        self._size_class = tuple(f(n) for n in values.values() for f in _CLASSIFIERS)

    @property
    def _is_warm(self) -> bool:
        return self.library.device is None or self._size_class in self._size_classes

    def _at(self, operand: Operand) -> Any:
        if operand.window is None:
            return operand.at(self.values)
        return self._layout_at(operand.window[0]), value_at(operand.window[1], self.values)

    def _reader(self, operand: Operand) -> Callable[[Slots], Any]:
        if (slot := operand.slot) is None:
            number = self._at(operand)
            return lambda _: number
        if operand.is_whole:
            return itemgetter(slot)
        view = self.library.viewer(*self._at(operand))
        return lambda slots: view(slots[slot])

    def _allocation(self, slot: int, layout: Layout) -> Step:
        return Step(self.library.allocator(self._layout_at(layout)), slot)

    def _limited(self, kernel: Kernel) -> Kernel:
        """For the next launch."""
        is_limited = len(self.launches) < len(self._limits)
        return limited(kernel, self._limits[len(self.launches)]) if is_limited else kernel

    def _launch(self, kernel: Kernel, operands: Sequence[Operand]) -> Step:
        kernel = self._limited(kernel)
        readers, slots = [*map(self._reader, operands)], [each.slot for each in operands]
        arguments = tuple(map(self._at, operands))
        self.launches.append(Launch(kernel, arguments, None, tuple(map(slots.index, slots))))
        if all(slot is None for slot in slots):  # It only asserts something of the sizes.
            check = cache(partial(kernel, *arguments))
            return Step(lambda _: check())
        if (caller := self._caller) is None:
            native = self._native(kernel, Passed(arguments, ()), dict(enumerate(operands)), {})
            return Step(lambda slots: kernel(*[read(slots) for read in readers]), call=native)

        def launch(slots: Slots) -> None:
            passed = Passed([read(slots) for read in readers], ())
            caller(Call(id(operands), kernel, passed, dict(enumerate(operands)), {}), slots)

        return Step(launch)

    def _call(
        self, function: External, operands: Sequence[Operand], results: Mapping[int, Layout | None]
    ) -> Step:
        """`results` has the slot of each, with the layout that a window on it relies on."""
        readers = [*map(self._reader, operands)]
        as_launch = getattr(function, "as_launch", None)
        if as_launch and (found := as_launch(operands, self.values)):
            if (kernel := self._limited(found[0].kernel)) is not found[0].kernel:
                function = replace(function, kernel=kernel)  # type: ignore[type-var]
            self.launches.append(found[0]._replace(kernel=kernel))
        targets = [
            (slot, layout and self.library.conformer(self._layout_at(layout)))
            for slot, layout in results.items()
        ]

        def call(slots: Slots) -> None:
            values = [read(slots) for read in readers]
            if self._caller is None:
                made = function(*values)
            else:
                own = function.as_call(values, operands, results)  # type: ignore[attr-defined]
                made = [*map(self._caller(own, slots).__getitem__, own.results)]
            for (slot, conform), result in zip(targets, made, strict=True):
                slots[slot] = conform(result) if conform else result

        native = None
        if (
            as_launch
            and self._caller is None
            and all(x is None or x.is_packed for x in results.values())
        ):
            own = function.as_call([*map(self._at, operands)], operands, results)  # type: ignore[attr-defined]
            # A float that a slot holds has to be converted.
            if len(own.operands) == len(operands):
                native = self._native(*own[1:])
        return Step(call, call=native)

    def _native(
        self,
        kernel: Kernel,
        passed: Passed,
        operands: Mapping[int, Operand],
        results: Mapping[int, int],
    ) -> NativeCall | None:
        if self.library.device is None or self.library.like is None:
            return None
        return NativeCall.of(kernel, passed, operands, results, type(self.library.like.owner))

    def _compile_ahead(self, tuners: Sequence[Tuner]) -> None:
        """Our passes take turns, while Triton compiles all that they have finished."""
        self._size_classes.add(self._size_class)
        pool = ThreadPoolExecutor(MAX_WORKERS)
        try:
            for tuner in tuners:
                with suppress(Error):  # The launch will meet it again.
                    for candidate in tuner.foresee(min(MAX_WORKERS, len(tuners))):
                        pool.submit(contextvars.copy_context().run, candidate.compile)
        finally:
            pool.shutdown(wait=False)

    def _tuner(self, launch: Launch) -> Tuner:
        call = launch.kernel._call(launch.passed(self.library.device))
        return tuner_for(call, launch.kernel._choices)

    def _sound_tuners(self) -> Iterator[Tuner]:
        for launch in dict.fromkeys(self.launches):
            with suppress(Error):
                yield self._tuner(launch)


def _kernel(function: func.FuncOp) -> Kernel:
    """Equal functions share a kernel, also between graphs."""
    module = ir.Module.create()
    copy = function.operation.clone(ir.InsertionPoint(module.body))
    copy.attributes["sym_name"] = copy.attributes[FAMILY]
    text, is_full = print_ir(module, locations=False), Choices().level == "full"
    if (kernel := _kernels.get((text, is_full))) is None:
        is_unsure = UNSURE in copy.attributes
        limit = None if is_full else QUICK_CANDIDATES if is_unsure or '"tile.dot"' in text else 1
        kernel = Kernel(ModuleSource(module, is_differentiable=True), max_candidates=limit)
        insert(_kernels, (text, is_full), kernel)
    return kernel


def _layout(array: ir.Value, strides: Shape) -> Layout:
    layout = Layout.packed(tile.array_shape(array.type), array.type.dtype)
    return layout._replace(strides=strides or layout.strides)


def _has_window(value: ir.Value) -> bool:
    return any(isinstance(use.owner.opview, tile.WindowOp) for use in value.uses)
