"""`tw.fuse`: a Python function of arrays, run as few kernels."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tilewright._builder import Value
from tilewright._builder.tracing import array_rules
from tilewright._core import places
from tilewright._core.errors import Error, placed
from tilewright._core.sources import ArraySpec, Dependency, constant_key
from tilewright._frontend.bodies import spellings
from tilewright._frontend.bodies.dependencies import Dependencies, home, is_constant
from tilewright._frontend.bodies.objects import parts, reachable
from tilewright._fusion.libraries import Library, describe, is_array, quick_signer, signature_of
from tilewright._fusion.programs import Program
from tilewright._fusion.tracing import FunctionGraph
from tilewright._runtime import pytorch
from tilewright._runtime.arrays import Array, unwrap
from tilewright._runtime.naming import pickled_name
from tilewright._runtime.overlap import overlap
from tilewright._runtime.ragged import as_jagged, is_jagged
from tilewright._runtime.reporting import for_the_user
from tilewright._runtime.traces import insert

_NOT_FOR_TRACED_ARRAYS = (
    "this cannot take the traced arrays of a fused function",
    "compute with tilewright.language, tilewright.ein or tilewright.ops",
)


@dataclass(frozen=True)
class _Trace:
    program: Program
    result: Any
    """What the function returned, with a `_Output` for each array."""
    captured: Sequence[Any]
    captured_signatures: Sequence[Hashable]
    written: set[int]
    dependencies: Sequence[Dependency]

    def is_current(self) -> bool:
        is_alike = [*map(signature_of, self.captured)] == self.captured_signatures
        return is_alike and all(map(Dependency.holds, self.dependencies))


class _Output:
    pass


class Fused:
    """A function that is traced once for each set of shapes, strides, dtypes and constants."""

    def __init__(self, function: Callable[..., Any], *, merge: bool = True) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._merge = function, merge
        self._name = getattr(function, "__name__", "function").strip("<>") or "function"
        self._traces: dict[Hashable, _Trace] = {}

    def __repr__(self) -> str:
        return f"<fused function {self._name}>"

    def __reduce__(self) -> str:
        return pickled_name(self)

    def __copy__(self) -> "Fused":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fused":
        """A copy of a model shares a fused function, but a fused method must see the copy."""
        function = copy.deepcopy(self._function, memo)
        return self if function is self._function else Fused(function, merge=self._merge)

    def __get__(self, instance: object, _: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @functools.cached_property
    def unfused(self) -> "Fused":
        """The same function with a kernel for each operation, for debugging."""
        return Fused(self._function, merge=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """With `graph=True`, run nothing, and return the kernels and their calls as text.

        A function that has a parameter named `graph` gets that keyword itself.
        """
        return pytorch.uncompiled(Fused._call)(self, args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with for_the_user():
            wants_text = False
            if "graph" in kwargs and "graph" not in self._signature().parameters:
                wants_text = kwargs.pop("graph")
            if isinstance(outer := array_rules(), FunctionGraph) and not wants_text:
                return self._run_in(outer, args, kwargs)
            inputs: list[Any] = []
            key = _flatten(args, inputs), _flatten(kwargs, inputs) if kwargs else None
            trace = self._traces.get(key)
            if trace is None or not trace.is_current():
                trace = insert(self._traces, key, self._trace(args, kwargs, inputs))
            if wants_text:
                return trace.program.text
            inputs += trace.captured
            _check(inputs, trace.written)
            if trace.written:
                pytorch.mark_written(inputs[index] for index in trace.written)
            outputs = iter(trace.program(inputs))
            if trace.result is _Output:
                return unwrap(next(outputs))
            return _map(lambda x: unwrap(next(outputs)) if x is _Output else x, trace.result)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: list[Any]) -> _Trace:
        outputs: list[Value] = []
        names = (f"arg{number}" for number in count())

        def enter(leaf: Any) -> Any:
            return graph.input(next(names), leaf) if _is_input(leaf) else leaf

        def leave(leaf: Any) -> Any:
            leaf = graph.capture(leaf) if is_array(leaf) else leaf
            if not isinstance(leaf, Value):
                _expect_no_traced_arrays(leaf)
                return leaf
            if leaf.is_weak and leaf.number is not None:
                return leaf.number
            outputs.append(leaf)
            return _Output

        locate = functools.partial(places.of_stack, places.users_frame())
        with FunctionGraph(self._name, locate) as graph:
            result = _map(leave, self._run_in(graph, *_map(enter, (args, kwargs))))
            graph.finish(outputs)
        library = Library.of([*filter(is_array, inputs), *graph.captured])
        program = Program(graph, library, merge=self._merge)
        captured = graph.captured, [*map(signature_of, graph.captured)]
        return _Trace(program, result, *captured, graph.written, [*graph.dependencies])

    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self._function)
        except ValueError:
            remedy = "write a function over arrays with operators and tilewright.language"
            raise Error(f"cannot trace {self._name}, a native function", remedy=remedy) from None

    def _run_in(self, graph: FunctionGraph, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        signature = self._signature()
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Error(
                f"{self._name}: {error}", remedy=f"call it as {self._name}{signature}"
            ) from None
        try:
            result = self._function(*args, **kwargs)
        except Error as error:
            raise placed(error, places.of_traceback(error.__traceback__)) from None
        except (AttributeError, TypeError) as error:
            if (explained := _explained(error)) is None:
                raise
            raise explained from None
        outside = _Surroundings(self._function)
        _map(outside.read_whole, [args, kwargs])
        graph.dependencies |= dict.fromkeys(outside)
        return result


class _Surroundings(Dependencies):
    """What a function may read besides its arguments. It does not look into installed libraries."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.read_whole(function)

    def read_whole(self, value: object) -> None:
        self.read_opaque(self.watch(value))

    def watch(self, value: Any) -> Any:
        is_library = home(value).partition(".")[0] == "tilewright"
        is_library |= isinstance(value, FunctionType) and self.is_third_party(value)
        return value if is_library else super().watch(value)


def fuse(function: Callable[..., Any]) -> Fused:
    """Trace `function`, which computes on arrays, and run it as few kernels.

    Inside it, arrays take Python's operators, indexing, the functions of `tilewright.language`
    and `tilewright.ein`, kernels and other fused functions. Arguments and results may be nested in
    tuples, lists and dicts. Floats are run-time values, and any other argument is a constant.
    """
    with for_the_user():
        if not callable(function):
            raise Error(f"tw.fuse takes a function, not {type(function).__name__}")
    return Fused(function)


def _explained(error: Exception) -> Error | None:
    """Python's complaint in our words, if it is that a traced array was taken for a real one."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Value):
        message = f"a traced array has no attribute `{error.name}`"
        remedy = spellings.ATTRIBUTES.get(str(error.name))
    elif remedy := spellings.for_keyword(error):
        message = str(error)
    elif re.search(r"\bValue\b", str(error)):
        message, remedy = _NOT_FOR_TRACED_ARRAYS
    else:
        return None
    spans = places.of_traceback(error.__traceback__)
    own = [span for span in spans if not Path(span.file).is_relative_to(np.__path__[0])]
    if len(own) < len(spans):  # As `np.sum` does, it called a method of ours in NumPy's way.
        message, remedy = _NOT_FOR_TRACED_ARRAYS
    return Error(message, remedy=remedy, spans=own)


def _is_input(leaf: object) -> bool:
    return isinstance(leaf, float) or is_array(leaf)


def _expect_no_traced_arrays(result: object) -> None:
    held = reachable([result], lambda value: () if is_constant(value) else parts(value))
    if any(isinstance(value, Value) for value in held.values()):
        message = f"a fused function cannot return arrays in a {type(result).__name__}"
        raise Error(message, remedy="use a tuple, a named tuple, a list or a dict")


def _flatten(tree: Any, inputs: list[Any]) -> Any:
    """Collect the arrays and floats, and give a key for all the rest."""
    if (sign := quick_signer(tree.__class__)) and not getattr(tree, "is_nested", False):
        inputs.append(tree)
        return sign(tree)
    if isinstance(tree, tuple | list):
        return type(tree), *[_flatten(item, inputs) for item in tree]
    if isinstance(tree, dict):
        return type(tree), *[(key, _flatten(item, inputs)) for key, item in tree.items()]
    if is_jagged(tree):
        array = as_jagged(tree)
        array._check_on_host()
        return type(tree), array.dim, _flatten((array.values, array.offsets, array.lengths), inputs)
    if not _is_input(tree):
        return constant_key(tree)
    inputs.append(tree)
    return float if isinstance(tree, float) else signature_of(tree)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map(function, item) for key, item in tree.items()}
    if is_jagged(tree):
        array = as_jagged(tree)
        values, offsets, lengths = _map(function, (array.values, array.offsets, array.lengths))
        return array._trusted(values, offsets, lengths, array.dim)
    if not isinstance(tree, tuple | list):
        return function(tree)
    items = [_map(function, item) for item in tree]
    return getattr(type(tree), "_make", type(tree))(items)


def _check(inputs: Sequence[Any], written: set[int]) -> None:
    for value in inputs:
        if isinstance(value, ArraySpec):
            raise Error("a spec has no data to run on", remedy="pass graph=True")
        if getattr(value, "requires_grad", False) and pytorch.wants_gradient(value):
            raise Error(
                "a fused function has no gradient, but a tensor requires one",
                remedy='use torch.no_grad(), or torch.compile(backend="tilewright")',
            )
    for index in written:
        if any(overlap(describe(inputs[index]), other) for other in _others(inputs, index)):
            message = "the function writes an array that overlaps another of its arguments"
            raise Error(message, remedy="pass a copy of one of them")


def _others(inputs: Sequence[Any], index: int) -> Iterator[Array]:
    return (describe(value) for n, value in enumerate(inputs) if n != index and is_array(value))
