"""A fused graph as a list of small steps, which allocate, launch, call and free."""

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from tilewright.backends.cuda.triton import MAX_WORKERS
from tilewright.compiler.signature import ModuleSource
from tilewright.compiler.variants import Candidate
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.mlir import arith, func, ir
from tilewright.core.tables import insert
from tilewright.fusion.graphs import External, Graph, Layout
from tilewright.fusion.libraries import Library
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute, get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.passes.fuse import Fuse
from tilewright.passes.fuse.calls import FAMILY
from tilewright.passes.fuse.reading import declared_strides
from tilewright.passes.manager import run_passes
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed
from tilewright.runtime.tuners import tuner_for
from tilewright.tuning.choices import Choices

QUICK_CANDIDATES = 4
"""Of a kernel with a dot. For the others of a graph, quick tuning takes the model's pick."""

Slots = list[Any]
_kernels: dict[tuple[str, bool], Kernel] = {}


class Launch(NamedTuple):
    kernel: Kernel
    arguments: tuple[tuple[Layout, int] | int | float, ...]
    """Each window with its offset, or a number."""

    def stand_ins(self, device: int | None) -> list[Any]:
        """Arguments that need the same variant as the real ones, if those are aligned."""

        def stand_in(number: int, layout: Layout, offset: int) -> Array:
            address = (number + 1 << 48) + offset * layout.dtype.itemsize
            return Array(address, *layout, device, owner=self)

        pairs = enumerate(self.arguments)
        return [stand_in(n, *a) if isinstance(a, tuple) else a for n, a in pairs]


class Program:
    def __init__(self, graph: Graph, library: Library, *, merge: bool = True) -> None:
        self.launches: list[Launch] = []
        self._library, self._is_warm = library, library.device is None
        self._steps: list[tuple[Callable[[Slots], None], list[int]]] = []
        """Each with the slots to clear after it."""
        with mlir_context(graph.module):
            run_passes(graph.module, [Fuse(merge=merge)])
            self.text = print_ir(graph.module, locations=False)
            self._translate(graph)

    def __call__(self, slots: Slots) -> list[Any]:
        """Takes over `slots`, the arguments, so that each can be freed after its last use."""
        if not self._is_warm:
            self._compile_ahead()
        slots += self._spare
        for step, freed in self._steps:
            step(slots)
            for slot in freed:
                slots[slot] = None
        results = [read(slots) for read in self._results]
        slots.clear()
        return results

    def compile(self) -> None:
        """Raise now, before any step has run, if some kernel does not compile for the GPU."""
        if not self._is_warm:
            self._compile_ahead()
            for launch in dict.fromkeys(self.launches):
                launch.kernel.compile(*launch.stand_ins(self._library.device))

    def _translate(self, graph: Graph) -> None:
        functions = {op.name.value: op for op in graph.module.body.operations}
        main, kernels = functions[graph.name], dict[str, Kernel]()
        arrays = dict(declared_strides(main, functions))
        self._slots = {value: slot for slot, value in enumerate(arrays)}
        self._spare = [None] * (len(arrays) - len(main.arguments))
        self._layouts = {
            array: _layout(array, strides)
            for array, strides in arrays.items()
            if isinstance(array.type, tile.ViewType)
        }
        for op in main.entry_block.operations:
            match op:
                case tile.BufferOp():
                    self._steps.append((self._allocation(op.array), []))
                case tile.FreeOp():
                    self._steps[-1][1].append(self._slots[op.array])
                case func.CallOp() if (name := op.callee.value) in graph.externals:
                    self._steps.append((self._call(graph.externals[name], op), []))
                case func.CallOp():
                    kernels[name] = kernels.get(name) or _kernel(functions[name])
                    self._steps.append((self._launch(kernels[name], op), []))
                case func.ReturnOp():
                    self._results = [*map(self._reader, op.operands)]
        del self._slots, self._layouts

    def _reader(self, value: ir.Value) -> Callable[[Slots], Any]:
        op = value.owner
        if isinstance(op, arith.ConstantOp):
            number = constant_value(value)
            return lambda _: number
        if not isinstance(op, tile.WindowOp):
            return itemgetter(self._slots[value])
        if (window := _window(op)) == (self._layouts[op.array], 0):
            return itemgetter(self._slots[op.array])
        view, slot = self._library.viewer(*window), self._slots[op.array]
        return lambda slots: view(slots[slot])

    def _allocation(self, array: ir.Value) -> Callable[[Slots], None]:
        slot, allocate = self._slots[array], self._library.allocator(self._layouts[array])
        return lambda slots: slots.__setitem__(slot, allocate())

    def _launch(self, kernel: Kernel, op: func.CallOp) -> Callable[[Slots], None]:
        readers = [*map(self._reader, op.operands)]
        self.launches.append(Launch(kernel, tuple(map(_described, op.operands))))
        return lambda slots: kernel(*[read(slots) for read in readers])

    def _call(self, function: External, op: func.CallOp) -> Callable[[Slots], None]:
        readers = [*map(self._reader, op.operands)]
        layouts = [self._layouts[value] if _has_window(value) else None for value in op.results]
        conformers = [layout and self._library.conformer(layout) for layout in layouts]
        targets = list(zip(map(self._slots.__getitem__, op.results), conformers, strict=True))

        def call(slots: Slots) -> None:
            results = function(*[read(slots) for read in readers])
            for (slot, conform), result in zip(targets, results, strict=True):
                slots[slot] = conform(result) if conform else result

        return call

    def _compile_ahead(self) -> None:
        """Our passes take turns, while Triton compiles all that they have finished."""
        self._is_warm = True
        pool = ThreadPoolExecutor(MAX_WORKERS)
        try:
            for candidate in self._candidates(min(MAX_WORKERS, len(set(self.launches)))):
                pool.submit(contextvars.copy_context().run, candidate.compile)
        finally:
            pool.shutdown(wait=False)

    def _candidates(self, workers: int) -> Iterator[Candidate]:
        for launch in dict.fromkeys(self.launches):
            with suppress(Error):  # The launch will meet it again.
                call = launch.kernel._call(Passed(launch.stand_ins(self._library.device), ()))
                yield from tuner_for(call, launch.kernel._choices).foresee(workers)


def _kernel(function: func.FuncOp) -> Kernel:
    """Equal functions share a kernel, also between graphs."""
    module = ir.Module.create()
    copy = function.operation.clone(ir.InsertionPoint(module.body))
    copy.attributes["sym_name"] = copy.attributes[FAMILY]
    text, is_full = print_ir(module, locations=False), Choices().level == "full"
    if (kernel := _kernels.get((text, is_full))) is None:
        limit = None if is_full else QUICK_CANDIDATES if '"tile.dot"' in text else 1
        kernel = insert(
            _kernels, (text, is_full), Kernel(ModuleSource(module), max_candidates=limit)
        )
    return kernel


def _layout(array: ir.Value, strides: tuple[int, ...]) -> Layout:
    layout = Layout.packed(array.type.levels[0], array.type.dtype)
    return layout._replace(strides=strides or layout.strides)


def _has_window(value: ir.Value) -> bool:
    return any(isinstance(use.owner.opview, tile.WindowOp) for use in value.uses)


def _window(op: tile.WindowOp) -> tuple[Layout, int]:
    shape, strides = get_attribute(op, "shape"), from_attribute(op.strides)
    return Layout(shape, strides, op.view.type.dtype), op.offset.value


def _described(operand: ir.Value) -> tuple[Layout, int] | int | float:
    if isinstance(operand.owner, tile.WindowOp):
        return _window(operand.owner)
    number: int | None = constant_value(operand)
    return 1.0 if number is None else number
