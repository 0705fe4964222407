"""`tw.fuse`: a Python function of arrays, run as few kernels."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tilewright.api.fused.families import Family
from tilewright.api.fused.foreign import NOT_FOR_TRACED_ARRAYS, asks_for_exact_types, no_attribute
from tilewright.api.fused.recording import Recording, Trace
from tilewright.api.fused.reuse import Programs
from tilewright.api.fused.tracing import FunctionGraph, Joining
from tilewright.api.fused.trees import Flattened, map_tree
from tilewright.builder import Value
from tilewright.builder.tracing import array_rules
from tilewright.core import places
from tilewright.core.arrays import Array
from tilewright.core.errors import Error, placed
from tilewright.core.guards import Example
from tilewright.core.layouts import Layout
from tilewright.core.overlap import overlap
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import ArraySpec
from tilewright.core.tables import insert
from tilewright.frontend.bodies import spellings
from tilewright.frontend.bodies.source import nested_code
from tilewright.gradients.tapes import Tape
from tilewright.runtime import interchange
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.libraries import describe, is_array, layout_of, repeats
from tilewright.runtime.naming import pickled_name


class Fused:
    """A function that is traced for its first sizes, and again with names for those that vary."""

    def __init__(
        self, function: Callable[..., Any], *, merge: bool = True, joining: Joining = Joining.ALL
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._merge, self._joining = function, merge, joining
        self._name = getattr(function, "__name__", "function").strip("<>") or "function"
        self._traces: dict[Hashable, Trace] = {}
        self._families: dict[Hashable, Family] = {}
        self._programs = Programs(merge=merge)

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

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], tape: Tape | None = None) -> Any:
        with for_the_user():
            wants_text = False
            if "graph" in kwargs and "graph" not in self._signature().parameters:
                wants_text = kwargs.pop("graph")
            if isinstance(outer := array_rules(), FunctionGraph) and not wants_text:
                return self._run_in(outer, args, kwargs)
            arguments = Flattened(args, kwargs, self._takes_floats)
            if any(map(_is_repeating_variable, arguments.inputs)):
                args, kwargs = map_tree(_spread_out, (args, kwargs), {})
                arguments = Flattened(args, kwargs, self._takes_floats)
            trace = self._traces.get(arguments.key)
            if trace is None or not _serves(trace, arguments):
                family, layouts = self._family(args, kwargs)
                if (trace := family.find(layouts, partial(_serves, arguments=arguments))) is None:
                    run = None if wants_text else partial(_run, tape=tape)
                    return self._trace_and_run(arguments, (args, kwargs), family, layouts, run)
                insert(self._traces, arguments.key, trace)
            if wants_text:
                return trace.program.text
            return trace.finish(_run(trace, arguments, tape), arguments)

    def _family(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Family, list[Layout]]:
        arguments = Flattened(args, kwargs, self._takes_floats, signs_sizes=False)
        family = self._families.get(arguments.key) or insert(
            self._families, arguments.key, Family()
        )
        return family, [layout_of(x) for x in arguments.inputs if not isinstance(x, float)]

    def _trace_and_run(
        self,
        arguments: Flattened,
        call: Any,
        family: Family,
        layouts: Sequence[Layout],
        run: Callable[[Trace, Flattened], list[Any]] | None,
    ) -> Any:
        """Without `run`, give the program's text."""
        recordings: list[Recording] = []
        is_again, outputs = arguments.key in self._traces, None

        def record(example: Example) -> Trace:
            if recordings:
                recordings.pop().abandon()
            recordings.append(Recording(self._function, self._name, arguments, call))
            return recordings[0].trace(
                self._run_in, self._programs, example, self._joining, is_again=is_again
            )

        try:
            # `type(x.shape[0])` would tell a named size from an integer.
            trace = family.add(self._name, layouts, record, may_name=self._takes_floats)
            insert(self._traces, arguments.key, trace)
            if run is None:
                return trace.program.text
            outputs = run(trace, arguments)
        finally:
            if outputs is None and recordings:
                recordings[0].abandon()
        recordings[0].commit(outputs)
        return trace.finish(outputs, arguments)

    @functools.cached_property
    def _takes_floats(self) -> bool:
        """Whether floats are run-time values. `type(x)` would tell those from real ones."""
        if self._joining is Joining.NONE:
            return False  # A kernel may take one as a constant.
        function = getattr(self._function, "func", self._function)
        function = inspect.unwrap(getattr(function, "__func__", function))
        if not isinstance(function, FunctionType):
            function = type(function).__call__
        if not isinstance(function, FunctionType):
            return True
        named = inspect.getclosurevars(function)
        reached = (function, *named.nonlocals.values(), *named.globals.values())
        helpers = [x for x in reached if getattr(x, "__globals__", None) is function.__globals__]
        codes = (code for helper in helpers for code in nested_code(helper.__code__))
        return not any(map(asks_for_exact_types, codes))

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
        graph.surroundings.read_whole(self._function)
        try:
            return self._function(*args, **kwargs)
        except Error as error:
            raise placed(error, places.of_traceback(error.__traceback__)) from None
        except (AttributeError, TypeError) as error:
            if (explained := _explained(error)) is None:
                raise
            raise explained from None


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
        missing = no_attribute(str(error.name))
        message, remedy = missing.message, missing.remedy
    elif remedy := spellings.for_keyword(error):
        message = str(error)
    elif re.search(r"\bValue\b", str(error)):
        message, remedy = NOT_FOR_TRACED_ARRAYS
    else:
        return None
    spans = places.of_traceback(error.__traceback__)
    own = [span for span in spans if not Path(span.file).is_relative_to(np.__path__[0])]
    if len(own) < len(spans):  # As `np.sum` does, it called a method of ours in NumPy's way.
        message, remedy = NOT_FOR_TRACED_ARRAYS
    return Error(message, remedy=remedy, spans=own)


def _serves(trace: Trace, arguments: Flattened) -> bool:
    inputs = *arguments.inputs, *trace.captured
    is_lacking = trace.lost_gradient is not None and any(map(pytorch.wants_gradient, inputs))
    return not is_lacking and trace.is_current()


def _is_repeating_variable(value: Any) -> bool:
    """Its gradient, which differs for each element, could not lie in memory as it does."""
    is_wanted = getattr(value, "requires_grad", False) and pytorch.wants_gradient(value)
    return is_wanted and not value.is_contiguous() and repeats(layout_of(value))


def _spread_out(leaf: Any) -> Any:
    return leaf.contiguous() if _is_repeating_variable(leaf) else leaf


def _run(trace: Trace, arguments: Flattened, tape: Tape | None) -> list[Any]:
    inputs = [*arguments.inputs, *trace.captured, *trace.numbers]
    if trace.transformer and not tape:
        return trace.transformer.run_program(trace.program, inputs, trace.lost_gradient)
    _check(inputs, trace.written)
    wanted = [x for x in inputs if getattr(x, "requires_grad", False) and pytorch.wants_gradient(x)]
    if trace.lost_gradient and (tape or wanted):
        raise copy.copy(trace.lost_gradient)
    for index, upload in trace.uploads.items():
        given = inputs[index]
        is_wanted = any(given is x for x in wanted)
        inputs[index] = given.to(trace.program.library.place) if is_wanted else upload(given)  # type: ignore[attr-defined]
    if wanted and not tape:
        from tilewright.autograd import programs

        return programs.call(trace.program, inputs, trace.written)
    if trace.written:
        interchange.mark_written([inputs[index] for index in trace.written])
    if tape is None:
        return trace.program(inputs)
    with pytorch.without_gradients():
        return tape.run(trace.program, inputs, trace.written)


def _check(inputs: Sequence[Any], written: set[int]) -> None:
    if any(isinstance(value, ArraySpec) for value in inputs):
        raise Error("a spec has no data to run on", remedy="pass graph=True")
    for index in written:
        if any(overlap(describe(inputs[index]), other) for other in _others(inputs, index)):
            message = "the function writes an array that overlaps another of its arguments"
            raise Error(message, remedy="pass a copy of one of them")


def _others(inputs: Sequence[Any], index: int) -> Iterator[Array]:
    return (describe(value) for n, value in enumerate(inputs) if n != index and is_array(value))
