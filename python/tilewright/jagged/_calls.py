"""What the operations share: the way in for a user's call, and kernels written with the builder."""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from tilewright import builder as build
from tilewright.builder.jagged_axes import JaggedArray
from tilewright.core import symbolic
from tilewright.core.errors import Error, Span
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import Argument, ArraySpec, Binding, JaggedSpec, Trace
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import OPERATIONS, Jagged
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.unpacking import as_jagged

_P = ParamSpec("_P")
_R = TypeVar("_R")


def public(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Nested tensors come in as `Jagged` and go out as they came. Errors are at the user's line."""

    def run(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            result = function(*map(as_jagged, args), **{k: as_jagged(v) for k, v in kwargs.items()})
        except Error as error:
            error.spans = ()  # Its place may be in a kernel of ours.
            with for_the_user():
                raise
        is_nested = isinstance(result, Jagged) and any(
            map(pytorch.is_nested, (*args, *kwargs.values()))
        )
        return result.to_nested() if is_nested else result  # type: ignore[attr-defined]

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        result: _R = pytorch.uncompiled(run)(args, kwargs)
        return result

    return call


def operator(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let the methods of `Jagged` find `function` by its name."""
    OPERATIONS[function.__name__] = function
    return function


def expect_jagged(x: object, name: str = "x") -> Jagged:
    if not isinstance(x, Jagged):
        remedy = "pass tw.Jagged(values, offsets)"
        raise Error(f"'{name}' must be jagged, not {type(x).__name__}", remedy=remedy)
    return x


def as_count(value: object, name: str) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_integer and 0 <= int(value) <= symbolic.MAX_SIZE):  # type: ignore[call-overload]
        raise Error(f"'{name}' must be an integer from 0 to {symbolic.MAX_SIZE}, not {value!r}")
    return int(value)  # type: ignore[call-overload,no-any-return]


def declare(name: str, x: JaggedSpec) -> JaggedArray:
    """A jagged argument whose jagged axis is `n`, and whose others are `d0`, `d1` and so on."""
    shape = [None, *sizes(len(x.values.shape) - 1)]
    shape.insert(x.dim, symbolic.variable("n"))
    return JaggedArray.declare(name, shape, x.values.dtype, x.dim, x.indices)


def sizes(count: int) -> list[Any]:
    return [symbolic.variable(f"d{axis}") for axis in range(count)]


def written(results: Callable[..., Sequence[ArraySpec]]) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel of a function that declares the arguments of a call, and then its results.

    It and `results` get a spec for each array. A keyword is no argument of the kernel: an integer
    is for `results` alone, and anything else is a constant.
    """
    return lambda function: Kernel(_Written(function, results))


class _Written:
    is_differentiable = True

    def __init__(self, function: Callable[..., None], results: Callable[..., Any]) -> None:
        self.name, self._function, self._results = function.__name__.strip("_"), function, results
        self._place = Span(function.__code__.co_filename, function.__code__.co_firstlineno)

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        values, keywords = [a.value for a in args], {name: a.value for name, a in kwargs.items()}
        constants = {name: value for name, value in keywords.items() if type(value) is not int}
        arguments: list[Argument] = []
        for argument in (argument for argument in args if argument.value is not None):
            arguments += [argument, *getattr(argument.value, "index_arguments", ())]
        count = len(arguments)
        arguments += map(Argument, self._results(*values, **keywords))

        def trace() -> Trace:
            with build.Tracer(self.name, locate=lambda: [self._place]) as tracer:
                self._function(*values, **constants)
            return Trace(tracer.module)

        key, results = (*map(_form, values), *constants.items()), range(count, len(arguments))
        return Binding(key, trace, arguments, count if len(results) == 1 else tuple(results))


def _form(value: object) -> object:
    if isinstance(value, JaggedSpec):
        return _form(value.values), value.dim, value.indices
    return (value.dtype, len(value.shape)) if isinstance(value, ArraySpec) else type(value)
