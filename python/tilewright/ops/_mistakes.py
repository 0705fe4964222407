"""Saying what was wrong with a call. An op asks once it has failed, so good calls pay nothing."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright.core.reporting import for_the_user
from tilewright.ops._common import Array
from tilewright.runtime.unpacking import is_jagged

_Op = TypeVar("_Op", bound=Callable[..., Any])

_WRAPPER = """
def wrap(_op):
    def wrapper({parameters}):
        try:
            return _op({arguments})
        except Exception as _error:
            _explain(_error, _op, locals())
            raise
    return wrapper
"""
"""It has the op's own parameters. `*args` would add over twice as much to each call,
and `torch.compile` would count the recompilations of all ops against one code object."""


def explained(op: _Op) -> _Op:
    """Once `op` has failed, check its arguments against its annotations."""
    code = op.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    first, keywords = names[: code.co_argcount], names[code.co_argcount :]
    text = _WRAPPER.format(
        parameters=", ".join([*first, "*", *keywords] if keywords else first),
        arguments=", ".join([*first, *(f"{name}={name}" for name in keywords)]),
    )
    defined: dict[str, Any] = {}
    exec(compile(text, f"{__file__} ({op.__name__})", "exec"), globals(), defined)
    wrapper = defined["wrap"](op)
    wrapper.__defaults__, wrapper.__kwdefaults__ = op.__defaults__, op.__kwdefaults__
    return cast(_Op, functools.wraps(op)(wrapper))


def _explain(error: Exception, op: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Raise a `tw.Error` at the user's line, unless `error` is no fault of theirs."""
    with for_the_user():
        for name, parameter in inspect.signature(op).parameters.items():
            if not (arguments[name] is None and parameter.default is None):
                _check(f"'{name}' of ops.{op.__name__}", arguments[name], parameter.annotation)
        if isinstance(error, tw.Error):
            error.spans = ()  # Its place may be in a body of ours.
            raise error


def _check(name: str, value: object, annotation: object) -> None:
    if is_jagged(value):
        remedy = "pass its values, or use tilewright.jagged or tilewright.ein"
        raise tw.Error(f"{name} cannot be jagged", remedy=remedy)
    is_array = hasattr(value, "ndim") and not isinstance(value, np.generic)
    is_scalar = getattr(value, "ndim", 0) == 0
    is_number = is_scalar and (hasattr(value, "__float__") or isinstance(value, tl.tensor))
    is_integer = is_scalar and hasattr(value, "__index__")
    wanted = (
        ((Array,), "an array", is_array),
        ((Array | float,), "an array or a number", is_array or is_number),
        ((Array | int,), "an array or an integer", is_array or is_integer),
        ((float, float | None), "a number", is_number),
        ((int, int | None), "an integer", is_integer),
    )
    for annotations, kind, is_valid in wanted:
        if annotation in annotations and not is_valid:
            found = "None" if value is None else type(value).__name__
            raise tw.Error(f"{name} must be {kind}, not {found}")
