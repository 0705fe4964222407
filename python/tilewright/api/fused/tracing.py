"""Tracing a Python function of arrays. Inside it, an array is a value of the builder."""

import copy
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, cast

import numpy as np

import tilewright.builder as build
from tilewright.api.fused import foreign
from tilewright.api.fused.inputs import Input, rebind_locals
from tilewright.api.fused.launches import Bound, Launch, stand_in
from tilewright.api.fused.surroundings import Surroundings
from tilewright.builder import Value, shapes
from tilewright.builder.casts import coerce
from tilewright.core import dtypes, guards
from tilewright.core.errors import Error, Span
from tilewright.core.guards import Example
from tilewright.core.indexing import IndexMap
from tilewright.core.layouts import Layout
from tilewright.core.lengths import Length
from tilewright.core.mlir import ir
from tilewright.core.overlap import overlap
from tilewright.core.sources import ArraySpec, Dependency, constant_key
from tilewright.core.symbolic import product
from tilewright.frontend.graphs import arrays
from tilewright.frontend.graphs.aliases import Aliases
from tilewright.frontend.graphs.building import Graph
from tilewright.frontend.graphs.lifting import Lifted
from tilewright.ir import rewriting, tile
from tilewright.runtime.frameworks import loaded, pytorch
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import describe, is_array, layout_of
from tilewright.runtime.passed import Passed

_REBIND = "make a new array, as in `x = x + y`"
_REACHED_TWICE = "reach it only through the argument"
_NUMBERS = {"bool": bool, "float": float}

Aliasing = Callable[[Any, Any], bool]
"""Whether two tensors have one storage."""


class Joining(Enum):
    """Which kernels give their ops to the graph, where they can."""

    ALL = auto()
    DERIVED = auto()
    """Those that would get the same gradient there."""
    NONE = auto()


class FunctionGraph(Graph):
    """Gives the builder's values the meaning of arrays, which kernels can take."""

    matmul, gather = staticmethod(arrays.matmul), staticmethod(arrays.gather)

    def __init__(
        self,
        name: str,
        locate: Callable[[], Sequence[Span]],
        example: Example,
        surroundings: Surroundings,
        joining: Joining,
    ) -> None:
        super().__init__(name, locate, example)
        self._joining, self._had_gradients = joining, pytorch.records_gradients()
        self.lost_gradient: Error | None = None
        """Why the gradient of its program would not be that of the function."""
        self._given = iter(example.inputs)
        """The shape and then the strides of each array among the arguments."""
        self.arrays, self.surroundings = self, surroundings
        self.captures: list[Input] = []
        """The arrays that the function did not get as arguments. The graph takes them last."""
        self.dependencies: dict[Dependency, None] = {}
        self.effect: str | None = None
        """Why the trace can serve only one call."""
        self.refresh: Callable[[], bool] | None = None
        """Computes again what PyTorch made of captured tensors. False if the trace is stale."""
        self.like: Any = None
        self._caller = sys._getframe(1)
        self._aliases = Aliases()
        self._inputs: dict[Value, Input] = {}
        self._captured: dict[int, Value] = {}
        self._bound: dict[Hashable, Bound] = {}
        self._floats: dict[Value, float] = {}
        self._indices: list[ir.Value] = []
        self._overwritten: list[tuple[ir.Value, Sequence[Span]]] = []

    @property
    def captured(self) -> list[Any]:
        return [given.array for given in self.captures]

    @property
    def _array_type(self) -> type | None:
        if pytorch.is_tensor(self.like):
            return cast(type, loaded.torch.Tensor)
        return None if self.like is None else type(self.like)

    @property
    def written(self) -> set[int]:
        """The positions of the graph's arguments that it changes."""
        return {given.argument.arg_number for given in self._inputs.values() if given.is_written}

    def portable(self) -> set[int]:
        """The positions of the arguments that may be on the host, while others are on a GPU.

        As in PyTorch, those are what indices are made of, and tensors of rank 0.
        """
        sources, pending = set[ir.Value](), list(self._indices)
        while pending:
            if (value := pending.pop()) not in sources:
                sources.add(value)
                pending += getattr(value.owner, "operands", ())
        return {
            given.argument.arg_number
            for value, given in self._inputs.items()
            if (given.argument in sources or not value.ndim)
            and not (given.is_written or given.argument in self.results)
        }

    def input(self, name: str, given: Any) -> Value:
        """An argument, which is an array or a float."""
        if isinstance(given, float):
            self._floats[number := build.scalar(name, dtypes.float64, weak=True)] = given
            return number
        others = (x for x in self.surroundings.objects.values() if isinstance(x, np.ndarray))
        is_shared = type(given) is np.ndarray and any(np.may_share_memory(given, x) for x in others)
        layout = layout_of(given)
        shape, strides = (tuple(islice(self._given, len(layout.shape))) for _ in range(2))
        layout = Layout(tuple(map(guards.extent, shape)), strides, layout.dtype)
        return self._enter(name, given, layout, may_change=is_shared)

    def capture(self, array: object) -> Value:
        self._settle(id(array))
        if id(array) not in self._captured:
            name = f"captured {len(self.captures)}"
            value = self._enter(name, array, layout_of(array), may_change=True)
            self.captures.append(self._inputs[value])
            self._captured[id(array)] = value
        return self._captured[id(array)]

    def finish(self, outputs: Sequence[Value]) -> None:
        """Return `outputs`, and bring the arguments that the function has written up to date."""
        for key in list(self._captured):
            self._settle(key)
        if any(given.has_changed() for given in self._inputs.values()):
            raise Error(
                "the function changes an argument under another name", remedy=_REACHED_TWICE
            )
        self.results = [self._result(value) for value in outputs]
        for value, given in self._inputs.items():
            if given.is_written and not self._is_in(given.argument, value):
                self._arguments[given.argument.arg_number][tile.UPDATED] = None
                self.store(given.argument, value)
        for old, spans in self._overwritten:
            if rewriting.is_used(old):
                message = "this overwrites an array whose old contents are used afterwards"
                raise Error(message, remedy="write to another array", spans=spans)

    def note_effect(self, reason: str) -> None:
        self.effect = self.effect or reason

    def depend_on_call(self, function: Callable[[], object]) -> None:
        self.dependencies[Dependency.on("call", function)] = None

    def before_change(self, tensor: Any, are_aliases: Aliasing) -> None:
        """PyTorch is about to write `tensor`, and the graph has yet to run."""
        for key, value in list(self._captured.items()):
            if _share_memory(self._inputs[value].array, tensor, are_aliases):
                self._inputs[self._captured.pop(key)].keep_old_contents()
        if any(_share_memory(given.array, tensor, are_aliases) for given in self._inputs.values()):
            raise Error("this changes an argument under another name", remedy=_REACHED_TWICE)

    def check_current(self, tensor: Any, are_aliases: Aliasing) -> None:
        """PyTorch reads `tensor`, and would not see what the graph is to write there."""
        for given in self._inputs.values():
            if given.is_written and _share_memory(given.array, tensor, are_aliases):
                message = "this reads a tensor that the function has written under another name"
                raise Error(message, remedy="read it through the name that was written")

    def class_of(self, value: Value) -> type:
        """What `isinstance` takes `value` for, besides what it is."""
        return self._stands_for(value) if foreign.is_type_test(sys._getframe(2)) else Value

    def check_attribute(self, value: Value, name: str) -> None:
        """`hasattr(x, "is_cuda")` must not be false merely because `x` is traced."""
        is_asked = not name.startswith("_") and foreign.is_users(sys._getframe(2))
        if is_asked and hasattr(self._stands_for(value), name):
            raise foreign.no_attribute(name)

    def check_key(self, value: Value) -> None:
        """A lookup in a dict or a set would miss, whatever the number is."""
        if foreign.is_users(sys._getframe(2)):
            message = "a dict or a set cannot look up a number that is known only at run time"
            raise Error(message, remedy="look it up before the call, and pass what you find")

    def shown(self, value: Value) -> float | None:
        """The number to put in the user's text in place of `value`, if it stands for one."""
        if not (value.is_weak and foreign.is_users(sys._getframe(2))):
            return None
        if value.number is not None:
            return value.number
        if value not in self._floats:
            message = "a number that the function computes is known only at run time"
            raise Error(message, remedy="return it, and format it after the call")
        self.note_effect("it puts a float in a text")
        return self._floats[value]

    def _stands_for(self, value: Value) -> type:
        if value.is_weak:
            return _NUMBERS.get(value.dtype.kind, int)
        given = self._inputs.get(value)
        is_real = given and not isinstance(given.array, ArraySpec)
        return type(given.array) if given and is_real else self._array_type or Value

    def protocol(self, name: str) -> Callable[..., Any] | None:
        if name == "__torch_function__":
            return foreign.torch_function
        # Other libraries leave an operator to us only if there is no such method.
        return foreign.array_ufunc if self._array_type in (None, np.ndarray) else None

    def derived(self, result: Value, op: ir.OpView, operands: Sequence[Value]) -> None:
        self._check_mode()
        if isinstance(op, tile.VIEWS):
            self._aliases.add(result, operands[0], op)

    def subscript(self, value: Value, key: object) -> Value:
        result = arrays.subscript(value, entries := arrays.traced_key(key))
        self._indices += [e.handle for e in entries if isinstance(e, Value) and not e.is_weak]
        is_scalar = not result.ndim and not any(entry is ... for entry in entries)
        return copy.copy(result) if is_scalar and self._array_type is np.ndarray else result

    def concatenate(self, pieces: Sequence[Value], axis: int) -> Value:
        return copy.copy(arrays.concatenate(pieces, axis))

    def assign(self, target: Value, key: object, contents: object) -> None:
        """`target[key] = contents`."""
        view = arrays.subscript(target, arrays.traced_key(key))
        if self._aliases.base_of(view) is not self._aliases.base_of(target) or target.is_weak:
            remedy = "choose with tl.where, or use ein.set_at"
            raise Error("only integers and slices can index an assignment", remedy=remedy)
        if not (isinstance(contents, Value) and self._aliases.are_same(view, contents)):
            self._overwrite(view, shapes.broadcast_to(coerce(contents, view.dtype), view.sizes))

    def launch(self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A call of a kernel. Its ops join the graph, or else it stays a launch of its own."""
        passed = Passed.of(args, kwargs)
        passed = passed.replaced([self._as_argument(value) for value in passed.values])
        stand_ins = passed.replaced([*map(stand_in, passed.values)])
        if (key := (kernel, constant_key(tuple(stand_ins)))) not in self._bound:
            self._bound[key] = Bound(kernel, stand_ins)
        call, lifted = (bound := self._bound[key]).call, self._lifted(bound)
        self._check_mode()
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
        outputs = lifted(arguments) if lifted else self._launch_apart(kernel, passed, bound)
        for index, value in outputs.items():
            if slots[index] is None:
                arguments[index] = copy.copy(value)
            else:
                self._overwrite(arguments[index], value)
        return call.binding.select(dict(enumerate(arguments)))

    def update(self, target: Value, contents: Value) -> Value:
        """An augmented assignment, which keeps the array's shape and type."""
        if contents.shape != target.shape or contents.dtype.is_float > target.dtype.is_float:
            raise Error(f"{target} cannot be updated in place with {contents}", remedy=_REBIND)
        self._overwrite(target, contents.to(target.dtype))
        return target

    def lose_gradient(self, message: str, remedy: str) -> None:
        self.lost_gradient = self.lost_gradient or Error(
            message, remedy=remedy, spans=self.locate()
        )

    def _check_mode(self) -> None:
        if self._had_gradients and not pytorch.records_gradients():
            message = "a fused function cannot turn gradients off for a part of itself"
            self.lose_gradient(message, "use tl.stop_gradient")

    def _lifted(self, bound: Bound) -> Lifted | None:
        is_own = bound.has_own_gradient
        if self._joining is Joining.NONE or (is_own and self._joining is Joining.DERIVED):
            return None
        self.dependencies[Dependency.on("attribute", bound.kernel, "_backward")] = None
        if is_own and bound.lifted:
            message = "a tensor that the function makes by itself requires a gradient"
            self.lose_gradient(message, "pass it as an argument")
        return bound.lifted

    def _enter(self, name: str, array: Any, layout: Layout, *, may_change: bool) -> Value:
        value = self.load(argument := self.argument(name, layout))
        self._inputs[value] = Input(array, argument, may_change=may_change)
        self._aliases.strides[value] = layout.strides
        if self.like is None and not isinstance(array, ArraySpec):
            self.like = array
        return value

    def _settle(self, key: int) -> None:
        """A captured array that Python has changed since is another array from now on."""
        if key in self._captured and self._inputs[self._captured[key]].has_changed():
            self._inputs[self._captured.pop(key)].keep_old_contents()

    def _result(self, value: Value) -> ir.Value:
        if value in self._inputs:
            return self._inputs[value].argument
        return self._readable(value) if value.is_weak else self.stored(value)

    def _is_in(self, array: ir.Value, value: Value) -> bool:
        key = value.handle, value.dtype
        return key in self._in_memory and bool(self._in_memory[key] == array)

    def _as_argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return value.number if value.is_weak and value.number is not None else value
        return self.capture(value) if is_array(value) else value

    def _launch_apart(self, kernel: Kernel, passed: Passed, bound: Bound) -> dict[int, Value]:
        call = bound.call
        slots = [argument.slot for argument in call.binding.arguments]
        written = {slots[index]: index for index in call.written if slots[index] is not None}
        traced = {
            slot: build.as_value(value)
            for slot, value in enumerate(passed.values)
            if isinstance(value, Value | Length)
        }
        targets = {traced[slot] for slot in written if slot is not None}
        places = {
            v: self._writable(v) if v in targets else self._readable(v) for v in traced.values()
        }
        returned = call.binding.results
        indices = [returned] if isinstance(returned, int) else list(returned or ())
        made = [index for index in indices if slots[index] is None]
        are_floats = tuple((slot, v.is_weak and v.dtype.is_float) for slot, v in traced.items())
        constants = [None if slot in traced else v for slot, v in enumerate(passed.values)]
        kept = tuple(map(indices.index, made))
        run = Launch(kernel, passed.replaced(constants), are_floats, kept)
        layouts = [*map(bound.layout, made)]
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
        is_argument = isinstance(value.handle.owner, ir.Block | tile.ExtentOp)
        return value.handle if is_argument else self.stored(value.to(value.dtype))

    def _writable(self, value: Value) -> ir.Value:
        """An array with the contents of `value` that nothing else will read."""
        given = self._inputs.get(value)
        if (
            given
            and self._is_in(given.argument, value)
            and not rewriting.is_used(value.handle)
            and _is_only_loaded_whole(given.argument)
        ):
            self._overwritten.append((value.handle, self.locate()))
            return given.argument
        return self.stored(
            arrays.restride(value, IndexMap.restriding(value.sizes, product(value.sizes)))
        )

    def _overwrite(self, target: Value, contents: Value) -> None:
        base = self._aliases.base_of(target)
        if self._aliases.is_stretched(target):
            if base in self._inputs:
                raise Error("a broadcast of an argument cannot be written", remedy=_REBIND)
            self._aliases.detach_stretched(target)
        if (given := self._inputs.get(base)) and not given.is_written:
            given.is_written = True
            if given in self.captures:  # Its own library would go on reading the old contents.
                self.surroundings.lend(given.array, base)
                rebind_locals(given.array, base, self._caller)
        self._aliases.write(target, contents)


def _share_memory(array: Any, tensor: Any, are_aliases: Aliasing) -> bool:
    is_alias = pytorch.is_tensor(array) and are_aliases(array, tensor)
    return is_alias and overlap(describe(array), describe(tensor))


def _is_only_loaded_whole(array: ir.Value) -> bool:
    """Whether no gather reads `array`. A kernel might do so long after the place of the op."""
    return all(use.owner.name != "tile.load" or len(use.owner.operands) == 1 for use in array.uses)
