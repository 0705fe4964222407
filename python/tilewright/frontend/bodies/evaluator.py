"""Calls, and the attempts that make a trace."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import tilewright.language as tl
from tilewright.builder import UNSET, Place, SizeMismatch, TooLongError, Tracer, helper
from tilewright.core.errors import Error, Span, placed
from tilewright.core.sources import Trace
from tilewright.frontend.bodies import natives
from tilewright.frontend.bodies.dependencies import home, is_library, is_ours
from tilewright.frontend.bodies.frames import (
    RESULT,
    Closure,
    Conventions,
    Evaluation,
    Frame,
    Lessons,
    Origins,
    StartOver,
    for_caller,
    holds_runtime,
    initial_variables,
)
from tilewright.frontend.bodies.functions import definition_of, unsupported
from tilewright.frontend.bodies.operators import loaded
from tilewright.frontend.bodies.statements import execute

_REPORTERS = print, tl.device_print, tl.static_print, tl.device_assert, tl.static_assert


def trace(
    name: str,
    build: Callable[["Evaluator"], None],
    conventions: Conventions,
    place: Span,
) -> Trace:
    """The kernel that `build` makes with the builder, and with `Evaluator.call` for Python bodies.

    `build` may be called several times. What it makes outside any body is located at `place`.
    """
    lessons, previous = Lessons(), None
    while True:
        evaluator = Evaluator(conventions, lessons, place)
        try:
            with Tracer(name, locate=evaluator.spans, invoke=evaluator.invoke) as tracer:
                build(evaluator)
            return Trace(tracer.module, list(evaluator.dependencies))
        except StartOver:
            continue
        except SizeMismatch:
            raise
        except Error as error:
            if isinstance(error, TooLongError):
                raise previous or error from None
            suspects = evaluator.suspects
            if not (untried := [loop for loop in suspects if loop not in lessons.unrolled]):
                raise
            lessons.unrolled.add(min(untried, key=suspects.__getitem__))
            previous = error
        finally:
            evaluator.is_over = True


class Evaluator(Evaluation):
    """Evaluates the user's functions from their text, and lets Python call all others."""

    def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(function, args, kwargs)

    def call(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        origins: Origins | None = None,
    ) -> Any:
        if not self.frames:
            self.dependencies.body = self.dependencies.watch(function)
        if isinstance(function, partial):
            args, kwargs = [*function.args, *args], {**function.keywords, **kwargs}
            return self.call(function.func, args, kwargs, origins)
        if home(function) == "triton.runtime.jit" and hasattr(function, "fn"):  # A `@triton.jit`.
            return self.call(function.fn, args, kwargs, origins)
        if isinstance(function, MethodType) and _is_written_in_python(function.__func__):
            return self.call(function.__func__, [function.__self__, *args], kwargs, origins)
        if _is_written_in_python(type(function).__call__):
            method = self.dependencies.read_attribute(function, "__call__")
            return self.call(method, args, kwargs, origins)
        if _is_written_in_python(function):
            function = self._closure(function, holds_runtime((args, kwargs)) or not self.frames)
        if not isinstance(function, Closure):
            return self._call_native(function, args, kwargs)
        if not self.frames:
            return self._enter(function, args, kwargs, {})
        self.count_call(function.definition)
        with helper(function.definition.name):
            return self._enter(function, args, kwargs, origins or {})

    def _closure(self, function: FunctionType, must_be_evaluated: bool) -> Closure | FunctionType:
        """`function` itself if we cannot evaluate it, and Python can run it instead."""
        try:
            definition = definition_of(function)
        except Error:
            if must_be_evaluated:
                raise
            return function
        if definition.unsupported_nodes and not must_be_evaluated:
            return function
        self.dependencies.read_function(function)
        signature = definition.signature(function.__defaults__ or (), function.__kwdefaults__ or {})
        return Closure(self, definition, signature, function)

    def _enter(
        self, closure: Closure, args: Sequence[Any], kwargs: Mapping[str, Any], origins: Origins
    ) -> Any:
        definition = closure.definition
        try:
            bound = closure.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Error(f"cannot call `{definition.name}`: {error}") from None
        bound.apply_defaults()
        frame = Frame(
            closure, initial_variables() | bound.arguments, definition.locals, closure.parent
        )
        rebound: dict[str, str] = {}
        if self.conventions.assignments_store:
            frame.outputs = frozenset(
                name for name, value in bound.arguments.items() if isinstance(value, Place)
            )
            rebound = _rebound_variables(frame, len(args), origins)
            frame.variables |= {for_caller(name): bound.arguments[name] for name in rebound}
        else:
            frame.variables |= {name: loaded(value) for name, value in bound.arguments.items()}
        self.frames.append(frame)
        try:
            for node in definition.unsupported_nodes:
                if isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal):
                    frame.node = node  # These change the function's meaning without being run.
                    raise placed(unsupported(node), self.spans())
            execute(definition.body, frame)
        finally:
            self.frames.pop()
        for name, variable in rebound.items():
            if (value := frame.variables[for_caller(name)]) is not bound.arguments[name]:
                self.frames[-1].write(variable, value)
        return None if frame.variables[RESULT] is UNSET else frame.variables[RESULT]

    def _call_native(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        owner = getattr(function, "__self__", None)
        self.prints_or_asserts |= function in _REPORTERS
        if function is tl.dot:
            self.conventions.check_dot(*[*args, None, None][:2])
        if home(function) == "tilewright.runtime.kernel":
            raise Error("a kernel cannot call another kernel", remedy="call its body as a helper")
        if is_ours(function) or is_ours(owner):
            return self.conventions.call(function, args, kwargs)
        if function in (getattr, hasattr):
            with suppress(AttributeError):
                self.dependencies.read_attribute(*args[:2])
            return function(*args)
        if self.dependencies.is_volatile(function, (*args, *kwargs.values())):
            raise Error(
                f"`{function.__name__}` would run only once, while the kernel is compiled",
                remedy="pass its result as an argument; `tl.rand` draws numbers in a kernel",
            )
        if isinstance(owner, ContextVar) and function.__name__ == "get":
            return self.dependencies.read_computed(partial(function, *args))
        for value in (function, owner, *args, *kwargs.values()):
            self.dependencies.read_opaque(value)
            if isinstance(value, Iterator) or (value is owner and natives.mutates(function)):
                self.expect_mutable(value)
        function, args = natives.resolve(function, args, kwargs)
        if function in natives.KEEP_VIEWS:
            return function(*args, **kwargs)
        keywords = {name: self._for_python(value) for name, value in kwargs.items()}
        return function(*map(self._for_python, args), **keywords)

    def _for_python(self, value: Any) -> Any:
        """An argument of native code, which may keep it or call it."""
        return self._closure(value, False) if _is_written_in_python(value) else loaded(value)


def _is_written_in_python(function: object) -> bool:
    """Whether `function` is the user's, or one of ours that is written in the language."""
    return isinstance(function, FunctionType) and not is_ours(function) and not is_library(function)


def _rebound_variables(frame: Frame, count: int, origins: Origins) -> dict[str, str]:
    """The caller's variable behind each parameter that was passed one."""
    arguments = frame.definition.node.args
    positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)][:count]
    places: dict[str, int | str] = {name: name for name in frame.definition.parameters}
    places |= {name: index - count for index, name in enumerate(positional)}
    return {
        name: origins[places[name]]
        for name in sorted(frame.definition.parameters - frame.outputs)
        if places[name] in origins
    }
