"""Tracing a Python function of arrays. Inside it, an array is a value of the builder."""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tilewright._builder as build
from tilewright._builder import Value
from tilewright._core import dtypes
from tilewright._core.dtypes import DType
from tilewright._core.errors import Error, Span
from tilewright._core.mlir import ir
from tilewright._core.sources import ArraySpec, Dependency
from tilewright._dialects.types import shape_of
from tilewright._fusion import arrays
from tilewright._fusion.graphs import Graph, Layout
from tilewright._fusion.libraries import is_array, layout_of
from tilewright._fusion.lifting import Lifted
from tilewright._fusion.routes import NotLiftable
from tilewright._passes import rewriting
from tilewright._passes.fuse.origins import VIEWS
from tilewright._runtime.calls import Call
from tilewright._runtime.choices import Choices
from tilewright._runtime.kernel import Kernel
from tilewright._runtime.passed import Passed
from tilewright._runtime.signature import ModuleSource

_REBIND = "make a new array, as in `x = x + y`"


class FunctionGraph(Graph):
    """Gives the builder's values the meaning of arrays, which kernels can take."""

    subscript, matmul = staticmethod(arrays.subscript), staticmethod(arrays.matmul)
    gather, concatenate = staticmethod(arrays.gather), staticmethod(arrays.concatenate)

    def __init__(self, name: str, locate: Callable[[], Sequence[Span]]) -> None:
        super().__init__(name, locate)
        self.arrays = self
        self.captured: list[Any] = []
        """The arrays that the function did not get as arguments. The graph takes them last."""
        self.dependencies: dict[Dependency, None] = {}
        self.written: set[int] = set()
        """The positions of the graph's arguments that it changes."""
        self._inputs: dict[Value, ir.Value] = {}
        self._outputs: set[Value] = set()
        """What kernels have written or allocated. These are arrays, whichever op defines them."""
        self._captures: dict[int, Value] = {}
        self._lifted: dict[Hashable, Lifted | None] = {}
        self._overwritten: list[tuple[ir.Value, Sequence[Span]]] = []

    def input(self, name: str, given: object) -> Value:
        """An argument, which is an array or a float."""
        if isinstance(given, float):
            return build.scalar(name, dtypes.float64, weak=True)
        value = self.load(array := self.argument(name, layout_of(given)))
        self._inputs[value] = array
        return value

    def capture(self, array: object) -> Value:
        if id(array) not in self._captures:
            self._captures[id(array)] = self.input(f"captured {len(self.captured)}", array)
            self.captured.append(array)
        return self._captures[id(array)]

    def finish(self, outputs: Sequence[Value]) -> None:
        """Return `outputs`, and bring the arguments that kernels have written up to date."""
        results = {
            v: self._inputs[v] if v in self._inputs else self.stored(v)
            for v in dict.fromkeys(outputs)
        }
        self.results = [results[value] for value in outputs]
        changed = [(v, a) for v, a in self._inputs.items() if a.arg_number in self.written]
        for source, array in [(self.in_memory(value), array) for value, array in changed]:
            if source != array:
                self.call(
                    "copy",
                    _copier(len(array.type.levels[0]), array.type.dtype),
                    [source, array],
                    [],
                )
        for old, spans in self._overwritten:
            if rewriting.is_used(old):
                message = "this overwrites an array whose old contents are used afterwards"
                raise Error(message, remedy="write to another array", spans=spans)

    def launch(self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A call of a kernel. Its ops join the graph, or else it stays a launch of its own."""
        passed = Passed.of(args, kwargs)
        passed = passed.replaced([self._as_argument(value) for value in passed.values])
        call = kernel._call(passed.replaced([*map(_stand_in, passed.values)]))
        self.dependencies |= dict.fromkeys(call.traced.dependencies)
        slots = [argument.slot for argument in call.binding.arguments]
        if any(isinstance(v, Value) and slot not in slots for slot, v in enumerate(passed.values)):
            raise Error(
                f"{call.kernel.signature.name} got a traced value for a compile-time one",
                remedy="a fused function takes floats at run time, so make this one a constant",
            )
        arguments = [
            checked if slot is None else passed.values[slot]
            for slot, checked in zip(slots, call.arguments, strict=True)
        ]
        lifted = self._lift(call) if kernel._choices == Choices() else None
        outputs = lifted(arguments) if lifted else self._launch_apart(kernel, passed, call)
        for index, value in outputs.items():
            if slots[index] is None:
                arguments[index] = value = copy.copy(value)
                self._outputs.add(value)
            else:
                self._overwrite(arguments[index], value)
        return call.binding.select(dict(enumerate(arguments)))

    def update(self, target: Value, contents: Value) -> Value:
        """An augmented assignment, which keeps the array's shape and type."""
        if contents.sizes != target.sizes or contents.dtype.is_float > target.dtype.is_float:
            raise Error(f"{target} cannot be updated in place with {contents}", remedy=_REBIND)
        if target not in self._outputs and target not in self._inputs:
            base = target.handle
            while _is_view(base):
                base = base.owner.source
            if base != target.handle and any(base == given.handle for given in self._inputs):
                raise Error("a view of an argument cannot be updated in place", remedy=_REBIND)
            self._outputs.add(target)
        self._overwrite(target, contents.to(target.dtype))
        return target

    def _as_argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return value.number if value.is_weak and value.number is not None else value
        return self.capture(value) if is_array(value) else value

    def _lift(self, call: Call) -> Lifted | None:
        if (key := (call.traced, *call.sizes.items())) not in self._lifted:
            try:
                self._lifted[key] = Lifted(call.traced.inlined.text, call.sizes)
            except NotLiftable:
                self._lifted[key] = None
        return self._lifted[key]

    def _launch_apart(self, kernel: Kernel, passed: Passed, call: Call) -> dict[int, Value]:
        slots = [argument.slot for argument in call.binding.arguments]
        written = {slots[index]: index for index in call.written if slots[index] is not None}
        traced = {slot: v for slot, v in enumerate(passed.values) if isinstance(v, Value)}
        targets = {traced[slot] for slot in written if slot is not None}
        places = {
            v: self._writable(v) if v in targets else self._readable(v) for v in traced.values()
        }
        returned = call.binding.results
        indices = [returned] if isinstance(returned, int) else list(returned or ())
        made = [index for index in indices if slots[index] is None]
        are_floats = {slot: value.is_weak for slot, value in traced.items()}
        constants = [None if slot in traced else v for slot, v in enumerate(passed.values)]

        def run(*operands: Any) -> list[Any]:
            values = list(constants)
            for (slot, is_float), operand in zip(are_floats.items(), operands, strict=True):
                values[slot] = float(operand) if is_float else operand
            results = Passed(values, keywords).to(kernel)
            results = results if isinstance(results, tuple) else (results,)
            return [results[indices.index(index)] for index in made]

        keywords = passed.keywords
        layouts = [Layout.packed(call.arrays[i].shape, call.arrays[i].dtype) for i in made]
        operands = [places[value] for value in traced.values()]
        outputs = dict(
            zip(made, self.call(call.kernel.signature.name, run, operands, layouts), strict=True)
        )
        outputs |= {
            index: places[traced[slot]] for slot, index in written.items() if slot is not None
        }
        return {index: self.load(array) for index, array in outputs.items()}

    def _readable(self, value: Value) -> ir.Value:
        if not value.is_weak:
            return self.in_memory(value)
        is_argument = isinstance(value.handle.owner, ir.Block)
        return value.handle if is_argument else self.stored(value.to(value.dtype))

    def _writable(self, value: Value) -> ir.Value:
        """An array with the contents of `value` that nothing else will read."""
        array = self._inputs.get(value)
        is_loaded = array is not None and self._in_memory.get((value.handle, value.dtype)) == array
        if is_loaded and not rewriting.is_used(value.handle) and _is_only_loaded_whole(array):
            self._overwritten.append((value.handle, self.locate()))
            return array
        return self.stored(arrays.restride(value, *Layout.packed(value.shape, value.dtype)[:2]))

    def _overwrite(self, target: Value, contents: Value) -> None:
        if target in self._inputs:
            self.written.add(self._inputs[target].arg_number)
        elif target not in self._outputs and _is_view(target.handle):
            raise Error(
                "a kernel cannot write to a view of an array in a fused function",
                remedy="pass the view to the function as an argument",
            )
        self._outputs.add(target)
        vars(target).update(vars(contents))  # Every name for the array now sees the write.


def _stand_in(value: Any) -> Any:
    """What a kernel's front end sees of an argument."""
    if not isinstance(value, Value):
        return value
    if value.is_weak and not value.dtype.is_float:
        raise Error("a kernel's integers and bools cannot depend on a fused function's floats")
    return 1.0 if value.is_weak else ArraySpec(value.shape, value.dtype)


def _is_view(handle: ir.Value) -> bool:
    """Whether a value shows another array. One that repeats a scalar does not."""
    op = handle.owner
    return isinstance(op, VIEWS) and bool(shape_of(op.source.type))


def _is_only_loaded_whole(array: ir.Value) -> bool:
    """Whether no gather reads `array`. A kernel might do so long after the place of the op."""
    return all(use.owner.name != "tile.load" or len(use.owner.operands) == 1 for use in array.uses)


@functools.cache
def _copier(rank: int, dtype: DType) -> Callable[..., list[Any]]:
    with build.Tracer("copy") as tracer:
        source = build.array("source", [None] * rank, dtype)
        build.array("target", source.sizes, dtype).store(source)
    kernel = Kernel(ModuleSource(tracer.module))
    return lambda source, target: kernel(source, target) or []
