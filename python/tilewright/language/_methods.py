"""Functions that tiles also have as methods."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.builder import Operand

Function = TypeVar("Function", bound=Callable[..., Any])


def method(function: Function) -> Function:
    """Make `x.name(...)` mean `tl.name(x, ...)`."""
    setattr(Operand, function.__name__, function)
    return function
